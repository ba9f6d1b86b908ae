"""A table's entries: cells' errors, times and sizes with their marks, standings and key."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median, stdev

from ...core.record import Record
from ...core.scores import IN_STEPS, MAIN_METRIC, TEST
from ...scoring.metrics import STORED
from ...scoring.statistics import Outcome, Runs, not_separated
from ..results import (
    Cell,
    ModelResults,
    Results,
    blow_up_step,
    has_figure,
    needs_training,
    status_of,
)
from ..scoresheet import Measure, score_of, version_of
from ..wording import marks
from ..wording.phrases import counted, error_text, figure_text, joined, seconds_text
from ..wording.reference import LACKING, Untrained
from .table import DASH, Entry, Standing

ABSENT = "n/a"
NEEDS_GRID = Entry(ABSENT, footnotes=("Needs a uniform grid.",))
UNDEFINED = Entry(ABSENT, footnotes=("Not defined: the true frames give nothing to divide by.",))
_BLEW_UP_BEFORE = Entry(ABSENT, footnotes=("Not scored, since it blew up on the usual test set.",))
_OUT_OF_MEMORY = "OOM"
# What stands for any figure of which the lowest is best.
_ERROR = Measure(MAIN_METRIC, "")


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
    detail = f"± {text(deviation, 1)}" if deviation > 1e-6 * abs(mean) else ""
    return marked_entry(
        text(mean, 2),
        detail,
        *marks.version_marks(cell),
        *marks.seed_marks(cell, results, test),
        *marks.fft_marks(cell, test),
    )


def score_entry(
    figures: list[float], cell: Cell, results: Results, metric: str, test: str = TEST
) -> Entry:
    """`mean_entry` for a metric. Only the relative errors have a usual size, and a fixed format."""
    is_count = (built_in := results.built_in(metric)) and built_in.is_count

    def text(value: float, digits: int) -> str:
        if is_count:
            return f"{value:.1f}" if len(figures) > 1 else f"{value:.0f}"
        return figure_text(value, fmean(figures) if digits == 1 else None, results.view.digits)

    return mean_entry(figures, cell, results, test, None if metric in STORED else text)


def error_entry(cell: Cell, results: Results, metric: str, test: str = TEST) -> Entry:
    """A cell's mean figure in a metric on a test set, or why it has none."""
    if not cell.records:
        return Entry(DASH)
    cell = cell.known(metric, test)
    # A rollout that blew up still has the metrics that end before that.
    if not (figures := cell.figures(metric, test)):
        if reference_lacks(cell, metric, test):
            return Entry(ABSENT, untrained=Untrained.of(cell.records[0], results))
        if any(blow_up_step(run) and test not in (TEST, *run.test_sets) for run in cell.records):
            return _BLEW_UP_BEFORE
        if cell.scored:
            return _unscored_entry(cell.holders(test), metric, test)
        return _unfinished_entry(cell, metric, test)
    entry = score_entry(figures, cell, results, metric, test)
    if len({version_of(record, metric, test) for record in cell.holders(test)}) > 1:
        # No mean is taken across two versions.
        entry = Entry(ABSENT)
    more = marked_entry("", "", *marks.scoring_marks(cell, metric, test))
    return replace(
        entry, footnotes=entry.footnotes + more.footnotes, flags=entry.flags + more.flags
    )


def reference_lacks(cell: Cell, metric: str, test: str = TEST) -> bool:
    """Whether a cell has no figure only because --reference has trained nothing in its place."""
    holders = cell.known(metric, test).holders(test)
    without = [run for run in holders if not has_figure(run, metric, test)]
    return bool(without) and all(needs_training(run, metric, test) for run in without)


def can_be_ranked(cells: Sequence[Cell], metric: str, test: str = TEST) -> bool:
    """Whether no borrowed result lacks the figure. Else the best would win for want of rivals."""
    return not any(cell.scored and reference_lacks(cell, metric, test) for cell in cells)


def _unscored_entry(records: list[Record], metric: str, test: str) -> Entry:
    """Why runs that finished do not all have a figure."""
    failures = [
        outcome.failure
        for record in records
        for outcome in (record.test_sets.get(test), score_of(record, metric, test))
        if outcome and outcome.failure
    ]
    protocol = records[0].protocol
    if failures and all(failure.kind == "needs_grid" for failure in failures):
        return NEEDS_GRID
    if failures:
        steps = [failure.step for failure in failures if failure.kind == "blow_up" and failure.step]
        text, detail = ("blew up", f"at step {min(steps)}") if steps else (ABSENT, "")
        return Entry(text, detail, footnotes=marks.unscored_notes(failures, protocol))
    if test == IN_STEPS and not records[0].model.recipe.lead_time:
        return Entry(
            ABSENT, footnotes=("It is not given the lead time, so it has one score only.",)
        )
    # Records of earlier releases leave this metric out without a reason.
    if metric == "rel_h1" and protocol.data.geometry and all(test in r.scores for r in records):
        return NEEDS_GRID
    lacking = [record.seed for record in records if not has_figure(record, metric, test)]
    if len(lacking) < len(records):
        return Entry(DASH, footnotes=(f"Not scored yet for {counted('seed', lacking)}.",))
    return Entry(DASH)


