"""Where a field's values lie: on a uniform grid, or at given points."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal

from .errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST_RESOLUTION = 4

# The least and the greatest coordinate along each axis.
Bounds = tuple[tuple[float, float], ...]
# Whether all samples have the same points, or each has its own, or they differ in number too.
Sharing = Literal["shared", "own", "unequal"]


@dataclass(frozen=True)
class Grid:
    """A uniform grid on the unit cube. A periodic one leaves out its right end; others hold both.

    A resolution is a size of the first axis, and the others take the same stride.
    """

    shape: tuple[int, ...]
    periodic: bool

    @property
    def cells(self) -> tuple[int, ...]:
        """The number of intervals along each axis."""
        return tuple(size - self._right_end for size in self.shape)

    @property
    def _right_end(self) -> int:
        return 0 if self.periodic else 1

    def refined(self, factor: int) -> "Grid":
        return Grid(tuple(factor * count + self._right_end for count in self.cells), self.periodic)

    def strided(self, stride: int) -> "Grid":
        return Grid(tuple(len(range(0, size, stride)) for size in self.shape), self.periodic)

    @cache  # noqa: B019  (grids are few, and small)
    def strides(self) -> dict[int, int]:
        """Each resolution that striding can give, from the coarsest, with its stride.

        An even number of points that holds both ends is halved too, as is the custom for 2^k
        points, though that leaves out the last.
        """
        exact, halving = [], []
        for stride in range(1, max(1, (min(self.shape) - 1) // (SMALLEST_RESOLUTION - 1)) + 1):
            cuts = [
                size for size, count in zip(self.shape, self.cells, strict=True) if count % stride
            ]
            if not cuts:
                exact.append(stride)
            elif stride.bit_count() == 1 and not any(size % stride for size in cuts):
                halving.append(stride)
        return dict(sorted({self.strided(step).shape[0]: step for step in halving + exact}.items()))

    def keeps_ends(self, resolution: int) -> bool:
        """Whether the grid at this resolution still holds the last point of each axis."""
        return not any(count % self.stride_for(resolution) for count in self.cells)

    def stride_for(self, resolution: int) -> int:
        possible = self.strides()
        if resolution not in possible:
            raise InputError(
                f"the data cannot give resolution {resolution}; "
                f"choose from {', '.join(map(str, possible))}"
            )
        return possible[resolution]

    def at(self, resolution: int) -> "Grid":
        return self.strided(self.stride_for(resolution))

    def shared_strides(self, other: "Grid") -> tuple[int, int] | None:
        """The strides from this grid and from the other to the finest that both give."""
        theirs = other.strides()
        for resolution, stride in reversed(self.strides().items()):
            grid = self.strided(stride)
            if resolution in theirs and grid == other.strided(theirs[resolution]):
                return (stride, theirs[resolution]) if min(grid.cells) else None
        return None

    def coordinates(self, like: "Tensor") -> "Tensor":
        """The points, (dimension, n), in C order. They are made on the device, for CUDA graphs."""
        import torch

        axes = (
            torch.arange(size, dtype=like.dtype, device=like.device) / max(count, 1)
            for size, count in zip(self.shape, self.cells, strict=True)
        )
        return torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)

    def gradients(self, fields: "Tensor") -> Iterator["Tensor"]:
        """Forward differences of (samples, channels, *shape) along each axis in turn."""
        for axis, count in enumerate(self.cells, start=2):
            steps = fields.roll(-1, axis) - fields if self.periodic else fields.diff(dim=axis)
            yield steps * count


@dataclass(frozen=True)
class Points:
    """Places that are given by their coordinates. They have no gradients and no spectrum."""

    # Of the training samples. A test sample may lie a little outside.
    bounds: Bounds
    # In a training sample; about so many, if that varies.
    count: int
    sharing: Sharing = "own"

    @property
    def dimension(self) -> int:
        return len(self.bounds)

    @property
    def extent(self) -> float:
        """The longest side of the bounds."""
        return max(high - low for low, high in self.bounds) or 1.0

    def in_unit_cube(self) -> "Points":
        """The points moved to the origin and divided by `extent`, which keeps their shape."""
        bounds = tuple((0.0, (high - low) / self.extent) for low, high in self.bounds)
        return Points(bounds, self.count, self.sharing)
