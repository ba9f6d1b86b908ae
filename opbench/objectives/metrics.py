"""Errors of predictions, computed in float64. Fields are (rows, channels, *grid)."""

import math

import torch
from torch import Tensor

from ..domain import Grid
from ..store.records import Metric

FREQUENCIES_KEPT = 129


def rounded(value: float) -> float:
    """Six digits, for figures that are only drawn; it keeps records small."""
    return float(f"{value:.6g}")


def row_errors(predictions: Tensor, targets: Tensor, domain: Grid) -> dict[Metric, Tensor]:
    targets = targets.double()
    difference = predictions.double() - targets
    return {
        "rel_l2": _norm(difference) / _norm(targets),
        "rel_h1": _h1_norm(difference, domain) / _h1_norm(targets, domain),
        "max_error": _norm(difference, math.inf) / _norm(targets, math.inf),
    }


def _norm(fields: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(fields.flatten(1), order, dim=1)


def _h1_norm(fields: Tensor, domain: Grid) -> Tensor:
    return torch.stack([_norm(each) for each in (fields, *domain.gradients(fields))]).norm(dim=0)


def spectrum(fields: Tensor) -> list[float]:
    """The root mean square Fourier coefficient at each whole frequency, in rings in 2-D."""
    grid = fields.shape[2:]
    axes = tuple(range(2, fields.ndim))
    power = torch.fft.fftn(fields.double().cpu(), dim=axes, norm="forward").abs().square()
    frequencies = torch.meshgrid(*(torch.fft.fftfreq(size) * size for size in grid), indexing="ij")
    rings = torch.stack(frequencies).norm(dim=0).round().long().flatten()
    mean = rings.bincount(power.mean((0, 1)).flatten()) / rings.bincount()
    return list(map(rounded, mean[: min(min(grid) // 2 + 1, FREQUENCIES_KEPT)].sqrt().tolist()))
