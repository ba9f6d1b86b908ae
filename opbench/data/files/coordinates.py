"""What the coordinates in a file say about its other arrays."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ...core.errors import InputError
from .arrays import Array
from .names import names_one_axis, names_only_places, names_places, names_times

# Values along each axis that are enough to tell a mesh from data.
SAMPLED = 16
MOST_COMPONENTS = 3


def is_coordinate(array: Array) -> bool:
    """By its name. An x or a y may be data, so its values must agree."""
    if array.fault or not (names_places(array.key) or names_times(array.key)):
        return False
    return not names_one_axis(array.key) or len(array.long_shape) < 2 or _is_mesh(array)


def has_row_values(array: Array, rows: int, sizes: Collection[int]) -> bool:
    """Whether it holds something for each row, whatever its name. `sizes` are the other axes'."""
    return rows in array.shape and not (is_coordinate(array) and (rows in sizes or _is_mesh(array)))


def _is_mesh(array: Array) -> bool:
    """Whether it repeats along some axes, and rises or falls along the others."""
    return 0 < len(_lengths(array)) < len(array.long_shape)


def _lengths(array: Array) -> list[int]:
    """Of the grid's axes that these coordinates run along. None if they are not a grid's."""
    spread = (slice(None, None, max(1, size // SAMPLED)) for size in array.shape[1:])
    values = array.read((slice(SAMPLED), *spread)).astype(float)
    long = [axis for axis, size in enumerate(array.shape) if size > MOST_COMPONENTS]
    steps = {axis: each for axis in long if (each := np.diff(values, axis=axis)).any()}
    # Strictly, in one component at least.
    regular = all(_one_way(each, axis) and each.all(axis).any() for axis, each in steps.items())
    return [array.shape[axis] for axis in steps if regular]


def _one_way(steps: np.ndarray, axis: int) -> bool:
    return bool(((steps >= 0).all(axis) | (steps <= 0).all(axis)).all())


class Coordinates:
    """Those among the arrays that were not chosen as data."""

    def __init__(
        self, others: Iterable[Array], grid: tuple[int, ...] = (), rows: int | None = None
    ) -> None:
        # Of the points that the values must lie on, if those are known.
        self.grid, self.rows = grid, rows
        usable = [array for array in others if not array.fault and array.long_shape]
        self.clocks = [array for array in usable if names_times(array.key)]
        places = [array for array in usable if names_places(array.key)]
        # Of the grid's axes.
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


def refuse_scattered(arrays: Sequence[Array], rows: int, grid: Sequence[int], told: bool) -> None:
    """Points that do not follow one another along an axis are no grid.

    Where the user has `told` the axes, an array counts only if it can be nothing but coordinates.
    """
    if not told:
        _refuse_doubtful(arrays, rows, grid)
    for array in (each for each in arrays if not each.fault):
        shape = list(array.shape)
        # The axis of rows, if it has one, is the first or the last.
        per_row = (
            len([size for size in shape if size > MOST_COMPONENTS]) > 1
            or len(shape) - shape.count(1) > 2
        )
        first = next((axis for axis in (0, -1) if per_row and shape[axis] == rows), None)
        if first is not None:
            shape[first] = 1
        long = [axis for axis, size in enumerate(shape) if size > MOST_COMPONENTS]
        if len(long) != 1 or shape[long[0]] not in grid:
            continue
        points, components = shape[long[0]], np.prod(shape) // shape[long[0]]
        named = names_places(array.key)
        plain = named and not (per_row and components == 1 and names_one_axis(array.key))
        likely = named or (
            components in (2, 3) and not per_row and rows not in (points, components)
        )
        if plain or (likely and not told):
            values = array.read(tuple(map(slice, shape))).astype(float)
            if not _one_way(np.diff(values, axis=long[0]), long[0]):
                raise InputError(
                    f"{array.path.name}: {array} places the {points} points at scattered "
                    "coordinates, or on a flattened grid; name them all with --points-key"
                    + ("" if plain else ". If it holds no coordinates, give --axes")
                )


def _is_other_cloud(array: Array, rows: int, points: int) -> bool:
    """Whether it is plainly a list of points, and of another number of them or of rows."""
    long = sorted(size for size in array.long_shape if size > MOST_COMPONENTS)
    return (
        names_only_places(array.key)
        and len(long) in (1, 2, 3)
        and len(array.long_shape) == len(long) + 1
        and long not in ([points], sorted([rows, points]))
        and len(_lengths(array)) < 2
    )


def _refuse_doubtful(arrays: Sequence[Array], rows: int, grid: Sequence[int]) -> None:
    lengths = Coordinates(arrays).lengths
    places = [
        each for each in arrays if names_places(each.key) and not each.fault and rows not in grid
    ]
    # One number for each row is a parameter. Several may be places, with the rows last.
    along_rows = [each for each in places if set(each.long_shape) - {2, 3} == {rows}]
    if sum(math.prod(each.shape) // rows for each in along_rows) > 1:
        array = along_rows[0]
        problem = (
            f"{array} may place {rows} points at scattered coordinates, and not be of {rows} rows; "
            "if so, name them with --points-key"
        )
    elif len(lengths) > 1 and tuple(grid) == (math.prod(lengths),):
        array, sides = places[0] if places else arrays[0], " x ".join(map(str, lengths))
        problem = f"the {grid[0]} points seem a flattened grid of {sides}; reshape them"
    elif len(grid) == 1 and (
        clouds := [each for each in places if _is_other_cloud(each, rows, grid[0])]
    ):
        array = clouds[0]
        problem = f"{array} seems coordinates, and does not match the {rows} rows of {grid[0]}"
    else:
        return
    raise InputError(f"{array.path.name}: {problem}. If not, give --axes")
