"""An array in a file, whatever the format, and arrays that are made of several."""

import errno
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np

from ...core.errors import InputError
from ...core.io import NO_FLOCK
from ..holding import require_memory
from .names import family_of

Index = tuple[slice, ...]
Fetch = Callable[[Index], np.ndarray]

COMPLEX = "is complex; save its real and imaginary parts as two channels"
TEXT = "holds text, not numbers"
# Fewer arrays that are named alike are more likely the components of a field, or whole sets,
# than samples. Those are stacked only when asked.
FEWEST_MEMBERS = 5


class OnMesh(NamedTuple):
    """What is known of an array in a mesh file, by which a folder's files are compared."""

    # Of its values, or of those that all its frames have. None if its frames differ.
    checksum: int | None
    # Of a vector that lies in the mesh's plane: the components that do.
    in_plane: tuple[int, ...] = ()

    @classmethod
    def common(cls, arrays: Sequence["Array"]) -> "OnMesh":
        """What holds for all of these arrays."""
        facts = (array.mesh or cls(None) for array in arrays)
        checksums, planes = map(set, zip(*facts, strict=True))
        return cls(
            checksums.pop() if len(checksums) == 1 else None,
            planes.pop() if len(planes) == 1 else (),
        )


@dataclass(frozen=True, eq=False)
class Array:
    """An array in an open file, with its axes as the program that saved it shows them."""

    path: Path
    key: str
    shape: tuple[int, ...]
    fetch: Fetch
    # Why the array cannot serve as data, to follow its name in an error message.
    fault: str | None = None
    # The shape of the smallest piece that can be read, where the format stores chunks.
    chunk: tuple[int, ...] = ()
    # Reads the HDF5 attributes of the array and of its group, or the triangles of a mesh's points.
    attributes: Callable[[], Mapping[str, Any]] = dict
    # What its axes mean and what it is for, where the file says so.
    axes: str | None = None
    use: Literal["input", "output", "both"] | None = None
    # Where the file names its time axis but not its samples: the letters, with ? for the unknown.
    hints: str = ""
    # Of a table: whether its rows have labels, and are not in the order of those.
    has_mixed_rows: bool = False
    # Of a stack: its members, by what tells their keys apart.
    members: Mapping[str, "Array"] = field(default_factory=dict)
    # In a folder, where an array goes by its file's name: its key within that file.
    alias: str = ""
    # Where each file of a folder has its own times: an array with every sample's times.
    by_sample: "Array | None" = None
    # The arrays that it is made of along its first axis, if any.
    parts: Sequence["Array"] = ()
    # Other files that hold its values, as an XDMF file's HDF5 file does.
    sources: tuple[Path, ...] = ()
    mesh: OnMesh | None = None
    # Whether it is read only if a key names it, as is a table that lies beside array files.
    is_spare: bool = False

    def __str__(self) -> str:
        return f"{self.key!r} {self.shape}"

    @property
    def long_shape(self) -> tuple[int, ...]:
        """The shape without axes of length one, which MATLAB adds to every vector."""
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
    """Why values of this type cannot serve as data, or None if they can."""
    if dtype.kind in "biuf":
        return None
    if dtype.kind == "c" or dtype.names == ("real", "imag"):
        return COMPLEX
    if dtype.kind in "SU" or h5py.check_string_dtype(dtype):
        return TEXT
    return f"holds {dtype}, not real numbers"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises while it reads this file into an `InputError`."""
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
        if lacks_locks(error):
            raise InputError(
                f"cannot lock {path.name}, since its file system has no locks; "
                "set HDF5_USE_FILE_LOCKING=FALSE, and run the command again"
            ) from error
        if "unable to lock file" in reason or "already open for write" in reason:
            raise InputError(
                f"{path.name} is locked by another program, which has it open for writing; "
                "close it there, or let that program finish"
            ) from error
        raise InputError(
            f"cannot read {path.name}: it may be cut off, damaged, "
            f"or not a {path.suffix} file ({reason[:120] or type(error).__name__})"
        ) from error


def lacks_locks(error: Exception) -> bool:
    """Whether HDF5 failed to lock a file because its file system has no locks."""
    found = re.search(r"unable to lock file, errno = (\d+)", str(error))
    return bool(found and int(found[1]) in NO_FLOCK)


def in_memory(path: Path, key: str, values: np.ndarray) -> Array:
    """An array whose values have been read already."""
    return Array(path, key, values.shape, values.__getitem__, type_fault(values.dtype))


def loaded_whole(subject: str, size: int, load: Callable[[], np.ndarray]) -> Fetch:
    """A `Fetch` that loads the whole array once, for formats that cannot read a part."""

    @cache
    def values() -> np.ndarray:
        require_memory(
            size,
            f"{subject}, which this format can only load whole,",
            "save it as HDF5, .npy or MATLAB v7.3, which are read in parts",
        )
        return load()

    return lambda index: values()[index]


def with_samples(array: Array, count: int) -> Array:
    """The array repeated `count` times, along a new first axis of samples."""

    def fetch(index: Index) -> np.ndarray:
        values = array.read(index[1:])
        return np.broadcast_to(values, (len(range(count)[index[0]]), *values.shape))

    axes = None if array.axes is None else f"n{array.axes}"
    return replace(array, shape=(count, *array.shape), fetch=fetch, axes=axes, chunk=())


def joined(arrays: Sequence[Array], path: Path, key: str) -> Array:
    """The arrays concatenated along their first axis, without reading them."""
    first = arrays[0]
    starts = list(accumulate((array.shape[0] for array in arrays), initial=0))

    def fetch(index: Index) -> np.ndarray:
        start, stop, step = index[0].indices(starts[-1])
        numbers = range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        spans = ((arrays[number], starts[number]) for number in numbers)
        return np.concatenate(
            [array.read((slice(max(start - at, 0), stop - at), *index[1:])) for array, at in spans]
        )[::step]

    shape = starts[-1], *first.shape[1:]
    fault = _fault_among(arrays, 1)
    return replace(first, path=path, key=key, shape=shape, fetch=fetch, fault=fault, parts=arrays)


def piled(arrays: Sequence[Array], path: Path, key: str, letter: str) -> Array:
    """The arrays along a new first axis, of samples ("n") or times ("t"), without reading them."""
    first = arrays[0]

    def fetch(index: Index) -> np.ndarray:
        return np.stack([array.read(index[1:]) for array in arrays[index[0]]])

    axes = None if first.axes is None or letter in first.axes else letter + first.axes
    shape, fault = (len(arrays), *first.shape), _fault_among(arrays, 0)
    return replace(
        first, path=path, key=key, shape=shape, fetch=fetch, fault=fault, chunk=(), axes=axes,
        hints=first.hints and letter + first.hints, parts=arrays,
    )  # fmt: skip


def _fault_among(arrays: Sequence[Array], start: int) -> str | None:
    """Why the arrays do not make one. Their axes from `start` on must agree."""
    first = arrays[0]
    if fault := next((array.fault for array in arrays if array.fault), None):
        return fault
    if odd := next((array for array in arrays if array.shape[start:] != first.shape[start:]), None):
        way_out = (
            "Only scattered points may differ in number, and --points-key names their coordinates"
        )
        if (first.axes or first.hints).startswith("t") and first.shape[0] != odd.shape[0]:
            way_out = "All samples must have the same number of frames"
        if family_of(first.key) != family_of(odd.key):
            way_out += f". To read one family alone, give keys such as {family_of(first.key)!r}"
        return (
            f"has samples of unequal shapes: {first.shape[start:]} in {first.key!r} of "
            f"{first.path.name}, and {odd.shape[start:]} in {odd.key!r} of {odd.path.name}. "
            + way_out
        )
    return None


def merged(array: Array) -> Array:
    """The array with its first two axes as one, as when several devices each made some samples."""
    outer, inner, *rest = array.shape

    def fetch(number: int, index: Index) -> np.ndarray:
        return array.read((slice(number, number + 1), *index))[0]

    row = replace(array, shape=(inner, *rest), chunk=array.chunk[1:], axes=None, members={})
    rows = [replace(row, fetch=partial(fetch, number)) for number in range(outer)]
    return replace(joined(rows, array.path, array.key), parts=array.parts)


def chained(arrays: dict[str, Array]) -> dict[str, Array]:
    """The same arrays, where samples lie along two axes, with those as one.

    Those are a stack's axis and the next. Without stacks, they are the largest array's first two.
    """
    if not any(array.members for array in arrays.values()):
        both = max((array.shape for array in arrays.values()), key=math.prod)[:2]
        return {
            key: merged(array)
            if array.shape[:2] == both and len(both) == 2 and all(both)
            else array
            for key, array in arrays.items()
        }
    return {
        key: joined(list(array.members.values()), array.path, key)
        if array.members and len(array.shape) > 1
        else array
        for key, array in arrays.items()
    }


def origin(array: Array, number: int) -> tuple[Array, int | None]:
    """The part of an array that holds a sample, and its index there if the part holds several."""
    starts = list(accumulate((part.shape[0] for part in array.parts if part.shape), initial=0))
    if len(array.members) == len(array.parts) == array.shape[0]:
        return array.parts[number], None
    if starts[-1] != array.shape[0]:
        return array, number
    place = bisect_right(starts, number) - 1
    return array.parts[place], number - starts[place]


def is_ragged(array: Array) -> bool:
    """Whether the array is a stack whose members differ in shape."""
    return len({member.shape for member in array.members.values()}) > 1


def ragged(arrays: dict[str, Array]) -> dict[str, Array]:
    """The same arrays, with stacks made readable whose members differ in one axis's length.

    Such a stack has the shape of its longest member. One sample is read at its own length. Several
    are cut to the shortest, which is enough for guessing the layout.
    """

    def fetch(members: list[Array], index: Index) -> np.ndarray:
        samples = [member.read(index[1:]) for member in members[index[0]]]
        least = tuple(map(slice, np.min([sample.shape for sample in samples], axis=0)))
        return np.stack([sample[least] for sample in samples])

    found = dict(arrays)
    for key, array in arrays.items():
        members = list(array.members.values())
        shapes = {member.shape for member in members}
        if len(set(map(len, shapes))) == 1 and not any(member.fault for member in members):
            lengths = [set(sizes) for sizes in zip(*shapes, strict=True)]
            if sum(len(sizes) > 1 for sizes in lengths) == 1:
                shape = len(members), *map(max, lengths)
                found[key] = replace(array, shape=shape, fetch=partial(fetch, members), fault=None)
    return found
