"""A cell's error or time as a table's entry, with the marks that it needs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean, stdev

from ...store.records import Metric
from ..naming import counted
from ..results import Cell, Clock, Results, Row
from .numerals import error_text, seconds_text
from .ranking import best_entries
from .table import DASH, Entry

_ENGINES = {"eager": "a plain eager loop", "tuned": "the tuned loop", "graph": "a CUDA graph"}


def clock_text(clock: Clock) -> str:
    return f"{clock[0]} with {_ENGINES[clock[1]]}"


def sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _status_text(status: str, reason: str) -> str:
    return "OOM" if status == "failed" and "out of memory" in reason.lower() else status


def version_marks(cell: Cell) -> tuple[str, ...]:
    """Every entry of a cell that is out of date says so."""
    if not cell.outdated:
        return ()
    failures = (record.replacement_failure for record in cell.records)
    failed = next((f" Training it again failed: {sentence(each)}" for each in failures if each), "")
    return (sentence(f"Out of date: {cell.outdated}") + failed,)


def _seed_marks(cell: Cell, results: Results) -> Iterator[str]:
    seeds = [record.seed for record in cell.records]
    if seeds != results.seeds:
        yield f"Only {counted('seed', seeds)}."
    if cell.left_out:
        yield f"Left out as out of date: {counted('seed', [each.seed for each in cell.left_out])}."
    starts = Counter(record.start for record in cell.records if record.start)
    if alike := [record.seed for record in cell.records if starts[record.start or ""] > 1]:
        yield (
            f"{counted('Seed', alike)} gave the same initial weights, so the deviation does not "
            "show their effect."
        )


def mean_entry(errors: list[float], cell: Cell, results: Results) -> Entry:
    return Entry(
        error_text(fmean(errors)),
        detail=f"± {error_text(stdev(errors), digits=1)}" if len(errors) > 1 else "",
        footnotes=(*version_marks(cell), *_seed_marks(cell, results)),
    )


def error_entry(cell: Cell, results: Results, metric: Metric) -> Entry:
    if not cell.records:
        return Entry(DASH)
    if errors := cell.errors(metric):
        return mean_entry(errors, cell, results)
    return _unfinished_entry(cell, metric)


def _unfinished_entry(cell: Cell, metric: Metric) -> Entry:
    seeds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for record in cell.records:
        if record.status != "ok":
            seeds[record.status, record.reason or "no reason was recorded"].append(record.seed)
    footnotes = []
    for (status, reason), affected in seeds.items():
        which = "" if len(affected) == len(cell.records) else f" ({counted('seed', affected)})"
        footnotes.append(sentence(f"{status.capitalize()}{which}: {reason}"))
    finished = [
        f"seed {record.seed} gave {error_text(record.scores.mean(metric))}"
        for record in cell.records
        if record.scores
    ]
    if finished:
        footnotes[-1] += f" No mean is taken; {', '.join(finished)}."
    total = len(cell.records)
    return Entry(
        "/".join(sorted({_status_text(status, reason) for status, reason in seeds})),
        detail=f"({total - len(finished)} of {total})" if finished else "",
        footnotes=(*version_marks(cell), *footnotes),
    )


def error_column(rows: list[Row], resolution: int, results: Results, metric: Metric) -> list[Entry]:
    cells = [row.at(resolution) for row in rows]
    best = best_entries([[] if cell.outdated else cell.errors(metric) for cell in cells])
    return [
        replace(error_entry(cell, results, metric), bold=position in best)
        for position, cell in enumerate(cells)
    ]


def time_entry(
    cell: Cell,
    results: Results,
    field: str = "epoch_seconds",
    text: Callable[[float], str] = seconds_text,
) -> Entry:
    times = cell.times(field, results.clock)
    if times is None:
        notes = (sentence(f"No time: {each.untimed}") for each in cell.records if each.untimed)
        return Entry(DASH, footnotes=tuple(dict.fromkeys(notes)))
    footnotes = list(version_marks(cell))
    if times.clock != results.clock:
        footnotes.append(f"Timed on {clock_text(times.clock)}: not comparable with unmarked times.")
    if field == "epoch_seconds" and times.timings[0].includes_warm_up:
        footnotes.append("The time of a lone epoch, which includes warming up.")
    return Entry(text(times.median), footnotes=tuple(footnotes))
