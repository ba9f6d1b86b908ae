"""Windows of trajectories, for a rollout. A window is cut out only when a batch takes it."""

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
    """Samples that are cut from trajectories.

    The inputs are `history` frames and the static fields. The targets are the next `length` frames.
    Each trajectory gives `starts` windows in turn, `step` frames apart, from its first frame.
    """

    # The static fields as inputs, and all frames as targets.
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
        count, static, *grid = shape_of(self.trajectories, "inputs")
        channels = len(self._frames(name)) * self.channels + (static if name == "inputs" else 0)
        return count * self.starts, channels, *grid

    def take_of(self, name: str, numbers: Tensor | slice) -> Tensor:
        if isinstance(numbers, slice):
            chosen = range(sample_count(self))[numbers]
            numbers = torch.arange(chosen.start, chosen.stop, device=index_device(self))
        sources, frames = numbers // self.starts, self._frames(name)
        firsts = (numbers % self.starts * self.step + frames.start) * self.channels
        values = self._channels(sources, firsts, len(frames) * self.channels)
        if name == "targets" or not shape_of(self.trajectories, "inputs")[1]:
            return values
        return torch.cat([values, take_of(self.trajectories, "inputs", sources)], 1)

    def prefetch(self, numbers: list[int]) -> None:
        assert isinstance(self.trajectories, Streamed)
        static, frames = self.trajectories.pairs
        for source, start in (divmod(number, self.starts) for number in numbers):
            first = start * self.step * self.channels
            count = (self.history + self.length) * self.channels
            frames.prefetch(source, range(first, first + count))
            static.prefetch(source, range(static.shape[1]))

    def measured(self, name: str, measure: Measure) -> Tensor:
        """Statistics over every frame once, so that a field has the same as input and target."""
        of_frames = measure(
            block.unflatten(1, (-1, self.channels)).flatten(0, 1)
            for block in self._blocks("targets")
        )
        if name == "targets":
            return of_frames
        static = [measure(self._blocks(name))] if shape_of(self.trajectories, name)[1] else []
        return torch.cat([of_frames] * self.history + static, 1)

    def for_fitting(self) -> "Windows":
        """Every window of one step or, if they would take too much room, evenly spaced ones."""
        count, stored, *grid = shape_of(self.trajectories, "targets")
        starts = stored // self.channels - self.history
        room = max(FITTED_VALUES // (count * math.prod(grid)), stored)
        kept = min(starts, max(1, room // (self.shape_of("inputs")[1] + self.channels)))
        return replace(self, length=1, starts=kept, step=(starts - 1) // max(kept - 1, 1) or 1)

    def _frames(self, name: str) -> range:
        """The frames of a window that are its inputs, or its targets."""
        every = range(self.history + self.length)
        return every[: self.history] if name == "inputs" else every[self.history :]

    def _blocks(self, name: str) -> Iterator[Tensor]:
        static, frames = (shape_of(self.trajectories, side)[1] for side in ("inputs", "targets"))
        grid = shape_of(self.trajectories, "inputs")[2:]
        # `spans` counts input values, but most of a trajectory's values are its frames.
        values = BLOCK_VALUES * max(1, static * math.prod(grid)) // (frames * math.prod(grid))
        return (take_of(self.trajectories, name, span) for span in spans(self.trajectories, values))

    def _channels(self, sources: Tensor, firsts: Tensor, count: int) -> Tensor:
        """`count` channels of each of the trajectories `sources`, starting at its own first."""
        if not isinstance(self.trajectories, Streamed):
            channels = firsts[:, None] + torch.arange(count, device=firsts.device)
            return self.trajectories["targets"][sources[:, None], channels]
        frames = self.trajectories.pairs.targets
        parts = [
            frames.channels(source, range(first, first + count))
            if isinstance(frames, Spilled)
            else frames[source : source + 1][0, first : first + count]
            for source, first in zip(sources.tolist(), firsts.tolist(), strict=True)
        ]
        return torch.from_numpy(np.stack(parts)).to(self.device, copy=True)


def scored_tensors(pairs: Pairs, protocol: Protocol) -> tuple[Any, ...]:
    """The inputs, targets and any points as they are scored: tensors, or lists if unequal."""
    data, rollout, stored = protocol.data, protocol.rollout, samples_on(pairs)
    samples: Samples = (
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

    batches = list(map(parts, first_batches(samples, sample_count(samples))))
    if not data.is_unequal:
        return batches[0]
    return tuple([batch[0] for batch in side] for side in zip(*batches, strict=True))
