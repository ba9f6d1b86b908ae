"""Reads the chosen rows and times of a file's arrays as (rows, channels, *grid)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..dataset import Block, Pairs
from ..holding import BLOCK_VALUES, fits_in_memory
from .arrays import Array
from .axes import grid_of, size_of
from .contents import Contents
from .stacks import chained

# Rows that are not wanted are read all the same, where they hold fewer values than this.
SKIPPED_VALUES = 2**16
# Beside its offset, a variation below this share keeps two digits in float32.
FAINTEST = 1e-5


@dataclass(frozen=True)
class Field:
    """An array at one time. It is spread over the rows, or the grid, if it lacks their axes."""

    key: str
    shape: tuple[int, ...]
    axes: str
    # Counted from zero. None where the array has no time axis.
    time: int | None = None

    def __str__(self) -> str:
        time = "" if self.time is None else f", time {self.time} of 0 to {self.size('t') - 1}"
        return f"{self.key!r} {self.shape}, axes {self.axes}{time}"

    def size(self, letter: str) -> int:
        return size_of(letter, self.axes, self.shape)

    def read(self, array: Array, rows: slice, into: np.ndarray, *, is_input: bool) -> None:
        time = self.time or 0
        slices = {"n": rows if self.size("n") > 1 else slice(None), "t": slice(time, time + 1)}
        values = array.read(tuple(slices.get(letter, slice(None)) for letter in self.axes))
        # The other axes have length one by now, so reshaping drops them wherever they stand.
        order = sorted(range(values.ndim), key=lambda axis: "ncxyz".find(self.axes[axis]))
        shape = [size_of(letter, self.axes, values.shape) for letter in "ncxyz"[: into.ndim]]
        with np.errstate(all="ignore"):  # The survey names the row.
            into[...] = values.transpose(order).reshape(shape)
        if values.dtype.itemsize > 4 and not into[0].any() and not into.any() and values.any():
            raise InputError(
                f"{array.path.name}: {self.key!r} is too small for float32; rescale it"
            )
        if (
            is_input
            and values.dtype.itemsize > 4
            and values.size > len(into) > 1
            and _is_flat(into[:2])
            and _is_flat(into)
            and np.ptp(values) > 1e-12 * abs(values.flat[0])
        ):
            raise InputError(
                f"{array.path.name}: {self.key!r} varies too little about {into.flat[0]:.3g} for "
                "float32 to hold the variation; subtract that offset"
            )


def _is_flat(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.ptp(values) < FAINTEST * abs(values.flat[0]))


@dataclass(frozen=True)
class Layout:
    """Where a file or folder keeps its pairs. Each side's fields are its channels, in turn."""

    path: Path
    inputs: tuple[Field, ...]
    targets: tuple[Field, ...]
    # Whether each member of a stack holds several rows.
    is_chained: bool = False

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.inputs + self.targets

    @property
    def rows(self) -> int:
        return max(field.size("n") for field in self.fields)

    @property
    def grid(self) -> tuple[int, ...]:
        dimensions = max(len(grid_of(field.axes, field.shape)) for field in self.fields)
        return tuple(max(each.size(axis) for each in self.fields) for axis in "xyz"[:dimensions])

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(sum(each.size("c") for each in side) for side in (self.inputs, self.targets))

    @property
    def row_values(self) -> int:
        return sum(self.channels) * math.prod(self.grid)

    def field_at(self, side: int, channel: int) -> Field:
        fields = (self.inputs, self.targets)[side]
        return [field for field in fields for _ in range(field.size("c"))][channel]

    def changed(self) -> InputError:
        name = self.path.name
        return InputError(f"{name} has changed since it was opened; run the command again")

    def blocks(self, contents: Contents, numbers: np.ndarray) -> Iterator[Block]:
        """The rows of these numbers, in the file's order, each with its place among them."""
        arrays = self._arrays(contents)
        places = np.argsort(numbers)
        ordered, length = numbers[places], self._block_rows(arrays)
        gap = max(1, SKIPPED_VALUES // self.row_values, self._chunk_rows(arrays))
        ends = np.flatnonzero((np.diff(ordered) > gap) | (np.diff(ordered // length) > 0)) + 1
        for wanted, where in zip(np.split(ordered, ends), np.split(places, ends), strict=True):
            pairs = self._read(arrays, int(wanted[0]), int(wanted[-1]) + 1)
            if len(pairs.inputs) > len(wanted):
                pairs = Pairs(*(values[wanted - wanted[0]] for values in pairs))
            yield Block(where, pairs)

    def _arrays(self, contents: Contents) -> dict[Field, Array]:
        if self.is_chained:
            contents = Contents(contents.path, chained(contents.arrays))
        arrays = {}
        for field in self.fields:
            if not (array := contents.exactly(field.key)) or array.shape != field.shape:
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

    def _read(self, arrays: dict[Field, Array], start: int, stop: int) -> Pairs:
        sides: list[np.ndarray] = []
        for fields, channels in zip((self.inputs, self.targets), self.channels, strict=True):
            values, done = np.empty((stop - start, channels, *self.grid), np.float32), 0
            for field in fields:
                field.read(
                    arrays[field],
                    slice(start, stop),
                    values[:, done:][:, : field.size("c")],
                    is_input=not sides,
                )
                done += field.size("c")
            with np.errstate(invalid="ignore"):
                values += 0  # Turns -0.0 into 0.0, which integer types cannot tell apart.
            sides.append(values)
        return Pairs(*sides)
