"""Which of a file's arrays is the input, and which the output."""

import posixpath

import numpy as np

from ...errors import InputError
from .readers import Array

USUAL_PAIRS = (("a", "u"), ("input", "output"), ("x", "y"), ("coeff", "sol"))
TIME_NAMES = ("t", "time", "times", "t-coordinate")
_COORDINATE_NAMES = ("x", "y", "grid", *TIME_NAMES)
_MOST_LISTED = 12

Pair = tuple[Array, Array]


def choose_arrays(arrays: dict[str, Array], input_key: str | None, output_key: str | None) -> Pair:
    """The input and the output: one array twice where it is a trajectory."""
    given = [None if key is None else _find(arrays, key) for key in (input_key, output_key)]
    if given[0] and given[1]:
        return given[0], given[1]
    pairs = _usual_pairs(arrays)
    if named := given[0] or given[1]:
        pairs = [pair for pair in pairs if named in pair] or pairs
        if not pairs:
            return named, named
    if len(pairs) == 1:
        return given[0] or pairs[0][0], given[1] or pairs[0][1]
    if not pairs and (trajectory := _lone_trajectory(arrays)):
        return trajectory, trajectory
    raise InputError(
        f"cannot tell the input and the output: {_contents(arrays)}; "
        "name them with --input-key and --output-key"
    )


def base_name(array: Array) -> str:
    return posixpath.basename(array.key).lower()


def long_axes(array: Array) -> int:
    """The number of axes, less those of length one, which MATLAB adds to every vector."""
    return sum(size > 1 for size in array.shape)


def _find(arrays: dict[str, Array], key: str) -> Array:
    if found := arrays.get(key) or arrays.get(key.lstrip("/")):
        return found
    raise InputError(f"there is no array {key!r}: {_contents(arrays)}")


def _contents(arrays: dict[str, Array]) -> str:
    listed = list(arrays.values())
    more = f" and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
    return f"{listed[0].path.name} holds {', '.join(map(str, listed[:_MOST_LISTED]))}{more}"


def _usual_pairs(arrays: dict[str, Array]) -> list[Pair]:
    """Pairs with usual names in one group. Of several, those most plainly meant as data."""
    pairs = [
        (first, second)
        for input_name, output_name in USUAL_PAIRS
        for first in arrays.values()
        if base_name(first) == input_name
        for second in arrays.values()
        if base_name(second) == output_name
        and posixpath.dirname(first.key) == posixpath.dirname(second.key)
        # An unreadable array stays in, so that the user hears why it is refused.
        and all(array.fault or _has_rows(array) for array in (first, second))
        and not _are_coordinates((first, second), arrays)
    ]
    pairs = [pair for pair in pairs if not any(array.fault for array in pair)] or pairs
    pairs = [pair for pair in pairs if all(long_axes(array) > 1 for array in pair)] or pairs
    exact = [pair for pair in pairs if (pair[0].key, pair[1].key) in USUAL_PAIRS]
    return exact or pairs


def _has_rows(array: Array) -> bool:
    return any(size > 1 for size in array.shape[1:])


def _are_coordinates(pair: Pair, arrays: dict[str, Array]) -> bool:
    """Whether `x` and `y` are the grid of another array: vectors, or a mesh, which repeats."""
    if base_name(pair[0]) != "x" or any(array.fault for array in pair):
        return False
    if not any(long_axes(array) > 1 for array in arrays.values() if array not in pair):
        return False
    if any(long_axes(array) < 2 for array in pair):
        return True
    if pair[0].shape != pair[1].shape:
        return False
    starts = (array.read((slice(2),)) for array in pair)
    return any(np.array_equal(start[0], start[-1]) for start in starts)


def _lone_trajectory(arrays: dict[str, Array]) -> Array | None:
    fields = [
        array
        for array in arrays.values()
        if long_axes(array) > 1 and base_name(array) not in _COORDINATE_NAMES
    ]
    return fields[0] if len(fields) == 1 and len(fields[0].shape) > 2 else None
