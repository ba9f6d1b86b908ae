"""Transolver: attention among a few slices, to which each point belongs by learned shares.

In each head, with n over the points and m over the slices:

    ωₙ = softmaxₘ(S (Xz)ₙ / τ)      tₘ = Σₙ ωₙₘ (Fz)ₙ / Σₙ ωₙₘ      yₙ = Σₘ ωₙₘ attention(t)ₘ

X and F are affine in the point form, and three-point convolutions in the grid form.
"""

import math
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from opbench import InputError, Task, Unsupported, declare
from opbench.core.domain import Bounds

from .layers.network import Shape, as_autocast, constant, coordinates, perceptron, to_fields
from .layers.scattered import Chart, Charted
from .layers.sizes import size_notes

CITATION = """@inproceedings{wu2024transolver,
  title = {Transolver: A Fast Transformer Solver for {PDEs} on General Geometries},
  author = {Wu, Haixu and Luo, Huakun and Wang, Haowen and Wang, Jianmin and Long, Mingsheng},
  booktitle = {International Conference on Machine Learning},
  year = {2024}
}"""

AUTHORS_SIZES = {"width": 128, "layers": 8, "heads": 8, "slices": 64}
AUTHORS_FLOW_SIZES = AUTHORS_SIZES | {"width": 256, "slices": 32}


class SliceAttention(nn.Module):
    def __init__(self, width: int, heads: int, slices: int, grid: Shape | None) -> None:
        super().__init__()
        self.grid = grid
        size = width // heads
        # X above F, so that one product gives both.
        self.project: Any = (
            (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(grid) - 1](width, 2 * width, 3, padding=1)
            if grid
            else nn.Linear(width, 2 * width)
        )
        self.assign = nn.Linear(size, slices)
        self.temperature = nn.Parameter(torch.full((heads,), 0.5))
        self.query, self.key, self.value = (nn.Linear(size, size, bias=False) for _ in range(3))
        self.output = nn.Linear(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        """Attention among the slices, on (batch, points, width)."""
        if self.grid:
            both = self.project(to_fields(hidden, self.grid)).flatten(2)
        else:
            both = self.project(hidden).mT
        features, values = both.unflatten(1, (2, len(self.temperature), -1)).unbind(1)
        shares = (self.assignment() @ _above_ones(features)).softmax(2)
        tokens = self.attended(shares @ _above_ones(values).mT)
        return self.output((tokens.mT @ shares).flatten(1, 2).mT)

    def assignment(self) -> Tensor:
        """S / τ for each head, with its bias as the last column: (heads, slices, size + 1).

        ω is the largest tensor. So τ divides S instead, and a row of ones brings S's bias and the
        slices' totals into products that are made anyway.
        """
        temperature = self.temperature.clamp(0.1, 5) if self.grid else self.temperature
        joined = torch.cat([self.assign.weight, self.assign.bias[:, None]], 1)
        return joined / temperature[:, None, None]

    def attended(self, sums: Tensor) -> Tensor:
        """attention(t), from each slice's sums and total, (..., slices, size + 1)."""
        tokens = sums[..., :-1] / (sums[..., -1:] + 1e-5)
        scores = self.query(tokens) @ self.key(tokens).mT / math.sqrt(tokens.shape[-1])
        return scores.softmax(-1) @ self.value(tokens)


class FusedSliceAttention(SliceAttention):
    """The same, with the points last from X to the output, so that no state is transposed."""

    def forward(self, hidden: Tensor) -> Tensor:
        batch, count, width = hidden.shape
        if self.grid:
            both = self.project(to_fields(hidden, self.grid)).flatten(2).transpose(0, 1)
        else:
            both = torch.addmm(
                self.project.bias[:, None], self.project.weight, hidden.flatten(0, 1).T
            )
        parts = both.view(2, len(self.temperature), -1, batch, count).unbind()
        # (heads, batch, size, points)
        features, values = (part.transpose(1, 2) for part in parts)
        assignment = self.assignment()[:, None].expand(-1, batch, -1, -1)
        shares, sums = _Slice.apply(*as_autocast(assignment, features, values))
        spread = torch.bmm(self.attended(sums).mT, shares).view_as(values)
        return self.output(spread.transpose(1, 2).reshape(width, -1).T).view_as(hidden)


class _Slice(torch.autograd.Function):
    """ω, (heads · batch, slices, points), and each slice's sums and total.

    ω's two gradients add up in one buffer, and each thin product is taken the faster way round.
    """

    @staticmethod
    def forward(context: Any, *parts: Tensor) -> tuple[Tensor, Tensor]:
        assignment = parts[0].flatten(0, 1)
        features, values = (_above_ones(part).flatten(0, 1) for part in parts[1:])
        shares = torch.bmm(assignment, features).softmax(1, dtype=features.dtype)
        context.save_for_backward(assignment, features, values, shares)
        context.heads = len(parts[0])
        return shares, torch.bmm(values, shares.mT).mT.contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        assignment, features, values, shares = context.saved_tensors
        # In place is safe: `direct` was made by the backward pass of one product, for this node.
        direct, of_sums = gradients
        of_shares = direct.baddbmm_(of_sums, values)
        of_logits = torch.ops.aten._softmax_backward_data(of_shares, shares, 1, shares.dtype)
        found = (
            torch.bmm(features, of_logits.mT).mT,
            torch.bmm(assignment[..., :-1].mT, of_logits),
            torch.bmm(of_sums[..., :-1].mT, shares),
        )
        return tuple(gradient.unflatten(0, (context.heads, -1)) for gradient in found)


def _above_ones(values: Tensor) -> Tensor:
    """Append a row of ones to (..., rows, points)."""
    return torch.cat([values, torch.ones_like(values[..., :1, :])], -2)


class TransolverLayer(nn.Module):
    def __init__(self, width: int, attention: SliceAttention, ratio: int) -> None:
        super().__init__()
        self.attention_norm, self.feedforward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = attention
        self.feedforward = perceptron([width, ratio * width, width], "gelu")

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.attention(self.attention_norm(hidden))
        return hidden + self.feedforward(self.feedforward_norm(hidden))


def _landmarks(bounds: Bounds, count: int) -> Tensor:
    """A lattice over the bounds, in row-major order: (count ** dimension, dimension)."""
    low, high = torch.tensor(bounds, dtype=torch.float64).T
    shape = (count,) * len(bounds)
    return low + (high - low) * coordinates(shape, shape, periodic=False)


class Transolver(Charted):
    fast_form: str | None = None

    def __init__(
        self,
        task: Task,
        layers: list[TransolverLayer],
        width: int,
        distances: int,
        grid: Shape | None,
    ) -> None:
        super().__init__()
        assert task.points
        self.domain, self.distances, self.grid = task.points, distances, grid
        self.chart = Chart(task.points, weighs=False)
        features = (distances**task.dimension or task.dimension) + task.in_channels
        self.lift = perceptron([features, 2 * width, width], "gelu")
        # The authors' grid form counts this among its parameters even where it is unused.
        self.offset = nn.Parameter(torch.rand(width) / width)
        self.layers = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, task.out_channels))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        if self.grid and points.shape[2] != math.prod(self.grid):
            raise Unsupported("its convolutions are tied to the training grid")
        points = self.chart.in_bounds(points)
        places = self._distances(points.mT) if self.distances else points.mT
        hidden = self.lift(torch.cat([places.expand(len(inputs), -1, -1), inputs.mT], 2))
        if not (self.grid and inputs.shape[1]):
            hidden = hidden + self.offset
        return self.head(self.layers(hidden)).mT

    def _distances(self, places: Tensor) -> Tensor:
        """Each point's distance to each landmark: (batch or 1, points, landmarks)."""
        bounds = self.domain.bounds
        # The authors' grid form always measures from the uniform grid, which would hide the
        # geometry of a mesh that varies.
        if self.grid and self.domain.sharing == "shared" and len(self.grid) == len(bounds):
            places = constant(coordinates, self.grid, self.grid, False, like=places)[None]
            bounds = ((0.0, 1.0),) * len(bounds)
        landmarks = constant(_landmarks, bounds, self.distances, like=places)
        return (places[:, :, None] - landmarks).norm(dim=3)


