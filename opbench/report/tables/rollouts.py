"""The table of a rollout's scores, one for each resolution."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...core.scores import MAIN_METRIC, RolloutScores
from ..naming import metric_title
from ..results import CORRELATION_THRESHOLD, Cell, Results, correlation_steps
from ..wording.appendix import rollout_definitions
from ..wording.caveats import caveats_of, remarks
from ..wording.errors import error_sentence, samples_clause
from ..wording.marks import BOUND_RULE
from ..wording.notes import model_flags
from ..wording.training import protocol_sentences
from .entries import (
    ABSENT,
    NEEDS_GRID,
    UNDEFINED,
    error_column,
    error_entry,
    explanations_of,
    key_of,
    mean_entry,
    name_entry,
    runs_of,
    with_standings,
)
from .measured import control_rule
from .table import DASH, Column, Entry, FilledColumn, Table, rows_of

_OLDER = Entry(
    ABSENT, footnotes=("An earlier release defined it otherwise: `opbench run` scores it again.",)
)


def rollout_tables(results: Results) -> list[Table]:
    held = (s for s in results.resolutions if any(m.at(s).rollouts for m in results.models))
    return [_table(results, resolution) for resolution in held]


def in_short(table: Table) -> Table:
    """A rollout's table for the terminal, without what the main table above it has said."""
    bound = [BOUND_RULE] if BOUND_RULE in table.explanations else []
    timed = f"The correlation is timed while it is above {CORRELATION_THRESHOLD}."
    return replace(table.bare(bound), caption=f"{table.title}. {timed}")


def _table(results: Results, resolution: int) -> Table:
    models = [model for model in results.models if resolution in model.cells]
    cells = [model.at(resolution) for model in models]
    time_step = results.protocol.data.time_step
    errors = metric_title(MAIN_METRIC)
    published = results.rollouts_as_published
    time, vrmse = ("Correlation", "VRMSE") if published else ("First fall", "Scaled RMSE")
    # Cells that an earlier release scored otherwise get no figure under the published names.
    older = [any(one.as_published != published for one in cell.rollouts) for cell in cells]
    alike = [Cell() if is_older else cell for cell, is_older in zip(cells, older, strict=True)]

    def without_older(entries: list[Entry]) -> list[Entry]:
        return [_OLDER if is_older else one for one, is_older in zip(entries, older, strict=True)]

    columns: list[FilledColumn] = [
        (Column("Model"), [name_entry(model, model_flags(model, results)) for model in models]),
        (Column("Trajectory", errors), error_column(models, resolution, results, MAIN_METRIC)),
        (Column("One step", errors), _column(cells, results, lambda rollout: rollout.one_step)),
        (
            Column("time" if time_step else "steps", time),
            without_older([_correlation_entry(cell, results) for cell in alike]),
        ),
        (Column(vrmse), without_older(_column(alike, results, lambda one: one.mean_vrmse))),
        *_band_columns(cells, results),
    ]
    rows = rows_of(columns)
    key, explanations = key_of(rows), [*explanations_of(rows), *rollout_definitions(results)]
    if any(not fell for cell in alike for _, fell in _correlation_steps(cell)):
        key.append("≥: never fell.")
        explanations.append(BOUND_RULE)
    unit = "in the data's time units" if time_step else "in steps"
    place = f"on {results.protocol.data.title} at s={resolution}"
    key.append(f"The correlation is timed while above {CORRELATION_THRESHOLD} ({unit}).")
    key.append("One step: from true frames.")
    return Table(
        title=f"Rollouts at s={resolution}",
        label=results.anchor.label("rollout", topic=f"s{resolution}"),
        caption=f"Rollouts {place} ({samples_clause([results])})",
        caveats=caveats_of({"": results}),
        description=f"{error_sentence(results, MAIN_METRIC)} {protocol_sentences(results)}",
        columns=[column for column, _ in columns],
        rows=rows,
        key=key,
        explanations=explanations,
        remarks=remarks(results, models, timed=False),
        rules=control_rule(models),
    )


def _column(
    cells: list[Cell], results: Results, score: Callable[[RolloutScores], float | None]
) -> list[Entry]:
    """One score's entries. A rollout that blew up shows any score that it has, but is unranked."""
    entries, ranked = [], []
    for cell in cells:
        values = [value for rollout in cell.rollouts if (value := score(rollout)) is not None]
        known = bool(values) and len(values) == len(cell.records)
        entries.append(mean_entry(values, cell, results) if known else _missing(cell, results))
        ranked.append(runs_of(cell, values if known else []))
    return with_standings(entries, ranked)


def _missing(cell: Cell, results: Results) -> Entry:
    if cell.scored:
        return UNDEFINED if cell.rollouts else Entry(DASH)
    # The trajectory's column has the step and the reason.
    return Entry(error_entry(cell, results, MAIN_METRIC).text)


def _correlation_steps(cell: Cell) -> list[tuple[int, bool]]:
    """`correlation_steps` of each seed, or nothing unless every seed has them."""
    known = list(filter(None, map(correlation_steps, cell.rollouts)))
    return known if len(known) == len(cell.records) else []


def _correlation_entry(cell: Cell, results: Results) -> Entry:
    if not (known := _correlation_steps(cell)):
        return _missing(cell, results)
    times = [steps * (results.protocol.data.time_step or 1) for steps, _ in known]
    entry = mean_entry(times, cell, results, text=lambda value, _: f"{float(f'{value:.3g}'):g}")
    return entry if all(fell for _, fell in known) else replace(entry, text=f"≥ {entry.text}")


def _band_columns(cells: list[Cell], results: Results) -> list[FilledColumn]:
    if results.protocol.data.geometry:
        return [(Column("Bands"), [NEEDS_GRID] * len(cells))]
    bands = (band for cell in cells for rollout in cell.rollouts for band in rollout.bands)
    return [
        (
            Column(f"{low}–{high}" if high > low else str(low), "Error by frequency"),
            _column(cells, results, partial(_band_error, low, high)),
        )
        for low, high in sorted({(band.lowest, band.highest) for band in bands})
    ]


def _band_error(low: int, high: int, rollout: RolloutScores) -> float | None:
    errors = (band.error for band in rollout.bands if (band.lowest, band.highest) == (low, high))
    return None if rollout.blow_up else next(errors, None)
