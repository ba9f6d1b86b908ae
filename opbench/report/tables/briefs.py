"""Captions for a paper: what the numbers are, and then what would make them mislead."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from ...store.records import Metric
from ..comparison import Parts, holders
from ..naming import METRIC_TITLES, listed
from ..results import Results
from .captions import scored_rows
from .fairness import size_phrase, tuning_phrase

_ROWS = re.compile(r"\b([Tt]he|its|training|test|validation|standardised|on \d+) row(s?)\b")


def in_field_words(text: str) -> str:
    """opbench's own sentences, with the words that papers use."""
    return _ROWS.sub(r"\1 sample\2", text).replace("the tuned loop", "an optimised eager loop")


def error_clause(parts: Collection[Results], metric: Metric, subject: str) -> str:
    scored = " or ".join(sorted({scored_rows(results) for results in parts}))
    sizes = {results.protocol.test_size for results in parts}
    samples = f"{sizes.pop()} {scored} samples" if len(sizes) == 1 else f"{scored} samples"
    fewest, *_, most = sorted([len(results.seeds) for results in parts] * 2)
    seeds = f"mean ± standard deviation over {'up to ' * (fewest < most)}{most} seeds"
    return f"{METRIC_TITLES[metric]} {subject} ({samples}; {seeds if most > 1 else 'one seed'})"


def brief_caption(opening: str, parts: Parts, swept: bool = False) -> str:
    """With `swept`, the parts are named "option=value", and that value is no cut to repeat."""
    found = holders(parts, _caveats)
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


def _caveats(results: Results) -> Iterator[str]:
    protocol = results.protocol
    if protocol.validation:
        yield "errors are on validation samples, not test samples"
    if not protocol.data.generated:
        yield f"the grid is taken as {'' if protocol.data.periodic else 'not '}periodic"
    if repeats := protocol.data.recipe.get("repeats_left_out"):
        subject = "sample that repeats" if repeats == 1 else "samples that repeat"
        verb = "is" if repeats == 1 else "are"
        yield f"{repeats} {scored_rows(results)} {subject} a training sample {verb} left out"
    yield from filter(None, [tuning_phrase(results), size_phrase(results)])
    if damaged := len(results.problems):
        yield f"{damaged} damaged record{' is' if damaged == 1 else 's are'} left out"
