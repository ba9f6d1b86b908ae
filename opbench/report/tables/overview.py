"""The table of several protocols: models by problems, or by the values of a swept option."""

from dataclasses import replace
from itertools import combinations
from pathlib import Path

from ...core.record import Metric
from ..comparison import Comparison, across
from ..merging import code_differs, options_differ
from ..results import Results, Row, varied
from . import marks
from .briefs import brief_caption, error_clause
from .captions import (
    clock_sentence,
    damage_notes,
    data_notes,
    error_name,
    error_sentence,
    protocol_sentences,
    row_remarks,
    time_phrases,
)
from .entries import name_entry, ranked_errors
from .fairness import row_flags
from .measured import Filled, control_rule, lines_of, measured_columns, with_quoted
from .quoting import NO_QUOTATIONS, Quotations, quotations
from .ranking import RANK_RULE, mean_ranks, with_standings
from .table import DASH, Column, Entry, Table

_WORDS = {"error": "Error", "time": "Epoch", "parameters": "Parameters"}


def overview_table(comparison: Comparison, metric: Metric) -> Table:
    parts, series = comparison.parts, comparison.series
    kinds = list(dict.fromkeys(comparison.view.columns or ["error"]))
    ranked = "error" in kinds and not series
    quoted = quotations(comparison.view, parts, comparison.sources, metric)
    quoted = quoted if ranked else NO_QUOTATIONS
    names = _names(comparison)
    columns = [(Column("Model"), names + quoted.names)]
    for name in comparison.sources:
        columns += _problem_columns(comparison, name, metric, kinds, names, quoted)
    resolutions = {s for results in parts.values() for s in results.resolutions}
    at = "at resolution s"
    if series and kinds == ["error"] and len(resolutions) == 1:
        at = f"at resolution s={min(resolutions)}"
        columns[1:] = [
            (Column(value, comparison.option), entries)
            for value, (_, entries) in zip(comparison.sources, columns[1:], strict=True)
        ]
    if ranked:
        columns.append((Column("Mean rank"), _ranks(comparison, metric) + quoted.blank))
    lines = lines_of(columns)

    subject = f"against {comparison.option}" if series else "by problem"
    titles = {results.protocol.data.title for results in parts.values()}
    subject = f"on {titles.pop()} {subject}" if series and len(titles) == 1 else subject
    subject += f", {at}"
    opening = error_clause(parts.values(), metric, subject)
    if ranked:
        opening += ", and the mean rank over problems, in which a missing result counts as last"
    shown = error_name(parts.values(), metric) if "error" in kinds else "Costs"

    def caveats(results: Results) -> list[str]:
        return [*time_phrases(results) * ("time" in kinds), *quoted.brief_caveats(results)]

    return Table(
        title=f"Errors against {comparison.option}" if series else "Overview",
        label=comparison.anchor.label("errors", metric),
        caption=f"{shown} {subject}.",
        brief=brief_caption(
            opening if "error" in kinds else f"Costs {subject}", parts, bool(series), caveats
        ),
        columns=[column for column, _ in columns],
        rows=lines,
        key=marks.key_of(lines) + quoted.key,
        explanations=marks.explanations_of(lines)
        + [RANK_RULE] * ranked
        + quoted.explanations
        + quoted.caveats(parts),
        remarks=across(parts, lambda results: _remarks(results, metric, "time" in kinds))
        + damage_notes(comparison.problems),
        rules=control_rule(comparison.headings) | ({len(names)} if quoted.rows else set()),
        citations=quoted.citations,
    )


def _remarks(results: Results, metric: Metric, timed: bool) -> list[str]:
    return [
        f"The data is {results.protocol.data.title}.",
        error_sentence(results, metric),
        protocol_sentences(results),
        *[clock_sentence(results)] * timed,
        *data_notes(results),
        *row_remarks(results, results.rows, timed),
    ]


def _names(comparison: Comparison) -> list[Entry]:
    """A flag that holds wherever a row was run stands by its name, and any other in its cells."""
    entries = []
    for rows in zip(*map(comparison.rows_in, comparison.recorded), strict=True):
        pairs = zip(rows, comparison.recorded.values(), strict=True)
        first, *others = (row_flags(row, results) for row, results in pairs if row.cells)
        entry = name_entry(rows[0], tuple(f for f in first if all(f in each for each in others)))
        if notes := _variations(rows, swept=bool(comparison.series)):
            entry = replace(entry, flags=(*entry.flags, marks.VARYING), footnotes=notes)
        entries.append(entry)
    return entries


def _variations(rows: tuple[Row, ...], swept: bool) -> tuple[str, ...]:
    """Which of two is the newer cannot be told, so neither is out of date."""
    current = (
        [each for each in row.records if each.finished and not each.outdated] for row in rows
    )
    records = [each[0] for each in current if each]
    pairs = list(combinations(records, 2))
    files = {Path(record.operator.source).name for record in records}
    chosen = {name for record in records for name in varied(record.operator)}
    found = {
        "Its code is not the same in all columns.": len(files) > 1
        or any(code_differs(*pair) for pair in pairs),
        # Problems may well have their own options. A curve is of one model.
        "Its options are not the same in all columns.": swept
        and any(options_differ(*pair, apart_from=chosen) for pair in pairs),
    }
    return tuple(note for note, holds in found.items() if holds)


def _problem_columns(
    comparison: Comparison,
    name: str,
    metric: Metric,
    kinds: list[str],
    names: list[Entry],
    quoted: Quotations,
) -> list[Filled]:
    group, rows = comparison.title(name), comparison.rows_in(name)
    if not (results := comparison.parts.get(group)):
        return [
            (Column("", group), [Entry(DASH)] * len(rows) + quoted.under(name, None, first=True))
        ]
    flags = [
        tuple(flag for flag in row_flags(row, results) if flag not in entry.flags)
        for row, entry in zip(rows, names, strict=True)
    ]
    columns = []
    for kind in kinds:
        measured = []
        for column, entries in measured_columns(results, rows, metric, kind):
            title = column.title if kinds == ["error"] else f"{_WORDS[kind]}, {column.title}"
            entries = [
                entry if entry.text == DASH else replace(entry, flags=entry.flags + more)
                for entry, more in zip(entries, flags, strict=True)
            ]
            measured.append((Column(title, group), entries))
        columns += with_quoted(measured, rows, kind, quoted, name)
    return columns


def _ranks(comparison: Comparison, metric: Metric) -> list[Entry]:
    ranks = mean_ranks(
        [
            [ranked_errors(comparison.rows_in(name), s, metric) for s in results.resolutions]
            for name, results in comparison.recorded.items()
        ]
    )
    column = [[ranks[row]] if row in ranks else [] for row in range(len(comparison.headings))]
    return with_standings([Entry(f"{rank[0]:.2f}" if rank else DASH) for rank in column], column)
