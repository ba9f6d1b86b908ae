"""Captions for a paper: what the numbers are, and then what would make them mislead."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from ...core.record import Metric
from ..comparison import Parts, holders
from ..naming import listed
from ..results import Results
from .captions import error_name, scored_samples
from .fairness import size_phrase, tuning_phrase
from .places import periodicity_phrase, resolution_phrase
from .training_modes import rollout_phrases

_ROWS = re.compile(r"\b([Tt]he|its|training|test|validation|standardised|on \d+) row(s?)\b")


def in_field_words(text: str) -> str:
    """opbench's own sentences, with the words that papers use."""
    return _ROWS.sub(r"\1 sample\2", text).replace("the tuned loop", "an optimised eager loop")


def error_clause(parts: Collection[Results], metric: Metric, subject: str) -> str:
    return f"{error_name(parts, metric)} {subject} ({samples_clause(parts)})"


def samples_clause(parts: Collection[Results]) -> str:
    scored = " or ".join(sorted({scored_samples(results) for results in parts}))
    sizes = {results.protocol.test_size for results in parts}
    samples = f"{sizes.pop()} {scored} samples" if len(sizes) == 1 else f"{scored} samples"
    fewest, *_, most = sorted([len(results.seeds) for results in parts] * 2)
    seeds = f"mean ± standard deviation over {'up to ' * (fewest < most)}{most} seeds"
    return f"{samples}; {seeds if most > 1 else 'one seed'}"


def brief_caption(
    opening: str,
    parts: Parts,
    swept: bool = False,
    more: Callable[[Results], Iterable[str]] = lambda _: (),
    transfer: bool = False,
) -> str:
    """With `swept`, the parts are named "option=value", and that value is no cut to repeat.

    `more` gives caveats that only this table needs.
    """
    found = holders(parts, lambda each: filter(None, [*_caveats(each, transfer), *more(each)]))
    phrases = [f"{text} (for {names})" if names else text for text, names in found.items()]
    second = "; ".join([*_cuts(parts, swept), *phrases])
    return f"{opening}. {second[0].upper()}{second[1:]}." if second else f"{opening}."


def _cuts(parts: Parts, swept: bool) -> list[str]:
    common = [cut for cut, names in holders(parts, _brief_cuts).items() if not names]
    further: dict[str, list[str]] = defaultdict(list)
    for name, results in parts.items():
        for cut in _brief_cuts(results):
            if cut not in common and not (swept and _is_about(cut, name)):
                further[cut].append(name)
    # setup.tex has them all.
    if len(further) > 3:
        affected = dict.fromkeys(name for names in further.values() for name in names)
        further = {"other sizes or settings": list(affected)}
    phrases = [in_field_words(cut).rstrip(".") for cut in common]
    phrases += [f"{in_field_words(cut)} (for {listed(names)})" for cut, names in further.items()]
    return [f"not the full protocol: {listed(phrases)}"] if phrases else []


def _brief_cuts(results: Results) -> list[str]:
    """A recipe is a choice, which setup.tex spells out. Epochs count, if any row has them."""
    shared = results.protocol.recipe
    chosen = tuple(f"{name.replace('_', ' ')} " for name, _ in shared)
    own_epochs = all(
        "epochs" in row.operator.swept or row.operator.recipe.epochs != shared.epochs
        for row in results.rows
    )
    cuts = ("another recipe" if cut.startswith(chosen) else cut for cut in results.protocol.cuts)
    return [cut for cut in dict.fromkeys(cuts) if not (own_epochs and re.match(r"\d+ epoch", cut))]


def _is_about(cut: str, setting: str) -> bool:
    option, _, value = setting.partition("=")
    return value in cut.split() or option.replace("_", " ") in cut.replace("_", " ")


def _caveats(results: Results, transfer: bool) -> Iterator[str]:
    protocol = results.protocol
    if protocol.validation:
        yield "errors are on validation samples, not test samples"
    yield from rollout_phrases(results)
    yield resolution_phrase(results, transfer)
    yield periodicity_phrase(protocol.data)
    if repeats := protocol.data.recipe.get("repeats_left_out"):
        subject = "sample that repeats" if repeats == 1 else "samples that repeat"
        verb = "is" if repeats == 1 else "are"
        yield f"{repeats} {scored_samples(results)} {subject} a training sample {verb} left out"
    yield from (tuning_phrase(results), size_phrase(results))
    if damaged := len(results.problems):
        yield f"{damaged} damaged record{' is' if damaged == 1 else 's are'} left out"
