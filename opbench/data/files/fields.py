"""Reads the chosen rows and times of a file's arrays as (rows, channels, *grid)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ..dataset import Block, Pairs
from ..holding import BLOCK_VALUES, fits_in_memory
from .arrays import Array
from .axes import grid_of, size_of
from .contents import Contents
from .names import base_name
from .stacks import chained, is_ragged, ragged

# Rows that are not wanted are read all the same, where they hold fewer values than this.
SKIPPED_VALUES = 2**16
# Beside its offset, a variation below this share keeps two digits in float32.
FAINTEST = 1e-5


@dataclass(frozen=True)
class Field:
    """An array at one time, or at several. It is spread over the rows or the grid that it lacks."""

    key: str
    shape: tuple[int, ...]
    axes: str
    # Counted from zero. Both are None where the array has no time axis.
    time: int | None = None
    frames: range | None = None
    # The one that is read, if not all are.
    channel: int | None = None

    def __str__(self) -> str:
        return f"{self.key!r} {self.shape}, axes {self.axes}{self._choice()}"

    def _choice(self) -> str:
        every = f"of 0 to {self.size('t') - 1}"
        if self.frames:
            stride = f" in steps of {self.frames.step}" * (self.frames.step > 1)
            return f", times {self.frames[0]} to {self.frames[-1]}{stride} {every}"
        if self.channel is not None:
            return f", channel {self.channel}"
        return "" if self.time is None else f", time {self.time} {every}"

    def size(self, letter: str) -> int:
        picked = letter == "c" and self.channel is not None
        return 1 if picked else size_of(letter, self.axes, self.shape)

    def values(self, array: Array, rows: slice) -> np.ndarray:
        """(rows, times, channels, x, y, z), in the stored type."""
        times = self.frames or range(self.time or 0, (self.time or 0) + 1)
        channels = slice(None) if self.channel is None else slice(self.channel, self.channel + 1)
        return self._taken(array, n=rows, t=slice(times[0], times[-1] + 1, times.step), c=channels)

    def _taken(self, array: Array, **slices: slice) -> np.ndarray:
        lengths = zip(self.axes, self.shape, strict=True)
        index = (slices.get(letter) if size > 1 else None for letter, size in lengths)
        values = array.read(tuple(each or slice(None) for each in index))
        # The other axes have length one, so reshaping drops them wherever they stand.
        order = sorted(range(values.ndim), key=lambda axis: "ntcxyz".find(self.axes[axis]))
        shape = [size_of(letter, self.axes, values.shape) for letter in "ntcxyz"]
        return values.transpose(order).reshape(shape)

    def read(self, array: Array, rows: slice, into: np.ndarray, *, is_input: bool) -> None:
        """`into` is (rows, times, channels, *grid)."""
        values = self.values(array, rows)
        with np.errstate(all="ignore"):  # The survey names the row.
            into[...] = values.reshape(values.shape[: into.ndim])
        if values.dtype.itemsize > 4 and not into[0].any() and not into.any() and values.any():
            raise InputError(
                f"{array.path.name}: {self.key!r} is too small for float32; rescale it"
            )
        if (
            is_input
            and values.dtype.itemsize > 4
            and values.size > len(into) * into.shape[1] > 1
            and _is_flat(into[:2, :2])
            and _is_flat(into)
            and np.ptp(values) > 1e-12 * abs(values.flat[0])
        ):
            raise InputError(
                f"{array.path.name}: {self.key!r} varies too little about {into.flat[0]:.3g} for "
                "float32 to hold the variation; subtract that offset"
            )


@dataclass(frozen=True)
class Step(Field):
    """Each row's time between its frames, from an array of times."""

    def _choice(self) -> str:
        return ", as each row's time step"

    def times(self, array: Array, rows: slice) -> np.ndarray:
        """(rows, frames)."""
        assert self.frames
        times, first = slice(self.frames[0], self.frames[-1] + 1, self.frames.step), slice(1)
        values = self._taken(array.by_row or array, n=rows, t=times, x=first, y=first, z=first)
        return values[:, :, 0, 0, 0, 0].astype(float)

    def values(self, array: Array, rows: slice) -> np.ndarray:
        return np.diff(self.times(array, rows)).mean(1).reshape(-1, 1, 1, 1, 1, 1)


def _is_flat(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.ptp(values) < FAINTEST * abs(values.flat[0]))


