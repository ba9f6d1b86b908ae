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
from .folders import FolderRecords
from .naming import Anchor, Heading, is_number
from .results import ModelResults, Results, arrange
from .wording.phrases import listed

# Results by the names of their problems. An ordinary report has one, whose name is empty.
Problems = Mapping[str, Results]


@dataclass(frozen=True)
class Comparison:
    """All that a report shows of several protocols."""

    # Every problem, even one that has no records yet.
    folders: dict[str, FolderRecords]
    # The problems that have records, whether or not the view shows any of them.
    recorded: dict[str, Results]
    headings: list[Heading]
    view: View
    anchor: Anchor
    # The option whose values name the problems, if this is a sweep.
    series: str | None

    @cached_property
    def problems(self) -> Problems:
        """The problems that have a model to show, under the names that sentences call them."""
        return {self.title(name): found for name, found in self.recorded.items() if found.models}

    def title(self, name: str) -> str:
        """What headings and sentences call a problem. No two are called alike."""
        if self.series:
            return f"{self.option}={name}"
        labels = {own: self.view.problem_labels.get(own) or own for own in self.folders}
        is_shared = list(labels.values()).count(labels[name]) > 1
        return f"{labels[name]} ({name})" if is_shared else labels[name]

    @property
    def option(self) -> str:
        return (self.series or "").removeprefix("suite.")

    def models_in(self, name: str) -> list[ModelResults]:
        """One problem's results under each heading, with no cells for a model that it lacks."""
        results = self.recorded.get(name)
        held = {model.info.name: model for model in results.models} if results else {}
        return [
            held.get(heading.info.name) or ModelResults(**vars(heading), cells={})
            for heading in self.headings
        ]

    @property
    def damaged(self) -> list[str]:
        return [
            f"{self.title(name)}: {line}"
            for name, folder in self.folders.items()
            for line in folder.damaged
        ]


def compare(
    folders: dict[str, FolderRecords], view: View, place: tuple[str, ...], series: str | None
) -> Comparison:
    if series and all(is_number(series_value(name)) for name in folders):
        folders = {name: folders[name] for name in sorted(folders, key=series_value)}
    held = {name: folder for name, folder in folders.items() if folder.records}
    if not held:
        paths = (path for folder in folders.values() for path in folder.paths)
        raise InputError(f"there are no records in {listed(paths)}")
    headings, results = arrange(list(held.values()), view, [(*place, name) for name in held])
    return Comparison(
        folders,
        dict(zip(held, results, strict=True)),
        [heading for heading in headings if heading.shown],
        view,
        Anchor(series or "overview", place=place),
        series,
    )


def named_after_folders(folders: Sequence[FolderRecords]) -> dict[str, FolderRecords]:
    """Records by their folders' names. Equal names get their parent's, and then a number."""
    paths = [folder.paths[0].resolve() for folder in folders]
    named: dict[str, FolderRecords] = {}
    for path, folder in zip(paths, folders, strict=True):
        is_unique = [other.name for other in paths].count(path.name) == 1
        name = path.name if is_unique else Path(path.parent.name, path.name).as_posix()
        candidates = (name if number == 1 else f"{name} #{number}" for number in count(1))
        named[next(candidate for candidate in candidates if candidate not in named)] = folder
    return named


def series_value(text: str) -> Any:
    """A swept value as a number if it is one, and otherwise as the text."""
    for kind in (int, float):
        with suppress(ValueError):
            if math.isfinite(value := kind(text)):
                return value
    return text


def holders(problems: Problems, texts: Callable[[Results], Iterable[str]]) -> dict[str, str]:
    """Each text once, with the names of the problems that have it, or nothing if all do."""
    found: dict[str, list[str]] = defaultdict(list)
    for name, results in problems.items():
        for text in dict.fromkeys(texts(results)):
            found[text].append(name)
    return {
        text: listed(names) if len(names) < len(problems) else "" for text, names in found.items()
    }


def across(problems: Problems, sentences: Callable[[Results], Iterable[str]]) -> list[str]:
    """Each sentence once, after "For kdv: " or the like unless it holds for every problem."""
    found = holders(problems, sentences)
    return [f"For {names}: {text}" if names else text for text, names in found.items()]
