"""A folder's records, checked against each other and arranged in rows and cells."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from operator import not_
from pathlib import Path
from statistics import median
from typing import Any

from ..errors import InputError
from ..store.migrations import users_files
from ..store.protocol import Protocol, differences
from ..store.records import Metric, OperatorInfo, Record, Scores, Timing, read_records
from ..store.storage import digest
from .naming import base_label, distinct_labels, options_text, row_order, swept_option
from .render.characters import printable

# A device and an engine. Times are comparable when these are equal.
Clock = tuple[str, str]


@dataclass(frozen=True)
class Times:
    """One cell's times by seed, all taken on one clock."""

    seconds: list[float]
    timings: list[Timing]
    clock: Clock

    @property
    def median(self) -> float:
        return median(self.seconds)


@dataclass(frozen=True)
class Cell:
    """One operator at one resolution: a record per seed, and none if it was not run."""

    records: tuple[Record, ...] = ()
    # Seeds that are out of date, where others are not. No mean is taken across two versions.
    left_out: tuple[Record, ...] = ()

    @classmethod
    def of(cls, records: list[Record]) -> "Cell":
        reason = min((record.outdated or "" for record in records), key=bool)
        shown = [(record.outdated or "") == reason for record in records]
        return cls(tuple(compress(records, shown)), tuple(compress(records, map(not_, shown))))

    @property
    def outdated(self) -> str | None:
        return self.records[0].outdated if self.records else None

    @property
    def scores(self) -> list[Scores]:
        """Empty unless every seed finished: a mean of the survivors would flatter the operator."""
        scores = [record.scores for record in self.records if record.scores]
        return scores if len(scores) == len(self.records) else []

    def errors(self, metric: Metric) -> list[float]:
        return [scores.mean(metric) for scores in self.scores]

    def times(self, field: str, preferred: Clock | None) -> Times | None:
        """A field of `Timing` over the seeds that share a clock, the preferred one if any do."""
        timings = [
            timing for timing in _timings(self.records) if getattr(timing, field) is not None
        ]
        clocks = [_clock_of(timing) for timing in timings]
        clock = preferred if preferred in clocks else _commonest(clocks)
        if clock is None:
            return None
        timings = [timing for timing in timings if _clock_of(timing) == clock]
        timings = [timing for timing in timings if not timing.includes_warm_up] or timings
        return Times([getattr(timing, field) for timing in timings], timings, clock)


@dataclass(frozen=True)
class Row:
    operator: OperatorInfo
    # Unlike the operator's own label, unique in the folder.
    label: str
    cells: dict[int, Cell]

    def at(self, resolution: int) -> Cell:
        return self.cells.get(resolution, Cell())

    @property
    def records(self) -> list[Record]:
        return [record for cell in self.cells.values() for record in cell.records]


@dataclass(frozen=True)
class Sweep:
    """Rows that differ in one option alone."""

    name: str
    option: str
    rows: list[Row]
    # What sets it apart from another sweep of this option in the folder.
    settings: dict[str, Any]

    @property
    def label(self) -> str:
        label = base_label(self.rows[0].operator)
        return f"{label} ({printable(options_text(self.settings))})" if self.settings else label

    @property
    def subject(self) -> str:
        """Unique in the folder."""
        return " ".join(filter(None, [f"{self.name}.{self.option}", options_text(self.settings)]))


@dataclass(frozen=True)
class Results:
    protocol: Protocol
    rows: list[Row]
    problems: list[str]

    @property
    def title(self) -> str:
        """The data's title, to open a sentence. A file's name keeps its case."""
        data = self.protocol.data
        return data.title[:1].upper() + data.title[1:] if data.generated else data.title

    @cached_property
    def records(self) -> list[Record]:
        """All that the folder shows, also those left out of a mean."""
        cells = (cell for row in self.rows for cell in row.cells.values())
        return [
            record
            for cell in cells
            for record in sorted(cell.records + cell.left_out, key=lambda each: each.seed)
        ]

    def up_to_date(self) -> "Results":
        """Without the cells that are out of date, which a figure has no way to mark."""
        rows = [
            replace(
                row,
                cells={s: Cell(cell.records) for s, cell in row.cells.items() if not cell.outdated},
            )
            for row in self.rows
        ]
        return replace(self, rows=[row for row in rows if row.cells])

    @cached_property
    def resolutions(self) -> list[int]:
        return sorted({record.resolution for record in self.records})

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({record.seed for record in self.records})

    @cached_property
    def clock(self) -> Clock | None:
        """The clock of most times per epoch. Times from any other are marked."""
        timings = _timings(self.records)
        trained = [timing for timing in timings if timing.epoch_seconds is not None]
        return _commonest(map(_clock_of, trained or timings))

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """Points that differ in any other setting are not one curve."""
        groups: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in self.rows:
            if row.operator.swept_from and (swept := swept_option(row.operator)):
                groups[row.operator.swept_from, swept[0]][digest(_fixed(row))].append(row)
        sweeps = []
        for (name, option), curves in groups.items():
            first, *others = (_fixed(rows[0]) for rows in curves.values())
            names = {name for other in others for name in differences(first, other)}
            for rows in curves.values():
                settings = {name: _fixed(rows[0]).get(name) for name in names}
                sweeps.append(Sweep(name, option, rows, settings))
        return sweeps


