"""What tables and figures say about a protocol: in full, and in the few words of a caption."""

from collections.abc import Callable, Collection, Iterable, Iterator

from ...config.presets import FAST_RECIPE
from ...core.protocol import DataInfo, Protocol
from ...core.recipe import Recipe
from ...core.scores import TEST
from ...scoring.metrics import METRICS, STORED
from ...scoring.test_sets import ENSEMBLE
from ..comparison import Problems, holders
from ..literature import BENCHMARKS
from ..naming import CONTROLS
from ..results import ModelResults, Results, clock_for, other_resolutions
from ..scoresheet import Measure, score_of
from .facts import SWITCHES, cut_text, own_setting_text, suite_option
from .files import reading_notes
from .marks import clock_text, devices_text
from .notes import (
    are_all_reduced,
    mode_of,
    model_remarks,
    size_phrase,
    tuning_phrase,
    usual_draws,
    usual_mode,
)
from .phrases import capitalised, counted, joined, listed, sentence, so_many
from .reference import reference_phrase

ROLLOUT_EPOCH = "an epoch is a pass over every training window"

_SHARING = {
    "shared": "the same in every sample",
    "own": "each sample's own",
    "unequal": "each sample's own and differing in number",
}
_OPTIMISERS = {
    "adam": "Adam",
    "adamw": "AdamW",
    "soap": "SOAP",
    "soap-512": "SOAP (with no basis for axes over 512)",
    "muon": "Muon",
}
_DECAYS = {
    "adam": "The weight decay is added to the gradient.",
    "adamw": "The weight decay is decoupled from the gradient.",
    "soap": "The weight decay is decoupled from the gradient.",
    "soap-512": "The weight decay is decoupled from the gradient.",
    "muon": "The weight decay is decoupled from the gradient.",
}
_SCHEDULES = {
    "cosine": "at rate {rate:g}, annealed along a cosine at every step",
    "one-cycle": "at a peak rate of {rate:g} in one cycle that moves at every step",
    "constant": "at the constant rate {rate:g}",
    "step": "at rate {rate:g}, halved between {stages} equal stages",
}
_LOSSES = {
    "rel_l2": "the relative L² error, summed over the batch",
    "rel_h1": "the relative H¹ error, summed over the batch",
    "mse": "the mean squared error",
}
_REDUCTIONS = {
    "median": "the median over the samples",
    "rms": "the root mean square over the samples",
    "max": "the largest of any sample",
}
_PRECISIONS = {
    "float32": "Training is in float32.",
    "tf32": "Training is in float32, with TF32 products on GPUs that have them.",
    "bfloat16": "Training is in mixed precision, with bfloat16.",
}


def as_sentences(phrases: Iterable[str]) -> str:
    """The phrases that are not empty, each as a sentence."""
    return " ".join(sentence(capitalised(phrase)) for phrase in phrases if phrase)


# The data


def place_word(data: DataInfo) -> str:
    """What the data's values lie on."""
    return "set of points" if data.counts else "mesh" if data.geometry else "grid"


def domain_phrase(data: DataInfo) -> str:
    """The kind of the data's grid, mesh or points. Their number depends on the resolution."""
    if not data.geometry:
        return f"a {'' if data.periodic else 'non-'}periodic grid"
    sharing = _SHARING[data.geometry.sharing]
    if not data.counts:
        return f"a structured mesh, whose nodes' positions are {sharing}"
    return f"scattered points in {data.dimension}-D, which are {sharing}"


def sizes_phrase(results: Results) -> str:
    """The points of a training sample at each resolution that was used, and their origin."""
    data = results.protocol.data
    if data.counts:
        known = (s for s in results.trained_at if s in data.counts)
        return listed(f"{_point_count(data, s)} points at s={s}" for s in known)
    noun = "nodes" if data.geometry else "points"
    shapes = {s: data.shape_at(s) for s in results.trained_at if s in data.resolutions()}
    text = listed(f"{_shape_text(shape)} {noun} at s={s}" for s, shape in shapes.items())
    if set(shapes.values()) <= {data.grid}:
        return text
    return f"{text}, taken by striding from the data's {_shape_text(data.grid)}"


