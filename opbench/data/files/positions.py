"""The ways in which arrays of coordinates can place points, and what their values show."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from ...core.domain import SMALLEST_RESOLUTION
from .arrays import Array
from .axes import spread
from .coordinates import MOST_COMPONENTS
from .fields import Field
from .names import axis_named, names_places

SAMPLED_ROWS = 8
# Of a mesh's cells, the share that must turn the same way. Some may fold or be flat.
UNFOLDED = 0.9
# The steps of a uniform grid differ by less than this share of their mean.
UNEVEN = 0.05


@dataclass(frozen=True)
class Positions:
    """Arrays with the axes under which they are coordinates. Their channels are the components."""

    arrays: tuple[Array, ...]
    axes: tuple[str, ...]

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        pairs = zip(self.arrays, self.axes, strict=True)
        return tuple(Field(array.key, array.shape, axes) for array, axes in pairs)

    @property
    def grid(self) -> tuple[int, ...]:
        letters = (each for each in "xyz" if each in "".join(self.axes))
        return tuple(max(field.size(letter) for field in self.fields) for letter in letters)

    @property
    def rows(self) -> int | None:
        """None if all rows share them."""
        return self.fields[0].size("n") if "n" in self.axes[0] else None

    @property
    def components(self) -> int:
        return sum(field.size("c") for field in self.fields)

    def __str__(self) -> str:
        return " and ".join(map(str, self.arrays))

    @cached_property
    def _stored(self) -> list[np.ndarray]:
        pairs = zip(self.fields, self.arrays, strict=True)
        return [field.values(array, slice(SAMPLED_ROWS))[:, 0] for field, array in pairs]

    @cached_property
    def _sample(self) -> np.ndarray:
        """(rows, components, *grid) of the first rows."""
        components = (each[:, [c]] for each in self._stored for c in range(each.shape[1]))
        values = np.concatenate(np.broadcast_arrays(*components), 1, dtype=float)
        return values.reshape(values.shape[: 2 + len(self.grid)])

    @property
    def _steps(self) -> Iterator[np.ndarray]:
        """Along each axis: (rows, components, steps)."""
        for axis in range(2, self._sample.ndim):
            yield np.diff(self._sample, axis=axis).reshape(*self._sample.shape[:2], -1)

    @property
    def is_even(self) -> bool:
        """Whether each row's points are a uniform grid."""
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
        axes = range(2, self._sample.ndim)
        corners: Any = (..., *[slice(-1)] * len(axes))
        edges = [np.diff(self._sample, axis=axis, append=0)[corners] for axis in axes]
        volumes = np.linalg.det(np.moveaxis(np.stack(edges, -1), 1, -2)).reshape(len(edges[0]), -1)
        share = np.maximum((volumes > 0).mean(1), (volumes < 0).mean(1))
        return bool(share.min() >= (UNFOLDED if len(axes) > 1 else 1))

    @property
    def scatter(self) -> float:
        """How far a point moves from row to row. It is small where rows bend one mesh."""
        return float(np.abs(np.diff(self._sample, axis=0)).mean())


def uneven(arrays: Iterable[Array], grid: Sequence[int]) -> Array | None:
    """Coordinates of one of the grid's axes that run one way, and are not evenly spaced."""
    for array in (each for each in arrays if names_places(each.key) and not each.fault):
        if array.long_shape in [(size,) for size in grid]:
            line = Positions((array,), (spread("x", array.shape) or "",))
            if line.is_ordered and not line.is_even:
                return array
    return None


def _rounding(values: np.ndarray) -> float:
    """What a step may be off by, in their type or by the few decimals that they were written to."""
    precision = np.finfo(values.dtype if values.dtype.kind == "f" else float).eps
    error = 4 * float(precision) * float(np.abs(values).max())
    exact = (
        each
        for each in range(8)
        if np.abs(values.astype(float).round(each) - values).max() <= error
    )
    # Fewer than two are more likely chosen than rounded.
    return error + (10.0**-digits if (digits := next(exact, 0)) > 1 else 0)


def readings(arrays: Sequence[Array]) -> list[Positions]:
    """Those with rows first come before those that share the points, and those with rows last."""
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
                axes = tuple(spread(ends.format(each), array.shape) or "" for each, array in pairs)
                if all(axes) and _is_sound(positions := Positions(tuple(arrays), axes)):
                    found.append(positions)
    return found


def _is_sound(positions: Positions) -> bool:
    sizes = dict(zip("nxyz", (positions.rows, *positions.grid), strict=False))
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
    """Sets that may place the points, in two ranks: arrays such as `xy`, and then `x` with `y`."""
    whole, groups = [], defaultdict(list)
    for array in arrays:
        if names_places(array.key) and array.long_shape and 0 not in array.shape:
            if axis_named(array.key):
                group = posixpath.dirname(array.key.removesuffix("/*"))
                groups[group, len(array.long_shape)].append(array)
            else:
                whole.append([array])
    by_axis = [sorted(each, key=lambda array: axis_named(array.key)) for each in groups.values()]
    # A `y` with several axes, and no `x` beside it, is an output.
    return [
        whole,
        [each for each in by_axis if axis_named(each[0].key) != "y" or len(each[0].long_shape) < 2],
    ]
