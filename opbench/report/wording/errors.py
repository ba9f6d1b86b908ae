"""What tables and figures say about their errors: the metric, the samples and the seeds."""

from collections.abc import Collection, Iterable, Iterator

from ...core.recipe import Recipe
from ...core.scores import TEST
from ...scoring.metrics import STORED
from ...scoring.test_sets import ENSEMBLE
from ..comparison import Problems
from ..naming import CONTROLS
from ..results import Results
from ..scoresheet import Measure, score_of
from .facts import setting_name, usual_setting
from .notes import usual_draws
from .phrases import counted, joined, listed, options_text, so_many
from .training import is_untrained

_REDUCTIONS = {
    "median": "the median over the samples",
    "rms": "the root mean square over the samples",
    "max": "the largest of any sample",
}


def scored_samples(results: Results) -> str:
    """Which samples the errors are of: "test" or "validation"."""
    return "validation" if results.protocol.validation else "test"


def error_name(problems: Collection[Results], metric: str) -> str:
    # Other metrics have their own ways with time, such as the last frame or one step.
    rollouts = [bool(results.protocol.rollout) and metric in STORED for results in problems]
    whole = "of the whole predicted trajectory"
    scope = whole if all(rollouts) else f"(in a rollout, {whole})" if any(rollouts) else ""
    return joined(measure_in(problems, metric).label, scope)


def measure_in(problems: Collection[Results], metric: str) -> Measure:
    """A metric as some problem describes it. One that has not been scored knows only its name."""
    measures = (results.measure(metric) for results in problems)
    unknown = Measure(metric, metric)
    return next((measure for measure in measures if measure != unknown), unknown)


def direction_phrase(measure: Measure) -> str:
    """Which figure is best. Empty if it is the lowest."""
    if measure.ideal is not None:
        return f"nearest to {measure.ideal:g} is best"
    return "higher is better" if measure.higher_is_better else ""


def metric_notes(results: Results, metrics: Iterable[str]) -> Iterator[str]:
    """A sentence for each metric that is not a plain mean over all samples, the lowest best."""
    for metric in metrics:
        measure = results.measure(metric)
        scores = (score_of(record, metric, TEST) for record in results.records)
        left_out = max((score.left_out for score in scores if score), default=0)
        built_in = results.built_in(metric)
        weighs = built_in and built_in.weighs_channels and results.protocol.recipe.weigh_channels
        facts = joined(
            "each output channel is divided by its root mean square in training" if weighs else "",
            _REDUCTIONS.get(measure.reduce),
            direction_phrase(measure),
            f"zero targets are left out, in {so_many(left_out, 'sample')}" if left_out else "",
            by="; ",
        )
        if facts:
            yield f"{measure.label}: {facts}."


def further_test_notes(results: Results) -> Iterator[str]:
    """Sentences on what the further test sets are."""
    tests = results.tests
    for name, test_set in tests.items():
        if (repeats := test_set.repeats_left_out) and test_set.family != ENSEMBLE:
            yield f"{name} leaves out {so_many(repeats, 'sample')} that the models were trained on."
    if trained := trained_on_sentence(results):
        yield trained
    if any("noise" in test_set.settings for test_set in tests.values()):
        yield (
            "Noise is Gaussian, is added to the inputs alone, is the same for every model, and is "
            "stated as a multiple of each sample's standard deviation in each input field."
        )
    if any(record.model.recipe.lead_time for record in results.records):
        yield (
            "A model that is given the lead time predicts each frame directly, by one call. Under "
            "“in steps”, it is rolled out frame by frame on the same samples."
        )


def trained_on_sentence(results: Results) -> str:
    """A sentence on the training data's values of the suite's options that test sets change."""
    keys = {key for test_set in results.tests.values() for key in test_set.settings}
    values = {
        setting_name(key): value
        for key in keys
        if key.startswith("suite.") and (value := usual_setting(key, results.protocol)) is not None
    }
    return f"The training data has {options_text(values)}." if values else ""


