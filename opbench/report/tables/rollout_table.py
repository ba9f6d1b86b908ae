"""The table of a rollout's scores, one for each resolution."""

from collections.abc import Callable
from dataclasses import replace

from ...core.scores import BLOW_UP_FACTOR, Band, RolloutScores
from ..naming import METRIC_TITLES
from ..results import Cell, Results, Row
from .briefs import brief_caption, samples_clause
from .captions import error_sentence, protocol_sentences, remarks
from .entries import error_column, error_entry, mean_entry, name_entry, spread_entry
from .fairness import row_flags
from .marks import NEEDS_GRID, UNDEFINED, explanations_of, key_of
from .measured import Filled, control_rule, lines_of
from .ranking import with_standings
from .table import DASH, Column, Entry, Table

THRESHOLD = 0.8
_AT_LEAST = "≥ "
_BOUND = "≥: a lower bound, since the correlation never fell within the horizon."


def rollout_tables(results: Results) -> list[Table]:
    held = (s for s in results.resolutions if any(r.at(s).rollouts for r in results.rows))
    return [_table(results, resolution) for resolution in held]


def correlation_steps(rollout: RolloutScores) -> tuple[int, bool] | None:
    """The correlation time in steps, and whether it fell. If not, they are a lower bound."""
    steps = rollout.correlation_time(THRESHOLD)
    if steps < len(rollout.correlation):
        return steps, True
    # One that blew up first has no bound to its credit.
    defined = any(value is not None for value in rollout.correlation)
    return (steps, False) if defined and not rollout.blow_up else None


def in_short(table: Table) -> Table:
    """To follow the main table on a terminal, without what that has said."""
    bound = [each for each in table.explanations if each == _BOUND]
    caption = f"{table.title}. The correlation is timed until it falls below {THRESHOLD}."
    return replace(table, caption=caption, explanations=bound, remarks=[])


def score_sentences(results: Results) -> list[str]:
    """The definitions of a rollout's scores. Empty for any other problem."""
    if not results.protocol.rollout:
        return []
    bands = (
        "A band's error is the relative L² error of all the trajectories together within those "
        "spatial frequencies, which are radial beyond one dimension."
    )
    return [
        "The trajectory's error is one relative L² error over all the predicted frames together, "
        "for each sample. The one-step error is the mean relative L² error of the same frames, "
        "each predicted from true ones.",
        "The correlation time is how long the Pearson correlation of prediction and truth, "
        f"averaged over the samples, stays at or above {THRESHOLD}. Longer is better, and it is "
        "not ranked.",
        "VRMSE is a frame's root mean square error over the true frame's standard deviation, "
        "averaged over samples, channels and steps, so predicting each frame's mean gives 1.",
        *[bands] * (not results.protocol.data.geometry),
        "A rollout blows up at the first step at which a prediction is not finite, or is over "
        f"{BLOW_UP_FACTOR} times its true trajectory's largest value (or the data's usual size, if "
        "that is more). If any sample's does, the model has no error and no rank.",
    ]


def _table(results: Results, resolution: int) -> Table:
    rows = [row for row in results.rows if resolution in row.cells]
    cells = [row.at(resolution) for row in rows]
    time_step = results.protocol.data.time_step
    errors = METRIC_TITLES["rel_l2"]
    columns: list[Filled] = [
        (Column("Model"), [name_entry(row, row_flags(row, results)) for row in rows]),
        (Column("Trajectory", errors), error_column(rows, resolution, results, "rel_l2")),
        (Column("One step", errors), _column(cells, results, lambda each: each.one_step)),
        (
            Column("time" if time_step else "steps", "Correlation"),
            [_correlation_entry(cell, results) for cell in cells],
        ),
        (Column("VRMSE"), _column(cells, results, lambda each: each.mean_vrmse)),
        *_band_columns(rows, resolution, results),
    ]
    lines = lines_of(columns)
    bounded = any(entry.text.startswith(_AT_LEAST) for line in lines for entry in line[1:])
    unit = "in the data's time units" if time_step else "in steps"
    subject = (
        f"Rollouts on {results.protocol.data.title} at s={resolution}: the errors of the whole "
        f"trajectory and of one step from true frames, the time until the correlation falls below "
        f"{THRESHOLD} ({unit}), VRMSE, and the error by frequency band"
    )
    return Table(
        title=f"Rollouts at s={resolution}",
        label=results.anchor.label("rollout", subject=f"s{resolution}"),
        caption=f"{subject}. {error_sentence(results, 'rel_l2')} {protocol_sentences(results)}",
        brief=brief_caption(f"{subject} ({samples_clause([results])})", {"": results}),
        columns=[column for column, _ in columns],
        rows=lines,
        key=key_of(lines) + ["≥: never fell."] * bounded,
        explanations=explanations_of(lines) + score_sentences(results) + [_BOUND] * bounded,
        remarks=remarks(results, rows, timed=False),
        rules=control_rule(rows),
    )


def _column(
    cells: list[Cell], results: Results, score: Callable[[RolloutScores], float | None]
) -> list[Entry]:
    """A rollout that blew up keeps any score that does not depend on that, but has no rank."""
    entries, ranked = [], []
    for cell in cells:
        values = [value for each in cell.rollouts if (value := score(each)) is not None]
        known = bool(values) and len(values) == len(cell.records)
        entries.append(mean_entry(values, cell, results) if known else _missing(cell, results))
        ranked.append(values if known and cell.scores and not cell.outdated else [])
    return with_standings(entries, ranked)


def _missing(cell: Cell, results: Results) -> Entry:
    if cell.scores:
        return UNDEFINED if cell.rollouts else Entry(DASH)
    # The trajectory's column has the step and the reason.
    return Entry(error_entry(cell, results, "rel_l2").text)


def _correlation_entry(cell: Cell, results: Results) -> Entry:
    known = list(filter(None, map(correlation_steps, cell.rollouts)))
    if len(known) < len(cell.records):
        return _missing(cell, results)
    steps, fallen = zip(*known, strict=True)
    times = [count * (results.protocol.data.time_step or 1) for count in steps]
    entry = spread_entry(times, cell, results, lambda value, _: f"{float(f'{value:.3g}'):g}")
    return entry if all(fallen) else replace(entry, text=_AT_LEAST + entry.text)


def _band_columns(rows: list[Row], resolution: int, results: Results) -> list[Filled]:
    group, cells = "Error by frequency", [row.at(resolution) for row in rows]
    if results.protocol.data.geometry:
        return [(Column("Bands"), [NEEDS_GRID] * len(rows))]
    spans = sorted({_span(band) for c in cells for each in c.rollouts for band in each.bands})
    return [
        (
            Column(f"{low}–{high}" if high > low else str(low), group),
            _column(cells, results, _band_error((low, high))),
        )
        for low, high in spans
    ]


def _span(band: Band) -> tuple[int, int]:
    return band.lowest, band.highest


def _band_error(span: tuple[int, int]) -> Callable[[RolloutScores], float | None]:
    def error(rollout: RolloutScores) -> float | None:
        errors = (band.error for band in rollout.bands if _span(band) == span)
        return None if rollout.blow_up else next(errors, None)

    return error
