"""Ways to draw MCNO's sample points."""

from typing import Literal

import torch
from torch import Tensor

from .network import Shape

Sampling = Literal["uniform", "stratified", "even", "importance"]


def draw_points(sampling: Sampling, count: int, grid: Shape) -> Tensor:
    """Draw grid indices, (count, dimensions). Importance sampling starts as uniform."""
    if sampling in ("uniform", "importance"):
        return torch.stack([torch.randint(size, (count,)) for size in grid], dim=1)
    # One point in each of `count` cells of equal volume; "even" puts all at the same place in it.
    offsets = torch.rand(count if sampling == "stratified" else 1, len(grid), dtype=torch.float64)
    along = (torch.arange(count) + offsets[:, -1]) / count
    bands = round(count ** (1 / len(grid)))
    axes = []
    for axis in range(len(grid) - 1):
        axes.append(((along * bands).floor() + offsets[:, axis]) / bands)
        along = (along * bands).frac()
    return (torch.stack([*axes, along], dim=1) * torch.tensor(grid)).long()


def draw_by_importance(count: int, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Draw grid indices, (count, dimensions), with the weights that leave their mean unbiased.

    Points are likelier where `inputs`, (samples, channels, *grid), are larger. A tenth of the
    probability is spread evenly, which bounds the weights by 10.
    """
    size = torch.linalg.vector_norm(inputs, dim=(0, 1)).flatten().double().cpu() + 1e-30
    density = 0.9 * size / size.mean() + 0.1
    drawn = torch.multinomial(density, count, replacement=True)
    return torch.stack(torch.unravel_index(drawn, inputs.shape[2:]), dim=1), 1 / density[drawn]
