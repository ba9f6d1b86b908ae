"""The samples that a record keeps for drawing, at fewer points."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..core.contract import Task
from ..core.scores import Example, rounded
from ..data.batches import Samples, take
from .fields import Fields

# The points that an example keeps along each axis of a grid, by the grid's dimension.
DRAWN_POINTS = {1: 256, 2: 48, 3: 48}
# A structured mesh keeps more along each axis, since it packs its nodes where the detail is.
DRAWN_MESH_POINTS = 64
# The scattered points that an example keeps in all. A mesh with cells cannot be thinned, so it is
# kept whole up to a larger size.
DRAWN_SCATTERED, DRAWN_WITH_CELLS = 1500, 6000
FILM_POINTS, FILM_FRAMES = {1: 128, 2: 32, 3: 32}, {1: 50, 2: 10, 3: 10}

# From a sample's index to its mesh's cells, as (cells, 3) indices into its points, if it has any.
Triangles = Callable[[int], np.ndarray | None]
Thinning = Callable[[Tensor], Tensor]


class Examples:
    """Keeps each sample's thinned prediction, since the median and the worst are known only later.

    That is the first channel of its last frame.
    """

    def __init__(self, task: Task, samples: Samples, triangles: Triangles | None) -> None:
        self._task, self._samples, self._triangles = task, samples, triangles
        self._has_cells = bool(triangles and not task.has_grid and triangles(0) is not None)
        self._drawn: list[Tensor] = []

    def add(self, fields: Fields) -> None:
        self._drawn += self._thinned(fields.predictions[:, -1, 0]).float()

    def of(self, sample: int) -> Example:
        batch = take(self._samples, slice(sample, sample + 1))
        truth = self._thinned(batch["targets"][:, -self._task.frame_channels])
        example = _example(batch["inputs"], truth, self._drawn[sample], self._task, self._thinned)
        cells = self._triangles(sample) if self._triangles and self._has_cells else None
        # At a lower resolution, or once it is thinned, the sample lacks some of their corners.
        is_whole = truth.shape[1:] == batch["targets"].shape[2:]
        if cells is not None and is_whole and cells.max(initial=0) < truth.shape[1]:
            example = example.replaced(triangles=list(map(tuple, cells.tolist())))
        return example.replaced(sample=sample)

    def _thinned(self, fields: Tensor) -> Tensor:
        if self._has_cells and fields.shape[1] <= DRAWN_WITH_CELLS:
            return fields.to("cpu", copy=True)
        return _thinned(fields, self._task, DRAWN_POINTS)


def film_of(fields: Fields) -> Example | None:
    """Frames of the batch's first sample until it blows up, at the same steps for every model."""
    task, horizon, stable = fields.task, fields.targets.shape[1], int(fields.stable_steps[0])
    every = math.ceil(horizon / FILM_FRAMES[task.dimension])
    steps = [step for step in range(horizon, 0, -every) if step <= stable][::-1]
    if not steps:
        return None

    def thinned(values: Tensor) -> Tensor:
        return _thinned(values, task, FILM_POINTS)

    frames = [step - 1 for step in steps]
    truth, prediction = thinned(fields.targets[0, frames, 0]), fields.predictions[0, frames, 0]
    return _example(fields.inputs, truth, thinned(prediction), task, thinned).replaced(steps=steps)


def _thinned(fields: Tensor, task: Task, sizes: dict[int, int]) -> Tensor:
    """Fields of shape (count, *grid) at fewer points, on the CPU. In 3-D, the middle plane."""
    if not task.has_grid:
        # Chosen at random, since every k-th node of a mesh may lie along a few lines.
        order = np.random.RandomState(0).permutation(fields.shape[1])
        return fields.cpu()[:, np.sort(order[:DRAWN_SCATTERED])]
    most = DRAWN_MESH_POINTS if task.points else sizes[fields.ndim - 1]
    steps = (math.ceil(size / most) for size in fields.shape[1:])
    fields = fields[tuple(slice(None, None, step) for step in (1, *steps))]
    return (fields[:, fields.shape[1] // 2] if fields.ndim > 3 else fields).to("cpu", copy=True)


def _example(
    inputs: Tensor, truth: Tensor, prediction: Tensor, task: Task, thinned: Thinning
) -> Example:
    """The first sample of these inputs as an example. `truth` and `prediction` are thinned."""
    given = thinned(inputs[0])
    fields, points = given.tensor_split([len(given) - (task.dimension if task.points else 0)])
    newest, mask = max(task.history - 1, 0) * task.frame_channels, task.mask_of(given[None])
    return Example(
        sample=0,
        shape=tuple(truth.shape[1:]),
        input=listed(fields[newest : newest + 1]),
        truth=listed(truth),
        prediction=listed(prediction),
        points=list(map(listed, points)),
        mask=[] if mask is None else mask.flatten().tolist(),
    )


def listed(values: Tensor) -> list[float]:
    return list(map(rounded, torch.flatten(values).tolist()))
