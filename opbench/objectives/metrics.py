"""Errors of predictions, computed in float64. Fields are (rows, channels, *grid)."""

import math

import torch
from torch import Tensor

from ..domain import Grid
from ..store.records import Metric
from .losses import h1_norm

FREQUENCIES_KEPT = 129


def rounded(value: float) -> float:
    """Six digits, for figures that are only drawn; it keeps records small."""
    return float(f"{value:.6g}")


def row_errors(predictions: Tensor, targets: Tensor, domain: Grid) -> dict[Metric, Tensor]:
    targets = targets.double()
    difference = predictions.double() - targets
    return {
        "rel_l2": _norm(difference) / _norm(targets),
        "rel_h1": h1_norm(difference, domain) / h1_norm(targets, domain),
        "max_error": _norm(difference, math.inf) / _norm(targets, math.inf),
    }


def _norm(fields: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(fields.flatten(1), order, dim=1)


def channel_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    """(rows, channels) of relative L2 errors, with NaN where a channel's target is zero."""
    targets = targets.double().flatten(2)
    sizes = targets.norm(dim=2)
    misses = (predictions.double().flatten(2) - targets).norm(dim=2)
    return torch.where(sizes > 0, misses / sizes, math.nan)


def power(fields: Tensor) -> Tensor:
    """(*grid): squared Fourier coefficients, summed over rows and averaged over channels."""
    axes = tuple(range(2, fields.ndim))
    coefficients = torch.fft.fftn(fields.double().cpu(), dim=axes, norm="forward")
    return coefficients.abs().square().mean(1).sum(0)


def spectrum(mean_power: Tensor) -> list[float]:
    """The root mean square Fourier coefficient at each whole frequency, in rings beyond 1-D."""
    grid = mean_power.shape
    frequencies = torch.meshgrid(*(torch.fft.fftfreq(size) * size for size in grid), indexing="ij")
    rings = torch.stack(frequencies).norm(dim=0).round().long().flatten()
    mean = rings.bincount(mean_power.flatten()) / rings.bincount()
    return list(map(rounded, mean[: min(min(grid) // 2 + 1, FREQUENCIES_KEPT)].sqrt().tolist()))
