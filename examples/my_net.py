"""An operator of your own: each layer mixes the points through a few learned basis functions."""

import torch
from torch import Tensor, nn

import opbench


class BasisNet(nn.Module):
    def __init__(self, task: opbench.Task, width: int, rank: int, layers: int) -> None:
        super().__init__()
        self.lift = nn.Linear(task.in_channels, width)
        self.basis = nn.Sequential(nn.Linear(len(task.grid), 64), nn.GELU(), nn.Linear(64, rank))
        self.mixers = nn.ModuleList(nn.Linear(rank * width, rank * width) for _ in range(layers))
        self.pointwise = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.head = nn.Linear(width, task.out_channels)

    def forward(self, inputs: Tensor) -> Tensor:
        """(batch, in_channels, *grid) to (batch, out_channels, *grid)."""
        grid = inputs.shape[2:]
        axes = [torch.arange(size, device=inputs.device) / size for size in grid]
        places = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).flatten(0, -2)
        basis = torch.sin(8 * self.basis(2 * places - 1))  # (points, rank)
        hidden = self.lift(inputs.flatten(2).mT)  # (batch, points, width)
        for mixer, pointwise in zip(self.mixers, self.pointwise, strict=True):
            weights = basis.T @ hidden / len(basis)
            mixed = mixer(weights.flatten(1)).view_as(weights)
            hidden = nn.functional.gelu(pointwise(hidden) + basis @ mixed)
        return self.head(hidden).mT.unflatten(2, grid)


@opbench.declare(
    label="BasisNet",
    search={"width": (12, 24, 48), "rank": (6, 12, 24), "layers": (2, 3, 4)},
    size_option="width",
)
def build(task: opbench.Task, *, width: int = 24, rank: int = 12, layers: int = 3) -> nn.Module:
    return BasisNet(task, width, rank, layers)
