"""Where samples are held: in memory if they fit, and otherwise in a nameless file on disk."""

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

# Values that are read or worked on at a time. This bounds the memory beside the samples.
BLOCK_VALUES = 2**20
# The share of the free memory that samples may take. The rest is for the model, and for the copy
# of the samples that `fit_training_rows` is given.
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


def require_room(name: str, count: int, sample_bytes: int, generated: int = 0) -> None:
    """Refuse samples that fit neither in memory nor on disk beside `generated` further bytes."""
    require_memory(4 * sample_bytes, f"{name}: a single sample", "save the data on a coarser grid")
    spilled = 0 if fits_in_memory(count * sample_bytes) else count * sample_bytes
    _require_disk(spilled + generated, f"{name}: {count:,} samples")


def free_disk() -> int:
    folder = cache_folder().absolute()
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def _require_disk(needed: int, what: str, error: type[InputError] = InputError) -> None:
    if needed and needed > (free := free_disk()):
        raise error(
            f"{what} would take {gigabytes(needed)} in {cache_folder()}, and {gigabytes(free)} "
            "is free there; lower --train-size or --resolutions, or set OPBENCH_CACHE"
        )


def scratch_file(size: int) -> IO[bytes]:
    """A nameless file, which is gone when its process ends.

    It is made in the cache folder, because /tmp may be held in memory.
    """
    _require_disk(size, "samples that do not fit in memory", DataError)
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(buffering=0, dir=cache_folder())
    except OSError as error:
        raise DataError(
            f"cannot write to {cache_folder()} ({error.strerror}), where samples that do not "
            "fit in memory are kept; set OPBENCH_CACHE to another folder"
        ) from error


def roomy_array(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array, mapped from a scratch file if it does not fit in memory."""
    if fits_in_memory(size := 4 * math.prod(shape)):
        return np.empty(shape, np.float32)
    with scratch_file(size) as file:
        return np.memmap(file, np.float32, "w+", shape=shape)


class Spilled:
    """float32 samples in a scratch file. It is not mapped, so no memory cap counts it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._sample_bytes = 4 * math.prod(shape[1:])
        self._file = scratch_file(shape[0] * self._sample_bytes)
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, places: np.ndarray, values: np.ndarray) -> None:
        for place, sample in zip(places.tolist(), np.ascontiguousarray(values), strict=True):
            _write(self._file, place * self._sample_bytes, sample)

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        places = _places(index, len(self))
        values = np.empty((len(places), *self.shape[1:]), np.float32)
        for place, sample in zip(places, values, strict=True):
            _read(self._file, place * self._sample_bytes, sample)
        return values

    def channels(self, place: int, channels: range) -> np.ndarray:
        """Consecutive channels of one sample, without reading the others."""
        values = np.empty((len(channels), *self.shape[2:]), np.float32)
        return _read(self._file, self._extent(place, channels)[0], values)

    def prefetch(self, place: int, channels: range) -> None:
        """Ask the operating system to read these channels ahead, where it takes such advice."""
        if channels and hasattr(os, "posix_fadvise"):
            extent = self._extent(place, channels)
            os.posix_fadvise(self._file.fileno(), *extent, os.POSIX_FADV_WILLNEED)

    def _extent(self, place: int, channels: range) -> tuple[int, int]:
        size = 4 * math.prod(self.shape[2:])
        return place * self._sample_bytes + channels.start * size, len(channels) * size


class Ragged:
    """float32 samples that differ in their number of points, and so are taken one at a time."""

    def __init__(self, count: int, held: bool = True) -> None:
        # Each sample itself, or its start in the file and its shape.
        self._samples: list[Any] = [None] * count
        self.file = None if held else scratch_file(0)
        # (samples, channels, points), with the most points that any sample has.
        self.shape: tuple[int, ...] = (count, 0, 0)
        if self.file:
            weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return len(self._samples)

    def __setitem__(self, places: np.ndarray, values: np.ndarray) -> None:
        self.shape = len(self), values.shape[1], max(self.shape[2], values.shape[2])
        for place, sample in zip(places.tolist(), values, strict=True):
            kept = np.array(sample, np.float32, order="C")
            if self.file:
                self._samples[place] = self.file.seek(0, os.SEEK_END), sample.shape
                _write(self.file, self._samples[place][0], kept)
            else:
                self._samples[place] = kept

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        (place,) = _places(index, len(self))
        if not self.file:
            return self._samples[place][None]
        start, shape = self._samples[place]
        return _read(self.file, start, np.empty((1, *shape), np.float32))

    def first(self, count: int) -> "Ragged":
        """A copy of the first `count` samples, in memory."""
        found = Ragged(min(count, len(self)))
        for place in np.arange(len(found))[:, None]:
            found[place] = self[place]
        return found


def _places(index: np.ndarray | slice, count: int) -> Sequence[int]:
    return range(count)[index] if isinstance(index, slice) else index.tolist()


def _write(file: IO[bytes], start: int, values: np.ndarray) -> None:
    file.seek(start)
    if file.write(values.data) < values.nbytes:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(cache_folder()))


def _read(file: IO[bytes], start: int, values: np.ndarray) -> np.ndarray:
    # A run's ranks share the file, and so its position, which must therefore not be used.
    unread = values.reshape(-1).view(np.uint8).data
    while unread and (count := os.preadv(file.fileno(), [unread], start)):
        start, unread = start + count, unread[count:]
    return values
