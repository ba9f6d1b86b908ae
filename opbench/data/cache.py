"""Generated data, cached on disk in chunks that are checked whenever they are read."""

import dataclasses
import hashlib
import json
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError
from ..store.locks import locked
from ..store.protocol import DataInfo
from ..store.storage import digest, write_file
from .dataset import PARTS, Block, Dataset, OnProgress, Pairs, Part
from .holding import cache_folder

# NumPy promises that this class's streams never change, which it does not for `default_rng`.
Stream = np.random.RandomState

STORED = np.dtype("<f4")
CHECKSUM_BYTES = 4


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
        return 1, 1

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


def row_streams(suite: str, part: Part, rows: range) -> list[Stream]:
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
        targets = self._chunk("train", 0)[: self.train_size, self.generator.channels[0] :]
        squares = np.square(targets, dtype=float).swapaxes(0, 1).reshape(targets.shape[1], -1)
        return tuple(float(f"{each:.5g}") for each in np.sqrt(squares.mean(1)))

    def bytes_to_generate(self) -> int:
        chunks = {self._path(*each) for part in PARTS for each in self._chunks(part)}
        values = (
            sum(self.generator.channels)
            * self.generator.chunk_rows
            * math.prod(self.generator.grid)
        )
        return STORED.itemsize * values * sum(not path.exists() for path in chunks)

    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        done, total = 0, sum(len(self._rows(part)) for part in parts)
        on_progress(done, total)
        self._store_recipe()
        for part in parts:
            for block in self.blocks(part, self.generator.points):
                on_progress(done := done + len(block.places), total)

    def blocks(self, part: Part, resolution: int, count: int | None = None) -> Iterator[Block]:
        rows, stride = self._rows(part)[:count], self.info.domain.stride_for(resolution)
        for stored, start in self._chunks(part, count):
            chunk = self._chunk(stored, start)[max(rows.start - start, 0) : rows.stop - start]
            places = max(start - rows.start, 0) + np.arange(len(chunk))
            yield Block(
                places, Pairs(*np.split(chunk, self.generator.channels[:1], axis=1)).strided(stride)
            )

    def _rows(self, part: Part) -> range:
        if part == "train":
            return range(self.train_size)
        first = self.train_size if self.held_out else 0
        return range(first, first + self.test_size)

    def _chunks(self, part: Part, count: int | None = None) -> list[tuple[Part, int]]:
        """Those that hold a part's rows: each one's own part, and its first row."""
        rows, size = self._rows(part)[:count], self.generator.chunk_rows
        starts = range(rows.start - rows.start % size, rows.stop, size)
        return [("train" if self.held_out else part, start) for start in starts]

    def _path(self, part: Part, start: int) -> Path:
        return self.folder / f"{part}-{start:06}-{start + self.generator.chunk_rows - 1:06}.chunk"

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
        with self._writing():
            if self._stored_recipe():
                return
            recipe = self.recipe
            if rows := self.generator.measured_rows:
                checks = self.generator.measure(row_streams(self.suite, "train", range(rows)))
                recipe["checks"] = {"training_rows": rows, **checks}
            stored = {"recipe": recipe, "digest": digest(recipe)}
            write_file(self.folder / "recipe.json", json.dumps(stored, indent=2) + "\n")

    def _chunk(self, part: Part, start: int) -> np.ndarray:
        """(chunk rows, channels, *grid): inputs, then targets. Made unless the cache has them."""
        rows = range(start, start + self.generator.chunk_rows)
        path = self._path(part, start)
        values = _load(path)
        if values is None:
            self._store_recipe()
            with self._writing():
                # Another process may have made it while this one waited.
                values = _load(path)
                if values is None:
                    values = self._generate(part, rows)
                    write_file(path, _checksum(path, values) + values)
        return np.frombuffer(values, STORED).reshape(len(rows), -1, *self.generator.grid)

    def _generate(self, part: Part, rows: range) -> memoryview:
        fields = self.generator.generate(row_streams(self.suite, part, rows))
        pairs = np.concatenate(
            [each.reshape(len(rows), -1, *self.generator.grid) for each in fields], axis=1
        )
        if not np.isfinite(pairs).all():
            raise FloatingPointError(f"{self.suite} diverged in {part} rows {rows[0]}-{rows[-1]}")
        return memoryview(pairs.astype(STORED).tobytes())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with locked(self.folder / ".lock"):
                # Only the lock's holder writes, so these were left by a process that was killed.
                for leftover in self.folder.glob(".*.partial"):
                    leftover.unlink(missing_ok=True)
                yield
        except OSError as error:
            raise InputError(
                f"cannot write the data cache {self.folder} ({error.strerror or error}); "
                "set OPBENCH_CACHE to another folder"
            ) from error


def _checksum(path: Path, values: memoryview) -> bytes:
    """Covers the name too, so that a chunk cannot pass for other rows or another recipe."""
    name = f"{path.parent.name}/{path.name}".encode()
    return zlib.crc32(values, zlib.crc32(name)).to_bytes(CHECKSUM_BYTES, "little")


def _load(path: Path) -> memoryview | None:
    """A chunk's values, or None if it is absent or damaged."""
    try:
        content = memoryview(path.read_bytes())
    except OSError:
        return None
    values = content[CHECKSUM_BYTES:]
    return values if content[:CHECKSUM_BYTES] == _checksum(path, values) else None
