"""The convolutional neural operator, in its authors' simplified form.

It is a U-Net whose activation σ doubles the grid, applies a leaky ReLU, and resamples to the grid
that comes next. The paper's results use windowed-sinc filters for that, and this form bicubic ones.
"""

from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import opbench

from .layers.network import Shape, require_dimensions
from .layers.resampling import interpolated, interpolated_by_matrices

CITATION = r"""@inproceedings{raonic2023convolutional,
  title = {Convolutional Neural Operators for robust and accurate learning of {PDEs}},
  author = {Raoni{\'c}, Bogdan and Molinaro, Roberto and De Ryck, Tim and Rohner, Tobias and
            Bartolucci, Francesca and Alaifari, Rima and Mishra, Siddhartha and
            de B{\'e}zenac, Emmanuel},
  booktitle = {Advances in Neural Information Processing Systems},
  volume = {36},
  year = {2023}
}"""


@opbench.declare(
    label="CNO (simplified)",
    citation=CITATION,
    recipe={"batch_size": 10, "optimiser": "adamw", "weight_decay": 1e-8, "stages": 3},
    defaults_for={"quick": {"levels": 3, "units": 1, "neck_units": 2, "head_width": 16}},
    search={"width": (16, 32, 64), "units": (1, 2, 4), "batch_norm": (False, True)},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 16,
    levels: PositiveInt = 4,
    units: NonNegativeInt = 4,
    neck_units: NonNegativeInt = 4,
    head_width: PositiveInt = 64,
    batch_norm: bool = False,
    plain: bool = False,
) -> nn.Module:
    """The simplified convolutional neural operator of Raonić et al."""
    if width < 2:
        raise opbench.InputError(
            "width should be at least 2, since the finest level has half as many channels"
        )
    require_dimensions(task, 2)
    if min(task.grid) < 2**levels:
        raise opbench.Unsupported(
            f"needs {2**levels} points along each axis for {levels} levels, not {min(task.grid)}"
        )
    counts = [units] * levels + [neck_units]
    return CNO(task, width, counts, head_width, batch_norm=batch_norm, plain=plain)


class Sigma(nn.Module):
    """The activation σ: upsample, apply a leaky ReLU, and resample to `grid`."""

    def __init__(self, grid: Shape, *, plain: bool) -> None:
        super().__init__()
        self.grid = grid
        self.plain = plain

    def forward(self, fields: Tensor) -> Tensor:
        resampled = interpolated if self.plain else interpolated_by_matrices
        fine = resampled(fields, tuple(2 * size for size in fields.shape[2:]))
        return resampled(functional.leaky_relu(fine), self.grid)


class Residual(nn.Sequential):
    def forward(self, fields: Tensor) -> Tensor:
        return fields + super().forward(fields)


class CNO(nn.Module):
    """The U-shaped network. `units` counts the residual units at each level, finest first."""

    table_notes = (
        "The simplified form, with bicubic filters; its paper's results use sinc filters.",
    )

    def __init__(
        self,
        task: opbench.Task,
        width: int,
        units: list[int],
        head_width: int,
        *,
        batch_norm: bool,
        plain: bool,
    ) -> None:
        super().__init__()
        self.grid = task.grid
        self.fast_form = None if plain else "resampling by fixed matrices"
        planar = len(task.grid) == 2
        convolution = partial(nn.Conv2d if planar else nn.Conv1d, kernel_size=3, padding=1)
        norm = (nn.BatchNorm2d if planar else nn.BatchNorm1d) if batch_norm else nn.Identity
        widths = [width * 2**level // 2 for level in range(len(units))]

        def sigma(level: int) -> Sigma:
            return Sigma(tuple(size // 2**level for size in task.grid), plain=plain)

        def block(size_in: int, level: int) -> nn.Sequential:
            """A convolution, a norm and σ, which end on the grid and the channels of `level`."""
            size = widths[level]
            return nn.Sequential(convolution(size_in, size), norm(size), sigma(level))

        def unit(size: int, level: int) -> Residual:
            return Residual(*block(size, level), convolution(size, size), norm(size))

        def end(size_in: int, size_out: int) -> nn.Sequential:
            first, last = convolution(size_in, head_width), convolution(head_width, size_out)
            return nn.Sequential(first, sigma(0), last)

        self.lift = end(task.in_channels, widths[0])
        self.down = nn.ModuleList(block(size, level + 1) for level, size in enumerate(widths[:-1]))
        self.links = nn.ModuleList(
            nn.Sequential(*(unit(size, level) for _ in range(units[level])), block(size, level))
            for level, size in enumerate(widths)
        )
        arriving = [2 * size for size in widths[1:-1]] + widths[-1:]
        self.up: Any = nn.ModuleList(block(size, level) for level, size in enumerate(arriving))
        self.head = end(2 * widths[0], task.out_channels)

    def forward(self, inputs: Tensor) -> Tensor:
        if tuple(inputs.shape[2:]) != self.grid:
            points = " x ".join(map(str, self.grid))
            raise opbench.Unsupported(
                f"its filters are tied to its training grid of {points} points"
            )
        states = [self.lift(inputs)]
        for down in self.down:
            states.append(down(states[-1]))
        *skips, hidden = (link(state) for link, state in zip(self.links, states, strict=True))
        for up, skip in zip(self.up[::-1], reversed(skips), strict=True):
            hidden = torch.cat([up(hidden), skip], dim=1)
        return self.head(hidden)
