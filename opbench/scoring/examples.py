"""The few values of a test row that a record keeps for its figures."""

import math

import numpy as np
import torch
from torch import Tensor

from ..core.contract import Task
from ..core.scores import Example, rounded
from ..data.batches import Batch

# Along each axis of a grid, by its dimensions; and in all, of scattered points.
DRAWN_POINTS, DRAWN_SCATTERED = {1: 256, 2: 48, 3: 48}, 1500
# A bent grid packs its nodes where the detail is.
DRAWN_MESH_POINTS = 64
FILM_POINTS, FILM_FRAMES = {1: 128, 2: 32, 3: 32}, {1: 50, 2: 10, 3: 10}


def thinned(fields: Tensor, task: Task, sizes: dict[int, int] = DRAWN_POINTS) -> Tensor:
    """(count, *grid) at fewer points, on the CPU. Of three dimensions, the middle plane."""
    if not task.has_grid:
        # Drawn, since every k-th node of a mesh may lie along a few lines.
        order = np.random.RandomState(0).permutation(fields.shape[1])
        return fields.cpu()[:, np.sort(order[:DRAWN_SCATTERED])]
    most = DRAWN_MESH_POINTS if task.points else sizes[fields.ndim - 1]
    steps = (math.ceil(size / most) for size in fields.shape[1:])
    fields = fields[tuple(slice(None, None, step) for step in (1, *steps))]
    return (fields[:, fields.shape[1] // 2] if fields.ndim > 3 else fields).to("cpu", copy=True)


def drawn_of(fields: Tensor, task: Task) -> Tensor:
    """Of each row of predictions or targets, the first channel of its last frame."""
    return thinned(fields[:, -task.out_channels], task)


def example_of(row: int, batch: Batch, drawn: Tensor, task: Task) -> Example:
    """`batch` is that row alone, and `drawn` its prediction, from `drawn_of`."""
    return _example(row, batch, drawn_of(batch["targets"], task), drawn[None], task, DRAWN_POINTS)


def film_of(batch: Batch, predictions: Tensor, sound_steps: int, task: Task) -> Example | None:
    """The batch's first row. All models are filmed at the same steps, while they are sound."""
    horizon = predictions.shape[1] // task.out_channels
    every = math.ceil(horizon / FILM_FRAMES[task.dimension])
    steps = [step for step in range(horizon, 0, -every) if step <= sound_steps][::-1]
    if not steps:
        return None
    channels = [(step - 1) * task.out_channels for step in steps]
    truth, prediction = (
        thinned(each[0, channels], task, FILM_POINTS) for each in (batch["targets"], predictions)
    )
    film = _example(0, batch, truth, prediction, task, FILM_POINTS)
    return film.model_copy(update={"steps": steps})


def _example(
    row: int, batch: Batch, truth: Tensor, prediction: Tensor, task: Task, sizes: dict[int, int]
) -> Example:
    inputs = thinned(batch["inputs"][0], task, sizes)
    fields, points = inputs.tensor_split([len(inputs) - (task.dimension if task.points else 0)])
    newest = max(task.history - 1, 0) * task.out_channels
    return Example(
        row=row,
        shape=tuple(truth.shape[1:]),
        input=_listed(fields[newest : newest + 1]),
        truth=_listed(truth),
        prediction=_listed(prediction),
        points=list(map(_listed, points)),
    )


def _listed(values: Tensor) -> list[float]:
    return list(map(rounded, torch.flatten(values).tolist()))