@declare(
    label="Transolver",
    citation=CITATION,
    version_for={"mesh": 2, "points": 2},
    points=True,
    recipe={
        "optimiser": "adamw",
        "weight_decay": 1e-5,
        "schedule": "one-cycle",
        "clip": 0.1,
        "batch_size": 4,
    },
    defaults_for={
        "darcy": {"distances": 8, "normalise": True},
        "navier-stokes": AUTHORS_FLOW_SIZES | {"distances": 8, "batch_size": 2, "clip": None},
        "elasticity": {"batch_size": 1, "schedule": "cosine"},
        "plasticity": {"batch_size": 8},
        # Chosen by validation error: from bare coordinates it is slow to learn the plate at all.
        "plate": {"distances": 8},
        "pipe": {"ratio": 2, "batch_size": 8},
        "quick": {"width": 32, "layers": 3, "heads": 4, "slices": 16},
    },
    search={"width": (64, 128, 256), "slices": (32, 64, 128), "layers": (4, 6, 8)},
    size_option="width",
)
def build(
    task: Task,
    *,
    width: PositiveInt = 128,
    layers: PositiveInt = 8,
    heads: PositiveInt = 8,
    slices: PositiveInt = 64,
    ratio: PositiveInt = 1,
    distances: NonNegativeInt = 0,
    form: Literal["auto", "points", "grid"] = "auto",
    plain: bool = False,
) -> nn.Module:
    """Attention among learned slices of the points, linear in their number."""
    if width % heads:
        raise InputError(f"transolver's width ({width}) must be a multiple of its heads ({heads})")
    convolves = form == "grid" or (form == "auto" and task.has_grid and len(task.grid) > 1)
    grid = task.grid if convolves else None
    if grid and len(grid) > 3:
        raise Unsupported("its grid form is 1-D to 3-D only")
    attention = SliceAttention if plain else FusedSliceAttention
    stack = [
        TransolverLayer(width, attention(width, heads, slices, grid), ratio) for _ in range(layers)
    ]
    model = Transolver(task, stack, width, distances, grid)
    model.fast_form = None if plain else "fused slicing"
    sizes = {"width": width, "layers": layers, "heads": heads, "slices": slices}
    if sizes != AUTHORS_FLOW_SIZES:
        model.table_notes = size_notes(AUTHORS_SIZES, **sizes)
    if task.has_grid:
        model.table_notes += ("The grid form, with convolutions." if grid else "The point form.",)
    return model