def _shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def channels_phrase(data: DataInfo) -> str:
    """The channels of the data's inputs and outputs, or of its trajectories."""
    axes = len(data.geometry.bounds) if data.geometry else 0
    among = " and ".join(["the mask"] * data.has_mask + ["the coordinates"] * bool(axes))
    if not data.frames:
        text = f"{data.in_channels} input and {so_many(data.out_channels, 'output channel')}"
        verb = "are" if axes + data.has_mask == data.in_channels else "include"
        return f"{text} (the inputs {verb} {among})" if among else text
    text = f"training trajectories of {data.frames} frames"
    if data.time_step:
        text += f", {data.time_step:.4g} apart in time,"
    text += f" of {so_many(data.out_channels, 'channel')}"
    if data.forcing_channels:
        text += f", with a forcing of {so_many(data.forcing_channels, 'channel')},"
    if data.in_channels:
        text += f" and {so_many(data.in_channels, 'static input')}"
    return f"{text} (with {among})" if among else text.removesuffix(",")


def data_notes(results: Results) -> list[str]:
    """The suite's description of its data, what its options changed, and how files were read."""
    protocol = results.protocol
    notes = [*protocol.data.notes, *reading_notes(protocol.data, protocol.validation)]
    changed = [cut_text(cut) for cut in protocol.cuts if suite_option(cut)]
    if changed and protocol.data.generated and protocol.data.notes:
        notes.append(f"The data departs from that description: {'; '.join(changed)}")
    return list(map(sentence, notes))


def _point_count(data: DataInfo, resolution: int) -> str:
    return f"{'about ' if data.is_unequal else ''}{data.counts[resolution]:,}"


def _periodicity_phrase(data: DataInfo) -> str:
    """Whether a file's grid was taken as periodic, which the file itself does not say."""
    if data.generated or data.counts:
        return ""
    return f"the {place_word(data)} is taken as {'' if data.periodic else 'not '}periodic"


def _resolution_phrase(results: Results, transfer: bool) -> str:
    """What a resolution means on a mesh. With `transfer`, those that were only tested count."""
    data, resolutions = results.protocol.data, set(results.resolutions)
    if not data.geometry:
        return ""
    if not data.counts:
        return "the resolution s counts the nodes along the mesh's first axis"
    if transfer:
        resolutions |= other_resolutions(results.records)
    known = sorted(resolutions & data.counts.keys())
    if all(data.counts[s] == s for s in known):
        return f"the resolution s is {'about ' if data.is_unequal else ''}the number of points"
    return "there are " + listed(f"{_point_count(data, s)} points at s={s}" for s in known)


# Training


def protocol_sentences(results: Results, complete: bool = False, transfer: bool = False) -> str:
    """How the models were trained. Unless `complete`, defaults such as the loss go unsaid."""
    protocol, recipe = results.protocol, results.protocol.recipe
    method = {"optimiser", "warmup", "clip", "loss", "precision"}
    sentences = [_training_sentence(protocol)]
    if not _is_untrained(recipe):
        if complete or recipe.model_dump(include=method, exclude_defaults=True):
            sentences += _method_sentences(recipe)
        sentences += _weights_sentences(recipe)
    sentences += [
        "the loss, the scaling and the scores count only inside the mask"
        if protocol.data.has_mask
        else "",
        *rollout_phrases(results),
        tuning_phrase(results),
        _resolution_phrase(results, transfer),
        _periodicity_phrase(protocol.data),
    ]
    if protocol.cuts:
        sentences.append(f"Not the full protocol: {'; '.join(map(cut_text, protocol.cuts))}")
    return as_sentences(sentences)


