"""Maps that act on one axis of a grid at a time."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .network import Shape


def along(matrix: Tensor, values: Tensor, axis: int) -> Tensor:
    """A fixed (new, old) matrix applied along an axis, counted from the first, without a copy."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if not after:
        return values @ matrix.T
    lines = values.reshape(math.prod(before), values.shape[axis], -1)
    if 1 in matrix.shape:  # A GPU hands a `bmm` of inner size 1, or such a gradient, to Triton.
        return (matrix[..., None] * lines[:, None]).sum(2).view(*before, len(matrix), *after)
    return torch.bmm(matrix.expand(len(lines), -1, -1), lines).view(*before, len(matrix), *after)


def padded_to(values: Tensor, grid: Shape) -> Tensor:
    """Pad (batch, *smaller grid, channels) to `grid`, with zeros at the far end of each axis."""
    gaps = [size - held for size, held in zip(grid, values.shape[1:-1], strict=True)]
    ends = [end for gap in reversed(gaps) for end in (0, gap)]
    return functional.pad(values, (0, 0, *ends)) if any(gaps) else values


def cropped_to(values: Tensor, grid: Shape) -> Tensor:
    """The inverse of `padded_to`."""
    return values[:, *map(slice, grid)]
