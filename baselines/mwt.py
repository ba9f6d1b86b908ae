"""The multiwavelet operator with Legendre polynomials.

Channels form groups of `order` polynomial coefficients. A block splits its input, level by level,
into a smooth part z and a detail d, and rebuilds it from U = A d + B z and V = C d, starting from
T z at the coarsest level. A, B and C are Fourier convolutions, shared by all levels.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.polynomial import legendre
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import opbench

from .layers.network import constant, perceptron, require_one_dimension, to_points

CITATION = """@inproceedings{gupta2021multiwavelet,
  title = {Multiwavelet-based Operator Learning for Differential Equations},
  author = {Gupta, Gaurav and Xiao, Xiongye and Bogdan, Paul},
  booktitle = {Advances in Neural Information Processing Systems},
  volume = {34},
  year = {2021}
}"""


@opbench.declare(
    label="MWT Leg",
    citation=CITATION,
    search={"groups": (8, 16, 32), "modes": (5, 10, 20), "blocks": (2, 3, 4)},
    size_option="groups",
)
def build(
    task: opbench.Task,
    *,
    order: PositiveInt = 4,
    groups: PositiveInt = 16,
    modes: PositiveInt = 10,
    coarsest_level: NonNegativeInt = 0,
    blocks: PositiveInt = 2,
    head_width: PositiveInt = 128,
    plain: bool = False,
) -> nn.Module:
    """The multiwavelet operator of Gupta, Xiao and Bogdan, with Legendre polynomials."""
    require_one_dimension(task)
    level_lengths(task.grid[0], coarsest_level)
    stack = [Block(order, groups, modes, coarsest_level) for _ in range(blocks)]
    return (PlainMWT if plain else MWT)(task, stack, order, groups, head_width)


def level_lengths(size: int, coarsest_level: int) -> tuple[int, ...]:
    """The length of z and d at each level, finest first."""
    if size.bit_count() != 1:
        raise opbench.Unsupported(f"needs a power of two, not {size} points")
    if size <= 2**coarsest_level:
        raise opbench.Unsupported(f"needs more than {2**coarsest_level} points")
    return tuple(2**level for level in reversed(range(coarsest_level, size.bit_length() - 1)))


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


class Block(nn.Module):
    """The weights of A, B and C are (frequency, input, output, real and imaginary part)."""

    def __init__(self, order: int, groups: int, modes: int, coarsest_level: int) -> None:
        super().__init__()
        self.order = order
        self.modes = modes
        self.coarsest_level = coarsest_level
        width = order * groups
        self.detail_to_detail = nn.Parameter(torch.rand(modes, width, width, 2) / width**2)
        self.smooth_to_detail = nn.Parameter(torch.rand(modes, width, width, 2) / width**2)
        self.detail_to_smooth = nn.Parameter(torch.rand(modes, width, width, 2) / width**2)
        self.coarsest = nn.Linear(order, order)

    def forward(self, hidden: Tensor) -> Tensor:
        """Level by level, on (batch, points, width)."""
        filters = constant(filter_bank, self.order, like=hidden)
        smooth = hidden.unflatten(2, (-1, self.order))
        updates = []
        for _ in level_lengths(hidden.shape[1], self.coarsest_level):
            pairs = torch.cat(smooth.unflatten(1, (-1, 2)).unbind(2), dim=-1)
            smooth, detail = (pairs @ filters.T).chunk(2, dim=-1)
            new_detail = convolve(detail, self.detail_to_detail)
            new_detail = new_detail + convolve(smooth, self.smooth_to_detail)
            updates.append((convolve(detail, self.detail_to_smooth), new_detail))
        smooth = self.coarsest(smooth)
        for correction, detail in reversed(updates):
            pairs = torch.cat([smooth + correction, detail], dim=-1) @ filters
            smooth = torch.stack(pairs.chunk(2, dim=-1), dim=2).flatten(1, 2)
        return smooth.flatten(2)

    def all_levels_at_once(self, hidden: Tensor) -> Tensor:
        """The same map on (points, order, batch, groups), with one product each for A, B and C."""
        lengths = level_lengths(len(hidden), self.coarsest_level)
        # Its products are complex, so they have no lower precision.
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            return self._transformed(hidden.to(self.detail_to_detail.dtype), lengths)

    def _transformed(self, hidden: Tensor, lengths: Any) -> Tensor:
        transform = Transform(lengths, self.modes, hidden)
        *spectra, coarsest = _Analyse.apply(transform, hidden)
        smooth, detail = map(torch.view_as_complex, spectra)
        new_smooth = detail @ torch.view_as_complex(self.detail_to_smooth)
        new_detail = detail @ torch.view_as_complex(self.detail_to_detail)
        new_detail = new_detail.baddbmm_(smooth, torch.view_as_complex(self.smooth_to_detail))
        return _Synthesise.apply(
            transform,
            torch.view_as_real(new_smooth),
            torch.view_as_real(new_detail),
            self.coarsest(coarsest.mT).mT,
        )


def convolve(values: Tensor, weight: Tensor) -> Tensor:
    """A Fourier convolution along the points of (batch, points, groups, order)."""
    length = values.shape[1]
    kept = min(len(weight), length // 2 + 1)
    spectrum = torch.fft.rfft(values.flatten(2), dim=1)[:, :kept]
    mixed = torch.einsum("bfi,fio->bfo", spectrum, torch.view_as_complex(weight[:kept]))
    # cuFFT does not ignore an imaginary part at zero or Nyquist frequency, as the CPU does.
    mixed = torch.view_as_real(mixed) * constant(_existing_parts, length, kept, like=values)
    return torch.fft.irfft(torch.view_as_complex(mixed), n=length, dim=1).reshape(values.shape)


class PlainMWT(nn.Module):
    """Lift a alone, apply the blocks with ReLU between them, and end with a pointwise head."""

    fast_form: str | None = None

    def __init__(
        self, task: opbench.Task, blocks: list[Block], order: int, groups: int, head_width: int
    ) -> None:
        super().__init__()
        self.order = order
        self.groups = groups
        self.lift = nn.Linear(task.in_channels, order * groups)
        self.blocks: Any = nn.ModuleList(blocks)
        self.head = perceptron([order * groups, head_width, task.out_channels])
        for layer in self.head:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.lift(to_points(inputs))
        for index, block in enumerate(self.blocks):
            hidden = block(hidden.relu() if index else hidden)
        return self.head(hidden).mT


class MWT(PlainMWT):
    """Holds its state as (points, order, batch, groups), where no level needs a copy."""

    fast_form = "truncated DFT matrices, all levels mixed at once"

    def forward(self, inputs: Tensor) -> Tensor:
        channels = constant(_by_order, self.order, self.groups, like=inputs)
        hidden = functional.linear(
            inputs.permute(2, 0, 1).contiguous(),
            self.lift.weight.index_select(0, channels),
            self.lift.bias.index_select(0, channels),
        )
        hidden = hidden.unflatten(2, (self.order, self.groups)).transpose(1, 2).contiguous()
        for index, block in enumerate(self.blocks):
            hidden = block.all_levels_at_once(hidden.relu_() if index else hidden)
        head: Any = self.head
        first, _, second = head
        rows = hidden.transpose(1, 2).reshape(-1, len(channels))
        rows = functional.linear(rows, first.weight.index_select(1, channels), first.bias)
        return second(rows.relu_()).unflatten(0, (len(hidden), -1)).permute(1, 2, 0)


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
        self.waves = [constant(_waves, length, modes, like=like) for length in lengths]
        self.lowpass = constant(filter_bank, self.order, like=like)[: self.order]
        self.filters = constant(_spectral_filters, self.order, like=like)

    def analyse(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(points, order, batch, groups) to the spectra of z and d, and the coarsest z.

        A spectrum is (modes, levels · batch, width, 2), and z is (length, order, batch · groups).
        """
        levels = []
        for length, waves in zip(self.lengths, self.waves, strict=True):
            pairs = hidden.reshape(length, 2 * self.order, -1)
            levels.append((waves @ pairs.flatten(1)).view(self.modes, -1))
            hidden = torch.bmm(self.lowpass.expand(length, -1, -1), pairs)
        stacked = torch.stack(levels, dim=1).view(-1, 4 * self.order, self.batch * self.groups)
        shape = (self.modes, -1, self.groups * self.order, 2)
        smooth, detail = (
            # Faster than a product that gives this layout directly, with its few columns.
            torch.bmm(filters.T.expand(len(stacked), -1, -1), stacked).mT.contiguous().view(shape)
            for filters in self.filters
        )
        return smooth, detail, hidden

    def synthesise(self, smooth: Tensor, detail: Tensor, hidden: Tensor) -> Tensor:
        """The transpose of `analyse`."""
        count = self.modes * len(self.lengths)
        to_smooth, to_detail = self.filters[:, None].expand(-1, count, -1, -1)
        stacked = torch.bmm(to_smooth, smooth.reshape(count, -1, 2 * self.order).mT)
        stacked.baddbmm_(to_detail, detail.reshape(count, -1, 2 * self.order).mT)
        levels = stacked.view(self.modes, len(self.lengths), -1).unbind(1)
        for length, waves, level in reversed([*zip(self.lengths, self.waves, levels, strict=True)]):
            finer = hidden.new_empty(2 * length, self.order, self.batch, self.groups)
            torch.mm(waves.T, level.reshape(2 * self.modes, -1), out=finer.view(length, -1))
            finer.view(length, 2 * self.order, -1).baddbmm_(
                self.lowpass.T.expand(length, -1, -1), hidden.flatten(2)
            )
            hidden = finer
        return hidden


