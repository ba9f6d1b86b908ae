"""Errors of predictions, computed in float64. Fields are (rows, channels, *grid)."""

import math

import torch
from torch import Tensor

from ..store.records import Example, Metric
from ..training.model import Model, Rows, random_state, set_random_state

# Points predicted at a time, which bounds the memory that scoring needs.
POINTS_AT_ONCE = 2**14
FREQUENCIES_KEPT = 129
DRAWN_POINTS = {1: 256, 2: 48}


def rounded(value: float) -> float:
    """Six digits, for figures that are only drawn; it keeps records small."""
    return float(f"{value:.6g}")


@torch.no_grad()
def predict(model: Model, inputs: Tensor) -> Tensor:
    """In evaluation mode, and without moving the generators that training draws from."""
    generators = random_state(inputs.device)
    model.eval()
    count = max(1, POINTS_AT_ONCE // inputs[0, 0].numel())
    # A copy, because a model may change its input in place.
    predictions = torch.cat([model(piece.clone()) for piece in inputs.split(count)])
    set_random_state(generators, inputs.device)
    return predictions


def mean_error(model: Model, rows: Rows) -> float | None:
    """The mean relative L2 error, or None if it is not finite."""
    difference = predict(model, rows.inputs).double() - rows.targets
    error = float((_norm(difference) / _norm(rows.targets.double())).mean())
    return error if math.isfinite(error) else None


def row_errors(predictions: Tensor, targets: Tensor, periodic: bool) -> dict[Metric, Tensor]:
    targets = targets.double()
    difference = predictions.double() - targets
    return {
        "rel_l2": _norm(difference) / _norm(targets),
        "rel_h1": _h1_norm(difference, periodic) / _h1_norm(targets, periodic),
        "max_error": _norm(difference, math.inf) / _norm(targets, math.inf),
    }


def _norm(fields: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(fields.flatten(1), order, dim=1)


def _h1_norm(fields: Tensor, periodic: bool) -> Tensor:
    """With forward differences, on a domain of length one along each axis."""
    squares = _norm(fields) ** 2
    for axis in range(2, fields.ndim):
        steps = fields.roll(-1, axis) - fields if periodic else fields.diff(dim=axis)
        squares += _norm(steps * steps.shape[axis]) ** 2
    return squares.sqrt()


def spectrum(fields: Tensor) -> list[float]:
    """The root mean square Fourier coefficient at each whole frequency, in rings in 2-D."""
    grid = fields.shape[2:]
    axes = tuple(range(2, fields.ndim))
    power = torch.fft.fftn(fields.double().cpu(), dim=axes, norm="forward").abs().square()
    frequencies = torch.meshgrid(*(torch.fft.fftfreq(size) * size for size in grid), indexing="ij")
    rings = torch.stack(frequencies).norm(dim=0).round().long().flatten()
    mean = rings.bincount(power.mean((0, 1)).flatten()) / rings.bincount()
    return list(map(rounded, mean[: min(min(grid) // 2 + 1, FREQUENCIES_KEPT)].sqrt().tolist()))


def example(row: int, rows: Rows, predictions: Tensor) -> Example:
    grid = predictions.shape[2:]
    thinning = (slice(None, None, math.ceil(size / DRAWN_POINTS[len(grid)])) for size in grid)
    index: tuple[int | slice, ...] = (row, 0, *thinning)
    given, truth, prediction = (
        list(map(rounded, fields[index].flatten().tolist())) for fields in (*rows, predictions)
    )
    shape = tuple(predictions[index].shape)
    return Example(row=row, shape=shape, input=given, truth=truth, prediction=prediction)
