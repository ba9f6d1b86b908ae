"""What could mislead a reader: in a caption's few words, and as remarks under a table."""

from collections.abc import Callable, Iterable, Iterator

from ...config.presets import FAST_RECIPE
from ...core.recipe import Recipe
from ..comparison import Problems, holders
from ..results import ModelResults, Results
from .data import data_notes, periodicity_phrase, resolution_phrase
from .errors import scored_samples
from .facts import SWITCHES, cut_text
from .notes import are_all_reduced, model_remarks, size_phrase, tuning_phrase, usual_draws
from .phrases import listed, sentence, so_many
from .reference import reference_phrase
from .training import rollout_phrases, shared_cuts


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
    cuts = (cut for cut in shared_cuts(results) if cut.field not in unsaid)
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
    yield resolution_phrase(results, transfer)
    yield periodicity_phrase(results.protocol.data)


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


def remarks(results: Results, models: list[ModelResults], timed: bool = True) -> list[str]:
    """The data's notes, the models' notes, and the records that were left out."""
    notes = data_notes(results) + model_remarks(results, models, timed)
    return notes + damage_notes(results.damaged)


def damage_notes(damaged: list[str]) -> list[str]:
    return [f"Left out: {sentence(line)}" for line in damaged]
