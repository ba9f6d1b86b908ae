"""A batch of predictions beside their targets, in the one form that every metric reads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..core.contract import Task
from ..core.protocol import DataInfo
from ..data.batches import Batch
from ..objectives.objective import Objective
from ..objectives.rollout import Rollout

# Maps fields to numbers that each frame and channel has by itself, as
# (samples, frames, channels, ...).
Measure = Callable[["Fields"], Tensor]


@dataclass(frozen=True)
class Fields:
    """Predictions and targets of shape (samples, frames, channels, *grid), in float64.

    They are in the data's own units, and zero outside any mask. Outside a rollout there is one
    frame. No built-in metric may change them, since all share them.
    """

    # Of an ensemble, its mean.
    predictions: Tensor
    targets: Tensor
    # The ensemble's members along a first axis, as the model gave them.
    draws: Tensor
    # As the model was given them.
    inputs: Tensor
    # True where values count, as (samples, 1, 1, *grid).
    mask: Tensor | None
    # What each channel is multiplied by in the errors that weigh channels, as (channels,).
    weights: Tensor
    # The steps that each sample took before it blew up, as (samples,).
    stable_steps: Tensor
    # On the grid of these samples.
    task: Task
    data: DataInfo | None = None
    # The output channel that these fields hold, if they do not hold all.
    channel: int | None = None
    # The fields that these are a part of, with the frames and the channels of that part.
    _whole: "tuple[Fields, slice, slice] | None" = None
    _measured: dict[Measure, Tensor] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        batch: Batch,
        draws: Tensor,
        objective: Objective,
        task: Task,
        data: DataInfo | None = None,
    ) -> "Fields":
        """The fields of a batch. `draws` is (members, *the targets' shape)."""
        frames, mask = (-1, task.frame_channels), objective.mask(batch)
        targets = batch["targets"].double().unflatten(1, frames)
        stable = targets.new_ones(len(targets))
        if isinstance(objective, Rollout):
            stable = torch.stack([objective.stable_steps(batch, draw) for draw in draws]).amin(0)
        mean = draws.mean(0, dtype=torch.float64) if len(draws) > 1 else draws[0].double()
        return cls(
            predictions=mean.unflatten(1, frames),
            targets=targets,
            draws=draws.unflatten(2, frames),
            inputs=batch["inputs"],
            mask=None if mask is None else mask[:, None],
            weights=objective.scaled(targets.new_ones(1, task.frame_channels, 1)).flatten(),
            stable_steps=stable,
            task=task,
            data=data,
        )

    def during(self, frames: slice) -> "Fields":
        """The same with only these frames."""
        return self if frames == slice(None) else self._part(frames, slice(None))

    def alone(self, channel: int) -> "Fields":
        """The same with only one channel."""
        return self._part(slice(None), slice(channel, channel + 1), channel=channel)

    def _part(self, frames: slice, channels: slice, **others: Any) -> "Fields":
        return replace(
            self,
            predictions=self.predictions[:, frames, channels],
            targets=self.targets[:, frames, channels],
            draws=self.draws[:, :, frames, channels],
            weights=self.weights[channels],
            _whole=(self, frames, channels),
            **others,
        )

    def measured(self, measure: Measure) -> Tensor:
        """A measure of each frame and channel. It is taken once, for all metrics and all parts."""
        if self._whole:
            whole, frames, channels = self._whole
            return whole.measured(measure)[:, frames, channels]
        if measure not in self._measured:
            self._measured[measure] = measure(self)
        return self._measured[measure]

    @cached_property
    def errors(self) -> Tensor:
        return self.measured(_differences)

    @cached_property
    def point_count(self) -> Tensor:
        """The points that count in each sample, as (samples, 1, 1)."""
        if self.mask is not None:
            return self.mask.flatten(3).sum(3, dtype=torch.float64)
        return self.targets.new_full((len(self.targets), 1, 1), math.prod(self.targets.shape[3:]))

    def inside(self, values: Tensor) -> Tensor:
        """The values, with zeros outside the mask."""
        return values if self.mask is None else values.where(self.mask, 0)

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the points that count, as (samples, frames, channels)."""
        return self.inside(values).flatten(3).sum(3) / self.point_count

    def spread(self, values: Tensor) -> Tensor:
        """Values of shape (..., channels), shaped so that each applies at all the points."""
        return values.reshape(*values.shape, *[1] * (self.targets.ndim - 3))

    @cached_property
    def shell_powers(self) -> Tensor:
        """The errors' power in PDEBench's shells, as (samples, frames, channels, shells).

        Beyond 1-D they hold only the frequencies that are positive along every axis.
        """
        grid = self.errors.shape[3:]
        axes = tuple(range(3, self.errors.ndim))
        power = torch.fft.rfftn(self.errors, dim=axes, norm="forward").abs().square()
        if len(grid) == 1:
            return power
        indices = torch.cartesian_prod(*(torch.arange(size // 2) for size in grid))
        shells = indices.square().sum(1).double().sqrt().long().to(power.device)
        power = power[(..., *(slice(size // 2) for size in grid))].flatten(3)
        sums = power.new_zeros(*power.shape[:3], sum(grid)).index_add_(3, shells, power)
        return sums[..., : min(grid) // 2]


def _differences(fields: Fields) -> Tensor:
    return fields.predictions - fields.targets
