"""An array in a file, whatever the format, and arrays that are made of several.

A stack is an array whose members are groups or files that hold one sample each.
"""

import errno
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from ...core.errors import InputError
from ..holding import require_memory
from .names import natural_order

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
    # Why the array cannot serve as data, to follow its name in an error message.
    fault: str | None = None
    # The shape of the smallest piece that can be read, where the format stores chunks.
    chunk: tuple[int, ...] = ()
    # Reads the HDF5 attributes of the array and of its group.
    attributes: Callable[[], Mapping[str, Any]] = dict
    # What its axes mean and what it is for, where the file says so.
    axes: str | None = None
    use: Literal["input", "output", "both"] | None = None
    # Of a stack: its members, by what tells their keys apart.
    members: Mapping[str, "Array"] = field(default_factory=dict)
    # In a folder, where an array goes by its file's name: its key within that file.
    alias: str = ""
    # Where each file of a folder has its own times: an array with every sample's times.
    by_sample: "Array | None" = None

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
    fault = next((array.fault for array in arrays if array.fault), None)
    if odd := next((array for array in arrays if array.shape[1:] != first.shape[1:]), None):
        fault = (
            f"has samples of unequal shapes: {first.shape[1:]} in {first.key!r} of "
            f"{first.path.name}, and {odd.shape[1:]} in {odd.key!r} of {odd.path.name}. "
            "Only scattered points may differ in number, and --points-key names their coordinates"
        )

    def fetch(index: Index) -> np.ndarray:
        start, stop, step = index[0].indices(starts[-1])
        numbers = range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        spans = ((arrays[number], starts[number]) for number in numbers)
        return np.concatenate(
            [array.read((slice(max(start - at, 0), stop - at), *index[1:])) for array, at in spans]
        )[::step]

    shape = starts[-1], *first.shape[1:]
    return replace(first, path=path, key=key, shape=shape, fetch=fetch, fault=fault)


# Fewer arrays that are named alike are more likely the components of a field, or whole sets,
# than samples. Those are stacked only when asked.
FEWEST_MEMBERS = 5


def stacked(arrays: dict[str, Array], path: Path) -> dict[str, Array]:
    """Stack arrays that are named alike: `Sample_0/input` and so on become `Sample_*/input`."""
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        for template, label, _ in _templates(key):
            groups[template][label] = array
    found: dict[str, Array] = {}
    for key, array in arrays.items():
        sizes = {
            template: (numbered, len(groups[template]))
            for template, _, numbered in _templates(key)
            if _is_stack(template, numbered, groups[template])
        }
        if not sizes:
            found[key] = array
        elif (template := max(sizes, key=sizes.__getitem__)) not in found:
            group = groups[template]
            members = {label: group[label] for label in sorted(group, key=natural_order)}
            samples = [with_samples(replace(member, axes=None), 1) for member in members.values()]
            found[template] = replace(joined(samples, path, template), members=members)
    return found


def _is_stack(template: str, numbered: bool, group: dict[str, Array]) -> bool:
    """Whether arrays named alike are a stack: many, or a few numbered ones that fit together."""
    alike = len({array.shape[1:] for array in group.values()}) == 1
    few = len(group) > 1 and numbered and alike and "/" in template.partition("*")[2]
    return few or len(group) >= FEWEST_MEMBERS


def _templates(key: str) -> Iterator[tuple[str, str, bool]]:
    """Each way to put * for a number or a group's name in the key.

    Gives the key with the *, the text that it stands for, and whether that is a number.
    """
    for pattern in (r"\d+", r"[^/]+(?=/)"):
        for match in re.finditer(pattern, key):
            yield f"{key[: match.start()]}*{key[match.end() :]}", match[0], match[0].isdecimal()


def chained(arrays: dict[str, Array]) -> dict[str, Array]:
    """The same arrays, with each stack's members concatenated: each holds several samples."""
    return {
        key: joined(list(array.members.values()), array.path, key)
        if array.members and len(array.shape) > 1
        else array
        for key, array in arrays.items()
    }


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
