"""The tables of one protocol: errors, sweeps, transfer between resolutions, and costs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ...store.records import Metric
from ..choosing import Heading
from ..naming import CONTROLS, METRIC_TITLES, option_title, value_text
from ..results import Cell, Results, Row
from .briefs import brief_caption, error_clause
from .captions import clock_sentence, error_sentence, protocol_sentences, remarks
from .entries import (
    error_column,
    error_entry,
    mean_entry,
    name_entry,
    sentence,
    size_entry,
    time_entry,
)
from .fairness import row_flags
from .marks import explanations_of, key_of
from .numerals import milliseconds_text, significant
from .table import DASH, Column, Entry, Table

# A column with its entries.
Filled = tuple[Column, list[Entry]]


def main_table(results: Results, metric: Metric) -> Table:
    """The form of the paper's Tables 1 and 2."""
    rows = results.rows
    names = Column("Model"), [name_entry(row, row_flags(row, results)) for row in rows]
    kinds = results.view.columns or ("time", "error")
    table = _table(results, rows, metric, names, kinds, "at resolution s")
    return replace(table, label=results.anchor.label("errors", metric), rules=control_rule(rows))


def sweep_tables(results: Results, metric: Metric) -> list[Table]:
    tables = []
    for sweep in results.sweeps:
        option, rows = sweep.option, sweep.rows
        title = option_title(rows[0].operator, option)
        subject = f"{sweep.label} against {title}"
        values = [
            Entry(value_text(row.operator.swept[option]), flags=row_flags(row, results))
            for row in rows
        ]
        kinds = results.view.columns or ("parameters", "time", "error")
        table = _table(
            results, rows, metric, (Column(title), values), kinds, f"at resolution s, for {subject}"
        )
        label = results.anchor.label("sweep", metric, sweep.subject)
        tables.append(replace(table, title=subject, label=label))
    return tables


def transfer_table(results: Results, metric: Metric) -> Table | None:
    """A line for each resolution of each operator that was scored on other grids than its own."""
    rows = [row for row in results.rows if _other_grids(row)]
    if not rows:
        return None
    trained_at = {s for row in rows for s in row.cells}
    scored_at = sorted(trained_at.union(*map(_other_grids, rows)))
    several = len(trained_at) > 1
    lines = []
    for row in rows:
        name = name_entry(row, row_flags(row, results))
        for trained, cell in row.cells.items():
            at = f", s={trained}" * several
            lines.append(
                [replace(name, text=name.text + at, latex=name.latex and name.latex + at)]
                + [_transfer_entry(cell, trained, s, results, metric) for s in scored_at]
            )
    where = "one resolution" if several else f"s={min(trained_at)}"
    subject = f"trained at {where} and scored at others without retraining"
    counts = [len(row.cells) for row in rows]
    return Table(
        title="Resolution transfer",
        label=results.anchor.label("transfer", metric),
        caption=f"{results.title}, {subject}. {error_sentence(results, metric)} "
        f"{protocol_sentences(results)}",
        brief=_brief(results, metric, f"of models {subject}"),
        columns=[
            Column("Model, trained at" if several else "Model"),
            *(Column(f"s={s}", "Scored at") for s in scored_at),
        ],
        rows=lines,
        key=key_of(lines),
        remarks=remarks(results, rows, timed=False),
        rules=frozenset(accumulate(counts[:-1]) if min(counts) > 1 else ()),
    )


def cost_table(results: Results) -> Table:
    ends = _ends(results.rows)
    groups = ("Parameters", "Inference per sample", "Peak memory")
    lines = [
        [
            name_entry(row),
            *(size_entry(row.at(s)) for s in ends),
            *(time_entry(row.at(s), results, "inference_seconds", milliseconds_text) for s in ends),
            *(time_entry(row.at(s), results, "peak_memory_bytes", _megabytes) for s in ends),
        ]
        for row in results.rows
    ]
    subject = (
        f"Costs on {results.protocol.data.title} at resolution s: real parameters (a complex "
        "weight counts twice), inference time per sample in batches, and the most memory held in "
        "tensors during a step"
    )
    return Table(
        title="Costs",
        label=results.anchor.label("costs"),
        caption=f"{subject}. {clock_sentence(results, 'inference_seconds')} "
        f"{protocol_sentences(results)}",
        brief=f"{subject}.",
        columns=[Column("Model"), *(Column(f"s={s}", group) for group in groups for s in ends)],
        rows=lines,
        key=key_of(lines),
        remarks=remarks(results, results.rows),
    )


def measured_columns(results: Results, rows: list[Row], metric: Metric, kind: str) -> list[Filled]:
    """Errors at every resolution, times at the two ends, or parameters at the coarsest."""
    if kind == "error":
        return [
            (Column(f"s={s}", METRIC_TITLES[metric]), error_column(rows, s, results, metric))
            for s in sorted({s for row in rows for s in row.cells})
        ]
    if kind == "time":
        return [
            (Column(f"s={s}", "Time per epoch"), [time_entry(row.at(s), results) for row in rows])
            for s in _ends(rows)
        ]
    # A row that was not run there shows its own coarsest, under a heading that names none.
    coarsest = [min(row.cells, default=None) for row in rows]
    resolutions = set(coarsest) - {None}
    title = f"s={resolutions.pop()}" if len(resolutions) == 1 else "at lowest s"
    sizes = [size_entry(row.at(s or 0)) for row, s in zip(rows, coarsest, strict=True)]
    return [(Column(title, "Parameters"), sizes)]


def lines_of(columns: Sequence[Filled]) -> list[list[Entry]]:
    return [list(line) for line in zip(*(entries for _, entries in columns), strict=True)]


def control_rule(rows: Sequence[Heading]) -> frozenset[int]:
    """Above the controls, if they come last."""
    count = sum(row.operator.source not in CONTROLS for row in rows)
    last = all(row.operator.source in CONTROLS for row in rows[count:])
    return frozenset({count} if last and 0 < count < len(rows) else ())


def _table(
    results: Results,
    rows: list[Row],
    metric: Metric,
    first: Filled,
    kinds: Sequence[str],
    subject: str,
) -> Table:
    columns = [first]
    for kind in dict.fromkeys(kinds):
        columns += measured_columns(results, rows, metric, kind)
    lines = lines_of(columns)
    costs = f"Costs on {results.protocol.data.title} {subject}"
    return Table(
        title="Errors and times",
        label="",
        caption=f"{results.title} {subject}. {error_sentence(results, metric)} "
        f"{protocol_sentences(results)} {clock_sentence(results)}",
        brief=_brief(results, metric, subject)
        if "error" in kinds
        else brief_caption(costs, {"": results}),
        columns=[column for column, _ in columns],
        rows=lines,
        key=key_of(lines),
        explanations=explanations_of(lines),
        remarks=remarks(results, rows),
    )


def _brief(results: Results, metric: Metric, subject: str) -> str:
    opening = error_clause([results], metric, f"on {results.protocol.data.title} {subject}")
    return brief_caption(opening, {"": results})


def _ends(rows: list[Row]) -> list[int]:
    resolutions = [resolution for row in rows for resolution in row.cells]
    return sorted({min(resolutions), max(resolutions)})


def _other_grids(row: Row) -> set[int]:
    return {s for record in row.records if record.scores for s in record.scores.transfer}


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


def _megabytes(size: float) -> str:
    return f"{significant(size / 1e6)} MB"
