"""A truncated DFT along all but the last axis of a grid, by real matrix products.

Lines are (batch, *leading axes, 2 · count, width): what `real_analysis` makes of the last axis.
Each product leaves the real and imaginary parts beside the next axis, so none needs a copy.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .separable import along
from .spectra import angles


def waves(frequencies: Tensor, size: int) -> Tensor:
    """An unscaled DFT from (point, part) to (part, frequency): (2 · frequencies, 2 · size).

    Its transpose is the way back. A frequency of `size` or more does not exist, and gets zeros.
    """
    phases, exists = angles(frequencies, size), frequencies[:, None] < size
    cos, sin = phases.cos() * exists, phases.sin() * exists
    return torch.cat([torch.stack([cos, sin], 2), torch.stack([-sin, cos], 2)]).flatten(1)


def to_modes(lines: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply one matrix of `waves` to each leading axis: lines to complex (modes, batch, width)."""
    batch, width = len(lines), lines.shape[-1]
    for axis in range(len(matrices), 0, -1):
        matrix = matrices[axis - 1]
        lines = along(matrix, lines.reshape(*lines.shape[:axis], matrix.shape[1], -1), axis)
    # There are no complex numbers in bfloat16.
    parts = lines.to(torch.promote_types(lines.dtype, torch.float32)).reshape(batch, 2, -1, width)
    return torch.complex(*parts.unbind(1)).transpose(0, 1)


def to_lines(modes: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """The transpose of `to_modes`."""
    lines = torch.view_as_real(modes).permute(1, 3, 0, 2).contiguous()
    shape = [len(lines)]
    for matrix in matrices:
        lines = along(matrix.T, lines.reshape(*shape, len(matrix), -1), len(shape))
        shape.append(matrix.shape[1] // 2)
    return lines.view(*shape, -1, modes.shape[2])
