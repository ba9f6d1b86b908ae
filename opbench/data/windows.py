"""Windows of trajectories, for a rollout. A window is cut out only when a batch takes it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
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
    values_inside,
)
from .dataset import Pairs
from .holding import BLOCK_VALUES, Spilled

# A copy of windows for `fit_training_rows` holds this many values, or as many as the trajectories.
FITTED_VALUES = 2**27


@dataclass(frozen=True)
class Windows(Lazy):
    """Samples that are cut from trajectories.

    The inputs are `history` frames, their forcing, any lead time and the static fields. The targets
    are the next `length` frames, and "forcing" is the forcing at those. Each trajectory gives
    `starts` windows in turn, `step` frames apart, from its first frame.
    """

    # The forcing of all frames and the static fields as inputs, and all frames as targets.
    trajectories: Batch | Streamed
    channels: int
    history: int
    length: int
    starts: int
    step: int = 1
    # The channels of one frame of the forcing.
    forcing: int = 0
    # The frames to which a lead time of 1 amounts, or zero if the inputs have no lead time.
    longest_lead: int = 0
    # Each trajectory's own number of frames, if some are padded. Those give fewer windows.
    frame_counts: tuple[int, ...] = ()

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return device_of(self.trajectories)

    @property
    def stored(self) -> Batch | Streamed:
        return self.trajectories

    @property
    def names(self) -> tuple[str, ...]:
        return (*Pairs._fields, "forcing") if self.forcing else Pairs._fields

    def shape_of(self, name: str) -> tuple[int, ...]:
        count, _, *grid = shape_of(self.trajectories, "inputs")
        given = self.history * (self.channels + self.forcing)
        channels = {
            "inputs": given + bool(self.longest_lead) + len(self._static),
            "targets": self.length * self.channels,
            "forcing": self.length * self.forcing,
        }
        return (
            self._offsets[-1] if self.frame_counts else count * self.starts,
            channels[name],
            *grid,
        )

    def take_of(self, name: str, numbers: Tensor | slice) -> Tensor:
        if isinstance(numbers, slice):
            chosen = range(sample_count(self))[numbers]
            numbers = torch.arange(chosen.start, chosen.stop, device=index_device(self))
        sources, firsts, leads = self._located(numbers)

        def frames(side: str, firsts: Tensor, count: int) -> Tensor:
            width = self.channels if side == "targets" else self.forcing
            return self._channels(side, sources, firsts * width, count * width)

        if name != "inputs":
            side = "targets" if name == "targets" else "inputs"
            return frames(side, firsts + (self.history - 1) + leads, self.length)
        parts = [frames("targets", firsts, self.history)]
        if self.forcing:
            parts.append(frames("inputs", firsts, self.history))
        if self.longest_lead:
            shares = leads.to(parts[0]) / self.longest_lead
            field = parts[0][:, :1]
            parts.append(shares.view(-1, *[1] * (field.ndim - 1)).expand_as(field))
        if static := self._static:
            starts = torch.full_like(sources, static.start)
            parts.append(self._channels("inputs", sources, starts, len(static)))
        return torch.cat(parts, 1) if parts[1:] else parts[0]

    def prefetch(self, numbers: list[int]) -> None:
        assert isinstance(self.trajectories, Streamed)
        given, frames = self.trajectories.pairs
        located = (part.tolist() for part in self._located(torch.tensor(numbers)))
        for source, first, lead in zip(*located, strict=True):
            target = first + self.history - 1 + lead
            for start, stop in (first, first + self.history), (target, target + self.length):
                frames.prefetch(source, range(start * self.channels, stop * self.channels))
                if self.forcing:
                    given.prefetch(source, range(start * self.forcing, stop * self.forcing))
            given.prefetch(source, self._static)

    def measured(self, name: str, measure: Measure, mask_channel: int | None = None) -> Tensor:
        """Statistics over every frame once, so that a field has the same as input and target.

        Those of the targets are of one frame.
        """
        if mask_channel is not None:
            # Windows and trajectories end with the same channels.
            mask_channel -= self.shape_of("inputs")[1]

        def of_each_frame(side: str, width: int) -> Tensor:
            blocks = (
                self._inside(side, span, slice(frames * width), mask_channel)
                for span, frames in self._spans()
            )
            return measure(block.unflatten(1, (-1, width)).flatten(0, 1) for block in blocks)

        of_frames = of_each_frame("targets", self.channels)
        if name == "targets":
            return of_frames
        parts = [of_frames] * self.history
        if self.forcing:
            parts += [of_each_frame("inputs", self.forcing)] * self.history
        if self.longest_lead:
            shares = torch.arange(1, self.longest_lead + 1).to(of_frames) / self.longest_lead
            parts.append(measure(iter([shares.view(-1, 1, 1)])).to(of_frames))
        if self._static:
            static = slice(self._static.start, None)
            blocks = (self._inside(name, span, static, mask_channel) for span, _ in self._spans())
            parts.append(measure(blocks))
        return torch.cat(parts, 1)

    def for_fitting(self, bundle: int = 1) -> "Windows":
        """Every window of one call or, if they would take too much room, evenly spaced ones."""
        count, stored, *grid = shape_of(self.trajectories, "targets")
        starts = self._count(self._frames, bundle)
        room = max(FITTED_VALUES // (count * math.prod(grid)), stored)
        size = self.shape_of("inputs")[1] + bundle * self.channels
        kept = min(starts, max(1, room // size))
        return replace(self, length=bundle, starts=kept, step=(starts - 1) // max(kept - 1, 1) or 1)

    @property
    def _frames(self) -> int:
        """The frames in a trajectory."""
        return shape_of(self.trajectories, "targets")[1] // self.channels

    @property
    def _static(self) -> range:
        """The channels of a trajectory's inputs that do not change with time."""
        return range(self._frames * self.forcing, shape_of(self.trajectories, "inputs")[1])

    def _count(self, frames: int, length: int) -> int:
        """How many windows with targets of this length lie in so many frames."""
        return max(frames - self.history - length + 1, 0)

    @cached_property
    def _offsets(self) -> list[int]:
        """The number of each padded trajectory's first window, and then the count of all."""
        counts = (self._count(frames, self.length) for frames in self.frame_counts)
        return [0, *accumulate(min(math.ceil(count / self.step), self.starts) for count in counts)]

    @cached_property
    def _offsets_at_hand(self) -> Tensor:
        # Kept on the device, since a CUDA graph cannot copy them from the host.
        return torch.tensor(self._offsets, device=index_device(self))

    def _located(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each window's trajectory, its first frame, and how far ahead its targets start."""
        if self.frame_counts:
            offsets = self._offsets_at_hand.to(numbers.device)
            sources = torch.searchsorted(offsets, numbers.contiguous(), right=True) - 1
            places = numbers - offsets[sources]
        else:
            sources, places = numbers // self.starts, numbers % self.starts
        return sources, places * self.step, torch.ones_like(numbers)

    def _spans(self) -> Iterator[tuple[slice, int]]:
        """A few trajectories at a time, with the number of frames that each of them has."""
        if self.frame_counts:
            return ((slice(at, at + 1), frames) for at, frames in enumerate(self.frame_counts))
        given, frames = (shape_of(self.trajectories, side)[1] for side in Pairs._fields)
        grid = shape_of(self.trajectories, "inputs")[2:]
        # `spans` counts input values, but most of a trajectory's values are its frames.
        values = BLOCK_VALUES * max(1, given * math.prod(grid)) // (frames * math.prod(grid))
        return ((span, self._frames) for span in spans(self.trajectories, values))

    def _inside(self, side: str, span: slice, channels: slice, mask_channel: int | None) -> Tensor:
        fields = take_of(self.trajectories, side, span)[:, channels]
        return values_inside(fields, self.trajectories, span, mask_channel)

    def _channels(self, side: str, sources: Tensor, firsts: Tensor, count: int) -> Tensor:
        """`count` channels of each of the trajectories `sources`, starting at its own first."""
        if not isinstance(self.trajectories, Streamed):
            channels = firsts[:, None] + torch.arange(count, device=firsts.device)
            return self.trajectories[side][sources[:, None], channels]
        values = getattr(self.trajectories.pairs, side)
        parts = [
            values.channels(source, range(first, first + count))
            if isinstance(values, Spilled)
            else values[source : source + 1][0, first : first + count]
            for source, first in zip(sources.tolist(), firsts.tolist(), strict=True)
        ]
        return torch.from_numpy(np.stack(parts)).to(self.device, copy=True)


@dataclass(frozen=True)
class Jumps(Windows):
    """Windows whose one target is any later frame: all pairs of frames, for a lead time."""

    def _count(self, frames: int, length: int) -> int:
        later = super()._count(frames, 1)
        return later * (later + 1) // 2

    def _located(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sources, pairs, _ = super()._located(numbers)
        # The pairs fill a triangle, in whose row r are the r + 1 that end r frames after the first.
        rows = (((8 * pairs + 1).double().sqrt() - 1) / 2).long()
        leads = pairs - rows * (rows + 1) // 2 + 1
        return sources, rows + 1 - leads, leads


def scored_tensors(pairs: Pairs, protocol: Protocol) -> tuple[Any, ...]:
    """The inputs, targets, any points and any forcing as they are scored: tensors, or lists.

    They suit every model of a folder, since one that takes a lead time adds that itself.
    """
    data, rollout, stored = protocol.data, protocol.rollout, samples_on(pairs)
    samples: Samples = stored
    if rollout:
        frames = rollout.history, rollout.horizon
        samples = Windows(stored, data.out_channels, *frames, 1, forcing=data.forcing_channels)

    def parts(batch: Batch) -> tuple[Tensor, ...]:
        inputs = batch.pop("inputs")
        targets, *forcing = (
            fields.unflatten(1, (rollout.horizon, -1)) if rollout else fields
            for fields in batch.values()
        )
        if not data.geometry:
            return inputs, targets, *forcing
        count = len(data.geometry.bounds)
        return inputs[:, :-count], targets, inputs[:, -count:], *forcing

    batches = list(map(parts, first_batches(samples, sample_count(samples))))
    if not data.is_unequal:
        return batches[0]
    return tuple([batch[0] for batch in side] for side in zip(*batches, strict=True))