def error_sentence(results: Results, metric: str) -> str:
    """What the errors are, in full: the metric, the samples and the seeds."""
    protocol = results.protocol
    samples = f"{protocol.test_size} {scored_samples(results)} samples"
    if protocol.validation:
        samples += " (held out of the training samples; these are not test errors)"
    if repeats := protocol.data.repeats_left_out:
        verb = "repeats" if repeats == 1 else "repeat"
        samples += f", without {repeats} more that {verb} a training sample"
    seeds = counted("seed", results.seeds)
    if len(results.seeds) > 1:
        seeds = f"mean ± standard deviation over {seeds}"
    if (draws := usual_draws(results)) > 1:
        samples += f", with the mean of {draws} predictions for each"
    recipes = (model.info.recipe for model in results.models if model.info.source not in CONTROLS)
    moments = sorted(set(map(_moment_phrase, recipes))) or [_moment_phrase(protocol.recipe)]
    text = f"{error_name([results], metric)} {' or '.join(moments)} on {samples}; {seeds}."
    return joined(text, *metric_notes(results, [metric]))


def _moment_phrase(recipe: Recipe) -> str:
    if is_untrained(recipe):
        return "without training"
    moment = "at the best validation epoch" if recipe.select == "best" else "after the last epoch"
    return f"with averaged weights {moment}" if recipe.ema else moment


def error_clause(problems: Collection[Results], metric: str, topic: str) -> str:
    """What the errors are, to open a caption."""
    return f"{error_name(problems, metric)} {topic} ({samples_clause(problems, metric)})"


def short_heading(problems: Collection[Results], metric: str) -> str:
    """What the errors are, in one line of a terminal."""
    titles = {results.protocol.data.title for results in problems}
    where = f"on {titles.pop()}" if len(titles) == 1 else "by problem"
    scored = " or ".join(sorted(set(map(scored_samples, problems))))
    return f"{measure_in(problems, metric).heading} ({scored} samples) {where}"


def samples_clause(problems: Collection[Results], metric: str | None = None) -> str:
    """The samples and the seeds, as in "100 test samples; one seed"."""
    scored = " or ".join(sorted({scored_samples(results) for results in problems}))
    sizes = {results.protocol.test_size for results in problems}
    samples = f"{sizes.pop()} {scored} samples" if len(sizes) == 1 else f"{scored} samples"
    return f"{samples}; {seeds_clause(problems, metric)}"


def seeds_clause(problems: Collection[Results], metric: str | None = None) -> str:
    """The seeds and, of a metric, which figure is best unless that is the lowest."""
    counts = [len(results.seeds) for results in problems]
    text = "one seed"
    if max(counts) > 1:
        text = f"mean ± standard deviation over {counts[0]} seeds"
    if min(counts) < max(counts):
        text = f"{min(counts)} to {max(counts)} seeds, with ± the standard deviation"
    cells = ((cell, one.seeds) for one in problems for m in one.models for cell in m.cells.values())
    if any(len(c.scored) > len(seeds) and not c.is_control for c, seeds in cells):
        text += " unless marked"
    return joined(text, metric and direction_phrase(measure_in(problems, metric)), by="; ")


def rank_phrase(shared: dict[str, list[int]], problems: Problems) -> str:
    """What a mean rank is taken over: these resolutions of these problems."""
    if not shared:
        return "there is no mean rank, since the models share no column"
    names = [
        name if resolutions == problems[name].resolutions else f"{name} (s={listed(resolutions)})"
        for name, resolutions in shared.items()
    ]
    omitted = [name for name in problems if name not in shared]
    scope = f"is over {listed(names)}, where all models ran, and "
    if names == list(shared) and len(omitted) < len(names):
        scope = f"omits {listed(omitted)}, where not all models ran, and " if omitted else ""
    return f"the mean rank {scope}counts a failure as last"
