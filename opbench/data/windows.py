"""Trajectories as rows for a rollout. A window is cut out only when a batch takes it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.protocol import Protocol
from .batches import (
    Batch,
    Lazy,
    Measure,
    Samples,
    Streamed,
    device_of,
    first_batches,
    index_device,
    sample_count,
    samples_on,
    shape_of,
    spans,
    take_of,
)
from .dataset import Pairs
from .holding import BLOCK_VALUES, Spilled

# A copy of windows for `fit_training_rows` holds this many values, or as many as the trajectories.
FITTED_VALUES = 2**27


@dataclass(frozen=True)
class Windows(Lazy):
    """Inputs are `history` frames and the static fields; targets are the next `length` frames.

    Each trajectory gives `starts` windows in turn, `step` frames apart, from its first frame.
    """

    # As `DataInfo` describes them.
    trajectories: Batch | Streamed
    channels: int
    history: int
    length: int
    starts: int
    step: int = 1

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return device_of(self.trajectories)

    @property
    def stored(self) -> Batch | Streamed:
        return self.trajectories

    def shape_of(self, name: str) -> tuple[int, ...]:
        rows, static, *grid = shape_of(self.trajectories, "inputs")
        frames = len(self._frames(name))
        return rows * self.starts, frames * self.channels + static * (name == "inputs"), *grid

    def take_of(self, name: str, numbers: Tensor | slice) -> Tensor:
        if isinstance(numbers, slice):
            chosen = range(sample_count(self))[numbers]
            numbers = torch.arange(chosen.start, chosen.stop, device=index_device(self))
        rows, frames = numbers // self.starts, self._frames(name)
        firsts = (numbers % self.starts * self.step + frames.start) * self.channels
        values = self._channels(rows, firsts, len(frames) * self.channels)
        if name == "targets" or not shape_of(self.trajectories, "inputs")[1]:
            return values
        return torch.cat([values, take_of(self.trajectories, "inputs", rows)], 1)

    def prefetch(self, numbers: list[int]) -> None:
        assert isinstance(self.trajectories, Streamed)
        static, frames = self.trajectories.pairs
        for row, start in (divmod(number, self.starts) for number in numbers):
            first = start * self.step * self.channels
            frames.prefetch(row, range(first, first + (self.history + self.length) * self.channels))
            static.prefetch(row, range(static.shape[1]))

    def measured(self, name: str, measure: Measure) -> Tensor:
        """Over every frame once, so that a field has the same figures in and out."""
        of_frames = measure(
            each.unflatten(1, (-1, self.channels)).flatten(0, 1) for each in self._blocks("targets")
        )
        if name == "targets":
            return of_frames
        static = [measure(self._blocks(name))] if shape_of(self.trajectories, name)[1] else []
        return torch.cat([of_frames] * self.history + static, 1)

    def for_fitting(self) -> "Windows":
        """Every window of one step or, if they would take too much room, evenly spaced ones."""
        rows, stored, *grid = shape_of(self.trajectories, "targets")
        starts = stored // self.channels - self.history
        room = max(FITTED_VALUES // (rows * math.prod(grid)), stored)
        kept = min(starts, max(1, room // (self.shape_of("inputs")[1] + self.channels)))
        return replace(self, length=1, starts=kept, step=(starts - 1) // max(kept - 1, 1) or 1)

    def _frames(self, name: str) -> range:
        """Within a window."""
        every = range(self.history + self.length)
        return every[: self.history] if name == "inputs" else every[self.history :]

    def _blocks(self, name: str) -> Iterator[Tensor]:
        static, frames = (shape_of(self.trajectories, each)[1] for each in ("inputs", "targets"))
        grid = shape_of(self.trajectories, "inputs")[2:]
        # Spans are sized by the inputs, which here are the lesser part of a row.
        values = BLOCK_VALUES * max(1, static * math.prod(grid)) // (frames * math.prod(grid))
        return (take_of(self.trajectories, name, span) for span in spans(self.trajectories, values))

    def _channels(self, rows: Tensor, firsts: Tensor, count: int) -> Tensor:
        """(len(rows), count, *grid), from each row's own first channel."""
        if not isinstance(self.trajectories, Streamed):
            channels = firsts[:, None] + torch.arange(count, device=firsts.device)
            return self.trajectories["targets"][rows[:, None], channels]
        frames = self.trajectories.pairs.targets
        parts = [
            frames.channels(row, range(first, first + count))
            if isinstance(frames, Spilled)
            else frames[row : row + 1][0, first : first + count]
            for row, first in zip(rows.tolist(), firsts.tolist(), strict=True)
        ]
        return torch.from_numpy(np.stack(parts)).to(self.device, copy=True)


def scored_tensors(pairs: Pairs, protocol: Protocol) -> tuple[Any, ...]:
    """Inputs, targets and any points: tensors, or lists of rows where those are unequal."""
    data, rollout, stored = protocol.data, protocol.rollout, samples_on(pairs)
    rows: Samples = (
        Windows(stored, data.out_channels, rollout.history, rollout.horizon, 1)
        if rollout
        else stored
    )

    def parts(batch: Batch) -> tuple[Tensor, ...]:
        inputs, targets = batch["inputs"], batch["targets"]
        targets = targets.unflatten(1, (rollout.horizon, -1)) if rollout else targets
        if not data.geometry:
            return inputs, targets
        count = len(data.geometry.bounds)
        return inputs[:, :-count], targets, inputs[:, -count:]

    batches = list(map(parts, first_batches(rows, sample_count(rows))))
    if not data.is_unequal:
        return batches[0]
    return tuple([each[0] for each in side] for side in zip(*batches, strict=True))
