"""Generated data, cached on disk in chunks that are checked whenever they are read."""

import dataclasses
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..core.domain import Grid
from ..core.errors import InputError
from ..core.io import cache_folder, digest, write_file
from ..core.protocol import DataInfo
from .chunks import Chunk, writing
from .dataset import PARTS, Block, Dataset, OnProgress, Pairs, Part
from .filling import fill

# NumPy promises that this class's streams never change, which it does not for `default_rng`.
Stream = np.random.RandomState


@dataclass(frozen=True, kw_only=True)
class Generator(ABC):
    """Makes pairs of fields. The dataclass fields are the recipe, and decide every value."""

    # Raise it with any change to the code that alters the values.
    version: int
    # Points along each axis of the finest grid.
    points: int

    dimensions: ClassVar[int] = 1
    periodic: ClassVar[bool] = True
    chunk_rows: ClassVar[int] = 50
    row_limit: ClassVar[int] = 100_000
    # How many training rows `measure` is given.
    measured_rows: ClassVar[int] = 0
    # Whether its targets may be of any size, so that their scales have to be measured.
    has_own_units: ClassVar[bool] = False

    @property
    def grid(self) -> tuple[int, ...]:
        return (self.points,) * self.dimensions

    @property
    def channels(self) -> tuple[int, int]:
        """Of the inputs and the targets. Of trajectories, the static fields and one frame."""
        return 1, 1

    @property
    def frame_count(self) -> int:
        """Zero for pairs."""
        return 0

    @property
    def time_step(self) -> float | None:
        return None

    @property
    def stays_in_process(self) -> bool:
        """Whether it must not be handed to workers."""
        return False

    @property
    def is_periodic(self) -> bool:
        return self.periodic

    def recipe(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @abstractmethod
    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets, each (rows, [channels,] *grid), with one row from each stream."""

    def measure(self, streams: Sequence[Stream]) -> dict[str, float]:
        """Checks of the solution's accuracy on these rows, to be stored with the recipe."""
        return {}


@dataclass(frozen=True, kw_only=True)
class TrajectoryGenerator(Generator):
    """Makes the frames of one field, with nothing static beside them."""

    frames: int

    @property
    def channels(self) -> tuple[int, int]:
        return 0, 1

    @property
    def frame_count(self) -> int:
        return self.frames

    @abstractmethod
    def trajectories(self, streams: Sequence[Stream]) -> np.ndarray:
        """(rows, frames, *grid)."""

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        frames = self.trajectories(streams)
        return frames[:, :0], frames


def sample_streams(suite: str, part: Part, rows: range) -> list[Stream]:
    """A stream for each row, so that no row depends on how many others there are."""
    seeds = (hashlib.sha256(f"{suite}/{part}/{row}".encode()).digest() for row in rows)
    return [Stream(np.frombuffer(seed, dtype="<u4")) for seed in seeds]


@dataclass(frozen=True, kw_only=True)
class GeneratedDataset(Dataset):
    suite: str
    title: str
    generator: Generator
    train_size: int
    test_size: int
    held_out: int = 0
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        limit = self.generator.row_limit
        for name, size in (("training", self.train_size + self.held_out), ("test", self.test_size)):
            if not 0 <= size <= limit:
                raise InputError(
                    f"{self.suite} cannot generate {size} {name} rows; the limit is {limit}"
                )

    @property
    def recipe(self) -> dict[str, Any]:
        return {"suite": self.suite, **self.generator.recipe()}

    @property
    def folder(self) -> Path:
        return cache_folder() / f"{self.suite}-{digest(self.recipe)}"

    @property
    def info(self) -> DataInfo:
        return DataInfo(
            title=self.title,
            generated=True,
            fingerprint=digest(self.recipe),
            grid=self.generator.grid,
            in_channels=self.generator.channels[0],
            out_channels=self.generator.channels[1],
            periodic=self.generator.is_periodic,
            frames=self.generator.frame_count,
            time_step=self.generator.time_step,
            target_scales=self._target_scales,
            recipe=self._stored_recipe() or self.recipe,
            notes=self.notes,
            citations=self.citations,
        )

    @cached_property
    def _target_scales(self) -> tuple[float, ...]:
        """Over the first chunk's training rows, so that a plan need not wait for the rest."""
        if not self.generator.has_own_units:
            return ()
        rows, channels = min(self.train_size, self.generator.chunk_rows), self.generator.channels[1]
        squares = [
            np.square(pairs.targets, dtype=float).reshape(-1, channels, pairs.targets[0, 0].size)
            for _, pairs in self.blocks("train", self._needed("train")[0], rows)
        ]
        means = np.concatenate([each.mean(2) for each in squares]).mean(0)
        return tuple(float(f"{each:.5g}") for each in np.sqrt(means))

    def bytes_to_generate(self) -> int:
        sizes = {
            chunk.path: self._chunk_bytes(resolution)
            for part in PARTS
            for resolution in self._needed(part)
            for chunk, _ in self._chunks(part, resolution)
        }
        return sum(size for path, size in sizes.items() if not path.exists())

    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        needed = [(part, resolution) for part in parts for resolution in self._needed(part)]
        chunks = [(chunk, len(rows)) for each in needed for chunk, rows in self._chunks(*each)]
        largest = max(self._chunk_bytes(resolution) for _, resolution in needed)
        self._store_recipe()
        fill(chunks, largest, on_progress, alone=self.generator.stays_in_process)

    def blocks(self, part: Part, resolution: int, count: int | None = None) -> Iterator[Block]:
        first, size = self._rows(part).start, self.generator.chunk_rows
        for chunk, rows in self._chunks(part, resolution, count):
            if not chunk.path.exists():
                self._store_recipe()
            place, within = rows.start - first, slice(rows[0] % size, rows[-1] % size + 1)
            for values in self._unpacked(chunk, resolution, within):
                pairs = Pairs(*np.split(values, self.generator.channels[:1], axis=1))
                yield Block(place + np.arange(len(values)), pairs)
                place += len(values)

    def _needed(self, part: Part) -> tuple[int, ...]:
        """The resolutions to store it at."""
        return (self.generator.points,)

    def _rows(self, part: Part) -> range:
        if part == "train":
            return range(self.train_size)
        first = self.train_size if self.held_out else 0
        return range(first, first + self.test_size)

    def _chunks(
        self, part: Part, resolution: int, count: int | None = None
    ) -> Iterator[tuple[Chunk, range]]:
        """Those that hold a part's rows, each with the rows that it gives."""
        rows, size = self._rows(part)[:count], self.generator.chunk_rows
        stored, folder = "train" if self.held_out else part, self.folder
        for start in range(rows.start - rows.start % size, rows.stop, size):
            name, make = self._source(stored, range(start, start + size), resolution)
            path = folder / f"{name}-{start:06}-{start + size - 1:06}.chunk"
            if given := range(max(start, rows.start), min(start + size, rows.stop)):
                yield Chunk(path, make), given

    def _source(
        self, part: Part, rows: range, resolution: int
    ) -> tuple[str, Callable[[], np.ndarray]]:
        """How a chunk's name begins, and what makes its values."""
        return part, partial(self._generate, part, rows)

    def _chunk_bytes(self, resolution: int) -> int:
        return self.generator.chunk_rows * self.sample_bytes(resolution)

    def _generate(self, part: Part, rows: range) -> np.ndarray:
        """(rows, channels, *grid): inputs, then targets."""
        fields = self.generator.generate(sample_streams(self.suite, part, rows))
        values = np.concatenate([each.reshape(len(rows), each[0].size) for each in fields], axis=1)
        return self._finite(values, part, rows)

    def _finite(self, values: np.ndarray, part: Part, rows: range) -> np.ndarray:
        if not np.isfinite(values).all():
            raise FloatingPointError(f"{self.suite} diverged in {part} rows {rows[0]}-{rows[-1]}")
        return values

    def _unpacked(self, chunk: Chunk, resolution: int, rows: slice) -> Iterator[np.ndarray]:
        """Blocks of (rows, channels, *grid)."""
        grid = self.generator.grid
        stride = Grid(grid, self.generator.is_periodic).stride_for(resolution)
        values = chunk.values().reshape(self.generator.chunk_rows, -1, *grid)
        yield values[rows, :, *[slice(None, None, stride)] * len(grid)]

    def _stored_recipe(self) -> dict[str, Any] | None:
        """The recipe with its measured checks, or None if it is absent or damaged."""
        try:
            stored = json.loads((self.folder / "recipe.json").read_bytes())
            return stored["recipe"] if stored["digest"] == digest(stored["recipe"]) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def _store_recipe(self) -> None:
        if self._stored_recipe():
            return
        with writing(self.folder / "recipe.json"):
            if self._stored_recipe():
                return
            recipe = self.recipe
            if rows := self.generator.measured_rows:
                checks = self.generator.measure(sample_streams(self.suite, "train", range(rows)))
                recipe["checks"] = {"training_samples": rows, **checks}
            stored = {"recipe": recipe, "digest": digest(recipe)}
            write_file(self.folder / "recipe.json", json.dumps(stored, indent=2) + "\n")
