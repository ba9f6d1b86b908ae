"""A folder's records, checked against each other and arranged in rows and cells."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

from ..errors import InputError
from ..store.protocol import Protocol
from ..store.records import Metric, OperatorInfo, Record, Scores, Timing, read_records
from ..store.storage import digest
from .naming import distinct_labels, row_order, swept_option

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
        return [record for row in self.rows for record in row.records]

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
    def sweeps(self) -> dict[tuple[str, str], list[Row]]:
        """The rows of each sweep, under the swept row's name and the option."""
        sweeps = defaultdict(list)
        for row in self.rows:
            if row.operator.swept_from and (swept := swept_option(row.operator)):
                sweeps[row.operator.swept_from, swept[0]].append(row)
        return dict(sweeps)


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
    _refuse_mixtures(records)

    by_name: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    operators: dict[str, OperatorInfo] = {}
    ordered = sorted(records.values(), key=lambda r: (r.resolution, r.seed, r.operator.name))
    for record in ordered:
        by_name[record.operator.name][record.resolution].append(record)
        operators.setdefault(record.operator.name, record.operator)
    in_order = sorted(operators.values(), key=row_order)
    rows = [
        Row(operator, label, {s: Cell(tuple(runs)) for s, runs in by_name[operator.name].items()})
        for operator, label in zip(in_order, distinct_labels(in_order), strict=True)
    ]
    # Cuts are no part of a protocol's identity, and the caption must not lose any.
    cuts = tuple(dict.fromkeys(cut for record in ordered for cut in record.protocol.cuts))
    return Results(ordered[0].protocol.model_copy(update={"cuts": cuts}), rows, problems)


def _is_whole(record: Record) -> bool:
    """What the record's types leave open, and one bad record must not stop the rest."""
    if not (scores := record.scores):
        return True
    return len(scores.rel_l2) == len(scores.rel_h1) == len(scores.max_error) > 0 and all(
        len(values) == math.prod(example.shape) and min(example.shape, default=0) > 0
        for example in (scores.median, scores.worst)
        for values in (example.input, example.truth, example.prediction)
    )


_SHARED_BY_A_ROW: dict[str, Callable[[Record], object]] = {
    "options": lambda record: digest(record.operator.options),
    "recipe": lambda record: record.operator.recipe,
    "code": lambda record: record.operator.code,
    "harness": lambda record: record.harness,
}


def _refuse_mixtures(records: dict[Path, Record]) -> None:
    first_path = next(iter(records))
    identity = records[first_path].protocol.identity()
    cells: dict[tuple[str, int, int], Path] = {}
    rows: dict[str, Path] = {}
    for path, record in records.items():
        name = record.operator.name
        other_identity = record.protocol.identity()
        if differing := [key for key in identity if identity[key] != other_identity[key]]:
            raise InputError(
                f"{first_path} and {path.name} follow different protocols "
                f"(they differ in {', '.join(differing)}): keep each protocol in its own folder"
            )
        if (other := cells.setdefault((name, record.resolution, record.seed), path)) != path:
            raise InputError(
                f"{other} and {path.name} both hold {name!r} at resolution {record.resolution}, "
                f"seed {record.seed}: remove one"
            )
        other = rows.setdefault(name, path)
        for part, read in _SHARED_BY_A_ROW.items():
            if read(record) != read(records[other]):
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
