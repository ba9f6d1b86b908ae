"""Generated rows that each have their own mesh, made and cached for each mesh size apart."""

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
    """`points` is its finest resolution. The coordinates are its last input channels."""

    periodic: ClassVar[bool] = False

    @property
    @abstractmethod
    def bounds(self) -> Bounds: ...

    @property
    @abstractmethod
    def counts(self) -> dict[int, int]:
        """About how many points a row has, at each resolution that it can make."""

    @property
    def grid(self) -> tuple[int, ...]:
        return (max(self.counts.values()),)

    @abstractmethod
    def meshed(self, streams: Sequence[Stream], resolution: int) -> list[np.ndarray]:
        """Each row's inputs and then targets, (channels, n).

        A stream gives the same problem at every resolution.
        """

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError("rows on meshes differ in size, so they form no array")


@dataclass(frozen=True, kw_only=True)
class MeshDataset(GeneratedDataset):
    """A chunk holds each row's number of points, and then the rows."""

    generator: MeshGenerator
    # The resolutions that `prepare` makes, of the training rows and of the scored ones.
    trained: tuple[int, ...] = ()
    scored: tuple[int, ...] = ()

    @property
    def info(self) -> DataInfo:
        bounds, counts = self.generator.bounds, self.generator.counts
        geometry = Geometry(bounds=bounds, sharing="unequal", counts=counts)
        return super().info.model_copy(update={"geometry": geometry})

    def needed_at(self, trained: Sequence[int], scored: Sequence[int]) -> "MeshDataset":
        return replace(self, trained=tuple(trained), scored=tuple(scored))

    def _needed(self, part: Part) -> tuple[int, ...]:
        asked = self.trained if part == "train" else (*self.trained, *self.scored)
        return tuple(sorted({*asked})) or (min(self.generator.counts),)

    def _source(
        self, part: Part, rows: range, resolution: int
    ) -> tuple[str, Callable[[], np.ndarray]]:
        if resolution not in self.generator.counts:
            self.check_resolution(resolution)
        return f"{part}-s{resolution}", partial(self._meshed, part, rows, resolution)

    def _meshed(self, part: Part, rows: range, resolution: int) -> np.ndarray:
        made = self.generator.meshed(sample_streams(self.suite, part, rows), resolution)
        counts = np.array([row.shape[1] for row in made])
        return self._finite(np.concatenate([counts, *made], axis=None), part, rows)

    def _unpacked(self, chunk: Chunk, resolution: int, rows: slice) -> Iterator[np.ndarray]:
        counts, values = np.split(chunk.values(), [self.generator.chunk_rows])
        channels = sum(self.generator.channels)
        for row in np.split(values, channels * counts[:-1].astype(int).cumsum())[rows]:
            yield row.reshape(1, channels, -1)
