"""Several protocols side by side: a study's problems, or the values of a swept option."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from ..config.view import View
from ..core.errors import InputError
from .anchors import Anchor
from .choosing import Heading
from .merging import Source
from .naming import is_number, listed
from .results import Results, Row, arrange

# Results by the names of their problems. An ordinary report has one, and no name is shown for it.
Parts = Mapping[str, Results]


@dataclass(frozen=True)
class Comparison:
    # Every problem, also those that have no records yet.
    sources: dict[str, Source]
    # Those that have records, whether or not the view shows any of them.
    recorded: dict[str, Results]
    headings: list[Heading]
    view: View
    anchor: Anchor
    # The option whose values name the problems.
    series: str | None

    @cached_property
    def parts(self) -> Parts:
        """Those with a row to show, under the names that sentences call them."""
        return {self.title(name): each for name, each in self.recorded.items() if each.rows}

    def title(self, name: str) -> str:
        return f"{self.option}={name}" if self.series else name

    @property
    def option(self) -> str:
        return (self.series or "").removeprefix("suite.")

    def rows_in(self, name: str) -> list[Row]:
        """A row for each heading, with no cells where the problem lacks it."""
        results = self.recorded.get(name)
        held = {row.operator.name: row for row in results.rows} if results else {}
        return [
            held.get(heading.operator.name) or Row(**vars(heading), cells={})
            for heading in self.headings
        ]

    @property
    def problems(self) -> list[str]:
        return [
            f"{self.title(name)}: {problem}"
            for name, source in self.sources.items()
            for problem in source.problems
        ]


def compare(
    sources: dict[str, Source], view: View, place: tuple[str, ...], series: str | None
) -> Comparison:
    if series and all(is_number(series_value(name)) for name in sources):
        sources = {name: sources[name] for name in sorted(sources, key=series_value)}
    held = {name: source for name, source in sources.items() if source.records}
    if not held:
        folders = (folder for source in sources.values() for folder in source.folders)
        raise InputError(f"there are no records in {listed(folders)}")
    headings, results = arrange(list(held.values()), view, [(*place, name) for name in held])
    return Comparison(
        sources,
        dict(zip(held, results, strict=True)),
        [heading for heading in headings if heading.shown],
        view,
        Anchor(series or "overview", place=place),
        series,
    )


def named_after_folders(sources: Sequence[Source]) -> dict[str, Source]:
    """With the parent's name where two are equal, and a number if that does not help."""
    folders = [source.folders[0].resolve() for source in sources]
    named: dict[str, Source] = {}
    for folder, source in zip(folders, sources, strict=True):
        alone = [each.name for each in folders].count(folder.name) == 1
        name = folder.name if alone else Path(folder.parent.name, folder.name).as_posix()
        candidates = (name if number == 1 else f"{name} #{number}" for number in count(1))
        named[next(each for each in candidates if each not in named)] = source
    return named


def series_value(text: str) -> Any:
    """A number if the text is one."""
    for kind in (int, float):
        with suppress(ValueError):
            if math.isfinite(value := kind(text)):
                return value
    return text


def holders(parts: Parts, texts: Callable[[Results], Iterable[str]]) -> dict[str, str]:
    """Each text once, with the names of the parts that have it, or nothing if all do."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, results in parts.items():
        for text in dict.fromkeys(texts(results)):
            names[text].append(name)
    return {text: listed(each) if len(each) < len(parts) else "" for text, each in names.items()}


def across(parts: Parts, sentences: Callable[[Results], Iterable[str]]) -> list[str]:
    found = holders(parts, sentences)
    return [f"For {names}: {text}" if names else text for text, names in found.items()]
