"""Galerkin-type attention: each layer mixes the s points by Q (norm(K)ᵀ norm(V)) / s.

There is no softmax, so the cost is linear in s. Cao's Galerkin Transformer ends in Fourier layers;
this operator has none, so that its error measures attention alone. Positions rotate Q and K.
On scattered points, each counts in the mean by the volume that it stands for.
"""

from itertools import product
from math import ceil

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from opbench import InputError, Task, declare

from .layers.network import Activation, Shape, constant, perceptron, to_fields, with_coordinates
from .layers.phases import phases
from .layers.scattered import Chart, Charted

CITATION = r"""@inproceedings{cao2021transformer,
  title = {Choose a Transformer: {F}ourier or {G}alerkin},
  author = {Cao, Shuhao},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2021}
}"""


def lowest_wavevectors(count: int, dimensions: int) -> list[tuple[int, ...]]:
    """The shortest integer vectors, from zero, with only one of k and −k."""
    reach = ceil(count ** (1 / dimensions))
    vectors = product(range(-reach, reach + 1), repeat=dimensions)
    half = (vector for vector in vectors if vector >= (0,) * dimensions)
    return sorted(half, key=lambda vector: sum(part**2 for part in vector))[:count]


def rotations(grid: Shape, periodic: bool, count: int) -> Tensor:
    """exp(i k·θ) for the lowest k, at each point's phase θ: (points, count)."""
    return torch.exp(1j * (phases(grid, periodic) @ _wavevectors(count, len(grid))))


def _wavevectors(count: int, dimensions: int) -> Tensor:
    return torch.tensor(lowest_wavevectors(count, dimensions), dtype=torch.float64).T


def rotate(values: Tensor, turns: Tensor) -> Tensor:
    """Turn each pair of channels of (..., size) by the matching entry of (..., size / 2)."""
    pairs = torch.view_as_complex(values.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)


class GalerkinAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.key_norm = nn.LayerNorm(width // heads)
        self.value_norm = nn.LayerNorm(width // heads)

    def forward(self, hidden: Tensor, turns: Tensor, weights: Tensor | None = None) -> Tensor:
        """Attention on (batch, points, width).

        `turns` is ([batch,] points, width / heads / 2). The points' `weights` in the mean are
        (batch, points, 1), and average one.
        """
        query, key, value = (
            projection(hidden).unflatten(2, (self.heads, -1))
            for projection in (self.query, self.key, self.value)
        )
        query = rotate(query, turns[..., None, :])
        key = rotate(
            self.key_norm(key), (turns if weights is None else turns * weights)[..., None, :]
        )
        moments = torch.einsum("bphk,bphv->bhkv", key, self.value_norm(value)) / hidden.shape[1]
        return self.output(torch.einsum("bphk,bhkv->bphv", query, moments).flatten(2))


class GalerkinOperator(Charted):
    table_notes = (
        "Attention alone, with rotary positions; the published Galerkin Transformer ends in "
        "Fourier layers.",
    )

    def __init__(
        self, task: Task, width: int, layers: int, heads: int, activation: Activation
    ) -> None:
        super().__init__()
        self.task = task
        if task.points:
            self.chart = Chart(task.points)
        self.pairs = width // heads // 2
        self.lift = nn.Linear(task.in_channels + task.dimension, width)
        self.attention = nn.ModuleList(GalerkinAttention(width, heads) for _ in range(layers))
        self.feedforward = nn.ModuleList(
            perceptron([width, width, width], activation) for _ in range(layers)
        )
        self.head = perceptron([width, 2 * width, task.out_channels], activation)

    def forward(self, inputs: Tensor, points: Tensor | None = None) -> Tensor:
        grid, domain, weights = tuple(inputs.shape[2:]), self.task.points, None
        if domain and points is not None:
            places = self.chart(points)
            wavevectors = constant(_wavevectors, self.pairs, domain.dimension, like=places)
            # Not a matrix product, which --precision would round.
            angles = torch.pi * (places[..., None] * wavevectors).sum(2)
            turns = torch.complex(angles.cos(), angles.sin())
            volumes = self.chart.volumes(places)
            weights = volumes / volumes.mean(1, keepdim=True)
            hidden = self.lift(torch.cat([inputs.mT, places], 2))
        else:
            turns = constant(rotations, grid, self.task.periodic, self.pairs, like=inputs)
            hidden = self.lift(with_coordinates(inputs, self.task))
        for attention, feedforward in zip(self.attention, self.feedforward, strict=True):
            hidden = hidden + attention(hidden, turns, weights)
            hidden = hidden + feedforward(hidden)
        return to_fields(self.head(hidden), grid)


@declare(
    label="Galerkin",
    citation=CITATION,
    version_for={"points": 2},
    points="off-grid",
    defaults_for={"2-D": {"width": 32, "heads": 1}},
    search={"width": (32, 64, 128), "heads": (1, 2, 4), "layers": (3, 4, 6)},
    size_option="width",
)
def build(
    task: Task,
    *,
    width: PositiveInt = 64,
    layers: PositiveInt = 4,
    heads: PositiveInt = 2,
    activation: Activation = "gelu",
) -> nn.Module:
    """Softmax-free attention, linear in the number of points."""
    if width % (2 * heads):
        raise InputError(
            f"galerkin's width ({width}) must be a multiple of twice its heads ({heads})"
        )
    return GalerkinOperator(task, width, layers, heads, activation)