def _fixed(row: Row) -> dict[str, Any]:
    operator = row.operator
    settings = {"source": operator.source, **operator.recipe.model_dump(), **operator.options}
    return {name: value for name, value in settings.items() if name not in operator.swept}


def load_results(directory: Path) -> Results:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a folder")
    records, problems = read_records(directory / "records")
    for path in [path for path, record in records.items() if not _is_whole(record)]:
        del records[path]
        problems.append(f"{path.name} is damaged (its scores do not agree in size)")
    if not records:
        damage = f" that can be read: {problems[0]}" if problems else ""
        raise InputError(f"{directory / 'records'} holds no records{damage}")
    latest = max(record.training_version for record in records.values())
    for path, record in records.items():
        if record.training_version < latest and not record.outdated:
            records[path] = record.replaced(outdated="opbench's training changed")
    _refuse_mixtures(records)

    by_name: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    operators: dict[str, OperatorInfo] = {}
    ordered = sorted(records.values(), key=lambda r: (r.resolution, r.seed, r.operator.name))
    for record in ordered:
        by_name[record.operator.name][record.resolution].append(record)
    for record in sorted(ordered, key=lambda record: bool(record.outdated)):
        operators.setdefault(record.operator.name, record.operator)
    in_order = sorted(operators.values(), key=row_order)
    rows = [
        Row(operator, label, {s: Cell.of(runs) for s, runs in by_name[operator.name].items()})
        for operator, label in zip(in_order, distinct_labels(in_order), strict=True)
    ]
    # Cuts and notes are no part of a protocol's identity, and the tables must not lose any.
    notes = tuple(dict.fromkeys(note for record in ordered for note in record.protocol.data.notes))
    data = ordered[0].protocol.data.model_copy(update={"notes": notes})
    cuts = tuple(dict.fromkeys(cut for record in ordered for cut in record.protocol.cuts))
    return Results(
        ordered[0].protocol.model_copy(update={"cuts": cuts, "data": data}), rows, problems
    )


def _is_whole(record: Record) -> bool:
    """What the record's types leave open, and one bad record must not stop the rest."""
    if not (scores := record.scores):
        return True
    return len(scores.rel_l2) == len(scores.rel_h1) == len(scores.max_error) > 0 and all(
        len(values) == math.prod(example.shape) and min(example.shape, default=0) > 0
        for example in (scores.median, scores.worst)
        for values in (example.input, example.truth, example.prediction)
    )


def _shared_by_a_row(record: Record) -> dict[str, dict[str, Any]]:
    """Records need agree only where both have an entry: options and imports may be added."""
    operator, fingerprint = record.operator, record.fingerprint
    sources = fingerprint.sources if fingerprint else {}
    return {
        "options": operator.options,
        "recipe": operator.recipe.model_dump(),
        "version": {"": operator.version},
        "code": {name: each.syntax for name, each in sources.items()} or users_files(operator.code),
    }


def _refuse_mixtures(records: dict[Path, Record]) -> None:
    first_path = next(iter(records))
    identity = records[first_path].protocol.identity()
    cells: dict[tuple[str, int, int], Path] = {}
    rows: dict[str, Path] = {}
    for path, record in records.items():
        name = record.operator.name
        other_identity = record.protocol.identity()
        if differing := differences(identity, other_identity):
            raise InputError(
                f"{first_path} and {path.name} follow different protocols "
                f"(they differ in {', '.join(differing)}): keep each protocol in its own folder"
            )
        if (other := cells.setdefault((name, record.resolution, record.seed), path)) != path:
            raise InputError(
                f"{other} and {path.name} both hold {name!r} at resolution {record.resolution}, "
                f"seed {record.seed}: remove one"
            )
        if record.outdated or not record.finished:
            continue
        other = rows.setdefault(name, path)
        theirs = _shared_by_a_row(records[other])
        for part, values in _shared_by_a_row(record).items():
            if any(theirs[part].get(key, value) != value for key, value in values.items()):
                raise InputError(
                    f"{other} and {path.name} are both runs of {name!r} but differ in their "
                    f"{part}, so they cannot share a row: train the older again, or remove it"
                )


def _timings(records: Iterable[Record]) -> list[Timing]:
    return [record.timing for record in records if record.timing and record.status == "ok"]


def _clock_of(timing: Timing) -> Clock:
    return timing.device, timing.engine


def _commonest(clocks: Iterable[Clock]) -> Clock | None:
    counts = Counter(clocks)
    return min(counts, key=lambda clock: (-counts[clock], clock), default=None)
