"""Scores a model on some rows. It touches no folder, and leaves the model as it was."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing

import torch
from torch import Tensor

from ..data.batches import Rows, row_count, shape_of, spans, take, take_of
from ..domain import Grid
from ..objectives.metrics import channel_errors, power, rounded, row_errors, spectrum
from ..objectives.objective import Objective
from ..store.records import Example, Metric, Scores
from .model import Model
from .state.snapshot import preserved

# Points predicted at a time, which bounds the memory that scoring needs.
POINTS_AT_ONCE = 2**14
DRAWN_POINTS = {1: 256, 2: 48, 3: 48}


class Diverged(Exception):
    """The loss or the predictions stopped being finite."""


def predict(model: Model, objective: Objective, rows: Rows) -> Tensor:
    return torch.cat([each for _, each in _predicted(model, objective, rows)])


@torch.no_grad()
def _predicted(
    model: Model, objective: Objective, rows: Rows
) -> Generator[tuple[slice, Tensor], None, None]:
    with preserved(model):
        model.eval()
        for span in spans(rows, POINTS_AT_ONCE * shape_of(rows, "inputs")[1]):
            yield span, objective.predictions(model, take(rows, span))


def _scored(
    model: Model, objective: Objective, rows: Rows
) -> Iterator[tuple[Tensor, Tensor, dict[Metric, Tensor]]]:
    """Predictions, targets and errors, a few rows at a time."""
    grid = Grid(shape_of(rows, "targets")[2:], model.task.periodic)
    with closing(_predicted(model, objective, rows)) as predicted:
        for span, predictions in predicted:
            if not predictions.isfinite().all():
                raise Diverged("its predictions are not finite")
            targets = take_of(rows, "targets", span)
            scaled = (objective.scaled(each.double()) for each in (predictions, targets))
            yield predictions, targets, row_errors(next(scaled), next(scaled), grid)


def _joined(parts: list[dict[Metric, Tensor]]) -> dict[Metric, Tensor]:
    return {metric: torch.cat([each[metric] for each in parts]) for metric in parts[0]}


def evaluate(model: Model, objective: Objective, rows: Rows) -> Scores:
    parts, channels, drawn = [], [], []
    powers = torch.zeros(2, *shape_of(rows, "targets")[2:], dtype=torch.float64)
    for predictions, targets, found in _scored(model, objective, rows):
        parts.append(found)
        channels.append(channel_errors(predictions, targets))
        drawn.append(_thinned(predictions).to("cpu", copy=True))
        for total, fields in zip(powers, (predictions - targets, targets), strict=True):
            total += power(objective.scaled(fields.double())) / row_count(rows)
    errors, drawings = _joined(parts), torch.cat(drawn)
    ranked = errors["rel_l2"].argsort(stable=True).tolist()
    by_channel = torch.cat(channels).nanmean(0).tolist()
    return Scores(
        rel_l2=errors["rel_l2"].tolist(),
        rel_h1=errors["rel_h1"].tolist(),
        max_error=errors["max_error"].tolist(),
        channel_rel_l2=[None if math.isnan(each) else each for each in by_channel],
        error_spectrum=spectrum(powers[0]),
        target_spectrum=spectrum(powers[1]),
        median=_example(ranked[len(ranked) // 2], rows, drawings),
        worst=_example(ranked[-1], rows, drawings),
        first=_example(0, rows, drawings),
    )


def mean_errors(model: Model, objective: Objective, rows: Rows) -> dict[Metric, float]:
    errors = _joined([found for *_, found in _scored(model, objective, rows)])
    return {metric: float(values.mean()) for metric, values in errors.items()}


def mean_error(model: Model, objective: Objective, rows: Rows) -> float | None:
    """The mean relative L2 error, or None if it is not finite."""
    try:
        return mean_errors(model, objective, rows)["rel_l2"]
    except Diverged:
        return None


def _thinned(fields: Tensor) -> Tensor:
    """The first channel of each row for drawing. Of three dimensions, the middle plane."""
    steps = (math.ceil(size / DRAWN_POINTS[fields.ndim - 2]) for size in fields.shape[2:])
    first = fields[:, 0][tuple(slice(None, None, step) for step in (1, *steps))]
    return first[:, first.shape[1] // 2] if first.ndim > 3 else first


def _example(row: int, rows: Rows, drawings: Tensor) -> Example:
    batch = take(rows, slice(row, row + 1))
    given, truth, prediction = (
        list(map(rounded, fields.flatten().tolist()))
        for fields in (_thinned(batch["inputs"]), _thinned(batch["targets"]), drawings[row])
    )
    shape = tuple(drawings.shape[1:])
    return Example(row=row, shape=shape, input=given, truth=truth, prediction=prediction)
