"""A file's coordinates and times: which arrays they are, and where they place the points."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Array
from ..contents import Contents
from ..layout import Field, Layout, spread
from ..names import axis_named, base_name, names_one_axis, names_places, names_times

MOST_COMPONENTS = 3
# How many samples are looked at, and how many values along an axis tell a mesh from data.
INSPECTED, SAMPLED = 8, 16
# Of a mesh's cells, the share that must turn the same way. Some may fold or be flat.
UNFOLDED = 0.9
# Beyond rounding, no point of a uniform grid is further from its place than this share of a step.
UNEVEN = 0.01

_SIDES: WeakKeyDictionary[Array, list[int]] = WeakKeyDictionary()


def is_place(array: Array) -> bool:
    """Whether an array is named as coordinates. A mesh file's are only its `points`."""
    is_data = array.mesh and base_name(array.key) != "points"
    return names_places(array.key) and not (array.fault or is_data)


def is_clock(array: Array) -> bool:
    """Whether an array is times: by its name and, since T may be a temperature, by its values."""
    if not names_times(array.key) or array.fault or "x" in (array.axes or ""):
        return False
    if len(array.long_shape) < 2:
        return True
    values = _glance(array)
    steps = (np.diff(values, axis=axis) for axis in range(values.ndim))
    return any(step.size and (step > 0).all() for step in steps)


def is_coordinate(array: Array) -> bool:
    """Whether an array is coordinates or times. An x or y may be data, so its values decide."""
    if not is_place(array):
        return is_clock(array)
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
    return 0 < len(sides_of(array)) < len(array.long_shape)


