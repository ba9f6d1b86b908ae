"""An array in a file, whatever the format, and arrays that are made of several."""

import errno
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from ...core.errors import InputError
from ..holding import require_memory

Index = tuple[slice, ...]
Fetch = Callable[[Index], np.ndarray]

COMPLEX = "is complex; save its real and imaginary parts as two channels"
TEXT = "holds text, not numbers"


@dataclass(frozen=True, eq=False)
class Array:
    """An array in an open file, with its axes as the program that saved it shows them."""

    path: Path
    key: str
    shape: tuple[int, ...]
    fetch: Fetch
    # Why it cannot serve as data, as the end of a sentence.
    fault: str | None = None
    # The extent along each axis of the least that can be read, where the format has chunks.
    chunk: tuple[int, ...] = ()
    # Its own and its group's.
    attributes: Callable[[], Mapping[str, Any]] = dict
    # What its axes mean and what it is for, where the file says so.
    axes: str | None = None
    use: Literal["input", "output", "both"] | None = None
    # Of a stack: its members, by what tells their keys apart.
    members: Mapping[str, "Array"] = field(default_factory=dict)
    # In a folder, its key in its own file, where it goes by that file's name.
    alias: str = ""
    # Of times that each file of a folder keeps for itself: those of every row's own file.
    by_row: "Array | None" = None

    def __str__(self) -> str:
        return f"{self.key!r} {self.shape}"

    @property
    def long_shape(self) -> tuple[int, ...]:
        """Without the axes of length one, which MATLAB adds to every vector."""
        return tuple(size for size in self.shape if size != 1)

    def require_real(self) -> None:
        if self.fault:
            raise InputError(f"{self.path.name}: {self.key!r} {self.fault}")

    def read(self, index: Index = ()) -> np.ndarray:
        """The values in their stored type. Axes beyond the index are read in full."""
        self.require_real()
        with reading(self.path):
            values = np.asarray(self.fetch(index + (slice(None),) * (len(self.shape) - len(index))))
        # MATLAB v5 does not list whether an array is complex.
        if fault := type_fault(values.dtype):
            raise InputError(f"{self.path.name}: {self.key!r} {fault}")
        return values


def type_fault(dtype: np.dtype) -> str | None:
    if dtype.kind in "biuf":
        return None
    if dtype.kind == "c" or dtype.names == ("real", "imag"):
        return COMPLEX
    if dtype.kind in "SU" or h5py.check_string_dtype(dtype):
        return TEXT
    return f"holds {dtype}, not real numbers"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"no permission to read {path}") from error
    except Exception as error:  # On a damaged file, these libraries raise almost any type.
        reason = str(error).partition("\n")[0]
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            raise InputError(f"{path.name} does not fit in memory") from error
        if "unable to lock file" in reason or "already open for write" in reason:
            raise InputError(
                f"{path.name} is locked by another program, which has it open for writing; "
                "close it there, or let that program finish"
            ) from error
        raise InputError(
            f"cannot read {path.name}: it may be cut off, damaged, "
            f"or not a {path.suffix} file ({reason[:120] or type(error).__name__})"
        ) from error


def loaded_whole(subject: str, size: int, load: Callable[[], np.ndarray]) -> Fetch:
    """For formats that cannot read a part. The values are kept while the file is open."""

    @cache
    def values() -> np.ndarray:
        require_memory(
            size,
            f"{subject}, which this format can only load whole,",
            "save it as HDF5, .npy or MATLAB v7.3, which are read in parts",
        )
        return load()

    return lambda index: values()[index]


def with_rows(array: Array, count: int) -> Array:
    """The same values in each of `count` rows."""

    def fetch(index: Index) -> np.ndarray:
        values = array.read(index[1:])
        return np.broadcast_to(values, (len(range(count)[index[0]]), *values.shape))

    axes = None if array.axes is None else f"n{array.axes}"
    return replace(array, shape=(count, *array.shape), fetch=fetch, axes=axes, chunk=())


def joined(arrays: Sequence[Array], path: Path, key: str) -> Array:
    """The rows of one after those of another."""
    first = arrays[0]
    starts = list(accumulate((each.shape[0] for each in arrays), initial=0))
    fault = next((each.fault for each in arrays if each.fault), None)
    if odd := next((each for each in arrays if each.shape[1:] != first.shape[1:]), None):
        fault = (
            f"has rows of unequal shapes: {first.shape[1:]} in {first.key!r} of {first.path.name}, "
            f"and {odd.shape[1:]} in {odd.key!r} of {odd.path.name}. Only scattered points "
            "may differ in number, and --points-key names their coordinates"
        )

    def fetch(index: Index) -> np.ndarray:
        start, stop, step = index[0].indices(starts[-1])
        numbers = range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        spans = ((arrays[each], starts[each]) for each in numbers)
        return np.concatenate(
            [array.read((slice(max(start - at, 0), stop - at), *index[1:])) for array, at in spans]
        )[::step]

    shape = starts[-1], *first.shape[1:]
    return replace(first, path=path, key=key, shape=shape, fetch=fetch, fault=fault)
