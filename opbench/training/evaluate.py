"""Scores a model on some rows. It touches no folder, and leaves the model as it was."""

import math

import torch
from torch import Tensor

from ..domain import Grid
from ..objectives.metrics import rounded, row_errors, spectrum
from ..objectives.objective import Batch, Objective, row_count, take
from ..store.records import Example, Metric, Scores
from .model import Model
from .state.snapshot import preserved

# Points predicted at a time, which bounds the memory that scoring needs.
POINTS_AT_ONCE = 2**14
DRAWN_POINTS = {1: 256, 2: 48}


class Diverged(Exception):
    """The loss or the predictions stopped being finite."""


@torch.no_grad()
def predict(model: Model, objective: Objective, rows: Batch) -> Tensor:
    count = max(1, POINTS_AT_ONCE // rows["inputs"][0, 0].numel())
    parts = (slice(start, start + count) for start in range(0, row_count(rows), count))
    with preserved(model):
        model.eval()
        return torch.cat([objective.predictions(model, take(rows, part)) for part in parts])


def evaluate(model: Model, objective: Objective, rows: Batch) -> Scores:
    predictions, targets = predict(model, objective, rows), rows["targets"]
    errors = _errors(model, predictions, targets)
    ranked = errors["rel_l2"].argsort(stable=True).tolist()
    return Scores(
        rel_l2=errors["rel_l2"].tolist(),
        rel_h1=errors["rel_h1"].tolist(),
        max_error=errors["max_error"].tolist(),
        error_spectrum=spectrum(predictions - targets),
        target_spectrum=spectrum(targets),
        median=_example(ranked[len(ranked) // 2], rows, predictions),
        worst=_example(ranked[-1], rows, predictions),
    )


def mean_errors(model: Model, objective: Objective, rows: Batch) -> dict[Metric, float]:
    errors = _errors(model, predict(model, objective, rows), rows["targets"])
    return {metric: float(values.mean()) for metric, values in errors.items()}


def mean_error(model: Model, objective: Objective, rows: Batch) -> float | None:
    """The mean relative L2 error, or None if it is not finite."""
    try:
        return mean_errors(model, objective, rows)["rel_l2"]
    except Diverged:
        return None


def _errors(model: Model, predictions: Tensor, targets: Tensor) -> dict[Metric, Tensor]:
    if not predictions.isfinite().all():
        raise Diverged("its predictions are not finite")
    return row_errors(predictions, targets, Grid(tuple(targets.shape[2:]), model.task.periodic))


def _example(row: int, rows: Batch, predictions: Tensor) -> Example:
    grid = predictions.shape[2:]
    thinning = (slice(None, None, math.ceil(size / DRAWN_POINTS[len(grid)])) for size in grid)
    index: tuple[int | slice, ...] = (row, 0, *thinning)
    given, truth, prediction = (
        list(map(rounded, fields[index].flatten().tolist()))
        for fields in (rows["inputs"], rows["targets"], predictions)
    )
    shape = tuple(predictions[index].shape)
    return Example(row=row, shape=shape, input=given, truth=truth, prediction=prediction)
