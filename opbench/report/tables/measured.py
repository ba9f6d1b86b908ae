"""The tables of what was measured: errors, sweeps, transfer between resolutions, and costs."""

from ...store.records import Metric
from ..naming import CONTROLS, METRIC_TITLES, option_title, value_text
from ..results import Cell, Results, Row
from .captions import clock_sentence, error_sentence, latex_label, protocol_sentences, remarks
from .entries import error_column, error_entry, mean_entry, sentence, time_entry, version_marks
from .numerals import milliseconds_text, significant
from .ranking import bold_rule
from .table import DASH, Column, Entry, Table


def main_table(results: Results, metric: Metric) -> Table:
    """The form of the paper's Tables 1 and 2."""
    rows = results.rows
    columns, entries = _times_and_errors(results, rows, metric)
    controls = [number for number, row in enumerate(rows) if row.operator.source in CONTROLS]
    return Table(
        title="Errors and times",
        label=latex_label(results, "errors", metric),
        caption=_caption(results, "at resolution s", metric),
        columns=[Column("Model"), *columns],
        rows=[[Entry(row.label), *rest] for row, rest in zip(rows, entries, strict=True)],
        remarks=_key(results, entries) + remarks(results, rows),
        rules=frozenset(controls[:1]) - {0},
    )


def sweep_tables(results: Results, metric: Metric) -> list[Table]:
    tables = []
    for sweep in results.sweeps:
        option, rows = sweep.option, sweep.rows
        title = option_title(rows[0].operator, option)
        subject = f"{sweep.label} against {title}"
        columns, entries = _times_and_errors(results, rows, metric)
        coarsest = min(resolution for row in rows for resolution in row.cells)
        tables.append(
            Table(
                title=subject,
                label=latex_label(results, "sweep", metric, sweep.subject),
                caption=_caption(results, f"at resolution s, for {subject}", metric),
                columns=[Column(title), Column(f"s={coarsest}", "Parameters"), *columns],
                rows=[
                    [Entry(value_text(row.operator.swept[option])), _size(row.at(coarsest)), *rest]
                    for row, rest in zip(rows, entries, strict=True)
                ],
                remarks=_key(results, entries) + remarks(results, rows),
            )
        )
    return tables


def transfer_tables(results: Results, metric: Metric) -> list[Table]:
    """A table for each operator that was scored on other grids than its own."""
    tables = []
    for row in results.rows:
        others = {s for record in row.records if record.scores for s in record.scores.transfer}
        if not others:
            continue
        scored_at = sorted(others | set(row.cells))
        entries = [
            [Entry(f"s={trained}")]
            + [_transfer_entry(cell, trained, scored, results, metric) for scored in scored_at]
            for trained, cell in row.cells.items()
        ]
        tables.append(
            Table(
                title=f"Resolution transfer: {row.label}",
                label=latex_label(results, "transfer", metric, row.operator.name),
                caption=f"{row.label} on {results.protocol.data.title}, trained at one resolution "
                f"and scored at others without retraining. {error_sentence(results, metric)} "
                f"{protocol_sentences(results)}",
                columns=[Column("Trained at"), *(Column(f"s={s}", "Scored at") for s in scored_at)],
                rows=entries,
                remarks=remarks(results, [row], timed=False),
            )
        )
    return tables


def cost_table(results: Results) -> Table:
    ends = _ends(results.rows)
    groups = ("Parameters", "Inference per sample", "Peak memory")
    return Table(
        title="Costs",
        label=latex_label(results, "costs"),
        caption=f"Costs on {results.protocol.data.title} at resolution s: real parameters (a "
        "complex weight counts twice), inference time per sample in batches, and the most memory "
        f"held in tensors during a step. {clock_sentence(results, 'inference_seconds')} "
        f"{protocol_sentences(results)}",
        columns=[Column("Model"), *(Column(f"s={s}", group) for group in groups for s in ends)],
        rows=[
            [
                Entry(row.label),
                *(_size(row.at(s)) for s in ends),
                *(
                    time_entry(row.at(s), results, "inference_seconds", milliseconds_text)
                    for s in ends
                ),
                *(time_entry(row.at(s), results, "peak_memory_bytes", _megabytes) for s in ends),
            ]
            for row in results.rows
        ],
        remarks=remarks(results, results.rows),
    )


def _ends(rows: list[Row]) -> list[int]:
    resolutions = [resolution for row in rows for resolution in row.cells]
    return sorted({min(resolutions), max(resolutions)})


def _times_and_errors(
    results: Results, rows: list[Row], metric: Metric
) -> tuple[list[Column], list[list[Entry]]]:
    ends = _ends(rows)
    resolutions = sorted({resolution for row in rows for resolution in row.cells})
    columns = [Column(f"s={s}", "Time per epoch") for s in ends]
    columns += [Column(f"s={s}", METRIC_TITLES[metric]) for s in resolutions]
    by_column = [[time_entry(row.at(s), results) for row in rows] for s in ends]
    by_column += [error_column(rows, s, results, metric) for s in resolutions]
    return columns, [list(entries) for entries in zip(*by_column, strict=True)]


def _caption(results: Results, subject: str, metric: Metric) -> str:
    return (
        f"{results.title} {subject}. {error_sentence(results, metric)} "
        f"{protocol_sentences(results)} {clock_sentence(results)}"
    )


def _key(results: Results, entries: list[list[Entry]]) -> list[str]:
    """How to read the table, as far as this one needs it."""
    shown = [entry for row in entries for entry in row]
    key = []
    if any(entry.bold for entry in shown):
        key.append(bold_rule(several_seeds=len(results.seeds) > 1))
    if any(entry.text == DASH for entry in shown):
        key.append("A dash: not run, not yet timed alone, or not trained in epochs.")
    return [" ".join(key)] if key else []


def _transfer_entry(
    cell: Cell, trained: int, scored: int, results: Results, metric: Metric
) -> Entry:
    if scored == trained or not cell.scores:
        return error_entry(cell, results, metric)
    outcomes = [scores.transfer.get(scored, {}) for scores in cell.scores]
    if reasons := [sentence(f"Not scored: {why}") for why in outcomes if isinstance(why, str)]:
        return Entry("n/a", footnotes=tuple(dict.fromkeys(reasons)))
    errors = [means[metric] for means in outcomes if isinstance(means, dict) and metric in means]
    return mean_entry(errors, cell, results) if len(errors) == len(outcomes) else Entry(DASH)


def _size(cell: Cell) -> Entry:
    counts = sorted({record.parameters for record in cell.records if record.parameters is not None})
    if not counts:
        return Entry(DASH)
    return Entry(
        f"{counts[0]:,}",
        detail=f"to {counts[-1]:,}" if len(counts) > 1 else "",
        footnotes=version_marks(cell),
    )


def _megabytes(size: float) -> str:
    return f"{significant(size / 1e6)} MB"
