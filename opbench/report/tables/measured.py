"""The tables of one protocol: errors, sweeps, transfer between resolutions, and costs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from ...core.record import Metric
from ..choosing import Heading
from ..naming import CONTROLS, METRIC_TITLES, option_title, value_text
from ..results import Cell, Results, Row
from .briefs import brief_caption, error_clause
from .captions import (
    as_sentences,
    clock_sentence,
    error_sentence,
    protocol_sentences,
    remarks,
    time_phrases,
)
from .entries import (
    error_column,
    error_entry,
    flops_entry,
    mean_entry,
    name_entry,
    sentence,
    size_entry,
    time_entry,
)
from .fairness import row_flags
from .marks import NEEDS_GRID, explanations_of, key_of
from .numerals import milliseconds_text, significant
from .places import place_word
from .quoting import NO_QUOTATIONS, Quotations, quotations
from .table import DASH, Column, Entry, Table
from .training_modes import mode_flags, rollout_phrases

# A column with its entries.
Filled = tuple[Column, list[Entry]]


def main_table(results: Results, metric: Metric) -> Table:
    """The form of the paper's Tables 1 and 2."""
    rows = results.rows
    names = Column("Model"), [name_entry(row, row_flags(row, results)) for row in rows]
    kinds = results.view.columns or ("time", "error")
    quoted = quotations(results.view, {"": results}, (), metric)
    quoted = quoted if "error" in kinds else NO_QUOTATIONS
    table = _table(results, rows, metric, names, kinds, "at resolution s", quoted)
    rules = control_rule(rows) | ({len(rows)} if quoted.rows else set())
    return replace(table, label=results.anchor.label("errors", metric), rules=rules)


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
        f"{protocol_sentences(results, transfer=True)}",
        brief=brief_caption(
            _opening(results, metric, f"of models {subject}"), {"": results}, transfer=True
        ),
        columns=[
            Column("Model, trained at" if several else "Model"),
            *(Column(f"s={s}", "Scored at") for s in scored_at),
        ],
        rows=lines,
        key=key_of(lines, place_word(results.protocol.data)),
        remarks=remarks(results, rows, timed=False),
        rules=frozenset(accumulate(counts[:-1]) if min(counts) > 1 else ()),
    )


def cost_table(results: Results) -> Table:
    ends = _ends(results.rows)
    groups = (
        "Parameters",
        "Inference per sample",
        "Peak memory",
        "FLOPs per sample",
        "Plain epoch",
    )
    lines = [
        [
            name_entry(row, tuple(mode_flags(row, results))),
            *(size_entry(row.at(s)) for s in ends),
            *(time_entry(row.at(s), results, "inference_seconds", milliseconds_text) for s in ends),
            *(time_entry(row.at(s), results, "peak_memory_bytes", _megabytes) for s in ends),
            *(flops_entry(row.at(s)) for s in ends),
            *(time_entry(row.at(s), results, "plain_epoch_seconds") for s in ends),
        ]
        for row in results.rows
    ]
    subject = (
        f"Costs on {results.protocol.data.title} at resolution s: real parameters (a complex "
        "weight counts twice), inference time per sample in batches, the most memory held in "
        "tensors during a step and, with no specialised kernel, the floating-point operations of "
        "one prediction and the time of an epoch in a plain loop"
    )
    phrases = [
        *time_phrases(results, "inference_seconds"),
        *time_phrases(results),
        *rollout_phrases(results),
    ]
    return Table(
        title="Costs",
        label=results.anchor.label("costs"),
        caption=f"{subject}. {clock_sentence(results, 'inference_seconds')} "
        f"{protocol_sentences(results)}",
        brief=f"{subject}.{as_sentences(['; '.join(phrases)])}",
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
            for s in _resolutions(rows)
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


def with_quoted(
    columns: list[Filled], rows: list[Row], kind: str, quoted: Quotations, problem: str
) -> list[Filled]:
    """The columns that `measured_columns` gave, with the quoted rows' entries below."""
    below = [quoted.blank] * len(columns)
    if kind == "error":
        resolutions = _resolutions(rows)
        below = [quoted.under(problem, s, first=s == resolutions[0]) for s in resolutions]
    return [(column, own + more) for (column, own), more in zip(columns, below, strict=True)]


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
    quoted: Quotations = NO_QUOTATIONS,
) -> Table:
    def caveats(_: Results) -> Iterator[str]:
        yield from time_phrases(results) * ("time" in kinds)
        yield from quoted.brief_caveats(results)

    columns = [(first[0], first[1] + quoted.names)]
    for kind in dict.fromkeys(kinds):
        columns += with_quoted(
            measured_columns(results, rows, metric, kind), rows, kind, quoted, ""
        )
    lines = lines_of(columns)
    costs = f"Costs on {results.protocol.data.title} {subject}"
    opening = _opening(results, metric, subject) if "error" in kinds else costs
    return Table(
        title="Errors and times",
        label="",
        caption=f"{results.title} {subject}. {error_sentence(results, metric)} "
        f"{protocol_sentences(results)} {clock_sentence(results)}",
        brief=brief_caption(opening, {"": results}, more=caveats),
        columns=[column for column, _ in columns],
        rows=lines,
        key=key_of(lines) + quoted.key,
        explanations=explanations_of(lines) + quoted.explanations + quoted.caveats({"": results}),
        remarks=remarks(results, rows),
        citations=quoted.citations,
    )


def _opening(results: Results, metric: Metric, subject: str) -> str:
    return error_clause([results], metric, f"on {results.protocol.data.title} {subject}")


def _resolutions(rows: list[Row]) -> list[int]:
    return sorted({resolution for row in rows for resolution in row.cells})


def _ends(rows: list[Row]) -> list[int]:
    resolutions = _resolutions(rows)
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
        steps = [int(step) for why in reasons for step in re.findall(r"blew up at step (\d+)", why)]
        text, detail = ("blew up", f"at step {min(steps)}") if steps else ("n/a", "")
        return Entry(text, detail, footnotes=tuple(dict.fromkeys(reasons)))
    if all(outcomes) and not cell.errors(metric):
        return NEEDS_GRID
    errors = [means[metric] for means in outcomes if isinstance(means, dict) and metric in means]
    whole = len(errors) == len(outcomes)
    return mean_entry(errors, cell, results, scored) if whole else Entry(DASH)


def _megabytes(size: float) -> str:
    return f"{significant(size / 1e6)} MB"
