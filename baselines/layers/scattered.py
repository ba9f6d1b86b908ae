"""Fields on scattered points, for operators that must not depend on their order or number.

Places are (batch, points, dimension), with each axis scaled so that the training data spans [0, 1].
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from opbench.core.domain import Bounds, Points

from .network import Shape, constant

# The quantiles that describe the points along an axis. Fewer would be smoother, but the points
# that share an interval with a far one are squeezed together.
QUANTILES = 129
# An axis is left as it is if spreading it would move no point by more than this share of it.
EVEN_ENOUGH = 0.1
WARP_NOTE = "Its coordinates are stretched so that the training points lie evenly along each axis."

# What `fit_training_rows` is given. Each sample is (channels, points).
Samples = Tensor | list[Tensor]


def unit_places(points: Tensor, domain: Points) -> Tensor:
    """Scale (batch, dimension, points) from the task's coordinates to places in the unit cube."""
    low, side = constant(_box, domain.bounds, like=points)
    return (points.mT - low) / side


def _box(bounds: Bounds) -> Tensor:
    low, high = torch.tensor(bounds, dtype=torch.float64).T
    return torch.stack([low, torch.where(high > low, high - low, 1)])


def lattice_for(domain: Points, per_cell: float, most: float = math.inf) -> Shape:
    """A lattice with about `per_cell` training points in a cell, and up to `most` nodes an axis.

    An axis along which the points do not vary gets one cell.
    """
    varies = [high > low for low, high in domain.bounds]
    cells = round((domain.count / per_cell) ** (1 / max(sum(varies), 1)))
    return tuple(int(max(min(cells + 1, most), 2)) if varying else 2 for varying in varies)


def block_of_nodes(first: Tensor, span: int, shape: Shape) -> tuple[Tensor, Tensor]:
    """The span ** dimension lattice nodes that start at each node `first`, (..., dimension).

    Gives their positions (..., nodes, dimension), and their flat indices (..., nodes). A node
    beyond the lattice has the index of the nearest one in it.
    """
    nodes = first[..., None, :] + constant(_steps, span, len(shape), like=first)
    within = nodes.clamp(min=0).minimum(cells_of(shape, first)).long()
    return nodes, (within * constant(_strides, shape, like=first)).sum(-1)


def cells_of(shape: Shape, like: Tensor) -> Tensor:
    return constant(_sizes, shape, like=like) - 1


def _sizes(shape: Shape) -> Tensor:
    return torch.tensor(shape, dtype=torch.float64)


def _steps(span: int, dimension: int) -> Tensor:
    return torch.tensor(list(product(range(span), repeat=dimension)), dtype=torch.float64)


