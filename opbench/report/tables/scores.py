"""Tables of models by metrics, by test sets and by channels, one for each resolution."""

from collections.abc import Iterator
from dataclasses import replace

from ...core.scores import TEST
from ...scoring.test_sets import ENSEMBLE
from ..results import Cell, ModelResults, Results
from ..scoresheet import alone_of, score_of
from ..wording.caveats import caveats_of, remarks
from ..wording.errors import (
    error_clause,
    error_name,
    further_test_notes,
    metric_notes,
    samples_clause,
    scored_samples,
    seeds_clause,
    trained_on_sentence,
)
from ..wording.facts import setting_name, setting_value, settings_text
from ..wording.notes import model_flags
from ..wording.phrases import capitalised, joined
from ..wording.training import protocol_sentences
from .entries import (
    ABSENT,
    can_be_ranked,
    error_column,
    error_entry,
    explanations_of,
    key_of,
    name_entry,
    runs_of,
    score_entry,
    with_standings,
)
from .measured import control_rule
from .table import DASH, Column, Entry, FilledColumn, Table, rows_of

_TOGETHER = "with each model's seeds together as one ensemble"
_RELATIVE_NOISE = "Noise is relative to each input's standard deviation."
_UNDEFINED = Entry(ABSENT, footnotes=("Not defined for this channel alone.",))


def metric_tables(results: Results, problem: str) -> Iterator[Table]:
    """Models by metrics, on the usual test set and for any ensemble of the seeds."""
    if len(metrics := results.metrics) < 2:
        return
    notes = list(metric_notes(results, metrics))
    for s, models in _by_resolution(results):
        for test in (TEST, ENSEMBLE) if ENSEMBLE in results.tests else (TEST,):
            columns = [
                (
                    Column(results.measure(name).heading),
                    error_column(models, s, results, name, test),
                )
                for name in metrics
            ]
            where = place_phrase(results, problem, s)
            title, caption = "Metrics", f"Metrics {where} ({samples_clause([results])})"
            if test != TEST:
                title, caption = "Metrics of ensembles", f"Metrics {where}, {_TOGETHER}"
            table = _table(results, problem, s, models, columns, title, caption, notes)
            if any(results.measure(name).higher_is_better for name in metrics):
                table = replace(table, key=[*table.key, "↑: higher is better."])
            yield table


def further_test_tables(results: Results, problem: str) -> Iterator[Table]:
    """Models by test sets, in the leading metric."""
    metric = results.metrics[0]
    notes = [*metric_notes(results, [metric]), *further_test_notes(results)]
    for s, models in _by_resolution(results):
        held = {name for model in models for run in model.at(s).records for name in run.test_sets}
        tests = {name: test_set for name, test_set in results.tests.items() if name in held}
        together = {alone_of(name): name for name in tests if tests[name].family == ENSEMBLE}
        headings = {TEST: Column(capitalised(scored_samples(results)))}
        headings |= {
            name: heading_of(name, results) for name in tests if tests[name].family != ENSEMBLE
        }
        opening = f"{error_name([results], metric)} {place_phrase(results, problem, s)}"
        if len(headings) > 1:
            opening += ", and on further test sets without retraining"
            columns = [
                (heading, error_column(models, s, results, metric, test))
                for test, heading in headings.items()
            ]
            caption = f"{opening} ({seeds_clause([results], metric)})"
            table = _table(results, problem, s, models, columns, "Test sets", caption, notes)
            noisy = any("noise" in test_set.settings for test_set in tests.values())
            key = [trained_on_sentence(results), _RELATIVE_NOISE if noisy else ""]
            yield replace(table, key=[*table.key, *filter(None, key)])
        if together:
            columns = [
                (heading, error_column(models, s, results, metric, together[test]))
                for test, heading in headings.items()
                if test in together
            ]
            caption = f"{opening}, {_TOGETHER}"
            yield _table(results, problem, s, models, columns, "Ensembles", caption, notes)