def rollout_phrases(results: Results) -> list[str]:
    """What every caption of a rollout must say: its frames, and how the models were trained."""
    if not (rollout := results.protocol.rollout):
        return []
    frames = (
        f"rollouts start from {so_many(rollout.history, 'given frame')}, not scored, and are "
        f"scored on the {so_many(rollout.horizon, 'predicted frame')}"
    )
    if results.protocol.data.forcing_channels:
        frames += ", with the forcing given throughout"
    usual = usual_mode(results)
    if _is_untrained(results.protocol.recipe) and not any(map(mode_of, results.records)):
        return [frames]
    training = f"models are trained {usual.phrase}"
    if any(mode_of(record) not in (None, usual) for record in results.records):
        training += ", unless marked otherwise"
    return [frames, training]


def _is_untrained(recipe: Recipe) -> bool:
    return not (recipe.epochs or recipe.steps)


def _training_sentence(protocol: Protocol) -> str:
    recipe, held_out = protocol.recipe, protocol.held_out(protocol.recipe)
    size = protocol.train_size - held_out
    if _is_untrained(recipe):
        return "Scored without any training by gradient on this data."
    budget = so_many(recipe.steps, "update") if recipe.steps else so_many(recipe.epochs, "epoch")
    if recipe.patience:
        budget = f"up to {budget}"
    one_stage = recipe.schedule == "step" and recipe.stages == 1
    schedule = _SCHEDULES["constant" if one_stage else recipe.schedule]
    count = f"{size} standardised" if recipe.normalise else str(size)
    samples = f"the windows of {count} trajectories" if protocol.rollout else f"{count} samples"
    if held_out:
        samples += f" ({held_out} more are held out for validation)"
    return (
        f"Trained on {samples} for {budget} in batches of "
        f"{recipe.batch_size}, by {_OPTIMISERS.get(recipe.optimiser, recipe.optimiser)} "
        f"{schedule.format(rate=recipe.learning_rate, stages=recipe.stages)}, with weight decay "
        f"{recipe.weight_decay:g}."
    )


def _weights_sentences(recipe: Recipe) -> Iterator[str]:
    """How a step is taken, which weights it moves, and which are scored. Defaults go unsaid."""
    for field in ("micro_batch", "freeze", "ema", "patience"):
        if value := getattr(recipe, field):
            yield own_setting_text(field, value)
    if recipe.select == "best":
        yield "The weights with the best validation score are kept."


def _method_sentences(recipe: Recipe) -> Iterator[str]:
    if recipe.weight_decay and recipe.optimiser in _DECAYS:
        yield _DECAYS[recipe.optimiser]
    if recipe.warmup:
        rises = "rises to its peak" if recipe.schedule == "one-cycle" else "warms up linearly"
        yield f"The rate {rises} over the first {100 * recipe.warmup:g}% of the steps."
    if recipe.clip is not None:
        yield f"The gradient's norm is clipped at {recipe.clip:g}."
    yield f"The loss is {_LOSSES.get(recipe.loss, recipe.loss)}."
    yield _PRECISIONS[recipe.precision]


# Errors and times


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
        is_built_in = metric in METRICS and not results.versions.metrics.get(metric)
        weighs = (
            is_built_in
            and METRICS[metric].weighs_channels
            and results.protocol.recipe.weigh_channels
        )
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
    if _is_untrained(recipe):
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


def clock_phrases(results: Results, fields: Collection[str]) -> Iterator[str]:
    """What a caption must say of the fields of `Timing` that stand beside it."""
    timings = [run.timing for run in results.records if run.timing]
    timings = [one for one in timings if any(getattr(one, field) for field in fields)]
    if results.clock and timings:
        clock = max(clock_for(field, results.clock) for field in fields)
        text = f"times are on {devices_text(clock)}"
        if results.usually_specialised and {*fields} != {"plain_epoch_seconds"}:
            plain = "plain or " if "plain_epoch_seconds" in fields else ""
            text += f", with specialised kernels unless {plain}marked"
        yield text
    if any(timing.sharing_unknown for timing in timings):
        yield "the GPU's driver did not tell whether other programs were using it"