def _glance(array: Array) -> np.ndarray:
    thinned = (slice(None, None, max(1, size // SAMPLED)) for size in array.shape[1:])
    return array.read((slice(SAMPLED), *thinned)).astype(float)


def sides_of(array: Array) -> list[int]:
    """The sizes of the axes along which a grid's coordinates rise or fall. Empty for others."""
    if array not in _SIDES:
        values = _glance(array)
        long = [axis for axis, size in enumerate(array.shape) if size > MOST_COMPONENTS]
        steps = {axis: step for axis in long if (step := np.diff(values, axis=axis)).any()}
        # No component may turn back, and one must rise or fall strictly.
        is_regular = all(
            ((step >= 0).all(axis) | (step <= 0).all(axis)).all() and step.all(axis).any()
            for axis, step in steps.items()
        )
        _SIDES[array] = [array.shape[axis] for axis in steps if is_regular]
    return _SIDES[array]


def sets_of_coordinates(arrays: Iterable[Array], widely: bool = False) -> list[tuple[Array, ...]]:
    """The arrays that are named as coordinates: `xy` alone, or `x` with `y`.

    With `widely`, also those of any name that have the shape of one list of points.
    """
    whole, groups = [], defaultdict(list)
    for array in (one for one in arrays if one.long_shape and not one.fault and all(one.shape)):
        is_list = len(array.long_shape) == 2 and min(array.long_shape) <= MOST_COMPONENTS
        if is_place(array) and axis_named(array.key):
            group = posixpath.dirname(array.key.removesuffix("/*"))
            groups[group, len(array.long_shape)].append(array)
        elif is_place(array) or (widely and is_list and not array.members):
            whole.append((array,))
    named = (tuple(sorted(group, key=lambda one: axis_named(one.key))) for group in groups.values())
    # A `y` with several axes, and no `x` beside it, is an output.
    return whole + [
        one for one in named if axis_named(one[0].key) != "y" or len(one[0].long_shape) < 2
    ]


@dataclass(frozen=True)
class Positions:
    """One way to read some arrays as coordinates. Their channels are a point's components."""

    arrays: tuple[Array, ...]
    fields: tuple[Field, ...]

    @cached_property
    def _stored(self) -> list[np.ndarray]:
        pairs = zip(self.fields, self.arrays, strict=True)
        return [field.values(array, slice(INSPECTED))[:, 0] for field, array in pairs]

    @cached_property
    def values(self) -> np.ndarray:
        """The first few samples' coordinates, as (samples, components, *grid)."""
        components = (stored[:, [c]] for stored in self._stored for c in range(stored.shape[1]))
        values = np.concatenate(np.broadcast_arrays(*components), 1, dtype=float)
        return values.squeeze(tuple(axis for axis in (3, 4) if values.shape[axis] == 1))

    @property
    def is_even(self) -> bool:
        """Whether each sample's points are a uniform grid."""
        values, axes = self.values, tuple(range(2, self.values.ndim))
        steps = [np.diff(values, axis=axis).mean(axes, keepdims=True) for axis in axes]
        offsets = values - sum(map(np.multiply, steps, np.indices(values.shape[2:], sparse=True)))
        step = np.abs(steps).max(0)
        slack = UNEVEN * step + np.minimum(max(map(_rounding, self._stored)), step.max() / 2)
        return bool((np.abs(offsets - offsets.mean(axes, keepdims=True)) <= slack).all())

    @property
    def is_ordered(self) -> bool:
        """Whether a line runs one way, or a mesh's cells all turn one way, as no data would."""
        axes = range(2, self.values.ndim)
        if self.values.shape[1] != len(axes):
            return False
        corners: Any = (..., *[slice(-1)] * len(axes))
        edges = [np.diff(self.values, axis=axis, append=0)[corners] for axis in axes]
        volumes = np.linalg.det(np.moveaxis(np.stack(edges, -1), 1, -2)).reshape(len(edges[0]), -1)
        share = np.maximum((volumes > 0).mean(1), (volumes < 0).mean(1))
        return bool(share.min() >= (UNFOLDED if len(axes) > 1 else 1))

    @property
    def scatter(self) -> float:
        """How far a point moves from sample to sample. It is small where samples bend one mesh."""
        return float(np.abs(np.diff(self.values, axis=0)).mean())


def placings(arrays: Sequence[Array], samples: int, grid: Sequence[int]) -> Iterator[Positions]:
    """Every way in which some arrays are the coordinates of these samples' points."""
    space, sizes = "xyz"[: len(grid)], dict(zip("nxyz", (samples, *grid), strict=False))
    forms = ("{}c", "c{}", "{}") if len(arrays) == 1 else ("{}",)
    patterns = [(form.format(space),) * len(arrays) for form in forms]
    if len(arrays) == len(space) > 1:
        patterns += permutations(space)  # A vector for each axis.
    for ends in ("n{}",) if arrays[0].members else ("n{}", "{}", "{}n"):
        for pattern in patterns:
            fields = tuple(
                Field(array.key, array.shape, axes)
                for letters, array in zip(pattern, arrays, strict=True)
                if (axes := spread(ends.format(letters), array.shape))
                and all(
                    sizes.get(a, size) == size for a, size in zip(axes, array.shape, strict=True)
                )
            )
            count = sum(field.size("c") for field in fields)
            if len(fields) == len(arrays) and count <= MOST_COMPONENTS and len(grid) in (1, count):
                yield Positions(tuple(arrays), fields)


def uneven_axis(arrays: Iterable[Array], grid: Sequence[int]) -> Array | None:
    """An array that spaces one of the grid's axes unevenly, if there is one."""
    for array in filter(is_place, arrays):
        if array.long_shape in [(size,) for size in grid]:
            for line in placings([array], 0, array.long_shape):
                if line.is_ordered and not line.is_even:
                    return array
    return None


def _rounding(values: np.ndarray) -> float:
    """How far a coordinate may be off, from its type or its few decimals."""
    precision = np.finfo(values.dtype if values.dtype.kind == "f" else float).eps
    error = 4 * float(precision) * float(np.abs(values).max())
    exact = (d for d in range(8) if np.abs(values.astype(float).round(d) - values).max() <= error)
    # Values with fewer than two decimals are more likely exact than rounded.
    return error + (10.0**-digits if (digits := next(exact, 0)) > 1 else 0)


def lengths_of(contents: Contents, layout: Layout, periodic: bool) -> tuple[float, ...]:
    """A uniform grid's length along each axis. Empty for the unit cube, or without coordinates.

    A periodic length is the whole period. Any other reaches from the first point to the last.
    """
    used, grid = {field.key for field in layout.fields}, np.array(layout.grid)
    arrays = [
        one for one in layout.arranged(contents).main if one.key not in used or is_coordinate(one)
    ]
    # With one point more along each axis, the coordinates are those of the cells' edges.
    for points in () if layout.points else (grid, grid + 1):
        for group in sets_of_coordinates(arrays):
            ways = [
                way for way in placings(group, layout.samples, points.tolist()) if way.is_ordered
            ]
            named = [way for way in ways if way.fields[0].axes == group[0].axes]
            for way in named or ways:
                sides = (np.moveaxis(way.values[0], 1 + axis, 0) for axis in range(len(grid)))
                spans = [np.linalg.norm(side[-1] - side[0], axis=0).mean() for side in sides]
                lengths = spans / (points - 1) * (grid - (not periodic))
                is_unit = np.allclose(lengths, 1, rtol=1e-4)
                return () if is_unit else tuple(float(f"{length:.6g}") for length in lengths)
    return ()


def clock_along(arrays: Iterable[Array], array: Array, position: int) -> Array | None:
    """The array of times that runs along this axis of an array, if there is one."""
    size = array.shape[position]
    for clock in (one for one in arrays if names_times(one.key) and not one.fault):
        if clock.shape == array.shape[1:] and len(clock.long_shape) > 1:
            if position and is_clock(clock) and np.ptp(clock.read(), axis=position - 1).all():
                return clock
        elif clock.long_shape in ((size,), (array.shape[0], size)) and is_clock(clock):
            return clock
    return None
