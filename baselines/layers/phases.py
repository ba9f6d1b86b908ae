"""Positions as angles, for operators that encode them by sines and cosines."""

import torch
from torch import Tensor

from opbench.core.domain import Grid

from .network import Shape


def phases(grid: Shape, periodic: bool) -> Tensor:
    """Each point's angles, (points, dimensions): a full turn on a periodic axis, or else half."""
    axes = [
        torch.arange(size, dtype=torch.float64) / (cells if periodic else 2 * max(cells, 1))
        for size, cells in zip(grid, Grid(grid, periodic).cells, strict=True)
    ]
    return 2 * torch.pi * torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).flatten(0, -2)