def time_phrases(results: Results, field: str = "epoch_seconds") -> list[str]:
    """What a field of `Timing` is the time of, in a rollout. Elsewhere it needs no words."""
    if not (rollout := results.protocol.rollout):
        return []
    if field == "epoch_seconds":
        return [ROLLOUT_EPOCH]
    return [f"inference is of a sample's whole horizon of {so_many(rollout.horizon, 'step')}"]


def clock_sentence(results: Results, field: str = "epoch_seconds") -> str:
    """What a field of `Timing` was measured on."""
    if results.clock and any(getattr(record.timing, field, None) for record in results.records):
        clock = clock_for(field, results.clock)
        text = f"Times are medians, on {clock_text(clock)}"
        if clock.engine != results.clock.engine:
            text += "; only training steps run as a CUDA graph"
        timings = (record.timing for record in results.records)
        sampled = field == "epoch_seconds" and any(one and one.sampled_steps for one in timings)
        scaled = "a long epoch's time is scaled up from some of its steps" if sampled else ""
        return joined(f"{text}.", as_sentences([*time_phrases(results, field), scaled]))
    devices = sorted({record.environment.get("device", "") for record in results.records} - {""})
    return f"Run on {listed(devices)}; not timed." if devices else "Not timed."


# Remarks under a table


def remarks(results: Results, models: list[ModelResults], timed: bool = True) -> list[str]:
    """The data's notes, the models' notes, and the records that were left out."""
    notes = data_notes(results) + model_remarks(results, models, timed)
    return notes + damage_notes(results.damaged)


def damage_notes(damaged: list[str]) -> list[str]:
    return [f"Left out: {sentence(line)}" for line in damaged]


# A caption's caveats


def caveats_of(
    problems: Problems,
    series: str | None = None,
    more: Callable[[Results], Iterable[str]] = lambda _: (),
    transfer: bool = False,
) -> list[str]:
    """Phrases on all that could mislead the reader of a table or a figure, the weightiest first.

    `series` is an option that is swept across the problems, so it is not repeated as a cut.
    `more` gives caveats that only this table needs.
    """

    def phrases(texts: Callable[[Results], Iterable[str]]) -> list[str]:
        found = holders(problems, texts).items()
        return [f"{text} (for {names})" if names else text for text, names in found if text]

    # Where the problems differ in these, setup.tex gives each one's.
    shared = holders(problems, lambda results: _definitions(results, transfer))
    found = [
        *phrases(_origins),
        _cuts_phrase(problems, series),
        *phrases(lambda one: ["the data is generated"] if one.protocol.data.generated else []),
        *phrases(_caveats),
        *(text for text, names in shared.items() if not names),
        *phrases(more),
    ]
    return list(filter(None, found))


def _cuts_phrase(problems: Problems, series: str | None) -> str:
    cuts = {name: _brief_cuts(results, series) for name, results in problems.items()}
    having = {
        cut: [name for name in cuts if cut in cuts[name]] for own in cuts.values() for cut in own
    }
    common = [cut for cut, names in having.items() if len(names) == len(problems)]
    further = {cut: names for cut, names in having.items() if cut not in common}
    # setup.tex has them all.
    if len(further) > 3:
        affected = dict.fromkeys(name for names in further.values() for name in names)
        further = {"other sizes or settings": list(affected)}
    phrases = common + [f"{cut} (for {listed(names)})" for cut, names in further.items()]
    return f"not the full protocol: {listed(phrases)}" if phrases else ""


