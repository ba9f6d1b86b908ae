"""Reading the chosen rows, time and points of one array into the canonical layout."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from .axes import grid_of, size_of
from .readers import open_arrays

# Bounds the memory that reading needs beyond its result.
BLOCK_VALUES = 2**24


@dataclass(frozen=True)
class Field:
    """An array at one time: the inputs or the targets in a file."""

    path: Path
    key: str
    shape: tuple[int, ...]
    axes: str
    # Counted from zero. None where the array has no time axis.
    time: int | None
    # Whether the format can only load the whole array.
    whole: bool
    # The stride to the grid that the training and test files share.
    stride: int = 1
    # The ranges of rows that will be asked for.
    spans: tuple[range, ...] = ()

    def size(self, letter: str) -> int:
        return size_of(letter, self.axes, self.shape)

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(len(range(0, size, self.stride)) for size in grid_of(self.axes, self.shape))

    @property
    def row_values(self) -> int:
        return self.size("c") * math.prod(self.grid)

    def blocks(self, rows: range, stride: int = 1) -> Iterator[np.ndarray]:
        """One of the spans, as successive float32 arrays of shape (rows, channels, *grid)."""
        count = max(1, BLOCK_VALUES // self.row_values)
        starts = range(0, len(rows), count)
        if self.whole:
            values = strided(_held(self)[rows], stride)
            yield from (values[start : start + count] for start in starts)
            return
        with open_arrays(self.path) as arrays:
            for start in starts:
                index = self._index(rows[start : start + count], stride)
                yield self._canonical(arrays[self.key].read(index))

    def load(self) -> dict[range, np.ndarray]:
        """Every span, from a single pass over the array."""
        kept = 4 * sum(map(len, self.spans)) * self.row_values
        with open_arrays(self.path) as arrays:
            values = arrays[self.key].read(spare_bytes=kept)
        return {rows: self._canonical(values[self._index(rows, 1)]) for rows in self.spans}

    def _index(self, rows: range, stride: int) -> tuple[slice, ...]:
        points = slice(None, None, stride * self.stride)
        time = self.time or 0
        slices = {"n": slice(rows.start, rows.stop), "t": slice(time, time + 1)}
        slices |= {"x": points, "y": points}
        return tuple(slices.get(letter, slice(None)) for letter in self.axes)

    def _canonical(self, values: np.ndarray) -> np.ndarray:
        # The other axes have length one by now, so reshaping drops them wherever they stand.
        order = sorted(range(values.ndim), key=lambda axis: "ncxy".find(self.axes[axis]))
        rows, grid = size_of("n", self.axes, values.shape), grid_of(self.axes, values.shape)
        with np.errstate(over="ignore", invalid="ignore"):  # The survey names the row.
            result = np.array(values.transpose(order), dtype=np.float32, order="C")
            result += 0  # Turns -0.0 into 0.0, which integer types cannot tell apart.
        return result.reshape(rows, self.size("c"), *grid)


def strided(values: np.ndarray, stride: int) -> np.ndarray:
    """A view of (rows, channels, *grid) on a coarser grid."""
    return values[:, :, ::stride, ::stride] if values.ndim == 4 else values[:, :, ::stride]


@lru_cache(maxsize=4)  # The inputs and the targets of two files.
def _held(field: Field) -> dict[range, np.ndarray]:
    return field.load()


def forget_loaded() -> None:
    _held.cache_clear()
