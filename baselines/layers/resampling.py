"""PyTorch's antialiased bicubic interpolation, in one or two dimensions."""

import torch
from torch import Tensor
from torch.nn import functional

from .network import Shape, constant
from .separable import along

# A dense matrix costs the square of an axis's length, so longer ones are left to PyTorch.
LONGEST_DENSE = 1024


def interpolated(fields: Tensor, grid: Shape) -> Tensor:
    """Resample (batch, channels, *any grid) to (batch, channels, *grid)."""
    if len(grid) == 1:
        return interpolated(fields[:, :, None], (1, *grid))[:, :, 0]
    if grid[0] > grid[1] == 1:
        # For a single column, PyTorch repeats the first row's value.
        return interpolated(fields.mT, grid[::-1]).mT
    # The CPU has no kernel for bfloat16.
    fields = fields.to(torch.promote_types(fields.dtype, torch.float32))
    return functional.interpolate(fields, grid, mode="bicubic", antialias=True)


def interpolated_by_matrices(fields: Tensor, grid: Shape) -> Tensor:
    """`interpolated`, computed by one fixed matrix for each axis."""
    if max(*grid, *fields.shape[2:]) > LONGEST_DENSE:
        return interpolated(fields, grid)
    for axis, size in enumerate(grid, start=2):
        fields = along(constant(_matrix, fields.shape[axis], size, like=fields), fields, axis)
    return fields


def _matrix(old: int, new: int) -> Tensor:
    return interpolated(torch.eye(old, dtype=torch.float64)[None], (new,))[0].T
