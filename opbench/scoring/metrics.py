"""Errors of predictions, computed in float64. Fields are (rows, channels, *grid)."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from ..core.domain import Grid
from ..core.record import Metric
from ..core.scores import Band
from ..objectives.losses import h1_norm

FREQUENCIES_KEPT = 129
BANDS = 3
# Of the targets' whole power. A band that has less holds only float32's rounding.
EMPTY_BAND = 1e-13
# The Well's, for a variance of 1.
VARIANCE_FLOOR = 1e-7


def rounded(value: float) -> float:
    """Six digits, for figures that are only drawn; it keeps records small."""
    return float(f"{value:.6g}")


def row_errors(predictions: Tensor, targets: Tensor, domain: Grid | None) -> dict[Metric, Tensor]:
    """Without a uniform grid there is no H1 error."""
    targets = targets.double()
    difference = predictions.double() - targets
    errors: dict[Metric, Tensor] = {"rel_l2": _norm(difference) / _norm(targets)}
    if domain:
        errors["rel_h1"] = h1_norm(difference, domain) / h1_norm(targets, domain)
    return errors | {"max_error": _norm(difference, math.inf) / _norm(targets, math.inf)}


def _norm(fields: Tensor, order: float = 2) -> Tensor:
    return torch.linalg.vector_norm(fields.flatten(1), order, dim=1)


def frame_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    """(rows, parts, ...) to (rows, parts) of relative L2 errors; NaN where a target is zero."""
    targets = targets.double().flatten(2)
    sizes = targets.norm(dim=2)
    misses = (predictions.double().flatten(2) - targets).norm(dim=2)
    return torch.where(sizes > 0, misses / sizes, math.nan)


def channel_errors(predictions: Tensor, targets: Tensor, channels: int) -> Tensor:
    """(rows, channels), each over all the frames that there are."""
    found, true = (
        each.unflatten(1, (-1, channels)).transpose(1, 2) for each in (predictions, targets)
    )
    return frame_errors(found, true)


def correlations(predictions: Tensor, targets: Tensor) -> Tensor:
    """(rows, frames, channels, *grid) to (rows, frames): Pearson's, over the channels that vary."""
    found, true = (_centred(each) for each in (predictions, targets))
    sizes = found.norm(dim=3) * true.norm(dim=3)
    cosines = torch.where(sizes > 0, (found * true).sum(3) / sizes, 0)
    return torch.where(_varies(targets), cosines, math.nan).nanmean(2)


def variance_scaled_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    """The same shapes. VRMSE, by which predicting a frame's mean scores 1."""
    variances = _centred(targets).square().mean(3)
    # The floor shrinks with a field that is small throughout, or its units would decide the score.
    floor = VARIANCE_FLOOR * variances.mean(1, keepdim=True).clamp_max(1)
    errors = ((predictions - targets).flatten(3).square().mean(3) / (variances + floor)).sqrt()
    return torch.where(_varies(targets), errors, math.nan).nanmean(2)


def _centred(frames: Tensor) -> Tensor:
    return frames.flatten(3) - frames.flatten(3).mean(3, keepdim=True)


def _varies(frames: Tensor) -> Tensor:
    least, greatest = frames.flatten(3).aminmax(dim=3)
    return least < greatest


def power(fields: Tensor) -> Tensor:
    """(*grid): squared Fourier coefficients, summed over rows and averaged over channels."""
    axes = tuple(range(2, fields.ndim))
    coefficients = torch.fft.fftn(fields.double().cpu(), dim=axes, norm="forward")
    return coefficients.abs().square().mean(1).sum(0)


def _rings(grid: tuple[int, ...]) -> Tensor:
    """The whole frequency that is nearest to each Fourier coefficient's, flattened."""
    frequencies = torch.meshgrid(*(torch.fft.fftfreq(size) * size for size in grid), indexing="ij")
    return torch.stack(frequencies).norm(dim=0).round().long().flatten()


def spectrum(mean_power: Tensor) -> list[float]:
    """The root mean square Fourier coefficient at each whole frequency, in rings beyond 1-D."""
    grid, rings = mean_power.shape, _rings(mean_power.shape)
    mean = rings.bincount(mean_power.flatten()) / rings.bincount()
    return list(map(rounded, mean[: min(min(grid) // 2 + 1, FREQUENCIES_KEPT)].sqrt().tolist()))


def bands(error_power: Tensor, target_power: Tensor) -> list[Band]:
    """Evenly spaced in the logarithm up to Nyquist's frequency. The last has the corners too."""
    rings, nyquist = _rings(error_power.shape), max(error_power.shape) // 2
    errors, targets = (rings.bincount(each.flatten()) for each in (error_power, target_power))
    inner = (round(nyquist ** (band / BANDS)) + 1 for band in range(1, BANDS))
    found = []
    for low, high in pairwise(
        sorted({0, *(min(each, len(errors)) for each in inner), len(errors)})
    ):
        miss, size = float(errors[low:high].sum()), float(targets[low:high].sum())
        error = rounded(math.sqrt(miss / size)) if size > EMPTY_BAND * targets.sum() else None
        found.append(Band(lowest=low, highest=high - 1, error=error))
    return found
