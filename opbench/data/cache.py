"""Generated data, cached on disk in chunks that are checked whenever they are read."""

import dataclasses
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from glob import escape
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..core.domain import Grid
from ..core.errors import InputError
from ..core.io import cache_folder, digest, write_file
from ..core.protocol import DataInfo
from ..core.record import Checksum
from .chunks import Chunk, fill, writing
from .dataset import PARTS, Block, Dataset, OnProgress, Pairs, Part
from .values import all_close

# NumPy promises that this class's streams never change, which it does not for `default_rng`.
Stream = np.random.RandomState
# Existing caches have this file, so its name and its keys stay as they are.
SETTINGS_FILE = "recipe.json"
CHECKSUMS_FILE = "checksums.json"


@dataclass(frozen=True, kw_only=True)
class Generator(ABC):
    """Makes a suite's samples. The dataclass fields are its settings, and decide every value."""

    # Raise it with any change to the code that alters the values.
    version: int
    # Points along each axis of the finest grid.
    points: int

    dimensions: ClassVar[int] = 1
    periodic: ClassVar[bool] = True
    chunk_samples: ClassVar[int] = 50
    sample_limit: ClassVar[int] = 100_000
    # How many training samples `measure` checks.
    measured_samples: ClassVar[int] = 0
    # Whether its targets may be of any size, so that their scales have to be measured.
    has_own_units: ClassVar[bool] = False

    @property
    def grid(self) -> tuple[int, ...]:
        return (self.points,) * self.dimensions

    @property
    def channels(self) -> tuple[int, int]:
        """The number of input and of target channels; in a trajectory, static and in a frame."""
        return 1, 1

    @property
    def frame_count(self) -> int:
        """The number of frames in a trajectory, or zero if the samples are not trajectories."""
        return 0

    @property
    def time_step(self) -> float | None:
        return None

    @property
    def stays_in_process(self) -> bool:
        """Whether the samples must be generated in the calling process, and not in workers."""
        return False

    @property
    def is_periodic(self) -> bool:
        return self.periodic

    @property
    def checksums(self) -> tuple[Checksum, ...]:
        """Of samples that were just made, where the settings may not decide every value."""
        return ()

    @property
    def facts(self) -> dict[str, Any]:
        """Further fields of its `DataInfo`, such as `has_mask`."""
        return {}

    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @abstractmethod
    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets, each (samples, [channels,] *grid): a sample from each stream."""

    def measure(self, streams: Sequence[Stream]) -> dict[str, float]:
        """Checks of the solution's accuracy on these samples, stored with the settings."""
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
        """A trajectory from each stream, as (samples, frames, *grid)."""

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        frames = self.trajectories(streams)
        return frames[:, :0], frames


def sample_streams(suite: str, part: Part, numbers: range) -> list[Stream]:
    """A random stream for each sample, so that none depends on how many others there are."""
    seeds = (hashlib.sha256(f"{suite}/{part}/{number}".encode()).digest() for number in numbers)
    return [Stream(np.frombuffer(seed, dtype="<u4")) for seed in seeds]


