"""The table of several protocols: models by problems, or by the values of a swept option."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import pandas as pd

from ...scoring.statistics import Outcome, Runs
from ..comparison import Comparison, across
from ..naming import CONTROLS
from ..results import Cell, ModelResults, Results
from ..sameness import differences_among
from ..scoresheet import score_of
from ..wording import marks
from ..wording.caveats import caveats_of, damage_notes
from ..wording.data import data_notes
from ..wording.errors import error_clause, error_sentence, rank_phrase
from ..wording.notes import model_flags, model_remarks
from ..wording.times import clock_sentence
from ..wording.training import protocol_sentences
from .entries import (
    can_be_ranked,
    explanations_of,
    key_of,
    name_entry,
    reference_lacks,
    with_standings,
)
from .measured import TIMES, control_rule, measured_columns, plain_key, time_caveats, with_quoted
from .published import NO_QUOTATIONS, Quotations, quotations
from .table import DASH, Column, Entry, FilledColumn, Table, rows_of

# One column's figures, the lowest being best: each model's, and none where it may not be ranked.
Errors = Sequence[list[float]]

_HEADINGS = {
    "error": "Error",
    "time": "Epoch",
    "plain_time": "Plain epoch",
    "parameters": "Parameters",
}


def overview_table(comparison: Comparison, metric: str) -> Table:
    problems, series = comparison.problems, comparison.series
    kinds: list[str] = list(dict.fromkeys(comparison.view.columns or ["error"]))
    ranked = "error" in kinds and not series
    quoted = NO_QUOTATIONS
    if ranked:
        shown = {name: found for name, found in comparison.recorded.items() if found.models}
        quoted = quotations(comparison.view, shown, comparison.folders, metric)
    names = _names(comparison)
    columns = [(Column("Model"), names + quoted.names)]
    for name in comparison.folders:
        columns += _problem_columns(comparison, name, metric, kinds, names, quoted)
    resolutions = {s for results in problems.values() for s in results.resolutions}
    at = "at resolution s"
    if series and kinds == ["error"] and len(resolutions) == 1:
        at = f"at resolution s={min(resolutions)}"
        columns[1:] = [
            (Column(value, comparison.option), entries)
            for value, (_, entries) in zip(comparison.folders, columns[1:], strict=True)
        ]
    ranking = []
    if ranked:
        models, shared = _ranked(comparison, metric)
        entries = _rank_entries(comparison, metric, models, shared)
        columns.append((Column("Mean rank"), entries + quoted.blank))
        ranking = [rank_phrase({comparison.title(n): s for n, s in shared.items()}, problems)]
    rows = rows_of(columns)

    topic = f"against {comparison.option}" if series else "by problem"
    titles = {results.protocol.data.title for results in problems.values()}
    if series and len(titles) == 1:
        topic = f"on {titles.pop()} {topic}"
    topic += f", {at}"
    opening = f"Costs {topic}"
    if "error" in kinds:
        opening = error_clause(problems.values(), metric, topic)
    explanations = explanations_of(rows) + plain_key(kinds)
    if ranked:
        explanations.append(marks.RANK_RULE)

    def caveats(results: Results) -> Iterator[str]:
        yield from quoted.brief_caveats(results)
        yield from time_caveats(results, kinds)

    timed = any(kind in TIMES for kind in kinds)
    return Table(
        title=f"Errors against {comparison.option}" if series else "Overview",
        label=comparison.anchor.label("errors", metric),
        caption=opening,
        caveats=caveats_of(problems, series, caveats) + ranking,
        columns=[column for column, _ in columns],
        rows=rows,
        key=key_of(rows) + quoted.key + plain_key(kinds),
        explanations=explanations + quoted.explanations(problems),
        remarks=across(problems, lambda results: _remarks(results, metric, timed))
        + damage_notes(comparison.damaged),
        rules=control_rule(comparison.headings) | ({len(names)} if quoted.models else set()),
        citations=quoted.citations,
    )


def mean_ranks(problems: Sequence[Sequence[Errors]]) -> dict[int, float]:
    """Each model's mean rank, by its position, from each problem's columns of errors."""
    columns = {
        (problem, number): [fmean(errors) if errors else math.nan for errors in column]
        for problem, own_columns in enumerate(problems)
        for number, column in enumerate(own_columns)
        if any(column)
    }
    if not columns:
        return {}
    means = pd.DataFrame(columns)
    # A failure is last. The mean of the places left could beat the place it would have had.
    ranks = means.rank().fillna(len(means))
    return dict(ranks.T.groupby(level=0).mean().mean())


def _ranked(comparison: Comparison, metric: str) -> tuple[list[int], dict[str, list[int]]]:
    """The positions of the models that get a rank, and each problem's resolutions that count.

    Those are the columns that all of them took, so no model is ranked where it could not run.
    """
    took: dict[tuple[str, int], set[int]] = {}
    scored: set[int] = set()
    for name, results in comparison.recorded.items():
        models = comparison.models_in(name)
        for s in results.resolutions:
            if not can_be_ranked([model.at(s) for model in models], metric):
                continue
            errors = _badness(models, s, results, metric)
            if having := {position for position, own in enumerate(errors) if own}:
                scored |= having
                took[name, s] = {p for p, model in enumerate(models) if _took(model.at(s), metric)}
    # A control fits few problems by its nature, and must not take the others out of the rank.
    controls = {p for p in scored if comparison.headings[p].info.source in CONTROLS}
    needed = scored - controls or scored
    columns = {column: models for column, models in took.items() if needed <= models}
    shared: dict[str, list[int]] = {}
    for name, s in columns:
        shared.setdefault(name, []).append(s)
    return sorted(scored.intersection(*columns.values())), shared


def _badness(models: list[ModelResults], resolution: int, results: Results, metric: str) -> Errors:
    column = (model.at(resolution).ranked(metric) for model in models)
    return [[results.measure(metric).badness(runs.mean)] if runs else [] for runs in column]


def _took(cell: Cell, metric: str) -> bool:
    """Whether a model was run in a cell, did not decline it, and does not wait to be scored."""
    if reference_lacks(cell, metric):
        return False
    if cell.scored and not cell.outdated and not cell.errors(metric):
        return any((score := score_of(run, metric)) and score.failure for run in cell.records)
    return any(record.status != "skipped" for record in cell.records)


def _rank_entries(
    comparison: Comparison, metric: str, positions: list[int], shared: dict[str, list[int]]
) -> list[Entry]:
    errors = []
    for name, resolutions in shared.items():
        models, results = comparison.models_in(name), comparison.recorded[name]
        ranked = [models[position] for position in positions]
        errors.append([_badness(ranked, s, results, metric) for s in resolutions])
    ranks = {positions[number]: rank for number, rank in mean_ranks(errors).items()}
    column = [
        Runs({0: Outcome(ranks[p])}) if p in ranks else None
        for p in range(len(comparison.headings))
    ]
    return with_standings([Entry(f"{rank.mean:.2f}" if rank else DASH) for rank in column], column)


def _remarks(results: Results, metric: str, timed: bool) -> Iterator[str]:
    yield f"The data is {results.protocol.data.title}."
    yield error_sentence(results, metric)
    yield protocol_sentences(results)
    if timed:
        yield clock_sentence(results)
    yield from data_notes(results)
    yield from model_remarks(results, results.models, timed)


def _names(comparison: Comparison) -> list[Entry]:
    """The models' names, with the flags that hold in every problem. Others stand in the cells."""
    entries = []
    for versions in zip(*map(comparison.models_in, comparison.recorded), strict=True):
        pairs = zip(versions, comparison.recorded.values(), strict=True)
        first, *others = (model_flags(model, results) for model, results in pairs if model.cells)
        common = tuple(flag for flag in first if all(flag in flags for flags in others))
        # Nothing tells which network is the newer, so none is marked as out of date. A recipe of
        # its own is flagged in the cell.
        between = differences_among((model.records for model in versions), within=False)
        found = {one for one in between if one.kind != "recipe"}
        found = found.union(*(model.differences for model in versions))
        entries.append(name_entry(replace(versions[0], differences=tuple(sorted(found))), common))
    return entries


def _problem_columns(
    comparison: Comparison,
    name: str,
    metric: str,
    kinds: list[str],
    names: list[Entry],
    quoted: Quotations,
) -> list[FilledColumn]:
    group, models = comparison.title(name), comparison.models_in(name)
    if not (results := comparison.problems.get(group)):
        dashes = [Entry(DASH)] * len(models)
        return [(Column("", group), dashes + quoted.under(name, None, first=True))]
    flags = [
        tuple(flag for flag in model_flags(model, results) if flag not in entry.flags)
        for model, entry in zip(models, names, strict=True)
    ]
    columns = []
    for kind in kinds:
        measured = []
        for column, entries in measured_columns(results, models, metric, kind):
            title = column.title if kinds == ["error"] else f"{_HEADINGS[kind]}, {column.title}"
            entries = [
                entry if entry.text == DASH else replace(entry, flags=entry.flags + more)
                for entry, more in zip(entries, flags, strict=True)
            ]
            measured.append((Column(title, group), entries))
        columns += with_quoted(measured, models, kind, quoted, name)
    return columns
