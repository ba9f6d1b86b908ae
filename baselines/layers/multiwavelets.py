"""Legendre multiwavelets: their filters, a step between two levels, and a fast 1-D transform."""

import math
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor
from torch.nn import functional

from .network import constant
from .products import long_product


def filter_bank(order: int) -> Tensor:
    """The orthogonal matrix [H₀ H₁; G₀ G₁], from two neighbours to their z and d: (2k, 2k)."""

    def polynomials(places: np.ndarray) -> np.ndarray:
        return legendre.legvander(2 * places - 1, order - 1) * np.sqrt(2 * np.arange(order) + 1)

    roots, weights = legendre.leggauss(order)
    places = (roots + 1) / 2
    weighted = polynomials(places) * weights[:, None] / 2
    smooth = np.hstack([polynomials((places + half) / 2).T @ weighted for half in (0, 1)])
    # QR with a positive diagonal is Gram–Schmidt, and stays orthogonal at any order.
    basis, triangle = np.linalg.qr(np.vstack([smooth / math.sqrt(2), np.eye(order, 2 * order)]).T)
    return torch.from_numpy((basis * np.copysign(1, triangle.diagonal())).T)


def coarsen(fine: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Split (batch, *grid, width) into its smooth part and its detail, on half the grid."""
    dimensions, width = fine.ndim - 2, fine.shape[-1]
    halves = [size // 2 for size in fine.shape[1:-1]]
    paired = [size for half in halves for size in (half, 2)]
    cells = fine.reshape(len(fine), *paired, -1, order**dimensions).movedim(*_children(dimensions))
    filters = constant(_product_filters, order, dimensions, like=fine)
    smooth, detail = (cells.flatten(-dimensions - 1) @ filters.T).chunk(2, dim=-1)
    return smooth.reshape(-1, *halves, width), detail.reshape(-1, *halves, width)


def refine(smooth: Tensor, detail: Tensor, order: int) -> Tensor:
    """The transpose of `coarsen`. In 1-D it is also the inverse."""
    dimensions = smooth.ndim - 2
    parts = [part.unflatten(-1, (-1, order**dimensions)) for part in (smooth, detail)]
    cells = torch.cat(parts, dim=-1) @ constant(_product_filters, order, dimensions, like=smooth)
    cells = cells.unflatten(-1, (*[2] * dimensions, -1)).movedim(*_children(dimensions)[::-1])
    return cells.reshape(len(smooth), *(2 * size for size in smooth.shape[1:-1]), -1)


def coarsen_plane(fine: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """`coarsen` in 2-D by convolutions of stride two, which need not gather each cell first."""
    groups = fine.shape[-1] // order**2
    smooth, detail = (
        functional.conv2d(fine.movedim(-1, 1), stencil, stride=2, groups=groups).movedim(1, -1)
        for stencil in constant(_stencils, order, groups, like=fine).movedim(-1, 2)
    )
    return smooth, detail


def _stencils(order: int, groups: int) -> Tensor:
    """The 2-D filters of each group: (z or d, width, 2, 2, order²)."""
    return _product_filters(order, 2).view(2, order**2, 2, 2, -1).repeat(1, groups, 1, 1, 1)


def _children(dimensions: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where `coarsen` moves the axes that count a cell's children from, and where to."""
    return tuple(range(2, 2 * dimensions + 1, 2)), tuple(range(-dimensions - 1, -1))


def _product_filters(order: int, dimensions: int) -> Tensor:
    """H ⊗ H above G ⊗ G, for each child in turn. The mixed products are dropped."""

    def side_by_side(pair: Tensor) -> Tensor:
        halves = [half.contiguous() for half in pair.chunk(2, dim=1)]
        return torch.hstack(
            [reduce(torch.kron, child) for child in product(halves, repeat=dimensions)]
        )

    return torch.vstack([side_by_side(pair) for pair in filter_bank(order).chunk(2)])


class Transform:
    """The linear map from a state to the low frequencies of z and d at every level.

    The filters commute with the DFT along the points, so d is never formed on the grid. Each
    frequency carries the square root of the inverse DFT's factor, which makes the way back the
    transpose of the way there: each is the other's gradient.
    """

    def __init__(self, lengths: tuple[int, ...], modes: int, like: Tensor) -> None:
        _, self.order, self.batch, self.groups = like.shape
        self.modes = modes
        self.lengths = lengths
        self.lowpass = constant(filter_bank, self.order, like=like)[: self.order]
        self.filters = constant(_spectral_filters, self.order, like=like)
        self.waves = [constant(_waves, length, modes, like=like) for length in lengths]
        self.columns = self.batch * self.groups

    def analyse(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(points, order, batch, groups) to the spectra of z and d, and the coarsest z.

        A spectrum is (modes, levels · batch, width, 2), and z is (length, order, batch · groups).
        """
        order, count = self.order, len(self.lengths)
        levels = hidden.new_empty(count, 2 * self.modes, 2 * order * self.columns)
        for length, waves, level in zip(self.lengths, self.waves, levels, strict=True):
            pairs = hidden.reshape(length, 2 * order, -1)
            long_product(waves, pairs.flatten(1), out=level)
            hidden = torch.bmm(self.lowpass.expand(length, -1, -1), pairs)
        stacked = levels.view(-1, 4 * order, self.columns)
        # Faster than a product that gives the last layout directly, with its few columns.
        both = torch.bmm(self.filters.expand(len(stacked), -1, -1), stacked)
        both = both.view(count, self.modes, 2, 2 * order, -1).permute(2, 1, 0, 4, 3).contiguous()
        smooth, detail = both.view(2, self.modes, -1, self.groups * order, 2)
        return smooth, detail, hidden

    def synthesise(self, smooth: Tensor, detail: Tensor, hidden: Tensor) -> Tensor:
        """The transpose of `analyse`."""
        order, count = self.order, len(self.lengths)
        parts = (part.reshape(self.modes, count, -1, 2 * order) for part in (smooth, detail))
        both = torch.cat([part.permute(1, 0, 3, 2) for part in parts], dim=2).flatten(0, 1)
        levels = torch.bmm(self.filters.T.contiguous().expand(len(both), -1, -1), both)
        levels, upward = levels.view(count, 2 * self.modes, -1), self.lowpass.T.contiguous()
        for length, waves, level in reversed([*zip(self.lengths, self.waves, levels, strict=True)]):
            finer = hidden.new_empty(2 * length, order, self.batch, self.groups)
            torch.mm(waves.T, level, out=finer.view(length, -1))
            finer.view(length, 2 * order, -1).baddbmm_(
                upward.expand(length, -1, -1), hidden.flatten(2)
            )
            hidden = finer
        return hidden


class Analyse(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, transform: Transform, hidden: Tensor) -> tuple[Tensor, ...]:
        context.transform = transform
        return transform.analyse(hidden)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.transform.synthesise(*gradients)


class Synthesise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, transform: Transform, *parts: Tensor) -> Tensor:
        context.transform = transform
        return transform.synthesise(*parts)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.transform.analyse(*gradients)


def existing_parts(length: int, modes: int) -> Tensor:
    """Ones for the real and imaginary parts that a real signal's spectrum has: (modes, 1, 2)."""
    twice = 2 * torch.arange(modes)
    return torch.stack([twice <= length, (twice > 0) & (twice < length)], dim=1)[:, None].double()


def _waves(length: int, modes: int) -> Tensor:
    """Orthonormal rows cos, −sin for each frequency, or zeros if none: (2 · modes, length)."""
    exists = existing_parts(length, modes).mT
    angles = torch.arange(modes).outer(torch.arange(length)).double() * (2 * math.pi / length)
    waves = torch.stack([angles.cos(), -angles.sin()], dim=1) * exists
    return (waves * (exists.sum(1, keepdim=True) / length).sqrt()).flatten(0, 1)


def _spectral_filters(order: int) -> Tensor:
    """The filter bank for real and imaginary parts together: (4 · order, 4 · order).

    It maps (part, pair of neighbours) to (H or G, polynomial, part).
    """
    parts = torch.eye(2, dtype=torch.float64)
    return torch.einsum("ij,pq->iqpj", filter_bank(order), parts).reshape(4 * order, -1)
