"""A cell's error or time as a table's entry, with the marks that it needs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean, median, stdev

from ...core.record import Metric, Record
from ..naming import counted
from ..results import Cell, Clock, Results, Row, blow_up_step, status_of
from . import marks
from .numerals import error_text, prefixed, seconds_text
from .ranking import with_standings
from .table import DASH, Entry

# A footnote, and the flag that stands for it in a paper.
Mark = tuple[str, str]

_ENGINES = {"eager": "a plain eager loop", "tuned": "the tuned loop", "graph": "a CUDA graph"}


def clock_text(clock: Clock) -> str:
    return f"{clock[0]} with {_ENGINES[clock[1]]}"


def sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _status_text(status: str, reason: str) -> str:
    return "OOM" if status == "failed" and "out of memory" in reason.lower() else status


def _marked(text: str, detail: str, *found: Mark) -> Entry:
    flags = dict.fromkeys(flag for _, flag in found if flag)
    return Entry(text, detail, footnotes=tuple(note for note, _ in found), flags=tuple(flags))


def _version_marks(cell: Cell) -> Iterator[Mark]:
    """Every entry of a cell that is out of date says so."""
    if cell.outdated:
        failures = filter(None, (record.replacement_failure for record in cell.records))
        failed = next((f" Training it again failed: {sentence(each)}" for each in failures), "")
        yield sentence(f"Out of date: {cell.outdated}") + failed, marks.OUT_OF_DATE


def _seed_marks(cell: Cell, results: Results) -> Iterator[Mark]:
    seeds = [record.seed for record in cell.records]
    if seeds != results.seeds:
        yield f"Only {counted('seed', seeds)}.", marks.FEWER_SEEDS
    if left_out := [record.seed for record in cell.left_out]:
        yield f"Left out as out of date: {counted('seed', left_out)}.", marks.FEWER_SEEDS
    starts = Counter(record.start for record in cell.records if record.start)
    if alike := [record.seed for record in cell.records if starts[record.start or ""] > 1]:
        yield (
            f"{counted('Seed', alike)} gave the same initial weights, so the deviation does not "
            "show their effect.",
            marks.SAME_START,
        )


def _fft_marks(cell: Cell, scored_at: int | None) -> Iterator[Mark]:
    resolution = scored_at or cell.records[0].resolution
    if difference := max((s.fft_differences.get(resolution, 0) for s in cell.scores), default=0):
        yield (
            f"The GPU's FFT changed a prediction by {difference:g} of its norm, against the CPU's. "
            "Make the zero and Nyquist frequencies real before an inverse real FFT.",
            marks.OTHER_FFT,
        )


def name_entry(row: Row, flags: tuple[str, ...] = ()) -> Entry:
    return Entry(row.label, latex=row.latex, flags=flags)


def dated_entry(text: str, record: Record) -> Entry:
    return _marked(text, "", *_version_marks(Cell((record,))))


def mean_entry(
    errors: list[float], cell: Cell, results: Results, scored_at: int | None = None
) -> Entry:
    """`scored_at` is the errors' resolution, if it is not the cell's own."""
    text = partial(error_text, decimals=results.view.digits)
    return spread_entry(errors, cell, results, text, scored_at)


def spread_entry(
    values: list[float],
    cell: Cell,
    results: Results,
    text: Callable[[float, int], str],
    scored_at: int | None = None,
) -> Entry:
    """The seeds' mean and deviation. `text` is given a value and the least digits that it needs."""
    mean = fmean(values)
    deviation = stdev(values) if len(values) > 1 else 0
    # Less than this is float32's rounding, in a method that draws no random numbers.
    detail = f"± {text(deviation, 1)}" if deviation > 1e-6 * mean else ""
    found = (*_version_marks(cell), *_seed_marks(cell, results), *_fft_marks(cell, scored_at))
    return _marked(text(mean, 2), detail, *found)


def error_entry(cell: Cell, results: Results, metric: Metric) -> Entry:
    if not cell.records:
        return Entry(DASH)
    if errors := cell.errors(metric):
        return mean_entry(errors, cell, results)
    return marks.NEEDS_GRID if cell.scores else _unfinished_entry(cell, metric)


