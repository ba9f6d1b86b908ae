"""The multipole graph neural operator, in its orthogonal form for one dimension.

Grids halve from the input's down to four points. C₀ links nearest neighbours on the finest grid;
Cₗ links the points of grid l that are not adjacent but whose parents are. A cycle averages v down
the grids, then climbs back with z ← ReLU(z duplicated + Cₗ qₗ), and ends with v ← ReLU(z + C₀ v).
"""

from dataclasses import replace
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import opbench

from .layers.factored import apply_head
from .layers.graphs import FAST_FORM, OFFSETS_NOTE, Convolve, GraphConvolution
from .layers.network import constant, perceptron, require_one_dimension, with_coordinates
from .layers.sizes import size_notes

CITATION = """@inproceedings{li2020multipole,
  title = {Multipole Graph Neural Operator for Parametric Partial Differential Equations},
  author = {Li, Zongyi and Kovachki, Nikola and Azizzadenesheli, Kamyar and Liu, Burigede and
            Bhattacharya, Kaushik and Stuart, Andrew and Anandkumar, Anima},
  booktitle = {Advances in Neural Information Processing Systems},
  volume = {33},
  year = {2020}
}"""

AUTHORS_SIZES = {
    "width": 64,
    "kernel_width": 1024,
    "least_kernel_width": 16,
    "head_width": 1024,
    "cycles": 4,
}


