"""Where a field's values lie: on a uniform grid, or at given points."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
    """A uniform grid on a box. A periodic one leaves out its right end; others hold both.

    A resolution is a size of the first axis, and the others take the same stride.
    """

    shape: tuple[int, ...]
    periodic: bool
    # The box's length along each axis. Empty for the unit cube.
    lengths: tuple[float, ...] = ()

    @property
    def cells(self) -> tuple[int, ...]:
        """The number of intervals along each axis."""
        return tuple(size - self._right_end for size in self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The distance between neighbouring points along each axis."""
        sides = zip(self._sides, self.cells, strict=True)
        return tuple(length / max(count, 1) for length, count in sides)

    @property
    def _sides(self) -> tuple[float, ...]:
        return self.lengths or (1.0,) * len(self.shape)

    @property
    def _right_end(self) -> int:
        return 0 if self.periodic else 1

    def refined(self, factor: int) -> "Grid":
        return replace(self, shape=tuple(factor * count + self._right_end for count in self.cells))

    def strided(self, stride: int) -> "Grid":
        grid = replace(self, shape=tuple(len(range(0, size, stride)) for size in self.shape))
        # A stride that leaves out the last point shortens the box.
        axes = zip(self.lengths, self.cells, grid.cells, strict=False)
        lengths = (length * (stride * new / old) if new else length for length, old, new in axes)
        return replace(grid, lengths=tuple(lengths))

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
            same = resolution in theirs and grid.shape == other.strided(theirs[resolution]).shape
            if same and self.periodic == other.periodic:
                return (stride, theirs[resolution]) if min(grid.cells) else None
        return None

    def coordinates(self, like: "Tensor") -> "Tensor":
        """The points in the unit cube, (dimension, n), in C order. They are made on the device."""
        import torch

        axes = (
            torch.arange(size, dtype=like.dtype, device=like.device) / max(count, 1)
            for size, count in zip(self.shape, self.cells, strict=True)
        )
        return torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)

    def gradients(self, fields: "Tensor", mask: "Tensor | None" = None) -> Iterator["Tensor"]:
        """Forward differences of (samples, channels, *shape) along each axis in turn.

        They are zero unless both points lie inside the `mask`, which is (samples, 1, *shape).
        """
        for axis, (count, length) in enumerate(zip(self.cells, self._sides, strict=True), start=2):
            steps = fields.roll(-1, axis) - fields if self.periodic else fields.diff(dim=axis)
            if mask is not None:
                steps = steps.where((mask & mask.roll(-1, axis)).narrow(axis, 0, count), 0)
            yield steps * (count / length)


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
