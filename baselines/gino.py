"""The geometry-informed neural operator of `neuraloperator`: an FNO on a latent grid.

    v(g) = mean of κ(x, g) a(x) over the points x within a radius of the node g
    u(x) = head(Σ κ′(g, x) FNO(v)(g) over the nodes g within a radius of x)

The layers are the library's. Its search for neighbours is not: that is quadratic, and takes one
geometry at a time. On a grid, the nodes near a point are known without a search.

Coordinates count in the latent grid's cells. The library's encoding of them has no frequency above
one, so on the unit cube κ could hardly tell a point's neighbours apart.
"""

import math
from typing import Any, Literal

import torch
from neuralop.models import GINO
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from opbench import InputError, Task, Unsupported, declare

from .layers.blocks import FAST_FORM, apply_blocks, lifted, projected
from .layers.fourier import MendedSpectralConv
from .layers.network import Shape, constant, coordinates, to_fields, to_points
from .layers.scattered import Chart, Charted, block_of_nodes, lattice_for
from .layers.sizes import size_notes

CITATION = """@inproceedings{li2023gino,
  title = {Geometry-Informed Neural Operator for Large-Scale {3D} {PDEs}},
  author = {Li, Zongyi and Kovachki, Nikola and Choy, Chris and Li, Boyi and Kossaifi, Jean and
            Otta, Shourya Prakash and Nabian, Mohammad Amin and Stadler, Maximilian and
            Hundt, Christian and Azizzadenesheli, Kamyar and Anandkumar, Anima},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2023}
}"""

LIBRARY_SIZES = {"width": 64, "modes": 16, "layers": 4, "kernel_width": 512, "frequencies": 32}
# The most nodes along an axis of the default latent grid, in 1-D, 2-D and 3-D.
MOST_NODES = (256, 64, 32)
# The library's default number of latent input channels.
GEOMETRY_CHANNELS = 3


class LatentGridOperator(Charted):
    """The library's GINO without its search for neighbours. It has the same `state_dict`."""

    def __init__(self, task: Task, library: Any, latent: Shape, ones: int) -> None:
        super().__init__()
        assert task.points
        self.domain, self.latent, self.ones = task.points, latent, ones
        self.chart = Chart(task.points, weighs=False)
        self.gno_in, self.gno_out = library.gno_in, library.gno_out
        self.lifting, self.fno_blocks = library.lifting, library.fno_blocks
        self.projection = library.projection

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        if self.domain.sharing == "shared" and (self.training or _all_alike(points)):
            points = points[:1]
        # Clamped, so that a point beyond the training samples' bounds still has nodes in reach.
        places = self.chart(points).clamp(0, 1) * (self.latent[0] - 1)
        values = nn.functional.pad(inputs.mT, (0, self.ones), value=1.0)

        indices, weights, kernel = self._edges(self.gno_in, places, from_nodes=False)
        weights = weights.expand(len(values), -1, -1, -1)
        sent = (torch.cat([kernel * values[:, :, None], weights], 3) * weights).flatten(1, 2)
        totals = sent.new_zeros(len(sent), math.prod(self.latent), sent.shape[2])
        totals = totals.scatter_add(1, indices.expand_as(sent), sent)
        return self._from_nodes(totals[..., :-1] / totals[..., -1:].clamp(min=1), places)

    def _from_nodes(self, means: Tensor, places: Tensor) -> Tensor:
        """The FNO and all after it: (batch, nodes, channels) to (batch, out_channels, points)."""
        hidden = self.lifting(to_fields(means, self.latent))
        for index in range(self.fno_blocks.n_layers):
            hidden = self.fno_blocks(hidden, index)

        indices, weights, kernel = self._edges(self.gno_out, places, from_nodes=True)
        hidden = to_points(hidden).contiguous()
        near = hidden.gather(1, indices.expand(len(hidden), -1, hidden.shape[2]))
        return self.projection(
            (near.unflatten(1, kernel.shape[1:3]) * (kernel * weights)).sum(2).mT
        )

    def _edges(self, block: Any, places: Tensor, *, from_nodes: bool) -> tuple[Tensor, ...]:
        """The edges between each point and the block of nodes that may be within the radius.

        Gives the nodes' indices (batch, points × block, 1), the edges' weights
        (batch, points, block, 1), which are zero beyond the radius, and κ, with its channels last.
        """
        span, last = math.ceil(2 * block.radius), self.latent[0] - 1
        nodes, indices = block_of_nodes((places - block.radius).floor() + 1, span, self.latent)
        squares = (nodes - places[:, :, None]).square().sum(3, keepdim=True)
        # A node exactly a radius away is left out, whichever way its distance rounds.
        weights = squares < block.radius**2 * (1 - 1e-4)
        weights = (weights & ((nodes >= 0) & (nodes <= last)).all(3, keepdim=True)).to(places.dtype)
        if taper := block.integral_transform.weighting_fn:
            weights = weights * taper(squares)

        # κ's first layer is a sum over the two ends, so it need not act on each edge.
        network = block.integral_transform.channel_mlp
        first, *others = network.fcs
        for_nodes, for_places = first.weight.chunk(2, 1)[:: 1 if from_nodes else -1]
        grid = constant(coordinates, self.latent, self.latent, False, like=places) * last
        kernel = nn.functional.embedding(indices, block.pos_embedding(grid) @ for_nodes.T)
        embedded = block.pos_embedding(places.contiguous())
        kernel = kernel + nn.functional.linear(embedded, for_places, first.bias)[:, :, None]
        for layer in others:
            kernel = layer(network.non_linearity(kernel))
        return indices.flatten(1)[..., None], weights, kernel


