"""A file's coordinates: what they say about its other arrays, and how they can place points."""

import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from ....core.domain import SMALLEST_RESOLUTION
from ....core.errors import InputError
from ..arrays import Array
from ..layout import Field, Layout, spread
from ..names import axis_named, names_one_axis, names_only_places, names_places, names_times

# Values along each axis that are enough to tell a mesh from data.
SAMPLED = 16
MOST_COMPONENTS = 3
# How many samples' coordinates are looked at.
INSPECTED = 8
# Of a mesh's cells, the share that must turn the same way. Some may fold or be flat.
UNFOLDED = 0.9
# The steps of a uniform grid differ by less than this share of their mean.
UNEVEN = 0.05


def is_coordinate(array: Array) -> bool:
    """Whether an array is coordinates or times, by its name and, for x or y, by its values."""
    if array.fault or not (names_places(array.key) or names_times(array.key)):
        return False
    return not names_one_axis(array.key) or len(array.long_shape) < 2 or _is_mesh(array)


def per_sample_arrays(arrays: Iterable[Array], layout: Layout) -> list[Array]:
    """The arrays that hold something for each of the layout's samples, whatever their names."""
    # Where another axis is as long as that of the samples, its coordinates would pass for such.
    is_ambiguous = layout.samples in {*layout.grid, *(field.size("t") for field in layout.fields)}
    return [
        array
        for array in arrays
        if layout.samples in array.shape
        and not (is_coordinate(array) and (is_ambiguous or _is_mesh(array)))
    ]


def _is_mesh(array: Array) -> bool:
    """Whether an array repeats along some axes, and rises or falls along the others."""
    return 0 < len(_lengths(array)) < len(array.long_shape)


