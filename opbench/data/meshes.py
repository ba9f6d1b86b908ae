"""Generated samples that each have their own mesh, made and cached anew for each mesh size."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from ..core.domain import Bounds
from ..core.protocol import DataInfo, Geometry
from .cache import GeneratedDataset, Generator, Stream, sample_streams
from .chunks import Chunk
from .dataset import Part


@dataclass(frozen=True, kw_only=True)
class MeshGenerator(Generator):
    """Makes samples on meshes. The coordinates are the last input channels.

    `points` is the finest resolution.
    """

    periodic: ClassVar[bool] = False

    @property
    @abstractmethod
    def bounds(self) -> Bounds: ...

    @property
    @abstractmethod
    def counts(self) -> dict[int, int]:
        """About how many points a sample has, at each resolution that it can make."""

    @property
    def grid(self) -> tuple[int, ...]:
        return (max(self.counts.values()),)

    @abstractmethod
    def meshed(self, streams: Sequence[Stream], resolution: int) -> list[np.ndarray]:
        """Each sample's inputs and then its targets, as (channels, points).

        A stream gives the same problem at every resolution.
        """

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError("samples on meshes differ in size, so they form no array")


@dataclass(frozen=True, kw_only=True)
class MeshDataset(GeneratedDataset):
    """Samples on meshes. A chunk holds each sample's number of points, and then the values."""

    generator: MeshGenerator
    # The resolutions that `prepare` makes, of the training samples and of the scored ones.
    trained: tuple[int, ...] = ()
    scored: tuple[int, ...] = ()

    @property
    def info(self) -> DataInfo:
        bounds, counts = self.generator.bounds, self.generator.counts
        geometry = Geometry(bounds=bounds, sharing="unequal", counts=counts)
        return super().info.replaced(geometry=geometry)

    def needed_at(self, trained: Sequence[int], scored: Sequence[int]) -> "MeshDataset":
        return replace(self, trained=tuple(trained), scored=tuple(scored))

    def _needed(self, part: Part) -> tuple[int, ...]:
        asked = self.trained if part == "train" else (*self.trained, *self.scored)
        return tuple(sorted({*asked})) or (min(self.generator.counts),)

    def _source(
        self, part: Part, numbers: range, resolution: int
    ) -> tuple[str, Callable[[], np.ndarray]]:
        if resolution not in self.generator.counts:
            self.check_resolution(resolution)
        return f"{part}-s{resolution}", partial(self._meshed, part, numbers, resolution)

    def _meshed(self, part: Part, numbers: range, resolution: int) -> np.ndarray:
        made = self.generator.meshed(sample_streams(self.suite, part, numbers), resolution)
        counts = np.array([sample.shape[1] for sample in made])
        return self._finite(np.concatenate([counts, *made], axis=None), part, numbers)

    def _unpacked(self, chunk: Chunk, resolution: int, within: slice) -> Iterator[np.ndarray]:
        counts, values = np.split(chunk.values(), [self.generator.chunk_samples])
        channels = sum(self.generator.channels)
        for sample in np.split(values, channels * counts[:-1].astype(int).cumsum())[within]:
            yield sample.reshape(1, channels, -1)