class FactoredLatentGridOperator(LatentGridOperator):
    """The same, with the channels last throughout."""

    fast_form = FAST_FORM

    def _from_nodes(self, means: Tensor, places: Tensor) -> Tensor:
        hidden = lifted(self.lifting, means.unflatten(1, self.latent))
        hidden = apply_blocks(self.fno_blocks, hidden)

        indices, weights, kernel = self._edges(self.gno_out, places, from_nodes=True)
        # Whole rows are copied faster than `gather` picks their numbers.
        firsts = torch.arange(len(hidden), device=hidden.device) * math.prod(self.latent)
        near = hidden.flatten(0, -2).index_select(0, (indices + firsts[:, None, None]).flatten())
        sums = (near.view(-1, *kernel.shape[1:]) * (kernel * weights)).sum(2)
        return projected(self.projection, sums)


def _all_alike(points: Tensor) -> bool:
    # A compiled graph cannot ask, and then takes each geometry by itself.
    return not torch.compiler.is_compiling() and torch.equal(points[1:], points[:-1])


@declare(
    label="GINO",
    citation=CITATION,
    version_for={"mesh": 2, "points": 2},
    points=True,
    defaults_for={
        # The library's model takes one geometry at a time, so it trains with this batch size.
        "points": {"batch_size": 1},
        "quick": {"width": 16, "modes": 12, "kernel_width": 32, "frequencies": 16},
    },
    search={"width": (32, 64, 96), "modes": (12, 16, 24), "output_radius": (1.0, 1.5, 2.0)},
    size_option="width",
)
def build(
    task: Task,
    *,
    width: PositiveInt = 64,
    modes: PositiveInt = 16,
    layers: PositiveInt = 4,
    kernel_width: PositiveInt = 512,
    frequencies: PositiveInt = 32,
    latent: PositiveInt | None = None,
    input_radius: PositiveFloat = 1.0,
    output_radius: PositiveFloat = 1.5,
    weighting: Literal["none", "half_cos", "bump", "quadr", "quartic", "octic"] = "half_cos",
    plain: bool = False,
) -> nn.Module:
    """An FNO on a latent grid of `latent` nodes along each axis. Radii count in its cells."""
    assert task.points
    dimension = task.dimension
    if dimension > len(MOST_NODES):
        raise Unsupported("1-D to 3-D only")
    if min(input_radius, output_radius) < (least := round(dimension**0.5 / 2 + 0.01, 2)):
        raise InputError(
            f"gino's radii must be at least {least} cells in {dimension}-D, "
            "or some points would have no node in reach"
        )
    if latent == 1:
        raise InputError("gino's latent grid needs at least 2 nodes along each axis")
    most = MOST_NODES[dimension - 1]
    latent = latent or (
        min(max(*task.grid, 2), most) if task.has_grid else max(lattice_for(task.points, 2, most))
    )
    # κ multiplies the inputs, so it takes channels of ones to show the geometry by itself.
    ones = GEOMETRY_CHANNELS if task.points.sharing != "shared" or not task.in_channels else 0
    library = GINO(
        task.in_channels + ones,
        task.out_channels,
        fno_in_channels=task.in_channels + ones,
        gno_coord_dim=dimension,
        in_gno_radius=input_radius,
        out_gno_radius=output_radius,
        gno_weighting_function=None if weighting == "none" else weighting,
        gno_embed_channels=frequencies,
        in_gno_channel_mlp_hidden_layers=[min(80, kernel_width)] * 3,
        out_gno_channel_mlp_hidden_layers=[kernel_width, math.ceil(kernel_width / 2)],
        gno_use_open3d=False,
        gno_use_torch_scatter=False,
        fno_n_modes=(modes,) * dimension,
        fno_hidden_channels=width,
        fno_n_layers=layers,
        fno_conv_module=MendedSpectralConv,
    )
    form = LatentGridOperator if plain else FactoredLatentGridOperator
    model = form(task, library, (latent,) * dimension, ones)
    model.table_notes = (
        f"Its latent grid has {latent} nodes along each axis, and is given no signed distance.",
        *size_notes(
            LIBRARY_SIZES,
            width=width,
            modes=modes,
            layers=layers,
            kernel_width=kernel_width,
            frequencies=frequencies,
        ),
    )
    return model
