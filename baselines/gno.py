"""The graph neural operator: one graph convolution, applied several times with ReLU in between.

A graph is a sample of the points, each linked to itself and to all within a radius, without
periodic wrap. Training draws a graph for each sample; evaluation covers the points with graphs.
Both count the points along a space-filling curve, which on a 1-D grid is the grid itself.
"""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

import opbench

from .layers.graphs import FAST_FORM, OFFSETS_NOTE, Convolve, GraphConvolution
from .layers.network import constant, perceptron, to_fields, with_coordinates
from .layers.scattered import Chart, Charted, curve_order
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
# A CPU wants them in its cache, and a GPU wants few calls.
_CPU_CHUNK, _GPU_CHUNK = 2**21, 2**26


@opbench.declare(
    label="GNO",
    citation=CITATION,
    version_for={"points": 2},
    points="off-grid",
    recipe={"learning_rate": 5e-3, "normalise": True},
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


class GNO(Charted):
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
        if task.points:
            self.chart = Chart(task.points, weighs=False)
        self.layers = layers
        self.nodes = nodes
        self.radius = radius
        self.sampling = sampling
        self.fast_form = None if plain else FAST_FORM
        features = task.in_channels + task.dimension
        self.lift = nn.Linear(features, width)
        hidden_sizes = [math.ceil(kernel_width / 2), kernel_width]
        reach = radius if offsets else None
        self.convolution = GraphConvolution(features, hidden_sizes, width, reach, task.dimension)
        self.head = perceptron([width, head_width, task.out_channels])

    def forward_subset(self, inputs: Tensor, points: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Predict on one new graph for each sample: (batch, channels, nodes), and their indices."""
        features, order = self._along_curve(inputs, points)
        batch, size, _ = features.shape
        count = min(self.nodes, size)
        if self.sampling == "even":
            starts = torch.randint(size, (batch, 1), device=inputs.device)
            drawn = spaced_points(size, count, starts)
        else:
            drawn = torch.rand(batch, size, device=inputs.device).topk(count).indices
        outputs = self.on_graphs(features.take_along_dim(drawn[..., None], dim=1))
        return outputs.mT, drawn if order is None else order.gather(1, drawn)

    def forward(self, inputs: Tensor, points: Tensor | None = None) -> Tensor:
        """Predict at every point, by covering the points with a fixed set of graphs."""
        features, order = self._along_curve(inputs, points)
        batch, size, _ = features.shape
        count = min(self.nodes, size)
        covered, firsts = self._covering(size, count, inputs)
        graphs = features.index_select(1, covered).unflatten(1, (-1, count)).flatten(0, 1)
        terms, width, _ = self.convolution.matrices.shape
        largest = count * max(count, width) * max(terms, 1 if self.fast_form else width**2)
        room = _CPU_CHUNK if inputs.is_cpu else _GPU_CHUNK
        chunks = [self.on_graphs(chunk) for chunk in graphs.split(max(room // largest, 1))]
        outputs = torch.cat(chunks).view(batch, len(covered), -1).index_select(1, firsts)
        if order is not None:
            sources = torch.empty_like(order).scatter(1, order, _first_copies(features))
            outputs = outputs.take_along_dim(sources[..., None], dim=1)
        return to_fields(outputs, tuple(inputs.shape[2:]))

    def _along_curve(self, inputs: Tensor, points: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The points' features, (batch, points, channels + dimension), sorted along the curve.

        Also gives each point's original index, or None if the order is unchanged.
        """
        if self.task.points and points is not None:
            places = self.chart(points)
            features, order = torch.cat([inputs.mT, places], 2), curve_order(places, inputs.mT)
        else:
            features = with_coordinates(inputs, self.task)
            if self.task.dimension == 1:
                return features, None
            order = curve_order(features[:1, :, -self.task.dimension :]).expand(len(inputs), -1)
        return features.take_along_dim(order[..., None], dim=1), order

    def _covering(self, size: int, count: int, like: Tensor) -> list[Tensor]:
        makers, arguments = (covering, _first_places), (size, count, self.sampling)
        if self.task.points and self.task.points.sharing == "unequal":
            # `constant` never frees a tensor, and here each sample would need new ones.
            return [make(*arguments).to(like.device) for make in makers]
        return [constant(make, *arguments, like=like) for make in makers]

    def on_graphs(self, features: Tensor) -> Tensor:
        """The network, from (graphs, nodes, features) to (graphs, nodes, out_channels)."""
        convolve = self.convolution_on(features)
        hidden = self.lift(features)
        for index in range(self.layers):
            hidden = convolve(hidden.relu() if index else hidden)
        return self.head(hidden)

    def convolution_on(self, features: Tensor) -> Convolve:
        """The convolution as a function of (graphs, nodes, width). Coordinates end `features`."""
        places = features[..., -self.task.dimension :]
        linked = (places[:, :, None] - places[:, None]).norm(dim=3) <= self.radius + _SLACK
        if self.fast_form:
            return self.convolution.on_tiles(features, linked.to(features.dtype), lambda own: own)

        def joined(values: Tensor) -> Tensor:
            return values.flatten(0, 1)[:, None]

        # The list's length depends on the draw, so this form cannot be captured as a CUDA graph.
        graph, senders, receivers = linked.nonzero().T
        first = graph * features.shape[1]
        convolve = self.convolution.on_edges(joined(features), first + senders, first + receivers)
        return lambda hidden: convolve(joined(hidden)).view_as(hidden)


def _first_copies(features: Tensor) -> Tensor:
    """The index of each sorted point's first exact copy: (batch, points).

    Copies of a point fall in different graphs, and their order must not decide which gets what.
    """
    differs = (features != features.roll(1, 1)).any(2)
    return (differs * torch.arange(features.shape[1], device=features.device)).cummax(1).values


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