def _brief_cuts(results: Results, series: str | None) -> list[str]:
    """A protocol's cuts in a few words. setup.tex spells out what "another recipe" is."""
    shared = results.protocol.recipe
    unsaid = {series}
    # The shared number of epochs says nothing if no model was trained for it.
    if shared.steps or all(
        "epochs" in m.info.swept or m.info.recipe.epochs != shared.epochs for m in results.models
    ):
        unsaid.add("epochs")
    summed_up = Recipe.model_fields.keys() - {"epochs", "steps", "start_from", *SWITCHES}
    cuts = (cut for cut in results.protocol.cuts if cut.field not in unsaid)
    is_fast = shared.model_dump(include={*FAST_RECIPE}) == FAST_RECIPE
    recipe = "the fast preset's recipe" if is_fast else "another recipe"
    texts = (recipe if cut.field in summed_up else cut_text(cut) for cut in cuts)
    return list(dict.fromkeys(texts))


def _origins(results: Results) -> Iterator[str]:
    yield reference_phrase(results)
    if results.protocol.validation:
        yield "errors are on validation samples, not test samples"


def _definitions(results: Results, transfer: bool) -> Iterator[str]:
    yield from rollout_phrases(results)[:1]
    yield _resolution_phrase(results, transfer)
    yield _periodicity_phrase(results.protocol.data)


def _caveats(results: Results) -> Iterator[str]:
    protocol = results.protocol
    if are_all_reduced(results):
        yield "the models are at reduced sizes"
    yield from rollout_phrases(results)[1:]
    if protocol.data.has_mask:
        yield "errors are taken inside the mask"
    if (draws := usual_draws(results)) > 1:
        yield f"errors are of the mean of {draws} predictions"
    if repeats := protocol.data.repeats_left_out:
        samples = so_many(repeats, f"{scored_samples(results)} sample")
        repeat, are = ("repeats", "is") if repeats == 1 else ("repeat", "are")
        yield f"{samples} that {repeat} a training sample {are} left out"
    yield tuning_phrase(results)
    yield size_phrase(results)
    if damaged := len(results.damaged):
        yield f"{so_many(damaged, 'damaged record')} {'is' if damaged == 1 else 'are'} left out"


# Quoted figures


def benchmark_caveats(protocol: Protocol) -> Iterator[str]:
    """Sentences on what keeps measured errors from being like a benchmark's published ones."""
    benchmark = BENCHMARKS[protocol.suite]
    if protocol.data.generated:
        yield (
            "The measured errors are on new draws generated by opbench, and not on the published "
            "file that the quoted models used."
        )
        settings = protocol.data.generator
        side = settings.get("solver_points") or settings.get("points", benchmark.solved_at)
        if side < benchmark.solved_at:
            yield (
                f"Those draws were solved on a coarser grid than that file, of {side} points a "
                f"side instead of {benchmark.solved_at}."
            )
    if (protocol.train_size, protocol.test_size) != (benchmark.train_size, benchmark.test_size):
        yield (
            f"The quoted models were trained on {benchmark.train_size} samples and tested on "
            f"{benchmark.test_size}; the measured ones on {protocol.train_size} and "
            f"{protocol.test_size}."
        )
    if protocol.rollout:
        yield (
            "The quoted models mix training modes: FNO and LSM were unrolled through ten steps, "
            "and Transolver and LaMO were trained on single steps from true frames."
        )


def brief_benchmark_caveats(protocol: Protocol) -> Iterator[str]:
    """The gist of `benchmark_caveats`, as phrases for a caption."""
    if protocol.data.generated:
        yield "measured errors are on new draws, and quoted ones on the published file"
    if protocol.rollout:
        yield "quoted models mix training modes"


def paper_caveats(data: DataInfo, device: str, second_hand: list[str]) -> Iterator[str]:
    """Sentences on what keeps measured figures from being like the MCNO paper's."""
    if data.generated:
        yield "The data was generated by opbench, so its samples are not those of the paper's file."
    else:
        yield (
            f"The data was not generated but read from a file ({data.title}), which opbench "
            "cannot confirm to be the paper's."
        )
    yield (
        f"The quoted times are from a {device}, so they cannot be compared with those measured "
        "here."
    )
    if second_hand:
        yield f"{listed(second_hand)}: The paper itself quotes these errors from earlier work."