def _unfinished_entry(cell: Cell, metric: str, test: str) -> Entry:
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
        *((footnote, "") for footnote in marks.unfinished_notes(cell, metric, test)),
    )


def _short_status(record: Record) -> str:
    if record.failure and record.failure.kind == "out_of_memory":
        return _OUT_OF_MEMORY
    return status_of(record)


def error_column(
    models: list[ModelResults], resolution: int, results: Results, metric: str, test: str = TEST
) -> list[Entry]:
    cells = [model.at(resolution) for model in models]
    entries = [error_entry(cell, results, metric, test) for cell in cells]
    if not can_be_ranked(cells, metric, test):
        return entries
    column = [cell.ranked(metric, test) for cell in cells]
    return with_standings(entries, column, results.measure(metric))


def runs_of(cell: Cell, figures: list[float]) -> Runs | None:
    """Figures that have no samples' values, one for each seed, if they may be ranked."""
    if figures and cell.scored and not cell.outdated:
        return cell.runs_of([Outcome(figure) for figure in figures])
    return None


def time_entry(
    cell: Cell,
    results: Results,
    field: str = "epoch_seconds",
    text: Callable[[float], str] = seconds_text,
) -> Entry:
    """The median of a field of `Timing` over a cell's seeds."""
    if not (times := cell.times(field, results.clock)):
        return Entry(DASH, footnotes=marks.untimed_notes(cell))
    found = [*marks.version_marks(cell), *marks.time_marks(times, field, results)]
    if field == "epoch_seconds" or (field == "inference_seconds" and not cell.is_control):
        found += marks.kernel_marks(times, results)
    return marked_entry(text(times.median), "", *found)


def cost_entry(cell: Cell, field: str, text: Callable[[float], str]) -> Entry:
    """The median of a field of `Costs` over a cell's seeds."""
    counts = [count for run in cell.records if (count := getattr(run.costs, field, None))]
    if not counts:
        return Entry(DASH, footnotes=marks.untimed_notes(cell))
    shared = marks.memory_marks(cell) if field == "peak_memory_bytes" else ()
    return marked_entry(text(median(counts)), "", *marks.version_marks(cell), *shared)


def size_entry(cell: Cell) -> Entry:
    counts = sorted({record.parameters for record in cell.records if record.parameters is not None})
    if not counts:
        return Entry(DASH)
    detail = f"to {counts[-1]:,}" if len(counts) > 1 else ""
    return marked_entry(f"{counts[0]:,}", detail, *marks.version_marks(cell))


def with_standings(
    entries: list[Entry], column: Sequence[Runs | None], measure: Measure = _ERROR
) -> list[Entry]:
    """A column's entries, with the best, the second and those not told from the best marked."""
    ranked = {position: runs for position, runs in enumerate(column) if runs}
    order = sorted(ranked, key=lambda position: measure.badness(ranked[position].mean))
    if len(order) < 2:
        return entries
    texts = dict.fromkeys(entries[position].text for position in order)
    places: tuple[Standing, ...] = ("best", "second")
    standings = dict(zip(texts, places, strict=False))
    tied = not_separated(ranked[order[0]], {position: ranked[position] for position in order[1:]})
    entries = list(entries)
    for position in order:
        standing = standings.get(entries[position].text, "")
        is_tied = position in tied and standing != "best"
        entries[position] = replace(entries[position], standing=standing, tied=is_tied)
    return entries


def key_of(rows: list[list[Entry]], place: str = "") -> list[str]:
    """What the styles and signs in these rows mean, in a few words each for a paper.

    `place` is the word for a grid, in a table whose columns are other grids.
    """
    entries = [entry for row in rows for entry in row[1:]]
    standings, texts = {entry.standing for entry in entries}, {entry.text for entry in entries}
    absent = {entry.footnotes for entry in entries if entry.text == ABSENT and not entry.untrained}
    unscored = absent - {NEEDS_GRID.footnotes, UNDEFINED.footnotes}
    needed = {
        "Bold: best.": "best" in standings,
        "Underlined: second.": "second" in standings,
        marks.TIED: any(entry.tied for entry in entries),
        "Dash: no result.": DASH in texts,
        f"{ABSENT}: cannot be scored{f' on that {place}' if place else ''}.": bool(unscored),
        f"{ABSENT}: {LACKING}.": any(entry.untrained for entry in entries),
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