@opbench.declare(
    label="MGNO",
    citation=CITATION,
    recipe={"learning_rate": 5e-3, "normalise": True},
    defaults_for={"published": AUTHORS_SIZES | {"learning_rate": 1e-4}},
    search={"width": (8, 16, 32), "kernel_width": (16, 32, 64), "cycles": (2, 4, 6)},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 16,
    kernel_width: PositiveInt = 16,
    least_kernel_width: PositiveInt = 16,
    head_width: PositiveInt = 128,
    cycles: PositiveInt = 4,
    offsets: bool = True,
    plain: bool = False,
) -> nn.Module:
    """The multipole graph neural operator of Li et al., at a reduced size."""
    if least_kernel_width > kernel_width:
        raise opbench.InputError(
            f"least_kernel_width ({least_kernel_width}) exceeds kernel_width ({kernel_width})"
        )
    require_one_dimension(task)
    (size,) = task.grid
    if size.bit_count() != 1 or size < 4:
        raise opbench.Unsupported(f"needs a power of two, at least 4, not {size} points")
    kernel_widths = [
        max(kernel_width // 2**level, least_kernel_width) for level in range(size.bit_length() - 1)
    ]
    model = MGNO(task, width, kernel_widths, head_width, cycles, offsets=offsets, plain=plain)
    model.table_notes = size_notes(
        AUTHORS_SIZES,
        width=width,
        kernel_width=kernel_width,
        least_kernel_width=least_kernel_width,
        head_width=head_width,
        cycles=cycles,
    )
    if offsets:
        model.table_notes += (OFFSETS_NOTE,)
    return model


class MGNO(nn.Module):
    table_notes: tuple[str, ...] = ()

    def __init__(
        self,
        task: opbench.Task,
        width: int,
        kernel_widths: list[int],
        head_width: int,
        cycles: int,
        *,
        offsets: bool,
        plain: bool,
    ) -> None:
        super().__init__()
        self.task = task
        self.cycles = cycles
        self.fast_form = None if plain else FAST_FORM
        features = task.in_channels + 1
        self.lift = nn.Linear(features, width)
        self.convolutions: Any = nn.ModuleList(
            GraphConvolution(
                features, [hidden, hidden], width, _reach(task, level) if offsets else None
            )
            for level, hidden in enumerate(kernel_widths)
        )
        self.head = perceptron([width, head_width, task.out_channels])

    def forward(self, inputs: Tensor) -> Tensor:
        if tuple(inputs.shape[2:]) != self.task.grid:
            raise opbench.Unsupported(
                f"has a kernel for each level of its training grid of {self.task.grid[0]} points"
            )
        nearest, *distant = (
            self.convolution_on(inputs, level) for level in range(len(self.convolutions))
        )
        hidden = self.lift(with_coordinates(inputs, self.task))
        for _ in range(self.cycles):
            pooled = [hidden]
            for _ in distant[1:]:
                pooled.append(pooled[-1].unflatten(1, (-1, 2)).sum(2) / 2)
            climbing = (pooled[-1] + distant[-1](pooled[-1])).relu_()
            for convolve, values in zip(distant[-2::-1], pooled[-2::-1], strict=True):
                pairs = convolve(values).unflatten(1, (-1, 2)) + climbing[:, :, None]
                climbing = pairs.relu_().flatten(1, 2)
            hidden = (climbing + nearest(hidden)).relu_()
        return apply_head(hidden, *self.head).mT

    def convolution_on(self, inputs: Tensor, level: int) -> Convolve:
        """Cₗ on (batch, points, width)."""
        convolution = self.convolutions[level]
        inputs = inputs[..., :: _stride(level)]
        batch, _, size = inputs.shape
        # Each grid has its own coordinates, with both ends.
        features = with_coordinates(inputs, replace(self.task, grid=(size,)))
        graph = (size, level == 0, self.task.periodic)

        terms, width, _ = convolution.matrices.shape
        # With three edges to a node, a wide kernel's moments outgrow its matrices.
        if not self.fast_form or terms > 2 * width:
            on_edges = convolution.on_edges(
                features.transpose(0, 1), *constant(edges, *graph, like=inputs)
            )
            return lambda hidden: on_edges(hidden.transpose(0, 1)).transpose(0, 1)

        # A tile is a pair of points with one parent: between them they have four senders.
        senders = constant(_senders_of_pairs, size, level == 0, batch, like=inputs)
        counts = constant(_edges_of_pairs, *graph, like=inputs).repeat(batch, 1, 1)

        def gather(pairs: Tensor) -> Tensor:
            return pairs.flatten(0, 1).index_select(0, senders).unflatten(0, (-1, 4))

        on_tiles = convolution.on_tiles(features.view(len(counts), 2, -1), counts, gather)
        return lambda hidden: on_tiles(hidden.view(-1, 2, width)).view_as(hidden)


def edges(size: int, nearest: bool, periodic: bool) -> Tensor:
    """One level's senders and receivers: (2, edges). An edge that is listed twice counts twice."""
    offsets = torch.tensor([-1, 1] if nearest else [-3, -2, 2, 3])
    receivers, offsets = torch.cartesian_prod(torch.arange(size), offsets).T
    senders = receivers + offsets
    # As in the authors' code, the distant edges wrap on the coarsest grid only.
    if periodic and (nearest or size == 4):
        return torch.stack([senders % size, receivers])
    linked = (senders >= 0) & (senders < size) & ((senders // 2 - receivers // 2).abs() <= 1)
    return torch.stack([senders, receivers])[:, linked]


def _stride(level: int) -> int:
    """The stride from the finest grid to a level's. C₀ and C₁ share the finest."""
    return 2 ** max(level - 1, 0)


def _reach(task: opbench.Task, level: int) -> float:
    """The greatest difference of coordinates along an edge, which is 1 where edges wrap."""
    if level == 0 and task.periodic:
        return 1.0
    return (3 if level else 1) / (task.grid[0] // _stride(level) - 1)


def _candidates(size: int, nearest: bool) -> Tensor:
    """Four different points that include all senders to each pair: (pairs, 4)."""
    offsets = torch.tensor([-1, 0, 1, 2] if nearest or size == 4 else [-2, -1, 2, 3])
    return (torch.arange(0, size, 2)[:, None] + offsets) % size


def _senders_of_pairs(size: int, nearest: bool, batch: int) -> Tensor:
    """The candidates as indices into a whole batch's points: (batch · pairs · 4,)."""
    return (size * torch.arange(batch)[:, None] + _candidates(size, nearest).flatten()).flatten()


def _edges_of_pairs(size: int, nearest: bool, periodic: bool) -> Tensor:
    """The number of edges from each candidate to each point of a pair: (pairs, 4, 2)."""
    senders, receivers = edges(size, nearest, periodic)
    matches = _candidates(size, nearest)[receivers // 2] == senders[:, None]
    counts = torch.zeros(size, 4, dtype=torch.float64).index_add_(0, receivers, matches.double())
    return counts.view(-1, 2, 4).mT