@dataclass(frozen=True)
class Layout:
    """Where a file or folder keeps its rows. Each side's fields are its channels, in turn.

    The targets of trajectories are all their frames, each with every field's channels.
    """

    path: Path
    inputs: tuple[Field, ...]
    targets: tuple[Field, ...]
    # Whether each member of a stack holds several rows.
    is_chained: bool = False
    # The coordinates, which follow the inputs as channels.
    points: tuple[Field, ...] = ()
    # Of a folder: the files to open, if not all.
    only: tuple[str, ...] = ()

    @property
    def sides(self) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
        return self.inputs + self.points, self.targets

    @property
    def components(self) -> int:
        """Of a point."""
        return sum(field.size("c") for field in self.points)

    @property
    def is_scattered(self) -> bool:
        return bool(self.points) and len(self.grid) == 1

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.inputs + self.points + self.targets

    @property
    def rows(self) -> int:
        return max(field.size("n") for field in self.fields)

    @property
    def grid(self) -> tuple[int, ...]:
        fields = [field for field in self.fields if not isinstance(field, Step)]
        dimensions = max(len(grid_of(field.axes, field.shape)) for field in fields)
        return tuple(max(each.size(axis) for each in fields) for axis in "xyz"[:dimensions])

    @property
    def frames(self) -> int:
        """Zero for pairs."""
        return len(self.targets[0].frames or ())

    @property
    def step(self) -> Field | None:
        """The input that tells each row's time step."""
        steps = (
            each for each in self.inputs if isinstance(each, Step) or base_name(each.key) == "dt"
        )
        return next(steps, None) if self.frames else None

    def thinned(self, most: int) -> "Layout":
        """With at most so many frames, spread over the trajectory."""
        kept = slice(None, None, math.ceil(self.frames / most))
        targets = (replace(each, frames=each.frames and each.frames[kept]) for each in self.targets)
        return replace(self, targets=tuple(targets))

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(sum(each.size("c") for each in side) for side in self.sides)

    @property
    def row_values(self) -> int:
        inputs, targets = self.channels
        return (inputs + targets * (self.frames or 1)) * math.prod(self.grid)

    def field_at(self, side: int, channel: int) -> Field:
        """Of a trajectory, at that channel's own time."""
        frame, channel = divmod(channel, self.channels[side])
        fields = self.sides[side]
        field = [field for field in fields for _ in range(field.size("c"))][channel]
        return replace(field, time=field.frames[frame]) if side and field.frames else field

    def arranged(self, contents: Contents) -> Contents:
        """With its stacks as these fields know them."""
        arrays = chained(contents.arrays) if self.is_chained else contents.arrays
        return replace(contents, arrays=ragged(arrays) if self.points else arrays)

    def counts(self, contents: Contents) -> np.ndarray | None:
        """The points in each row, where that varies. Refuses arrays that disagree in it."""
        arrays = self._arrays(contents)
        if not any(map(is_ragged, arrays.values())):
            return None
        counts = {}
        for field, array in arrays.items():
            shapes = [(1, *each.shape) for each in array.members.values()] or [array.shape]
            own = [size_of("x", field.axes, shape) for shape in shapes]
            if is_ragged(array) and (len(self.grid) > 1 or len(set(own)) == 1 or min(own) < 2):
                raise InputError(
                    f"{self.path.name}: the rows of {field.key!r} differ in shape. They may only "
                    "differ in their number of scattered points, which must be two or more"
                )
            if "x" in field.axes and not isinstance(field, Step):
                counts[field.key] = np.broadcast_to(own, self.rows)
        usual = counts[self.points[0].key]
        for key, own_counts in counts.items():
            for row in np.flatnonzero(own_counts != usual):
                raise InputError(
                    f"{self.path.name}: in row {row} (counting from 0), the {usual[row]} points of "
                    f"{self.points[0].key!r} do not match the {own_counts[row]} values of {key!r}"
                )
        return usual

    def changed(self) -> InputError:
        name = self.path.name
        return InputError(f"{name} has changed since it was opened; run the command again")

    def blocks(self, contents: Contents, numbers: np.ndarray) -> Iterator[Block]:
        """The rows of these numbers, in the file's order, each with its place among them."""
        arrays = self._arrays(contents)
        places = np.argsort(numbers)
        counts = self.counts(contents) if self.points else None
        ordered, length = numbers[places], self._block_rows(arrays) if counts is None else 1
        gap = max(1, SKIPPED_VALUES // self.row_values, self._chunk_rows(arrays))
        ends = np.flatnonzero((np.diff(ordered) > gap) | (np.diff(ordered // length) > 0)) + 1
        for wanted, where in zip(np.split(ordered, ends), np.split(places, ends), strict=True):
            grid = self.grid if counts is None else (int(counts[wanted[0]]),)
            pairs = self._read(arrays, int(wanted[0]), int(wanted[-1]) + 1, grid)
            if len(pairs.inputs) > len(wanted):
                pairs = Pairs(*(values[wanted - wanted[0]] for values in pairs))
            yield Block(where, pairs)

    def _arrays(self, contents: Contents) -> dict[Field, Array]:
        contents, arrays = self.arranged(contents), {}
        for field in self.fields:
            array = contents.exactly(field.key)
            if not array or field.shape not in (array.shape, (array.by_row or array).shape):
                raise self.changed()
            arrays[field] = array
        return arrays

    def _chunk_rows(self, arrays: dict[Field, Array]) -> int:
        chunks = [(field.axes, array.chunk) for field, array in arrays.items() if array.chunk]
        return max((size_of("n", axes, chunk) for axes, chunk in chunks), default=1)

    def _block_rows(self, arrays: dict[Field, Array]) -> int:
        """Whole chunks if memory allows, since each is unpacked again for every block in it."""
        usual, chunk = max(1, BLOCK_VALUES // self.row_values), self._chunk_rows(arrays)
        # A block is held as it is stored, as float32, and as the rows that are wanted.
        while chunk > usual and not fits_in_memory(20 * chunk * self.row_values):
            chunk = math.ceil(chunk / 2)
        return chunk * max(1, usual // chunk)

    def _read(
        self, arrays: dict[Field, Array], start: int, stop: int, grid: tuple[int, ...]
    ) -> Pairs:
        sides: list[np.ndarray] = []
        for fields, channels in zip(self.sides, self.channels, strict=True):
            frames = self.frames if sides and self.frames else 1
            values, done = np.empty((stop - start, frames, channels, *grid), np.float32), 0
            for field in fields:
                field.read(
                    arrays[field],
                    slice(start, stop),
                    values[:, :, done : done + field.size("c")],
                    is_input=not sides or frames > 1,
                )
                done += field.size("c")
            with np.errstate(invalid="ignore"):
                values += 0  # Turns -0.0 into 0.0, which integer types cannot tell apart.
            sides.append(values.reshape(stop - start, frames * channels, *grid))
        return Pairs(*sides)
