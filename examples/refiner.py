"""A small PDE-Refiner (Lippe et al., 2023) on a periodic line, trained by a loss of its own.

One network first predicts the change from the newest frame. It then refines that prediction a few
times, by adding less and less noise to it and removing the noise that it finds. So it samples:

opbench run --suite kuramoto --preset quick --models examples/refiner.py:build --ensemble 4
"""

import torch
from torch import Tensor, nn

import opbench


class Refiner(nn.Module):
    # The noise's deviation at each stage. Stage 0 is the first prediction, and has none.
    deviations: Tensor

    def __init__(
        self, task: opbench.Task, width: int, refinements: int, least_noise: float, change: float
    ) -> None:
        super().__init__()
        self.task, self.change = task, change
        stages = torch.arange(refinements + 1)
        self.register_buffer("deviations", least_noise ** (stages / refinements) * (stages > 0))
        self.stage = nn.Embedding(refinements + 1, width)
        self.lift = nn.Conv1d(task.in_channels + task.out_channels, width, 1)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, 5, padding="same", dilation=gap, padding_mode="circular")
            for gap in (1, 2, 4, 1)
        )
        self.head = nn.Conv1d(width, task.out_channels, 1)

    def network(self, inputs: Tensor, estimate: Tensor, stages: Tensor) -> Tensor:
        """The change at stage 0, and at later stages the noise in `estimate`."""
        hidden = self.lift(torch.cat([inputs, estimate], 1)) + self.stage(stages)[..., None]
        for layer in self.layers:
            hidden = hidden + layer(nn.functional.gelu(hidden))
        return self.head(hidden)

    def training_loss(self, inputs: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        """Each sample trains one stage, drawn at random."""
        wanted = (targets - self.task.newest(inputs)) / self.change
        stages = torch.randint(len(self.deviations), (len(inputs),), device=inputs.device)
        refines, noise = (stages > 0)[:, None, None], torch.randn_like(wanted)
        noisy = wanted + self.deviations[stages][:, None, None] * noise
        found = self.network(inputs, mask * refines * noisy, stages)
        squares = (found - torch.where(refines, noise, wanted)).square().mean(1, keepdim=True)
        return (mask * squares).sum((1, 2)) / mask.sum((1, 2))

    def forward(self, inputs: Tensor) -> Tensor:
        newest, mask = self.task.newest(inputs), self.task.mask_of(inputs)
        stages = torch.zeros(len(inputs), dtype=torch.long, device=inputs.device)
        estimate = self.network(inputs, torch.zeros_like(newest), stages)
        for stage, deviation in enumerate(self.deviations[1:], start=1):
            noisy = estimate + deviation * torch.randn_like(estimate)
            noisy = noisy if mask is None else mask * noisy
            estimate = noisy - deviation * self.network(inputs, noisy, stages + stage)
        return newest + self.change * estimate


@opbench.declare(label="PDE-Refiner", normalise=True)
def build(
    task: opbench.Task,
    *,
    width: int = 32,
    refinements: int = 3,
    least_noise: float = 1e-3,
    change: float = 0.3,
) -> nn.Module:
    """`change` is the usual size of a step's change, beside the field's deviation."""
    if task.dimension != 1 or not task.periodic:
        raise opbench.Unsupported("periodic 1-D grids only")
    if not task.history and task.in_channels < task.out_channels:
        raise opbench.Unsupported("needs an input for each channel that it changes")
    return Refiner(task, width, refinements, least_noise, change)
