"""What a report says of --reference: which errors were borrowed, and how to get those it lacks."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ...core.record import Record
from ..results import Results
from .phrases import counted, joined, listed, value_text

LACKING = "not among the reference results"


class Untrained(NamedTuple):
    """A cell that would have to be trained here, to give a figure that the reference lacks."""

    folder: Path
    # The command that trains its model, and that command's option which names the model.
    command: str
    option: str
    model: str
    resolution: int
    # Those of most of the table's cells. Without them, the command would train all the folder's.
    seeds: tuple[int, ...]

    @classmethod
    def of(cls, record: Record, results: Results) -> "Untrained":
        model, folder, seeds = record.model, results.folder, tuple(results.seeds)
        if folder.is_relative_to(Path.cwd()):
            folder = folder.relative_to(Path.cwd())
        for option, value in model.swept.items():
            point = f"{model.swept_from}.{option}={value_text(value)}"
            return cls(folder, "sweep", "--param", point, record.resolution, seeds)
        return cls(folder, "run", "--models", model.name, record.resolution, seeds)


def training_commands(cells: Iterable[Untrained]) -> list[str]:
    """The commands that train these cells and no others. Models share one where they can."""
    resolutions = defaultdict(set)
    for cell in cells:
        resolutions[cell._replace(resolution=0)].add(cell.resolution)
    models = defaultdict(list)
    for cell, own in resolutions.items():
        group = cell if cell.command == "sweep" else cell._replace(model="")
        models[group, ",".join(map(str, sorted(own)))].append(cell.model)
    return [
        shlex.join(
            [
                *("opbench", cell.command, "--out", str(cell.folder), "--no-reference"),
                *(cell.option, ",".join(names), "--resolutions", sizes),
                *("--seeds", ",".join(map(str, cell.seeds))),
            ]
        )
        for (cell, sizes), names in models.items()
    ]


def training_note(cells: Iterable[Untrained], as_code: Callable[[str], str] = str) -> str:
    """The one note on all of a table's entries that the reference lacks. Empty if it lacks none."""
    if not (commands := training_commands(cells)):
        return ""
    return f"n/a: {LACKING}. To train what is missing, run: {as_code(' && '.join(commands))}"


def reference_phrase(results: Results) -> str:
    """A caption's words on which errors are reference results. Empty if none is."""
    borrowed, own = (_places(results, is_reference) for is_reference in (True, False))
    if not borrowed:
        return ""
    if len(own) > len(borrowed):
        return f"errors of {listed(borrowed)} are opbench's reference results"
    return "errors are opbench's reference results" + (f", except for {listed(own)}" if own else "")


def _places(results: Results, is_reference: bool) -> list[str]:
    """The runs of one origin: whole models first, and then resolutions or seeds of the others."""
    whole, parts = [], []
    for model in results.models:
        runs = [record for record in model.records if record.finished]
        found = [record for record in runs if record.is_reference == is_reference]
        if found and len(found) == len(runs):
            whole.append(model.label)
            continue
        for s, cell in model.cells.items():
            if seeds := [record.seed for record in found if record.resolution == s]:
                where = f"at s={s}" if results.resolutions[1:] else ""
                some = f"({counted('seed', seeds)})" if len(seeds) < len(cell.records) else ""
                parts.append(joined(model.label, where, some))
    return whole + parts
