"""The graph neural operator: one graph convolution, applied several times with ReLU in between.

A graph is a sample of the grid's points, each linked to itself and to all within a radius, without
periodic wrap. Training draws a graph for each sample; evaluation covers the grid with graphs.
"""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

import opbench

from .layers.graphs import FAST_FORM, OFFSETS_NOTE, Convolve, GraphConvolution
from .layers.network import constant, perceptron, require_one_dimension, with_coordinates
from .layers.sizes import size_notes

CITATION = """@article{li2020graph,
  title = {Neural Operator: Graph Kernel Network for Partial Differential Equations},
  author = {Li, Zongyi and Kovachki, Nikola and Azizzadenesheli, Kamyar and Liu, Burigede and
            Bhattacharya, Kaushik and Stuart, Andrew and Anandkumar, Anima},
  journal = {arXiv preprint arXiv:2003.03485},
  year = {2020}
}"""

AUTHORS_SIZES = {
    "width": 64,
    "kernel_width": 1024,
    "head_width": 1024,
    "layers": 6,
    "nodes": 128,
}
AUTHORS_RADIUS = 0.2

Sampling = Literal["random", "even"]

# Points exactly a radius apart are linked, whichever way their distance rounds.
_SLACK = 1e-6
# Evaluation takes as many graphs at a time as keep its largest tensor near this many numbers.
_CHUNK = 2**21


@opbench.declare(
    label="GNO",
    citation=CITATION,
    learning_rate=5e-3,
    normalise=True,
    defaults_for={"published": AUTHORS_SIZES | {"radius": AUTHORS_RADIUS, "learning_rate": 1e-4}},
    search={"width": (16, 32, 64), "nodes": (32, 48, 64), "radius": (0.125, 0.25, 0.5)},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 32,
    kernel_width: PositiveInt = 48,
    head_width: PositiveInt = 128,
    layers: PositiveInt = 6,
    nodes: PositiveInt = 32,
    radius: Annotated[float, Field(gt=0, le=1)] = 0.25,
    sampling: Sampling = "even",
    offsets: bool = True,
    plain: bool = False,
) -> nn.Module:
    """The graph neural operator of Li et al., at a reduced size."""
    require_one_dimension(task)
    model = GNO(
        task,
        width,
        kernel_width,
        head_width,
        layers,
        nodes,
        radius,
        sampling,
        offsets=offsets,
        plain=plain,
    )
    model.table_notes = size_notes(
        AUTHORS_SIZES,
        width=width,
        kernel_width=kernel_width,
        head_width=head_width,
        layers=layers,
        nodes=nodes,
    )
    if radius != AUTHORS_RADIUS:
        model.table_notes += (f"Radius {radius} instead of {AUTHORS_RADIUS}.",)
    if sampling == "even":
        model.table_notes += (
            "Nodes are evenly spaced from a random start; the authors draw each at random.",
        )
    if offsets:
        model.table_notes += (OFFSETS_NOTE,)
    return model


class GNO(nn.Module):
    table_notes: tuple[str, ...] = ()

    def __init__(
        self,
        task: opbench.Task,
        width: int,
        kernel_width: int,
        head_width: int,
        layers: int,
        nodes: int,
        radius: float,
        sampling: Sampling,
        *,
        offsets: bool,
        plain: bool,
    ) -> None:
        super().__init__()
        self.task = task
        self.layers = layers
        self.nodes = nodes
        self.radius = radius
        self.sampling = sampling
        self.fast_form = None if plain else FAST_FORM
        features = task.in_channels + 1
        self.lift = nn.Linear(features, width)
        hidden_sizes = [math.ceil(kernel_width / 2), kernel_width]
        reach = radius if offsets else None
        self.convolution = GraphConvolution(features, hidden_sizes, width, reach)
        self.head = perceptron([width, head_width, task.out_channels])

    def forward_subset(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Predictions (batch, channels, nodes) on one new graph for each sample, and its points."""
        batch, _, size = inputs.shape
        count = min(self.nodes, size)
        if self.sampling == "even":
            starts = torch.randint(size, (batch, 1), device=inputs.device)
            points = spaced_points(size, count, starts)
        else:
            points = torch.rand(batch, size, device=inputs.device).topk(count).indices
        features = with_coordinates(inputs, self.task).take_along_dim(points[..., None], dim=1)
        return self.on_graphs(features).mT, points

    def forward(self, inputs: Tensor) -> Tensor:
        """Every point, from a covering by graphs that depends on the grid's size alone."""
        batch, _, size = inputs.shape
        count = min(self.nodes, size)
        points = constant(covering, size, count, self.sampling, like=inputs)
        graphs = with_coordinates(inputs, self.task).index_select(1, points)
        graphs = graphs.unflatten(1, (-1, count)).flatten(0, 1)
        terms, width, _ = self.convolution.matrices.shape
        largest = count * max(count, width) * max(terms, 1 if self.fast_form else width**2)
        chunks = [self.on_graphs(chunk) for chunk in graphs.split(max(_CHUNK // largest, 1))]
        outputs = torch.cat(chunks).view(batch, len(points), -1)
        places = constant(_first_places, size, count, self.sampling, like=inputs)
        return outputs.index_select(1, places).mT

    def on_graphs(self, features: Tensor) -> Tensor:
        """(graphs, nodes, features) to (graphs, nodes, out_channels)."""
        convolve = self.convolution_on(features)
        hidden = self.lift(features)
        for index in range(self.layers):
            hidden = convolve(hidden.relu() if index else hidden)
        return self.head(hidden)

    def convolution_on(self, features: Tensor) -> Convolve:
        """C on (graphs, nodes, width). The last of the features is the coordinate."""
        places = features[..., -1]
        linked = (places[:, :, None] - places[:, None]).abs() <= self.radius + _SLACK
        if self.fast_form:
            return self.convolution.on_tiles(features, linked.to(features.dtype), lambda own: own)

        def joined(values: Tensor) -> Tensor:
            return values.flatten(0, 1)[:, None]

        # The list's length depends on the draw, so this form cannot be captured as a CUDA graph.
        graph, senders, receivers = linked.nonzero().T
        first = graph * features.shape[1]
        convolve = self.convolution.on_edges(joined(features), first + senders, first + receivers)
        return lambda hidden: convolve(joined(hidden)).view_as(hidden)


def spaced_points(size: int, count: int, starts: Tensor) -> Tensor:
    """Evenly spaced points, (graphs, count), from `starts` in [0, size), (graphs, 1).

    A start counts in steps of 1/count of a point, so that all points are equally likely even where
    `count` does not divide `size`.
    """
    return (torch.arange(count, device=starts.device) * size + starts) // count


def covering(size: int, count: int, sampling: Sampling) -> Tensor:
    """The points of the fewest graphs that cover the grid, end to end: (graphs · count,)."""
    graphs = math.ceil(size / count)
    if sampling == "even":
        return spaced_points(size, count, count * torch.arange(graphs)[:, None]).flatten()
    shuffled = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    # The last graph is filled up from the first, since the model has only seen full graphs.
    return shuffled.repeat(2)[: graphs * count]


def _first_places(size: int, count: int, sampling: Sampling) -> Tensor:
    """Where each point first appears in the covering: (size,)."""
    points = covering(size, count, sampling)
    places = torch.arange(len(points))
    return points.new_zeros(size).scatter_reduce(0, points, places, "amin", include_self=False)