def channel_tables(results: Results, problem: str) -> Iterator[Table]:
    """Models by output channels, in the first metric that has a figure for each."""
    for s, models in _by_resolution(results):
        cells = [model.at(s) for model in models]
        counts = {name: max(len(_channels(c, name)) for c in cells) for name in results.metrics}
        if not (metric := next((name for name, count in counts.items() if count), None)):
            continue
        columns = [(Column("All"), error_column(models, s, results, metric))]
        for channel in range(counts[metric]):
            entries = _channel_column(cells, results, metric, channel)
            columns.append((Column(str(channel), "Channel"), entries))
        where = f"{place_phrase(results, problem, s)}, for each output channel"
        caption, notes = (
            error_clause([results], metric, where),
            list(metric_notes(results, [metric])),
        )
        yield _table(results, problem, s, models, columns, "Channels", caption, notes)


def heading_of(name: str, results: Results) -> Column:
    """A further test set's heading. Those of one family share their group."""
    test_set = results.tests[name]
    if not test_set.settings:
        return Column(name)
    if not (varied := test_set.varied):
        return Column(settings_text(test_set), name)
    fixed = settings_text(test_set, varied=False)
    group = joined(setting_name(varied), fixed and f"({fixed})")
    # The family's name is needed only to tell two families apart.
    if len({other.family for other in results.tests.values() if other.varied == varied}) > 1:
        group = f"{test_set.family}: {group}"
    else:
        group = capitalised(group)
    return Column(setting_value(varied, test_set.settings[varied]), group)


def place_phrase(results: Results, problem: str, resolution: int) -> str:
    """Where a table's figures are from, as in "on Darcy flow at s=85"."""
    title = results.protocol.data.title
    return f"on {f'{problem} ({title})' if problem else title} at s={resolution}"


def _by_resolution(results: Results) -> Iterator[tuple[int, list[ModelResults]]]:
    for resolution in results.trained_at:
        yield resolution, [model for model in results.models if resolution in model.cells]


def _table(
    results: Results,
    problem: str,
    resolution: int,
    models: list[ModelResults],
    columns: list[FilledColumn],
    title: str,
    caption: str,
    notes: list[str],
) -> Table:
    names = [name_entry(model, model_flags(model, results)) for model in models]
    columns = [(Column("Model"), names), *columns]
    rows = rows_of(columns)
    return Table(
        title=f"{joined(title, problem, by=': ')} at s={resolution}",
        label=results.anchor.label(title, topic=f"s{resolution}"),
        caption=caption,
        caveats=caveats_of({"": results.only_at(resolution)}),
        description=protocol_sentences(results),
        columns=[column for column, _ in columns],
        rows=rows,
        key=key_of(rows),
        explanations=explanations_of(rows) + notes,
        remarks=remarks(results, models, timed=False),
        short_notes=notes,
        rules=control_rule(models),
    )


def _channels(cell: Cell, metric: str) -> list[tuple[float | None, ...]]:
    """Each channel's figures by seed, or nothing unless every seed has them."""
    records = cell.known(metric).records if cell.errors(metric) else ()
    scores = (score_of(record, metric) for record in records)
    return list(zip(*(score.channels if score else () for score in scores), strict=False))


def _channel_column(cells: list[Cell], results: Results, metric: str, channel: int) -> list[Entry]:
    entries, column = [], []
    for cell in (one.known(metric) for one in cells):
        by_seed = (_channels(cell, metric)[channel:] or [()])[0]
        figures = [] if None in by_seed else [figure or 0.0 for figure in by_seed]
        column.append(runs_of(cell, figures))
        if figures:
            entries.append(score_entry(figures, cell, results, metric))
        elif by_seed:
            entries.append(_UNDEFINED)
        else:
            # The first column gives the reason.
            whole = error_entry(cell, results, metric)
            text = DASH if cell.figures(metric) else whole.text
            entries.append(Entry(text, untrained=whole.untrained))
    if not can_be_ranked(cells, metric):
        return entries
    return with_standings(entries, column, results.measure(metric))
