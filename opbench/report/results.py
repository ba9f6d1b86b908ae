"""One protocol's records, arranged in rows and cells."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from operator import not_
from pathlib import Path
from statistics import median
from typing import Any

from ..config.view import AS_RECORDED, View
from ..core.io import digest
from ..core.protocol import Protocol, differences
from ..core.record import Metric, ModelInfo, Record, Timing
from ..core.scores import RolloutScores, Scores
from .anchors import Anchor, anchor_of, place_of
from .choosing import Heading, headings_of
from .merging import Source, checked, read_source
from .naming import base_label, options_text, swept_option
from .render.characters import printable

# A device, an engine and its version. Times are comparable when these are equal.
Clock = tuple[str, str, int]


def clock_for(field: str, clock: Clock) -> Clock:
    """Only training steps are captured, so every other field of `Timing` is measured eagerly."""
    device, engine, version = clock
    return device, "eager" if engine == "graph" and field != "epoch_seconds" else engine, version


@dataclass(frozen=True)
class Times:
    """One cell's times by seed, all taken on one clock."""

    seconds: list[float]
    timings: list[Timing]
    clock: Clock
    # Whether that is the report's own clock.
    comparable: bool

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
        """Also empty for a metric that the domain does not have."""
        return [scores.mean(metric) for scores in self.scores if getattr(scores, metric)]

    @property
    def rollouts(self) -> list[RolloutScores]:
        """Empty unless every seed was rolled out, to the end or until it blew up."""
        rollouts = [record.rollout for record in self.records if record.rollout]
        return rollouts if len(rollouts) == len(self.records) else []

    def times(self, field: str, preferred: Clock | None) -> Times | None:
        """A field of `Timing` over the seeds that share a clock, the preferred one if any do."""
        timings = [
            timing for timing in _timings(self.records) if getattr(timing, field) is not None
        ]
        clocks = [clock_for(field, _clock_of(timing)) for timing in timings]
        preferred = preferred and clock_for(field, preferred)
        clock = preferred if preferred in clocks else _commonest(clocks)
        if clock is None:
            return None
        timings = list(compress(timings, (each == clock for each in clocks)))
        timings = [timing for timing in timings if not timing.includes_warm_up] or timings
        seconds = [getattr(timing, field) for timing in timings]
        return Times(seconds, timings, clock, clock == preferred)


@dataclass(frozen=True)
class Row(Heading):
    cells: dict[int, Cell]

    def at(self, resolution: int) -> Cell:
        return self.cells.get(resolution, Cell())

    @property
    def records(self) -> list[Record]:
        return [record for cell in self.cells.values() for record in cell.records]

    @property
    def runs(self) -> list[Record]:
        """Also those left out of a mean."""
        cells = (cell.records + cell.left_out for cell in self.cells.values())
        return [record for cell in cells for record in sorted(cell, key=lambda each: each.seed)]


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
    # Those that the view shows, and the others, which only results.csv holds.
    rows: list[Row]
    hidden: list[Row]
    problems: list[str]
    view: View
    anchor: Anchor
    # The clock of most of the report's times per epoch. Times from any other are marked.
    clock: Clock | None

    @property
    def title(self) -> str:
        """The data's title, to open a sentence. A file's name keeps its case."""
        data = self.protocol.data
        return data.title[:1].upper() + data.title[1:] if data.generated else data.title

    @cached_property
    def records(self) -> list[Record]:
        return [record for row in self.rows for record in row.runs]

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
    def budgets(self) -> list[int]:
        """The numbers of trials that rows were tuned with."""
        tunings = (record.operator.tuning for row in self.rows for record in row.records)
        return sorted({tuning.trials for tuning in tunings if tuning})

    @cached_property
    def resolutions(self) -> list[int]:
        return sorted({record.resolution for record in self.records})

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({record.seed for record in self.records})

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
    return {name: value for name, value in settings.items() if name not in varied(operator)}


