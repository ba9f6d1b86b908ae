"""Test samples with noise on what a model is given."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.protocol import DataInfo
from .dataset import Block, Dataset, OnProgress, Pairs, Part

# Raise it with any change that alters the noise.
NOISE_VERSION = 1


@dataclass(frozen=True)
class NoisyDataset(Dataset):
    """Adds Gaussian noise to each given field, of `level` times that field's standard deviation.

    A sample's draw depends on its place alone, and is made on the finest grid. So every model,
    resolution and level gets the same one. Targets, coordinates and a mask stay clean.
    """

    clean: Dataset
    level: float
    # The frames that a model is given, of trajectories.
    history: int = 0

    def __post_init__(self) -> None:
        for name in ("train_size", "test_size", "held_out"):
            object.__setattr__(self, name, getattr(self.clean, name))

    @property
    def info(self) -> DataInfo:
        return self.clean.info

    def check_resolution(self, resolution: int) -> None:
        self.clean.check_resolution(resolution)

    def shape_at(self, resolution: int) -> tuple[int, ...]:
        return self.clean.shape_at(resolution)

    def bytes_to_generate(self) -> int:
        return self.clean.bytes_to_generate()

    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        self.clean.prepare(parts, on_progress)

    def blocks(self, part: Part, resolution: int, count: int | None = None) -> Iterator[Block]:
        data = self.info
        # Scattered points are no stride of finer ones.
        finest = resolution if data.counts else max(data.resolutions())
        stride = 1 if data.counts else data.domain.stride_for(resolution)
        for places, pairs in self.clean.blocks(part, finest, count):
            noisy = Pairs(np.array(pairs.inputs), np.array(pairs.targets))
            for place, inputs, targets in zip(places, *noisy, strict=True):
                self._disturb(data, place, inputs, targets)
            yield Block(places, noisy.strided(stride))

    def _disturb(self, data: DataInfo, place: int, inputs: np.ndarray, targets: np.ndarray) -> None:
        """Add noise in place to one sample, whose sides are (channels, *grid)."""
        grid, end = inputs.shape[1:], len(inputs) - clean_channels(data)
        inside = inputs[end] != 0 if data.has_mask else np.ones(grid, bool)
        forcing = len(inputs) - data.in_channels
        # Each is (frames, channels, *grid), and has its own draw.
        groups = (
            inputs[None, forcing:end],
            targets[: self.history * data.out_channels].reshape(-1, data.out_channels, *grid),
            inputs[:forcing].reshape(-1, data.forcing_channels or 1, *grid),
        )
        for number, fields in enumerate(groups):
            if fields.size and inside.any():
                # NumPy promises that this generator's stream never changes.
                draw = np.random.RandomState([number, place]).standard_normal(fields.shape)
                axes = tuple(range(2, fields.ndim))
                deviation = fields.std(axes, float, keepdims=True, where=inside)
                fields += self.level * deviation * draw * inside


def clean_channels(data: DataInfo) -> int:
    """How many of the last input channels get no noise: a mask, and coordinates."""
    return data.has_mask + (len(data.geometry.bounds) if data.geometry else 0)
