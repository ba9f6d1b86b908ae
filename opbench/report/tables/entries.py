"""A table's entries: cells' errors, times and sizes with their marks, standings and key."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from statistics import fmean, median, stdev

from ...core.record import Record
from ...core.scores import TEST
from ..results import Cell, ModelResults, Results, blow_up_step, status_of
from ..wording import marks
from ..wording.phrases import error_text, joined, prefixed, seconds_text
from .table import DASH, Entry, Standing

# One column's errors: each model's by seed, and none where it has no mean that may be ranked.
Errors = Sequence[list[float]]

ABSENT = "n/a"
NEEDS_GRID = Entry(ABSENT, footnotes=("Needs a uniform grid.",))
UNDEFINED = Entry(ABSENT, footnotes=("Not defined: the true frames give nothing to divide by.",))
_OUT_OF_MEMORY = "OOM"


def marked_entry(text: str, detail: str, *found: marks.Mark) -> Entry:
    flags = dict.fromkeys(flag for _, flag in found if flag)
    return Entry(text, detail, footnotes=tuple(note for note, _ in found), flags=tuple(flags))


def name_entry(model: ModelResults, flags: tuple[str, ...] = ()) -> Entry:
    """A model's name, which is marked in every table if it stands for several networks."""
    footnotes = marks.difference_notes(model.differences)
    flags += (marks.VARYING,) if footnotes else ()
    return Entry(model.label, latex=model.latex, footnotes=footnotes, flags=flags)


def mean_entry(
    values: list[float],
    cell: Cell,
    results: Results,
    test: str = TEST,
    text: Callable[[float, int], str] | None = None,
) -> Entry:
    """The mean and the deviation of a cell's seeds on a test set.

    `text` prints a value with at least so many digits. By default it prints an error.
    """
    text = text or partial(error_text, decimals=results.view.digits)
    mean = fmean(values)
    deviation = stdev(values) if len(values) > 1 else 0
    # Less than this is float32's rounding, in a method that draws no random numbers.
    detail = f"± {text(deviation, 1)}" if deviation > 1e-6 * mean else ""
    return marked_entry(
        text(mean, 2),
        detail,
        *marks.version_marks(cell),
        *marks.seed_marks(cell, results),
        *marks.fft_marks(cell, test),
    )


def error_entry(cell: Cell, results: Results, metric: str) -> Entry:
    """A cell's mean error on the usual test set, or why it has none."""
    if errors := cell.errors(metric):
        return mean_entry(errors, cell, results)
    if cell.records and not cell.scored:
        return _unfinished_entry(cell, metric)
    return NEEDS_GRID if cell.records and results.protocol.data.geometry else Entry(DASH)


def _unfinished_entry(cell: Cell, metric: str) -> Entry:
    ended = [record for record in cell.records if record.status != "ok"]
    steps = sorted(set(filter(None, map(blow_up_step, ended))))
    when = ""
    if steps:
        when = f"at steps {steps[0]} to {steps[-1]}" if steps[1:] else f"at step {steps[0]}"
    share = f"({len(ended)} of {len(cell.records)})" if len(ended) < len(cell.records) else ""
    return marked_entry(
        "/".join(sorted(set(map(_short_status, ended)))),
        joined(when, share),
        *marks.version_marks(cell),
        # These have no flag, since the entry's own text shows that something went wrong.
        *((footnote, "") for footnote in marks.unfinished_notes(cell, metric)),
    )


def _short_status(record: Record) -> str:
    if record.failure and record.failure.kind == "out_of_memory":
        return _OUT_OF_MEMORY
    return status_of(record)


def ranked_errors(models: list[ModelResults], resolution: int, metric: str) -> Errors:
    """The errors that may be ranked at one resolution. Those that are out of date may not."""
    cells = (model.at(resolution) for model in models)
    return [[] if cell.outdated else cell.errors(metric) for cell in cells]


def error_column(
    models: list[ModelResults], resolution: int, results: Results, metric: str
) -> list[Entry]:
    entries = [error_entry(model.at(resolution), results, metric) for model in models]
    return with_standings(entries, ranked_errors(models, resolution, metric))


