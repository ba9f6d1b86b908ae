"""Where rows are held: in memory if they fit, and otherwise in a nameless file on disk."""

import errno
import math
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO

import numpy as np
import platformdirs

from ..errors import DataError, InputError
from ..training.host import free_memory

# Values that are read or worked on at a time, which bounds the memory needed beside the rows.
BLOCK_VALUES = 2**20
# Of the free memory. The rest is for the model, and for the copy that it may be fitted to.
HELD_SHARE = 1 / 3


def cache_folder() -> Path:
    chosen = os.environ.get("OPBENCH_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("opbench")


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


def require_room(name: str, rows: int, row_bytes: int, generated: int = 0) -> None:
    """From sizes alone: for these rows, and for the bytes that have yet to be `generated`."""
    require_memory(4 * row_bytes, f"{name}: a single row", "save the data on a coarser grid")
    spilled = 0 if fits_in_memory(rows * row_bytes) else rows * row_bytes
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
            self._file.seek(place * self._row_bytes)
            if self._file.write(row) < self._row_bytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(cache_folder()))

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        places = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        values = np.empty((len(places), *self.shape[1:]), np.float32)
        for place, row in zip(places, values, strict=True):
            self._file.seek(place * self._row_bytes)
            self._file.readinto(row)  # type: ignore[attr-defined]
        return values

    def prefetch(self, places: np.ndarray) -> None:
        """Has the kernel read these rows meanwhile, where it takes such advice."""
        for place in places.tolist() if hasattr(os, "posix_fadvise") else ():
            start = place * self._row_bytes
            os.posix_fadvise(self._file.fileno(), start, self._row_bytes, os.POSIX_FADV_WILLNEED)