def _strides(shape: Shape) -> Tensor:
    return torch.tensor([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _node_volumes(shape: Shape) -> Tensor:
    """The trapezoidal rule's weights, (nodes, 1)."""
    volumes = torch.ones(1, dtype=torch.float64)
    for size in shape:
        along = torch.ones(size, dtype=torch.float64)
        along[[0, -1]] = 0.5
        volumes = torch.kron(volumes, along / (size - 1))
    return volumes[:, None]


class Interpolation:
    """Multilinear interpolation from a lattice over the unit cube to the places, and its transpose.

    A place outside the cube counts as the nearest one in it.
    """

    def __init__(self, places: Tensor, shape: Shape) -> None:
        self.shape = shape
        cells = cells_of(shape, places)
        position = places.clamp(0, 1) * cells
        nodes, indices = block_of_nodes(position.floor().minimum(cells - 1), 2, shape)
        # Both (batch, points, corners).
        self.indices = indices
        # Not `prod`, whose gradient reads back to the host. A rollout's places can have one.
        self.shares = reduce(torch.mul, (1 - (nodes - position[:, :, None]).abs()).unbind(-1))

    def at_places(self, at_nodes: Tensor) -> Tensor:
        """Interpolate (batch, nodes, channels) to (batch, points, channels)."""
        corners = at_nodes.take_along_dim(self.indices.flatten(1)[..., None], 1)
        return (corners.unflatten(1, self.shares.shape[1:]) * self.shares[..., None]).sum(2)

    def density(self, amounts: Tensor) -> Tensor:
        """Spread amounts at the places, (batch, points, channels), to a density at the nodes."""
        parts = (amounts[:, :, None] * self.shares[..., None]).flatten(1, 2)
        totals = parts.new_zeros(len(parts), math.prod(self.shape), parts.shape[2])
        totals = totals.scatter_add(1, self.indices.flatten(1)[..., None].expand_as(parts), parts)
        return totals / constant(_node_volumes, self.shape, like=self.shares)

    def matrix(self) -> Tensor:
        """The interpolation as a dense matrix, (batch, points, nodes), for a small lattice."""
        empty = self.shares.new_zeros(*self.shares.shape[:2], math.prod(self.shape))
        return empty.scatter(2, self.indices, self.shares)


def volumes_of(places: Tensor, domain: Points) -> Tensor:
    """The share of the unit cube that each point stands for: (batch, points, 1).

    Each node of a fine lattice shares its volume among the points within two cells, the nearest
    getting most. So a sum weighted by it is an integral over the domain and a margin round it,
    both the same on every finer mesh. One over the points' density would not do: a boundary's
    points then weigh by their number, so that a hole seems to grow as the mesh is refined.
    """
    # Three or four training points are in a node's reach. A coarser sample needs a longer one.
    domain = replace(domain, count=min(domain.count, math.ceil(1.25 * places.shape[1])))
    shape = lattice_for(domain, max(4.0 ** (1 - domain.dimension), 1 / 8))
    cells = cells_of(shape, places)
    position = places.clamp(0, 1) * cells
    nodes, indices = block_of_nodes(position.floor() - 1, 4, shape)
    claims = (1 - (nodes - position[:, :, None]).norm(dim=3) / 2).relu().square()
    claims = claims * (nodes == nodes.clamp(min=0).minimum(cells)).all(3)
    totals = claims.new_zeros(len(claims), math.prod(shape))
    totals = totals.scatter_add(1, indices.flatten(1), claims.flatten(1))
    # A node that is barely in reach gives only a part, so that volumes vary without a jump.
    rates = constant(_node_volumes, shape, like=claims).T / totals.clamp(min=0.16)
    return (claims * rates.gather(1, indices.flatten(1)).view_as(claims)).sum(2, keepdim=True)


def means_from(integrals: Tensor, covered: Tensor) -> Tensor:
    """Local means, from local integrals and the share of each neighbourhood that is domain.

    They fade to zero where that share is under a half, so that a hole shows without a jump.
    """
    return integrals / covered.clamp(min=0.5)


class Chart(nn.Module):
    """Maps points to places in the unit cube, where the training points lie evenly along each axis.

    So a lattice, a radius or a draw in that cube follows the points' density, and a far field
    cannot put a whole body into one cell. Once fitted, the map is the same for all samples.
    """

    # The quantiles and how far each moves, (2, dimension, QUANTILES). It is empty if none moves,
    # and None with weights of release 0.2.0 that were trained with its volumes.
    warp: Tensor | None

    def __init__(self, domain: Points, *, weighs: bool = True) -> None:
        """`weighs` tells whether its operator asks for volumes."""
        super().__init__()
        self.domain, self.weighs = domain, weighs
        self.register_buffer("warp", torch.zeros(0))

    @property
    def is_warped(self) -> bool:
        return self.warp is not None and self.warp.numel() > 0

    def fit(self, points: Samples) -> None:
        points = points[:1] if self.domain.sharing == "shared" else points
        each = [_quantiles(unit_places(sample[None], self.domain)[0].T) for sample in points]
        knots = _quantiles(torch.cat(each, 1))
        # Equal knots, as on a straight boundary, share their mean rank.
        ranks = torch.searchsorted(knots, knots) + torch.searchsorted(knots, knots, right=True)
        levels = _spanning(ranks.to(knots.dtype))
        uneven = (levels - _spanning(knots)).abs().amax(1, keepdim=True) > EVEN_ENOUGH
        warp = torch.stack([knots, (levels - knots) * uneven]) if uneven.any() else torch.zeros(0)
        self.warp = warp if self.warp is None else warp.to(self.warp)

    def forward(self, points: Tensor) -> Tensor:
        """(batch, dimension, points) to places."""
        places = unit_places(points, self.domain)
        return places + self._shifts(places) if self.is_warped else places

    def in_bounds(self, points: Tensor) -> Tensor:
        """The same places in the task's own coordinates: (batch, dimension, points) to the same."""
        if not self.is_warped:
            return points
        low, side = constant(_box, self.domain.bounds, like=points)
        return (low + side * self(points)).mT

    def _shifts(self, places: Tensor) -> Tensor:
        """Interpolate the knots' shifts. A place beyond the knots moves with the last one."""
        assert self.warp is not None
        knots, shifts = self.warp.to(places)
        along = places.flatten(0, 1).T.contiguous()
        above = torch.searchsorted(knots, along.detach()).clamp(1, knots.shape[1] - 1)
        low, high = knots.gather(1, above - 1), knots.gather(1, above)
        share = ((along - low) / torch.where(high > low, high - low, 1)).clamp(0, 1)
        found = shifts.gather(1, above - 1).lerp(shifts.gather(1, above), share)
        return found.T.reshape(places.shape)

    def volumes(self, places: Tensor) -> Tensor:
        """Each point's volume, as in `volumes_of`. Weights of 0.2.0 had one over the density."""
        if self.warp is not None:
            return volumes_of(places, self.domain)
        lattice = Interpolation(places, lattice_for(self.domain, 4))
        return 1 / lattice.at_places(lattice.density(torch.ones_like(places[..., :1])))

    def readings(self, inputs: Tensor, places: Tensor, shape: Shape) -> Tensor:
        """Read the points on a lattice: (batch, channels, points) to (batch, channels + 1, nodes).

        A node holds each channel's local mean, and last how much of its surroundings is domain.
        """
        volumes = self.volumes(places)
        found = Interpolation(places, shape).density(torch.cat([inputs.mT * volumes, volumes], 2))
        integrals, covered = found.tensor_split([inputs.shape[1]], 2)
        return torch.cat([means_from(integrals, covered), covered], 2).mT

    def _save_to_state_dict(self, *arguments: Any) -> None:
        # An empty warp only tells the two kinds of volume apart.
        if self.weighs or self.is_warped:
            super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(self, state: dict, prefix: str, *rest: Any) -> None:
        if not self.weighs:
            state.setdefault(prefix + "warp", torch.zeros(0))
        saved, like = state.get(prefix + "warp"), self.warp
        if saved is None or like is None:
            self.warp = None if saved is None else saved.clone()
        elif saved.shape != like.shape:
            self.warp = like.new_empty(saved.shape)
        super()._load_from_state_dict(state, prefix, *rest)


def _quantiles(values: Tensor) -> Tensor:
    """Evenly spaced ranks of each row, from its least value to its greatest."""
    ranks = torch.arange(QUANTILES) * (values.shape[1] - 1) / (QUANTILES - 1)
    return values.sort().values[:, ranks.round().long().clamp(max=values.shape[1] - 1)].contiguous()


def _spanning(rising: Tensor) -> Tensor:
    """Each row, scaled to run from zero to one. A constant row becomes zero."""
    return (rising - rising[:, :1]) / (rising[:, -1:] - rising[:, :1]).clamp(min=1e-30)


class Charted(nn.Module):
    """An operator that fits its `chart`, if it has one, to the training points."""

    chart: Chart
    table_notes: tuple[str, ...] = ()

    @property
    def fit_training_rows(self) -> Callable[[Samples, Samples, Samples], None] | None:
        """The hook that fits the chart, or None, which spares a copy of the data."""

        def fit(inputs: Samples, targets: Samples, points: Samples) -> None:
            self.chart.fit(points)
            if self.chart.is_warped and WARP_NOTE not in self.table_notes:
                self.table_notes += (WARP_NOTE,)

        return fit if hasattr(self, "chart") else None


def curve_order(places: Tensor, values: Tensor | None = None) -> Tensor:
    """Indices (batch, points) that sort the points along a Z-shaped space-filling curve.

    Their coordinates and then their `values`, (batch, points, channels), settle ties. So a sorted
    sample is the same in whatever order its points came.
    """
    dimension = places.shape[2]
    bits = torch.arange(30 // dimension, device=places.device)[:, None]
    whole = (places.clamp(0, 1) * 2 ** len(bits)).long().clamp(max=2 ** len(bits) - 1)
    shifts = dimension * bits + torch.arange(dimension, device=places.device)
    curve = (whole[:, :, None].bitwise_right_shift(bits) & 1).bitwise_left_shift(shifts).sum((2, 3))
    order = torch.arange(places.shape[1], device=places.device).expand_as(curve)
    for key in reversed([curve, *places.unbind(2), *(() if values is None else values.unbind(2))]):
        order = order.gather(1, key.gather(1, order).argsort(dim=1, stable=True))
    return order