def _lengths(array: Array) -> list[int]:
    """The lengths of the axes along which these coordinates steadily rise or fall."""
    thinned = (slice(None, None, max(1, size // SAMPLED)) for size in array.shape[1:])
    values = array.read((slice(SAMPLED), *thinned)).astype(float)
    long = [axis for axis, size in enumerate(array.shape) if size > MOST_COMPONENTS]
    steps = {axis: step for axis in long if (step := np.diff(values, axis=axis)).any()}
    # At least one component must rise or fall strictly.
    regular = all(_one_way(step, axis) and step.all(axis).any() for axis, step in steps.items())
    return [array.shape[axis] for axis in steps if regular]


def _one_way(steps: np.ndarray, axis: int) -> bool:
    return bool(((steps >= 0).all(axis) | (steps <= 0).all(axis)).all())


class Coordinates:
    """The coordinates and times among a file's arrays, as hints for the axes of its data."""

    def __init__(
        self, others: Iterable[Array], grid: tuple[int, ...] = (), samples: int | None = None
    ) -> None:
        # The grid and the number of samples that the data must have, if points were found.
        self.grid, self.samples = grid, samples
        usable = [array for array in others if not array.fault and array.long_shape]
        self.clocks = [array for array in usable if names_times(array.key)]
        places = [array for array in usable if names_places(array.key)]
        # The lengths of the grid's axes, as far as the coordinates tell them.
        self.lengths = list(grid) or [size for array in places for size in _lengths(array)]

    def cover(self, grid: Sequence[int]) -> bool:
        """Whether every axis of this grid has its coordinates."""
        return Counter(grid) <= Counter(self.lengths)

    def time_along(self, array: Array, position: int) -> bool:
        """Whether an array of times in the file runs along this axis of the array."""
        for clock in self.clocks:
            if clock.shape == array.shape[1:] and len(clock.long_shape) > 1:
                if position and np.ptp(clock.read(), axis=position - 1).all():
                    return True
            elif clock.long_shape in (
                (array.shape[position],),
                (*array.shape[:1], array.shape[position]),
            ):
                return True
        return False


def refuse_scattered(
    arrays: Sequence[Array], samples: int, grid: Sequence[int], told: bool
) -> None:
    """Refuse to read values as a grid if an array places them at scattered points.

    Where the user has `told` the axes, an array counts only if it can be nothing but coordinates.
    """
    if not told:
        _refuse_doubtful(arrays, samples, grid)
    for array in (other for other in arrays if not other.fault):
        shape = list(array.shape)
        # The axis of samples, if it has one, is the first or the last.
        per_sample = (
            len([size for size in shape if size > MOST_COMPONENTS]) > 1
            or len(shape) - shape.count(1) > 2
        )
        first = next((axis for axis in (0, -1) if per_sample and shape[axis] == samples), None)
        if first is not None:
            shape[first] = 1
        long = [axis for axis, size in enumerate(shape) if size > MOST_COMPONENTS]
        if len(long) != 1 or shape[long[0]] not in grid:
            continue
        points, components = shape[long[0]], np.prod(shape) // shape[long[0]]
        named = names_places(array.key)
        plain = named and not (per_sample and components == 1 and names_one_axis(array.key))
        likely = named or (
            components in (2, 3) and not per_sample and samples not in (points, components)
        )
        if plain or (likely and not told):
            values = array.read(tuple(map(slice, shape))).astype(float)
            if not _one_way(np.diff(values, axis=long[0]), long[0]):
                raise InputError(
                    f"{array.path.name}: {array} places the {points} points at scattered "
                    "coordinates, or on a flattened grid; name them all with --points-key"
                    + ("" if plain else ". If it holds no coordinates, give --axes")
                )


def _is_other_cloud(array: Array, samples: int, points: int) -> bool:
    """Whether an array is plainly a list of points whose size does not match the data's."""
    long = sorted(size for size in array.long_shape if size > MOST_COMPONENTS)
    return (
        names_only_places(array.key)
        and len(long) in (1, 2, 3)
        and len(array.long_shape) == len(long) + 1
        and long not in ([points], sorted([samples, points]))
        and len(_lengths(array)) < 2
    )


def _refuse_doubtful(arrays: Sequence[Array], samples: int, grid: Sequence[int]) -> None:
    """Refuse a grid where the coordinates suggest scattered points or a flattened grid."""
    lengths = Coordinates(arrays).lengths
    places = [
        array
        for array in arrays
        if names_places(array.key) and not array.fault and samples not in grid
    ]
    # One number for each sample is a parameter. Several may be places, with the samples last.
    along_samples = [array for array in places if set(array.long_shape) - {2, 3} == {samples}]
    if sum(math.prod(array.shape) // samples for array in along_samples) > 1:
        array = along_samples[0]
        problem = (
            f"{array} may place {samples} points at scattered coordinates, and not be of "
            f"{samples} samples; if so, name them with --points-key"
        )
    elif len(lengths) > 1 and tuple(grid) == (math.prod(lengths),):
        array, sides = places[0] if places else arrays[0], " x ".join(map(str, lengths))
        problem = f"the {grid[0]} points seem a flattened grid of {sides}; reshape them"
    elif len(grid) == 1 and (
        clouds := [array for array in places if _is_other_cloud(array, samples, grid[0])]
    ):
        array = clouds[0]
        problem = (
            f"{array} seems coordinates, and does not match the {samples} samples of {grid[0]}"
        )
    else:
        return
    raise InputError(f"{array.path.name}: {problem}. If not, give --axes")


@dataclass(frozen=True)
class Positions:
    """One way to read some arrays as coordinates. Their channels are a point's components."""

    arrays: tuple[Array, ...]
    axes: tuple[str, ...]

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        pairs = zip(self.arrays, self.axes, strict=True)
        return tuple(Field(array.key, array.shape, axes) for array, axes in pairs)

    @property
    def grid(self) -> tuple[int, ...]:
        letters = (letter for letter in "xyz" if letter in "".join(self.axes))
        return tuple(max(field.size(letter) for field in self.fields) for letter in letters)

    @property
    def samples(self) -> int | None:
        """The number of samples, or None if all samples share these coordinates."""
        return self.fields[0].size("n") if "n" in self.axes[0] else None

    @property
    def components(self) -> int:
        return sum(field.size("c") for field in self.fields)

    def __str__(self) -> str:
        return " and ".join(map(str, self.arrays))

    @cached_property
    def _stored(self) -> list[np.ndarray]:
        pairs = zip(self.fields, self.arrays, strict=True)
        return [field.values(array, slice(INSPECTED))[:, 0] for field, array in pairs]

    @cached_property
    def _values(self) -> np.ndarray:
        """The first few samples' coordinates, as (samples, components, *grid)."""
        components = (stored[:, [c]] for stored in self._stored for c in range(stored.shape[1]))
        values = np.concatenate(np.broadcast_arrays(*components), 1, dtype=float)
        return values.reshape(values.shape[: 2 + len(self.grid)])

    @property
    def _steps(self) -> Iterator[np.ndarray]:
        """The steps between neighbours along each axis, as (samples, components, steps)."""
        for axis in range(2, self._values.ndim):
            yield np.diff(self._values, axis=axis).reshape(*self._values.shape[:2], -1)

    @property
    def is_even(self) -> bool:
        """Whether each sample's points are a uniform grid."""
        rounding = max(map(_rounding, self._stored))
        for steps in self._steps:
            sizes = np.abs(steps).mean(2)
            slack = UNEVEN * sizes + np.minimum(rounding, sizes.max() / 2)
            if not (np.ptp(steps, axis=2) <= slack).all():
                return False
        return True

    @property
    def is_ordered(self) -> bool:
        """Whether a line runs one way, or a mesh's cells all turn one way, as no data would."""
        if self.components != len(self.grid):
            return False
        axes = range(2, self._values.ndim)
        corners: Any = (..., *[slice(-1)] * len(axes))
        edges = [np.diff(self._values, axis=axis, append=0)[corners] for axis in axes]
        volumes = np.linalg.det(np.moveaxis(np.stack(edges, -1), 1, -2)).reshape(len(edges[0]), -1)
        share = np.maximum((volumes > 0).mean(1), (volumes < 0).mean(1))
        return bool(share.min() >= (UNFOLDED if len(axes) > 1 else 1))

    @property
    def scatter(self) -> float:
        """How far a point moves from sample to sample. It is small where samples bend one mesh."""
        return float(np.abs(np.diff(self._values, axis=0)).mean())


def uneven_axis(arrays: Iterable[Array], grid: Sequence[int]) -> Array | None:
    """An array that spaces one of the grid's axes unevenly, if there is one."""
    for array in (array for array in arrays if names_places(array.key) and not array.fault):
        if array.long_shape in [(size,) for size in grid]:
            line = Positions((array,), (spread("x", array.shape) or "",))
            if line.is_ordered and not line.is_even:
                return array
    return None


def _rounding(values: np.ndarray) -> float:
    """How far a step between coordinates may be off, from their type or their few decimals."""
    precision = np.finfo(values.dtype if values.dtype.kind == "f" else float).eps
    error = 4 * float(precision) * float(np.abs(values).max())
    exact = (
        digits
        for digits in range(8)
        if np.abs(values.astype(float).round(digits) - values).max() <= error
    )
    # Values with fewer than two decimals are more likely exact than rounded.
    return error + (10.0**-digits if (digits := next(exact, 0)) > 1 else 0)


def readings(arrays: Sequence[Array]) -> list[Positions]:
    """Every way to read these arrays as coordinates: samples first, shared, then samples last."""
    found = []
    for ends in ("n{}", "{}", "{}n"):
        for space in ("x", "xy", "xyz"):
            forms = ("{}c", "c{}", "{}") if len(arrays) == 1 else ("{}",)
            patterns = [(form.format(space),) * len(arrays) for form in forms]
            if len(arrays) == len(space) > 1:
                # A vector for each axis.
                patterns += permutations(space)
            for pattern in patterns:
                pairs = zip(pattern, arrays, strict=True)
                axes = tuple(
                    spread(ends.format(letters), array.shape) or "" for letters, array in pairs
                )
                if all(axes) and _is_sound(positions := Positions(tuple(arrays), axes)):
                    found.append(positions)
    return found


def _is_sound(positions: Positions) -> bool:
    """Whether the arrays agree in their sizes, and give a list of points or a mesh."""
    sizes = dict(zip("nxyz", (positions.samples, *positions.grid), strict=False))
    return (
        positions.components <= MOST_COMPONENTS
        and len(positions.grid) in (1, positions.components)
        and min(positions.grid) >= SMALLEST_RESOLUTION
        and all(
            field.size(letter) == size
            for field in positions.fields
            for letter, size in sizes.items()
            if letter in field.axes
        )
    )


def named_as_coordinates(arrays: Iterable[Array]) -> list[list[list[Array]]]:
    """Sets of arrays whose names suggest coordinates: those such as `xy`, then `x` with `y`."""
    whole, groups = [], defaultdict(list)
    for array in arrays:
        if names_places(array.key) and array.long_shape and 0 not in array.shape:
            if axis_named(array.key):
                group = posixpath.dirname(array.key.removesuffix("/*"))
                groups[group, len(array.long_shape)].append(array)
            else:
                whole.append([array])
    by_axis = [sorted(group, key=lambda array: axis_named(array.key)) for group in groups.values()]
    # A `y` with several axes, and no `x` beside it, is an output.
    return [
        whole,
        [
            group
            for group in by_axis
            if axis_named(group[0].key) != "y" or len(group[0].long_shape) < 2
        ],
    ]
