"""What a record keeps for its figures: errors by channel, frequency and step, and some examples.

All of it is gathered a batch at a time while the model is scored, and computed in float64.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..core.contract import Task
from ..core.scores import Band, Diagnostics, Example, RolloutScores, rounded
from ..data.batches import Batch, Samples, sample_count, take
from ..objectives.objective import Objective
from ..objectives.rollout import Rollout

FREQUENCIES_KEPT = 129
BANDS = 3
# A band with less than this share of the targets' power holds only float32's rounding.
EMPTY_BAND = 1e-13
# What The Well adds to a variance of 1 before it divides by it.
VARIANCE_FLOOR = 1e-7
# The points that an example keeps along each axis of a grid, by the grid's dimension.
DRAWN_POINTS = {1: 256, 2: 48, 3: 48}
# A structured mesh keeps more along each axis, since it packs its nodes where the detail is.
DRAWN_MESH_POINTS = 64
# The scattered points that an example keeps in all.
DRAWN_SCATTERED = 1500
FILM_POINTS, FILM_FRAMES = {1: 128, 2: 32, 3: 32}, {1: 50, 2: 10, 3: 10}


class DiagnosticsCollector:
    """Gathers a record's `Diagnostics` from the batches of `samples`, which come in order."""

    def __init__(self, objective: Objective, task: Task, samples: Samples) -> None:
        self._objective, self._task, self._samples = objective, task, samples
        self._channel_errors: list[Tensor] = []
        # Each sample's thinned prediction, since the median and the worst are known only later.
        self._drawn: list[Tensor] = []
        # The mean power of the errors, and that of the targets.
        self._powers: Tensor | float = 0.0

    def add(self, batch: Batch, predictions: Tensor) -> None:
        task, targets = self._task, batch["targets"]
        found, true = (
            fields.unflatten(1, (-1, task.out_channels)).transpose(1, 2)
            for fields in (predictions, targets)
        )
        self._channel_errors.append(frame_errors(found, true))
        self._drawn += self._last_frames(predictions)
        if not task.points:
            compared = predictions - targets, targets
            powers = [_power(self._objective.scaled(fields.double())) for fields in compared]
            self._powers = self._powers + torch.stack(powers) / sample_count(self._samples)

    def result(self, errors: list[float]) -> Diagnostics:
        """The diagnostics, with the median and the worst example chosen by these errors."""
        ranked = sorted(range(len(errors)), key=errors.__getitem__)
        by_channel = torch.cat(self._channel_errors).nanmean(0).tolist()
        spectra = map(_spectrum, self._powers) if isinstance(self._powers, Tensor) else ([], [])
        error_spectrum, target_spectrum = spectra
        return Diagnostics(
            channel_rel_l2=[None if math.isnan(error) else error for error in by_channel],
            error_spectrum=error_spectrum,
            target_spectrum=target_spectrum,
            median=self._example(ranked[len(ranked) // 2]),
            worst=self._example(ranked[-1]),
            first=self._example(0),
        )

    def _last_frames(self, fields: Tensor) -> Tensor:
        """The first channel of each sample's last frame, thinned for drawing."""
        return _thinned(fields[:, -self._task.out_channels], self._task, DRAWN_POINTS)

    def _example(self, sample: int) -> Example:
        batch = take(self._samples, slice(sample, sample + 1))
        truth = self._last_frames(batch["targets"])
        return _example(sample, batch, truth, self._drawn[sample], self._task, DRAWN_POINTS)


class RolloutCollector:
    """Gathers a record's `RolloutScores`: how the error grows from step to step."""

    def __init__(self, objective: Rollout, task: Task) -> None:
        self._objective, self._task = objective, task
        # For each batch, (samples, 3, steps): the relative error, the correlation and the VRMSE.
        self._by_step: list[Tensor] = []
        # The steps that each sample took before it blew up.
        self._stable_steps: list[int] = []
        # The power of the errors, and that of the targets.
        self._powers: Tensor | float = 0.0
        self._film: Example | None = None

    def add(self, batch: Batch, predictions: Tensor) -> None:
        objective = self._objective
        stable_steps = objective.stable_steps(batch, predictions).tolist()
        if not self._stable_steps:
            self._film = _film(batch, predictions, stable_steps[0], self._task)
        self._stable_steps += stable_steps
        found = objective.scaled(predictions.double())
        true = objective.scaled(batch["targets"].double())
        measures = frame_errors, _correlations, _variance_scaled_errors
        frames = objective.frames(found), objective.frames(true)
        self._by_step.append(torch.stack([measure(*frames) for measure in measures], 1).cpu())
        if not self._task.points:
            self._powers = self._powers + torch.stack([_power(found - true), _power(true)])

    def result(self, one_step: float | None) -> RolloutScores:
        stable, horizon = min(self._stable_steps), self._objective.protocol.horizon
        errors, correlation, vrmse = (
            [None if math.isnan(value) else rounded(value) for value in curve[:stable]]
            for curve in torch.cat(self._by_step).nanmean(0).tolist()
        )
        whole = stable == horizon
        return RolloutScores(
            one_step=one_step,
            rel_l2=errors,
            correlation=correlation,
            vrmse=vrmse,
            bands=_bands(*self._powers) if whole and isinstance(self._powers, Tensor) else [],
            blow_up=None if whole else stable + 1,
            samples_blown_up=sum(steps < horizon for steps in self._stable_steps),
            film=self._film,
        )


def frame_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    """The relative L2 error of each frame in (samples, frames, ...); NaN where a target is zero."""
    targets = targets.double().flatten(2)
    sizes = targets.norm(dim=2)
    misses = (predictions.double().flatten(2) - targets).norm(dim=2)
    return torch.where(sizes > 0, misses / sizes, math.nan)


def _correlations(predictions: Tensor, targets: Tensor) -> Tensor:
    """Pearson's correlation of each frame, averaged over the channels that are not constant."""
    found, true = _centred(predictions), _centred(targets)
    sizes = found.norm(dim=3) * true.norm(dim=3)
    cosines = torch.where(sizes > 0, (found * true).sum(3) / sizes, 0)
    return torch.where(_varies(targets), cosines, math.nan).nanmean(2)


def _variance_scaled_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    """The VRMSE of each frame, by which predicting the frame's mean scores 1."""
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


def _power(fields: Tensor) -> Tensor:
    """Squared Fourier coefficients, summed over the samples and averaged over the channels."""
    coefficients = torch.fft.fftn(fields.cpu(), dim=tuple(range(2, fields.ndim)), norm="forward")
    return coefficients.abs().square().mean(1).sum(0)


def _rings(grid: tuple[int, ...]) -> Tensor:
    """The whole frequency that is nearest to each Fourier coefficient's, flattened."""
    frequencies = torch.meshgrid(*(torch.fft.fftfreq(size) * size for size in grid), indexing="ij")
    return torch.stack(frequencies).norm(dim=0).round().long().flatten()


def _spectrum(mean_power: Tensor) -> list[float]:
    """The root mean square Fourier coefficient at each whole frequency, in rings beyond 1-D."""
    grid, rings = mean_power.shape, _rings(mean_power.shape)
    mean = rings.bincount(mean_power.flatten()) / rings.bincount()
    return _listed(mean[: min(min(grid) // 2 + 1, FREQUENCIES_KEPT)].sqrt())


def _bands(error_power: Tensor, target_power: Tensor) -> list[Band]:
    """The relative error in bands that are evenly spaced in the logarithm of the frequency.

    The last band also has the spectrum's corners, which lie beyond Nyquist's frequency.
    """
    rings, nyquist = _rings(error_power.shape), max(error_power.shape) // 2
    errors, targets = (rings.bincount(power.flatten()) for power in (error_power, target_power))
    edges = {min(round(nyquist ** (band / BANDS)) + 1, len(errors)) for band in range(1, BANDS)}
    bands = []
    for low, high in pairwise(sorted({0, *edges, len(errors)})):
        miss, size = float(errors[low:high].sum()), float(targets[low:high].sum())
        error = rounded(math.sqrt(miss / size)) if size > EMPTY_BAND * targets.sum() else None
        bands.append(Band(lowest=low, highest=high - 1, error=error))
    return bands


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


def _film(batch: Batch, predictions: Tensor, stable_steps: int, task: Task) -> Example | None:
    """Frames of the batch's first sample until it blows up, at the same steps for every model."""
    horizon = predictions.shape[1] // task.out_channels
    every = math.ceil(horizon / FILM_FRAMES[task.dimension])
    steps = [step for step in range(horizon, 0, -every) if step <= stable_steps][::-1]
    if not steps:
        return None
    channels = [(step - 1) * task.out_channels for step in steps]
    truth = _thinned(batch["targets"][0, channels], task, FILM_POINTS)
    prediction = _thinned(predictions[0, channels], task, FILM_POINTS)
    return _example(0, batch, truth, prediction, task, FILM_POINTS).replaced(steps=steps)


def _example(
    sample: int, batch: Batch, truth: Tensor, prediction: Tensor, task: Task, sizes: dict[int, int]
) -> Example:
    """The batch's first sample as an example. `truth` and `prediction` are already thinned."""
    inputs = _thinned(batch["inputs"][0], task, sizes)
    fields, points = inputs.tensor_split([len(inputs) - (task.dimension if task.points else 0)])
    newest = max(task.history - 1, 0) * task.out_channels
    return Example(
        sample=sample,
        shape=tuple(truth.shape[1:]),
        input=_listed(fields[newest : newest + 1]),
        truth=_listed(truth),
        prediction=_listed(prediction),
        points=list(map(_listed, points)),
    )


def _listed(values: Tensor) -> list[float]:
    return list(map(rounded, torch.flatten(values).tolist()))
