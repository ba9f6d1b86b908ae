"""Generated data, cached on disk in chunks that are checked whenever they are read."""

import dataclasses
import hashlib
import json
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import platformdirs

from ..errors import InputError
from ..store.locks import locked
from ..store.protocol import DataInfo
from ..store.storage import digest, write_file
from .dataset import Dataset, OnProgress, Pairs, Part

# NumPy promises that this class's streams never change, which it does not for `default_rng`.
Stream = np.random.RandomState

STORED = np.dtype("<f4")
CHECKSUM_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class Generator(ABC):
    """Makes pairs of scalar fields. The dataclass fields are the recipe, and decide every value."""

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

    @property
    def grid(self) -> tuple[int, ...]:
        return (self.points,) * self.dimensions

    @abstractmethod
    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets, each (rows, *grid), with one row from each stream."""

    def measure(self, streams: Sequence[Stream]) -> dict[str, float]:
        """Checks of the solution's accuracy on these rows, to be stored with the recipe."""
        return {}


def cache_folder() -> Path:
    chosen = os.environ.get("OPBENCH_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("opbench")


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
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        limit = self.generator.row_limit
        for name, size in (("training", self.train_size), ("test", self.test_size)):
            if not 0 <= size <= limit:
                raise InputError(
                    f"{self.suite} cannot generate {size} {name} rows; the limit is {limit}"
                )

    @property
    def recipe(self) -> dict[str, Any]:
        return {"suite": self.suite, **dataclasses.asdict(self.generator)}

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
            in_channels=1,
            out_channels=1,
            periodic=self.generator.periodic,
            recipe=self._stored_recipe() or self.recipe,
            notes=self.notes,
            citations=self.citations,
        )

    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        done, total = 0, sum(self._size(part) for part in parts)
        on_progress(done, total)
        self._store_recipe()
        for part in parts:
            for start in range(0, self._size(part), self.generator.chunk_rows):
                done += len(self._chunk(part, start)[: self._size(part) - start])
                on_progress(done, total)

    def read(self, part: Part, resolution: int, count: int | None = None) -> Pairs:
        grid, size = self.info.domain, len(range(self._size(part))[:count])
        strided = (slice(None, None, grid.stride_for(resolution)),) * len(grid.shape)
        shape = (size, 1, *grid.at(resolution).shape)
        pairs = Pairs(np.empty(shape, np.float32), np.empty(shape, np.float32))
        for start in range(0, size, self.generator.chunk_rows):
            chunk = self._chunk(part, start)[: size - start, :, *strided]
            pairs.inputs[start : start + len(chunk), 0] = chunk[:, 0]
            pairs.targets[start : start + len(chunk), 0] = chunk[:, 1]
        return pairs

    def _size(self, part: Part) -> int:
        return self.train_size if part == "train" else self.test_size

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
        """(chunk rows, 2, *grid): inputs and targets, generated unless the cache has them whole."""
        rows = range(start, start + self.generator.chunk_rows)
        path = self.folder / f"{part}-{rows[0]:06}-{rows[-1]:06}.chunk"
        values = _load(path)
        if values is None:
            self._store_recipe()
            with self._writing():
                # Another process may have made it while this one waited.
                values = _load(path)
                if values is None:
                    values = self._generate(part, rows)
                    write_file(path, _checksum(path, values) + values)
        return np.frombuffer(values, STORED).reshape(len(rows), 2, *self.generator.grid)

    def _generate(self, part: Part, rows: range) -> memoryview:
        pairs = np.stack(self.generator.generate(row_streams(self.suite, part, rows)), axis=1)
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