def varied(operator: ModelInfo) -> set[str]:
    """The settings that a sweep or a search chose."""
    return {*operator.swept, *(operator.tuning.winner if operator.tuning else ())}


def blow_up_step(record: Record) -> int | None:
    return record.rollout.blow_up if record.rollout else None


def status_of(record: Record) -> str:
    """A rollout that blew up is recorded as diverged, though its training did not."""
    return "blew up" if blow_up_step(record) else record.status


def own_recipe(record: Record) -> dict[str, Any]:
    """The fields in which a row's recipe is not the shared one."""
    shared = record.protocol.recipe
    return {name: value for name, value in record.operator.recipe if value != getattr(shared, name)}


def load_results(directory: Path, view: View = AS_RECORDED) -> Results:
    return arrange([read_source(directory)], view, [place_of(directory)])[1][0]


def arrange(
    sources: Sequence[Source], view: View, places: Sequence[tuple[str, ...]]
) -> tuple[list[Heading], list[Results]]:
    """The results of each source, with the headings and the clock that they share."""
    sources = checked(sources)
    ordered = [
        sorted(source.records.values(), key=lambda r: (r.resolution, r.seed, r.operator.name))
        for source in sources
    ]
    records = [record for each in ordered for record in each]
    headings = headings_of(_operators(records).values(), view)
    shown = {heading.operator.name for heading in headings if heading.shown}
    timings = _timings(record for record in records if record.operator.name in shown)
    trained = [timing for timing in timings if timing.epoch_seconds is not None]
    clock = _commonest(map(_clock_of, trained or timings))
    results = []
    for source, held, place in zip(sources, ordered, places, strict=True):
        rows, protocol = _rows(held, headings), _protocol(held)
        results.append(
            Results(
                protocol,
                [row for row in rows if row.shown],
                [row for row in rows if not row.shown],
                source.problems,
                view,
                anchor_of(protocol, [row.operator for row in rows], place),
                clock,
            )
        )
    return headings, results


def _operators(records: list[Record]) -> dict[str, ModelInfo]:
    """Each row as its first record has it, of those that are up to date and finished."""
    operators: dict[str, ModelInfo] = {}
    for record in sorted(records, key=lambda record: (bool(record.outdated), not record.finished)):
        operators.setdefault(record.operator.name, record.operator)
    return operators


def _rows(records: list[Record], headings: list[Heading]) -> list[Row]:
    runs: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        runs[record.operator.name][record.resolution].append(record)
    operators = _operators(records)
    rows = []
    for heading in headings:
        if own := operators.get(heading.operator.name):
            # Another problem's options and tuning are not this one's.
            operator = own.model_copy(update={"label": heading.operator.label})
            cells = {s: Cell.of(seeds) for s, seeds in runs[own.name].items()}
            rows.append(Row(**vars(replace(heading, operator=operator)), cells=cells))
    return rows


def _protocol(records: list[Record]) -> Protocol:
    """Cuts and notes are no part of a protocol's identity, and the tables must not lose any."""
    protocols = [record.protocol for record in records]
    notes = tuple(dict.fromkeys(note for each in protocols for note in each.data.notes))
    cuts = tuple(dict.fromkeys(cut for each in protocols for cut in each.cuts))
    data = protocols[0].data.model_copy(update={"notes": notes})
    return protocols[0].model_copy(update={"cuts": cuts, "data": data})


def _timings(records: Iterable[Record]) -> list[Timing]:
    return [record.timing for record in records if record.timing and record.status == "ok"]


def _clock_of(timing: Timing) -> Clock:
    return timing.device, timing.engine, timing.speed_version


def _commonest(clocks: Iterable[Clock]) -> Clock | None:
    counts = Counter(clocks)
    # In a tie, the step that could not be captured is the exception.
    return min(counts, key=lambda clock: (-counts[clock], clock[1] != "graph", clock), default=None)