class _Analyse(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, transform: Transform, hidden: Tensor) -> tuple[Tensor, ...]:
        context.transform = transform
        return transform.analyse(hidden)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, context.transform.synthesise(*gradients)


class _Synthesise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, transform: Transform, *parts: Tensor) -> Tensor:
        context.transform = transform
        return transform.synthesise(*parts)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.transform.analyse(*gradients)


def _by_order(order: int, groups: int) -> Tensor:
    """The channels, listed by polynomial and then by group."""
    return torch.arange(groups * order).view(groups, order).T.flatten()


def _existing_parts(length: int, modes: int) -> Tensor:
    """Ones for the real and imaginary parts that a real signal's spectrum has: (modes, 1, 2)."""
    twice = 2 * torch.arange(modes)
    return torch.stack([twice <= length, (twice > 0) & (twice < length)], dim=1)[:, None].double()


def _waves(length: int, modes: int) -> Tensor:
    """Orthonormal rows cos, −sin for each frequency, or zeros if none: (2 · modes, length)."""
    exists = _existing_parts(length, modes).mT
    angles = torch.arange(modes).outer(torch.arange(length)).double() * (2 * math.pi / length)
    waves = torch.stack([angles.cos(), -angles.sin()], dim=1) * exists
    return (waves * (exists.sum(1, keepdim=True) / length).sqrt()).flatten(0, 1)


def _spectral_filters(order: int) -> Tensor:
    """H and G, from (part, pair of neighbours) to (polynomial, part): (2, 4 · order, 2 · order)."""
    filters = filter_bank(order).unflatten(0, (2, order))
    parts = torch.eye(2, dtype=torch.float64)
    return torch.einsum("hij,pq->hpjiq", filters, parts).reshape(2, 4 * order, 2 * order)
