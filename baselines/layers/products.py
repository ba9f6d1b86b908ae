"""Matrix products that sum over all of a grid's points."""

import torch
from torch import Tensor

# The fewest points in a stretch.
STRETCH = 256


def long_product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """The product of (m, points) and (points, n), or of a batch of each.

    cuBLAS walks the points in turn, and a thin result leaves most of a GPU idle. So there the
    stretches of points are multiplied side by side, and added up.
    """
    points = left.shape[-1]
    count = 1 if left.is_cpu else _stretches(points)
    if count == 1:
        return (torch.mm if left.ndim == 2 else torch.bmm)(left, right, out=out)
    parts = left.unflatten(-1, (count, -1)).transpose(-3, -2) @ right.unflatten(-2, (count, -1))
    # Without `dtype`, autocast would widen the sum to float32.
    return torch.sum(parts, dim=-3, dtype=parts.dtype, out=out)


def _stretches(points: int) -> int:
    """How many equal stretches to cut the points into. Fewer than four would not repay the sum."""
    return next((count for count in range(points // STRETCH, 3, -1) if points % count == 0), 1)
