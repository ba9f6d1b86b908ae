"""Where rows are held: in memory if they fit, and otherwise in a nameless file on disk."""

import errno
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from ..core.errors import DataError, InputError
from ..core.host import free_memory
from ..core.io import cache_folder

# Values that are read or worked on at a time, which bounds the memory needed beside the rows.
BLOCK_VALUES = 2**20
# Of the free memory. The rest is for the model, and for the copy that it may be fitted to.
HELD_SHARE = 1 / 3


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"


def fits_in_memory(size: int) -> bool:
    return size <= 4 * BLOCK_VALUES or size <= HELD_SHARE * free_memory()


def require_memory(needed: int, what: str, remedy: str) -> None:
    if needed > 4 * BLOCK_VALUES and needed > (free := free_memory()):
        raise InputError(
            f"{what} would take {gigabytes(needed)} of memory, "
            f"and {gigabytes(free)} is free; {remedy}"
        )


def require_room(name: str, rows: int, sample_bytes: int, generated: int = 0) -> None:
    """From sizes alone: for these rows, and for the bytes that have yet to be `generated`."""
    require_memory(4 * sample_bytes, f"{name}: a single row", "save the data on a coarser grid")
    spilled = 0 if fits_in_memory(rows * sample_bytes) else rows * sample_bytes
    _require_disk(spilled + generated, f"{name}: {rows:,} rows")


def free_disk() -> int:
    folder = cache_folder().absolute()
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free


def _require_disk(needed: int, what: str, error: type[InputError] = InputError) -> None:
    if needed and needed > (free := free_disk()):
        raise error(
            f"{what} would take {gigabytes(needed)} in {cache_folder()}, and {gigabytes(free)} "
            "is free there; lower --train-size or --resolutions, or set OPBENCH_CACHE"
        )


def scratch_file(size: int) -> IO[bytes]:
    """It has no name, so it is gone with its process. /tmp will not do, as it may be memory."""
    _require_disk(size, "rows that do not fit in memory", DataError)
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(buffering=0, dir=cache_folder())
    except OSError as error:
        raise DataError(
            f"cannot write to {cache_folder()} ({error.strerror}), where rows that do not fit in "
            "memory are kept; set OPBENCH_CACHE to another folder"
        ) from error


def roomy_array(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array, mapped from a scratch file if it does not fit in memory."""
    if fits_in_memory(size := 4 * math.prod(shape)):
        return np.empty(shape, np.float32)
    with scratch_file(size) as file:
        return np.memmap(file, np.float32, "w+", shape=shape)


class Spilled:
    """float32 rows in a scratch file. They are read, not mapped, which no cap on memory counts."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._row_bytes = 4 * math.prod(shape[1:])
        self._file = scratch_file(shape[0] * self._row_bytes)
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, places: np.ndarray, values: np.ndarray) -> None:
        for place, row in zip(places.tolist(), np.ascontiguousarray(values), strict=True):
            _write(self._file, place * self._row_bytes, row)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        places = _places(rows, len(self))
        values = np.empty((len(places), *self.shape[1:]), np.float32)
        for place, row in zip(places, values, strict=True):
            _read(self._file, place * self._row_bytes, row)
        return values

    def channels(self, place: int, channels: range) -> np.ndarray:
        """Consecutive channels of one row, without reading the others."""
        values = np.empty((len(channels), *self.shape[2:]), np.float32)
        return _read(self._file, self._extent(place, channels)[0], values)

    def prefetch(self, place: int, channels: range) -> None:
        """Has the kernel read these meanwhile, where it takes such advice."""
        if channels and hasattr(os, "posix_fadvise"):
            extent = self._extent(place, channels)
            os.posix_fadvise(self._file.fileno(), *extent, os.POSIX_FADV_WILLNEED)

    def _extent(self, place: int, channels: range) -> tuple[int, int]:
        size = 4 * math.prod(self.shape[2:])
        return place * self._row_bytes + channels.start * size, len(channels) * size


class Ragged:
    """float32 rows of (channels, points) that differ in their points, and so are taken singly."""

    def __init__(self, rows: int, held: bool = True) -> None:
        # Each row itself, or its start in the file and its shape.
        self._rows: list[Any] = [None] * rows
        self.file = None if held else scratch_file(0)
        # With the most points that any row has.
        self.shape: tuple[int, ...] = (rows, 0, 0)
        if self.file:
            weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return len(self._rows)

    def __setitem__(self, places: np.ndarray, values: np.ndarray) -> None:
        self.shape = len(self), values.shape[1], max(self.shape[2], values.shape[2])
        for place, row in zip(places.tolist(), values, strict=True):
            kept = np.array(row, np.float32, order="C")
            if self.file:
                self._rows[place] = self.file.seek(0, os.SEEK_END), row.shape
                _write(self.file, self._rows[place][0], kept)
            else:
                self._rows[place] = kept

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        (place,) = _places(rows, len(self))
        if not self.file:
            return self._rows[place][None]
        start, shape = self._rows[place]
        return _read(self.file, start, np.empty((1, *shape), np.float32))

    def first(self, count: int) -> "Ragged":
        """In memory."""
        found = Ragged(min(count, len(self)))
        for place in np.arange(len(found))[:, None]:
            found[place] = self[place]
        return found


def _places(rows: np.ndarray | slice, count: int) -> Sequence[int]:
    return range(count)[rows] if isinstance(rows, slice) else rows.tolist()


def _write(file: IO[bytes], start: int, values: np.ndarray) -> None:
    file.seek(start)
    if file.write(values.data) < values.nbytes:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(cache_folder()))


def _read(file: IO[bytes], start: int, values: np.ndarray) -> np.ndarray:
    file.seek(start)
    file.readinto(values)  # type: ignore[attr-defined]
    return values
