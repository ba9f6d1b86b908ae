"""What a record keeps for its figures: errors by channel, frequency and step, and some examples.

All of it is gathered a batch at a time while the model is scored, and computed in float64.
"""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..core.contract import Task
from ..core.domain import Grid
from ..core.scores import Band, Diagnostics, Example, RolloutScores, rounded
from ..data.batches import Samples
from .examples import Examples, Triangles, film_of, listed
from .fields import Fields
from .formulae import correlations, norms, ratio, relative_norm, well_vrmse

FREQUENCIES_KEPT = 129
BANDS = 3
# A band with less than this share of the targets' power holds only float32's rounding.
EMPTY_BAND = 1e-13


class DiagnosticsCollector:
    """Gathers a record's `Diagnostics` from the batches of `samples`, which come in order."""

    def __init__(self, task: Task, samples: Samples, triangles: Triangles | None = None) -> None:
        self._task, self._examples = task, Examples(task, samples, triangles)
        self._errors: list[float] = []
        self._channel_errors, self._powers = _Mean(), _Mean()

    def add(self, fields: Fields) -> None:
        self._errors += relative_norm(fields, 2).nan_to_num(0).tolist()
        self._channel_errors.add(ratio(*(side.norm(dim=1) for side in norms(fields))))
        self._examples.add(fields)
        if not self._task.points:
            self._powers.add(_powers(fields))

    def result(self) -> Diagnostics:
        ranked = sorted(range(len(self._errors)), key=self._errors.__getitem__)
        spectra: list[list[float]] = [[], []]
        if not self._task.points:
            spectra = [_spectrum(power, self._task.domain) for power in self._powers.value]
        by_channel = self._channel_errors.value.tolist()
        return Diagnostics(
            channel_rel_l2=[None if math.isnan(error) else error for error in by_channel],
            error_spectrum=spectra[0],
            target_spectrum=spectra[1],
            median=self._examples.of(ranked[len(ranked) // 2]),
            worst=self._examples.of(ranked[-1]),
            first=self._examples.of(0),
        )


class RolloutCollector:
    """Gathers a record's `RolloutScores`: how the error grows from step to step."""

    def __init__(self, task: Task, horizon: int) -> None:
        self._task, self._horizon = task, horizon
        # The first has (3, steps): the relative error, the correlation and the VRMSE.
        self._by_step, self._powers = _Mean(), _Mean()
        # The steps that each sample took before it blew up.
        self._stable_steps: list[int] = []
        self._film: Example | None = None

    def add(self, fields: Fields) -> None:
        if not self._stable_steps:
            self._film = film_of(fields)
        self._stable_steps += fields.stable_steps.tolist()
        errors = ratio(*((side * fields.weights).norm(dim=2) for side in norms(fields)))
        self._by_step.add(
            torch.stack([errors, correlations(fields), well_vrmse(fields).mean(2)], 1)
        )
        if not self._task.points:
            self._powers.add(_powers(fields))

    def result(self, one_step: float | None) -> RolloutScores:
        stable, horizon = min(self._stable_steps), self._horizon
        errors, correlation, vrmse = (
            [None if math.isnan(value) else value for value in curve[:stable]]
            for curve in self._by_step.value.tolist()
        )
        has_bands = stable == horizon and not self._task.points
        return RolloutScores(
            one_step=one_step,
            rel_l2=[error and rounded(error) for error in errors],
            # Not rounded, since the published figures are worked out from these two.
            correlation=correlation,
            vrmse=vrmse,
            bands=_bands(self._powers.value, self._task.domain) if has_bands else [],
            blow_up=None if stable == horizon else stable + 1,
            samples_blown_up=sum(steps < horizon for steps in self._stable_steps),
            film=self._film,
            as_published=True,
        )


class _Mean:
    """A running mean over the samples, which leaves out NaN."""

    def __init__(self) -> None:
        self._sums: Any = 0.0
        self._counts: Any = 0

    def add(self, values: Tensor) -> None:
        self._sums += values.nansum(0)
        self._counts += (~values.isnan()).sum(0)

    @property
    def value(self) -> Tensor:
        return (self._sums / self._counts).cpu()


def _powers(fields: Fields) -> Tensor:
    """The squared Fourier coefficients of the errors and of the targets, as (samples, 2, ...).

    The last axis has only the frequencies from zero up, since the others mirror them.
    """
    sides = (fields.measured(side).mean(1) for side in (_error_power, _target_power))
    weights = fields.spread(fields.weights.square()).cpu()
    return torch.stack([(side * weights).mean(1) for side in sides], 1)


def _error_power(fields: Fields) -> Tensor:
    return _power(fields.errors)


def _target_power(fields: Fields) -> Tensor:
    return _power(fields.targets)


def _power(values: Tensor) -> Tensor:
    coefficients = torch.fft.rfftn(values.cpu(), dim=tuple(range(3, values.ndim)), norm="forward")
    return coefficients.real.square().addcmul_(coefficients.imag, coefficients.imag)


def _stretches(grid: Grid) -> list[float]:
    """How many waves fit the domain's longest side, for one along each axis."""
    lengths = grid.lengths or [1.0] * len(grid.shape)
    return [max(lengths) / length for length in lengths]


def _nyquists(grid: Grid) -> list[float]:
    return [size // 2 * by for size, by in zip(grid.shape, _stretches(grid), strict=True)]


def _in_rings(power: Tensor, grid: Grid) -> Tensor:
    """The sums of one of `_powers` over the coefficients that are nearest to each whole frequency.

    Frequencies count waves along the longest side, so a ring holds waves of one true length.
    """
    axes, last = zip(grid.shape, _stretches(grid), strict=True), grid.shape[-1]
    frequencies = [torch.fft.fftfreq(size) * size * stretch for size, stretch in axes]
    frequencies[-1] = frequencies[-1][: last // 2 + 1]
    rings = torch.stack(torch.meshgrid(*frequencies, indexing="ij")).norm(dim=0).round().long()
    with_mirrored = power.clone()
    with_mirrored[..., 1 : (last + 1) // 2] *= 2
    return rings.flatten().bincount(with_mirrored.flatten())


def _spectrum(mean_power: Tensor, grid: Grid) -> list[float]:
    """The root mean square Fourier coefficient at each whole frequency, in rings beyond 1-D."""
    mean = _in_rings(mean_power, grid) / _in_rings(torch.ones_like(mean_power), grid)
    return listed(mean[: min(int(min(_nyquists(grid))) + 1, FREQUENCIES_KEPT)].sqrt())


def _bands(powers: Tensor, grid: Grid) -> list[Band]:
    """The relative error in bands that are evenly spaced in the logarithm of the frequency.

    The last band also has the spectrum's corners, which lie beyond Nyquist's frequency.
    """
    nyquist = max(_nyquists(grid))
    errors, targets = (_in_rings(power, grid) for power in powers)
    edges = {min(round(nyquist ** (band / BANDS)) + 1, len(errors)) for band in range(1, BANDS)}
    bands = []
    for low, high in pairwise(sorted({0, *edges, len(errors)})):
        miss, size = float(errors[low:high].sum()), float(targets[low:high].sum())
        error = rounded(math.sqrt(miss / size)) if size > EMPTY_BAND * targets.sum() else None
        bands.append(Band(lowest=low, highest=high - 1, error=error))
    return bands