@dataclass(frozen=True, kw_only=True)
class GeneratedDataset(Dataset):
    """A generator's samples, stored at the finest resolution and strided to the others."""

    suite: str
    title: str
    generator: Generator
    train_size: int
    test_size: int
    held_out: int = 0
    # The places of generated test samples that are passed over. `test_size` counts the others.
    left_out: tuple[int, ...] = ()
    # Of a further test set, whose training samples are never made.
    is_test_only: bool = False
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()
    published_metrics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        limit = self.generator.sample_limit
        for name, size in (("training", self.train_size + self.held_out), ("test", self.test_size)):
            if not 0 <= size <= limit:
                raise InputError(
                    f"{self.suite} cannot generate {size} {name} samples; the limit is {limit}"
                )

    @property
    def settings(self) -> dict[str, Any]:
        return {"suite": self.suite, **self.generator.settings()}

    @property
    def folder(self) -> Path:
        """Where the samples are cached: with those of the same settings and the same checksums."""
        name = f"{self.suite}-{digest(self.settings)}"
        if not (checksums := self.generator.checksums):
            return cache_folder() / name
        for file in sorted(cache_folder().glob(f"{escape(name)}-*/{CHECKSUMS_FILE}")):
            with suppress(OSError, ValueError, TypeError):
                if (stored := json.loads(file.read_bytes())) and all_close(stored, checksums):
                    return file.parent
        return cache_folder() / f"{name}-{digest(checksums)}"

    @property
    def info(self) -> DataInfo:
        return DataInfo(
            title=self.title,
            fingerprint=digest([self.settings, self.left_out] if self.left_out else self.settings),
            grid=self.generator.grid,
            in_channels=self.generator.channels[0],
            out_channels=self.generator.channels[1],
            periodic=self.generator.is_periodic,
            frames=self.generator.frame_count,
            time_step=self.generator.time_step,
            target_scales=self._target_scales,
            generator=self._stored_settings() or self.settings,
            checksums=self.generator.checksums,
            generated_repeats=len(self.left_out),
            notes=self.notes,
            citations=self.citations,
            published_metrics=self.published_metrics,
            **self.generator.facts,
        )

    @cached_property
    def _target_scales(self) -> tuple[float, ...]:
        """Each target channel's root mean square, over one chunk so that a plan need not wait."""
        if self.is_test_only or not self.generator.has_own_units:
            return ()
        count = min(self.train_size, self.generator.chunk_samples)
        channels = self.generator.channels[1]
        blocks = [pairs for _, pairs in self.blocks("train", self._needed("train")[0], count)]
        squares = [
            np.square(pairs.targets, dtype=float).reshape(-1, channels, pairs.targets[0, 0].size)
            for pairs in blocks
        ]
        means = np.concatenate([block.mean(2) for block in squares]).mean(0)
        if self.generator.facts.get("has_mask"):
            means /= np.concatenate([pairs.inputs[:, -1] for pairs in blocks]).mean(dtype=float)
        return tuple(float(f"{scale:.5g}") for scale in np.sqrt(means))

    def bytes_to_generate(self) -> int:
        sizes = {
            chunk.path: self._chunk_bytes(resolution)
            for part in PARTS
            if part == "test" or not self.is_test_only
            for resolution in self._needed(part)
            for chunk, _ in self._chunks(part, resolution)
        }
        return sum(size for path, size in sizes.items() if not path.exists())

    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        needed = [(part, resolution) for part in parts for resolution in self._needed(part)]
        chunks = [(chunk, len(given)) for need in needed for chunk, given in self._chunks(*need)]
        largest = max(self._chunk_bytes(resolution) for _, resolution in needed)
        self._store_settings()
        fill(chunks, largest, on_progress, alone=self.generator.stays_in_process)

    def without(self, places: Sequence[int]) -> "GeneratedDataset":
        """The same data, without the test samples at these places."""
        return replace(self, left_out=tuple(places), test_size=self.test_size - len(places))

    def blocks(self, part: Part, resolution: int, count: int | None = None) -> Iterator[Block]:
        if part == "train" or not self.left_out:
            yield from self._generated(part, resolution, count)
            return
        kept = np.delete(np.arange(len(self._numbers(part))), self.left_out)[:count]
        for places, pairs in self._generated(part, resolution, kept.max(initial=-1) + 1):
            if (wanted := np.isin(places, kept)).any():
                pairs = Pairs(pairs.inputs[wanted], pairs.targets[wanted])
                yield Block(np.searchsorted(kept, places[wanted]), pairs)

    def _generated(self, part: Part, resolution: int, count: int | None) -> Iterator[Block]:
        """As `blocks`, with the samples that are left out."""
        first, size = self._numbers(part).start, self.generator.chunk_samples
        targets = self.generator.channels[1] * (self.generator.frame_count or 1)
        for chunk, given in self._chunks(part, resolution, count):
            if not chunk.path.exists():
                self._store_settings()
            place, within = given.start - first, slice(given[0] % size, given[-1] % size + 1)
            for values in self._unpacked(chunk, resolution, within):
                pairs = Pairs(*np.split(values, [values.shape[1] - targets], axis=1))
                yield Block(place + np.arange(len(values)), pairs)
                place += len(values)

    def _needed(self, part: Part) -> tuple[int, ...]:
        """The resolutions at which a part is stored."""
        return (self.generator.points,)

    def _numbers(self, part: Part) -> range:
        """The numbers of a part's samples. Held-out samples follow those that are trained on."""
        if part == "train":
            return range(self.train_size)
        first = self.train_size if self.held_out else 0
        return range(first, first + self.test_size + len(self.left_out))

    def _chunks(
        self, part: Part, resolution: int, count: int | None = None
    ) -> Iterator[tuple[Chunk, range]]:
        """The chunks that hold a part's samples, each with the numbers of those that it gives."""
        numbers, size = self._numbers(part)[:count], self.generator.chunk_samples
        stored, folder = "train" if self.held_out else part, self.folder
        for start in range(numbers.start - numbers.start % size, numbers.stop, size):
            name, make = self._source(stored, range(start, start + size), resolution)
            path = folder / f"{name}-{start:06}-{start + size - 1:06}.chunk"
            if given := range(max(start, numbers.start), min(start + size, numbers.stop)):
                yield Chunk(path, make), given

    def _source(
        self, part: Part, numbers: range, resolution: int
    ) -> tuple[str, Callable[[], np.ndarray]]:
        """The start of a chunk's file name, and the function that makes its values."""
        return part, partial(self._generate, part, numbers)

    def _chunk_bytes(self, resolution: int) -> int:
        return self.generator.chunk_samples * self.sample_bytes(resolution)

    def _generate(self, part: Part, numbers: range) -> np.ndarray:
        """One flat line for each sample: its inputs, and then its targets."""
        fields = self.generator.generate(sample_streams(self.suite, part, numbers))
        values = np.concatenate([side.reshape(len(numbers), side[0].size) for side in fields], 1)
        return self._finite(values, part, numbers)

    def _finite(self, values: np.ndarray, part: Part, numbers: range) -> np.ndarray:
        if not np.isfinite(values).all():
            raise FloatingPointError(
                f"{self.suite} diverged in {part} samples {numbers[0]}-{numbers[-1]}"
            )
        return values

    def _unpacked(self, chunk: Chunk, resolution: int, within: slice) -> Iterator[np.ndarray]:
        """Some of a chunk's samples, in blocks of (samples, channels, *grid)."""
        grid = self.generator.grid
        stride = Grid(grid, self.generator.is_periodic).stride_for(resolution)
        values = chunk.values().reshape(self.generator.chunk_samples, -1, *grid)
        yield values[within, :, *[slice(None, None, stride)] * len(grid)]

    def _stored_settings(self) -> dict[str, Any] | None:
        """The cached settings with their measured checks, or None if absent or damaged."""
        try:
            stored = json.loads((self.folder / SETTINGS_FILE).read_bytes())
            return stored["recipe"] if stored["digest"] == digest(stored["recipe"]) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def _store_settings(self) -> None:
        if self._stored_settings():
            return
        with writing(self.folder / SETTINGS_FILE):
            if self._stored_settings():
                return
            settings = self.settings
            if count := self.generator.measured_samples:
                checks = self.generator.measure(sample_streams(self.suite, "train", range(count)))
                settings["checks"] = {"training_rows": count, **checks}
            if self.generator.checksums:
                write_file(self.folder / CHECKSUMS_FILE, json.dumps(self.generator.checksums))
            stored = {"recipe": settings, "digest": digest(settings)}
            write_file(self.folder / SETTINGS_FILE, json.dumps(stored, indent=2) + "\n")