def time_entry(
    cell: Cell,
    results: Results,
    field: str = "epoch_seconds",
    text: Callable[[float], str] = seconds_text,
) -> Entry:
    """The median of a field of `Timing` over a cell's seeds."""
    if not (times := cell.times(field, results.clock)):
        return Entry(DASH, footnotes=marks.untimed_notes(cell))
    found = (*marks.version_marks(cell), *marks.time_marks(times, field, results))
    return marked_entry(text(times.median), "", *found)


def flops_entry(cell: Cell) -> Entry:
    counts = [run.timing.flops for run in cell.records if run.timing and run.timing.flops]
    if not counts:
        return Entry(DASH, footnotes=marks.untimed_notes(cell))
    return marked_entry(prefixed(median(counts)), "", *marks.version_marks(cell))


def size_entry(cell: Cell) -> Entry:
    counts = sorted({record.parameters for record in cell.records if record.parameters is not None})
    if not counts:
        return Entry(DASH)
    detail = f"to {counts[-1]:,}" if len(counts) > 1 else ""
    return marked_entry(f"{counts[0]:,}", detail, *marks.version_marks(cell))


def with_standings(entries: list[Entry], column: Errors) -> list[Entry]:
    """A column's entries, with the best, the second and those tied with the best marked."""
    order = sorted((p for p, errors in enumerate(column) if errors), key=lambda p: fmean(column[p]))
    if len(order) < 2:
        return entries
    texts = dict.fromkeys(entries[position].text for position in order)
    places: tuple[Standing, ...] = ("best", "second")
    standings = dict(zip(texts, places, strict=False))
    others = (p for p in order if standings.get(entries[p].text) != "best")
    # In order of their means, so that no noisy entry ties while a better one does not.
    tied = set(takewhile(lambda position: _ties(column[position], column[order[0]]), others))
    return [
        replace(entry, standing=standings.get(entry.text, ""), tied=position in tied)
        if column[position]
        else entry
        for position, entry in enumerate(entries)
    ]


def _ties(errors: list[float], best: list[float]) -> bool:
    mean, lowest = fmean(errors), fmean(best)
    margin = 2 * math.hypot(_standard_error(errors), _standard_error(best))
    # Without the cap, one wild seed would widen the margin enough for a poor entry to tie.
    return mean - lowest <= margin and mean < 2 * lowest


def _standard_error(errors: list[float]) -> float:
    return stdev(errors) / math.sqrt(len(errors)) if len(errors) > 1 else 0.0


def key_of(rows: list[list[Entry]], place: str = "grid") -> list[str]:
    """What the styles and signs in these rows mean, in a few words each for a paper."""
    entries = [entry for row in rows for entry in row[1:]]
    standings, texts = {entry.standing for entry in entries}, {entry.text for entry in entries}
    absent = {entry.footnotes for entry in entries if entry.text == ABSENT}
    unscored = absent - {NEEDS_GRID.footnotes, UNDEFINED.footnotes}
    needed = {
        "Bold: best.": "best" in standings,
        "Underlined: second.": "second" in standings,
        marks.TIED: any(entry.tied for entry in entries),
        "Dash: no result.": DASH in texts,
        f"{ABSENT}: cannot be scored on that {place}.": bool(unscored),
        f"{ABSENT}: needs a uniform grid.": NEEDS_GRID.footnotes in absent,
        f"{ABSENT}: not defined.": UNDEFINED.footnotes in absent,
        f"{_OUT_OF_MEMORY}: out of memory.": _OUT_OF_MEMORY in texts,
    }
    return [phrase for phrase, shown in needed.items() if shown]


def explanations_of(rows: list[list[Entry]]) -> list[str]:
    """What the styles and signs in these rows mean, in full."""
    entries = [entry for row in rows for entry in row[1:]]
    needed = {
        marks.STANDING_RULE: any(entry.standing for entry in entries),
        # With several seeds, a table without any tie is a finding too.
        marks.TIE_RULE: any(entry.tied or (entry.standing and entry.detail) for entry in entries),
        marks.DASH_RULE: any(entry.text == DASH for entry in entries),
    }
    return [rule for rule, shown in needed.items() if shown]
