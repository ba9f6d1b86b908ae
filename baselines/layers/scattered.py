"""Fields on scattered points, for operators that must not depend on their order or number.

Places are (batch, points, dimension), with each axis scaled so that the training data spans [0, 1].
"""

import math
from functools import reduce
from itertools import product

import torch
from torch import Tensor

from opbench.core.domain import Bounds, Points

from .network import Shape, constant

# The mean number of points in a cell of the lattice on which their density is estimated.
POINTS_PER_CELL = 4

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

    It is one over their density, so that a sum weighted by it is an integral over the domain,
    however many points there are and wherever they crowd.
    """
    lattice = Interpolation(places, lattice_for(domain, POINTS_PER_CELL))
    return 1 / lattice.at_places(lattice.density(torch.ones_like(places[..., :1])))


def means_from(integrals: Tensor, covered: Tensor) -> Tensor:
    """Local means, from local integrals and the share of each neighbourhood that is domain.

    They fade to zero where that share is under a half, so that a hole shows without a jump.
    """
    return integrals / covered.clamp(min=0.5)


def lattice_readings(inputs: Tensor, places: Tensor, domain: Points, shape: Shape) -> Tensor:
    """Read the points on a lattice: (batch, channels, points) to (batch, channels + 1, nodes).

    A node holds each channel's local mean, and last the share of its surroundings that is domain.
    """
    volumes = volumes_of(places, domain)
    found = Interpolation(places, shape).density(torch.cat([inputs.mT * volumes, volumes], 2))
    integrals, covered = found.tensor_split([inputs.shape[1]], 2)
    return torch.cat([means_from(integrals, covered), covered], 2).mT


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