def _reason(record: Record) -> str:
    if not (record.rollout and (step := record.rollout.blow_up)):
        return record.reason or "no reason was recorded"
    count, rows = record.rollout.rows_blown_up, record.protocol.test_size
    how_many = f", and {count} of the {rows} had by the last step" * (count > 1)
    return f"{'the first' if count > 1 else 'a'} rollout did so at step {step}{how_many}"


def _unfinished_entry(cell: Cell, metric: Metric) -> Entry:
    seeds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for record in cell.records:
        if record.status != "ok":
            seeds[status_of(record), _reason(record)].append(record.seed)
    footnotes = []
    for (status, reason), affected in seeds.items():
        which = "" if len(affected) == len(cell.records) else f" ({counted('seed', affected)})"
        footnotes.append(sentence(f"{status.capitalize()}{which}: {reason}"))
    finished = [
        f"seed {record.seed} gave {error_text(record.scores.mean(metric))}"
        for record in cell.records
        if record.scores and getattr(record.scores, metric)
    ]
    if finished:
        footnotes[-1] += f" No mean is taken; {', '.join(finished)}."
    total, ended = len(cell.records), sum(map(len, seeds.values()))
    steps = sorted(set(filter(None, map(blow_up_step, cell.records))))
    span = " to ".join(map(str, dict.fromkeys(steps[:1] + steps[-1:])))
    when = span and f"at step{'s' * (len(steps) > 1)} {span}"
    return _marked(
        "/".join(sorted({_status_text(status, reason) for status, reason in seeds})),
        " ".join(filter(None, [when, f"({ended} of {total})" * (ended < total)])),
        *_version_marks(cell),
        # The entry's own text is mark enough.
        *((footnote, "") for footnote in footnotes),
    )


def ranked_errors(rows: list[Row], resolution: int, metric: Metric) -> list[list[float]]:
    """Each row's errors by seed, and none where it has no mean that may be ranked."""
    cells = (row.at(resolution) for row in rows)
    return [[] if cell.outdated else cell.errors(metric) for cell in cells]


def error_column(rows: list[Row], resolution: int, results: Results, metric: Metric) -> list[Entry]:
    entries = [error_entry(row.at(resolution), results, metric) for row in rows]
    return with_standings(entries, ranked_errors(rows, resolution, metric))


def time_entry(
    cell: Cell,
    results: Results,
    field: str = "epoch_seconds",
    text: Callable[[float], str] = seconds_text,
) -> Entry:
    times = cell.times(field, results.clock)
    if times is None:
        return _untimed_entry(cell)
    footnotes = []
    if not times.comparable:
        same = not results.clock or times.clock[2] == results.clock[2]
        where = clock_text(times.clock) + (not same) * " of another version of opbench"
        footnotes.append(f"Timed on {where}: not comparable with unmarked times.")
    if field == "epoch_seconds" and times.timings[0].includes_warm_up:
        footnotes.append("The time of a lone epoch, which includes warming up.")
    found = ((footnote, marks.TIMED_OTHERWISE) for footnote in footnotes)
    return _marked(text(times.median), "", *_version_marks(cell), *found)


def _untimed_entry(cell: Cell) -> Entry:
    notes = (sentence(f"No time: {each.untimed}") for each in cell.records if each.untimed)
    return Entry(DASH, footnotes=tuple(dict.fromkeys(notes)))


def flops_entry(cell: Cell) -> Entry:
    counts = [each.timing.flops for each in cell.records if each.timing and each.timing.flops]
    if not counts:
        return _untimed_entry(cell)
    return _marked(prefixed(median(counts)), "", *_version_marks(cell))


def size_entry(cell: Cell) -> Entry:
    counts = sorted({record.parameters for record in cell.records if record.parameters is not None})
    if not counts:
        return Entry(DASH)
    detail = f"to {counts[-1]:,}" if len(counts) > 1 else ""
    return _marked(f"{counts[0]:,}", detail, *_version_marks(cell))
