"""The multiwavelet operator with Legendre polynomials.

Channels form groups of polynomial coefficients. A block splits its input, level by level, into a
smooth part z and a detail d, and rebuilds it from U = A d + B z and V = C d, starting from T z at
the coarsest level. All levels share A, B and C. In 1-D they are Fourier convolutions. In 2-D only A
is, B and C are 3 × 3 convolutions, and each is followed by ReLU and an affine map.
"""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import opbench

from .layers.corners import CornerConvolution
from .layers.multiwavelets import (
    Analyse,
    Synthesise,
    Transform,
    coarsen,
    coarsen_plane,
    existing_parts,
    refine,
)
from .layers.network import Shape, constant, perceptron, require_dimensions, with_coordinates
from .layers.spectra import complex_product

CITATION = """@inproceedings{gupta2021multiwavelet,
  title = {Multiwavelet-based Operator Learning for Differential Equations},
  author = {Gupta, Gaurav and Xiao, Xiongye and Bogdan, Paul},
  booktitle = {Advances in Neural Information Processing Systems},
  volume = {34},
  year = {2021}
}"""

# T z at the coarsest level, and V and U at each level.
Mapped = tuple[Tensor, list[tuple[Tensor, Tensor]]]


@opbench.declare(
    label="MWT Leg",
    citation=CITATION,
    defaults_for={
        "2-D": {"groups": 4, "modes": 12, "blocks": 4},
        "quick 2-D": {"groups": 2, "modes": 6},
    },
    search={"groups": (8, 16, 32), "modes": (5, 10, 20), "blocks": (2, 3, 4)},
    search_for={"2-D": {"groups": (2, 4, 8), "modes": (6, 12, 16)}},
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
    require_dimensions(task, 2)
    level_lengths(task.grid, coarsest_level)
    if len(task.grid) == 2:
        planar = [PlanarBlock(order, groups, modes, coarsest_level, plain) for _ in range(blocks)]
        model = PlainMWT(task, planar, order, groups, head_width)
        model.fast_form = None if plain else MWT.fast_form
        return model
    stack = [LineBlock(order, groups, modes, coarsest_level) for _ in range(blocks)]
    return (PlainMWT if plain else MWT)(task, stack, order, groups, head_width)


def level_lengths(grid: Shape, coarsest_level: int) -> tuple[int, ...]:
    """The length of z and d along an axis at each level, finest first."""
    size, points = grid[0], " x ".join(map(str, grid))
    if len(set(grid)) > 1:
        raise opbench.Unsupported(f"needs a square grid, not {points} points")
    if size.bit_count() != 1:
        raise opbench.Unsupported(f"needs a power of two, not {points} points")
    if size <= 2**coarsest_level:
        raise opbench.Unsupported(f"needs more than {2**coarsest_level} points")
    return tuple(2**level for level in reversed(range(coarsest_level, size.bit_length() - 1)))


class Block(nn.Module):
    def __init__(self, order: int, coarsest_level: int) -> None:
        super().__init__()
        self.order = order
        self.coarsest_level = coarsest_level

    def forward(self, hidden: Tensor) -> Tensor:
        """Decompose, map each level and rebuild, on (batch, *grid, width)."""
        smooths, details = [], []
        for _ in level_lengths(hidden.shape[1:-1], self.coarsest_level):
            hidden, detail = self.coarsened(hidden)
            smooths.append(hidden)
            details.append(detail)
        hidden, updates = self.maps(smooths, details)
        for correction, detail in reversed(updates):
            hidden = refine(hidden + correction, detail, self.order)
        return hidden

    def coarsened(self, fine: Tensor) -> tuple[Tensor, Tensor]:
        return coarsen(fine, self.order)

    def maps(self, smooths: list[Tensor], details: list[Tensor]) -> Mapped:
        raise NotImplementedError


class PlanarBlock(Block):
    """A block in 2-D, where A is a Fourier convolution, and B and C are 3 × 3 convolutions."""

    def __init__(
        self, order: int, groups: int, modes: int, coarsest_level: int, plain: bool
    ) -> None:
        super().__init__(order, coarsest_level)
        self.plain = plain
        width = order**2 * groups
        self.fourier = CornerConvolution(width, modes)
        self.stencils = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in "BC")
        self.after: Any = nn.ModuleList(nn.Linear(width, width) for _ in "ABC")
        self.coarsest = nn.Linear(width, width)
        nn.init.xavier_normal_(self.coarsest.weight)

    def coarsened(self, fine: Tensor) -> tuple[Tensor, Tensor]:
        return (coarsen if self.plain else coarsen_plane)(fine, self.order)

    def maps(self, smooths: list[Tensor], details: list[Tensor]) -> Mapped:
        spectral = map(self.fourier, details) if self.plain else self.fourier.on_all(details)
        updates = []
        for mixed, *parts in zip(spectral, smooths, details, strict=True):
            local = [
                stencil(part.movedim(-1, 1)).movedim(1, -1)
                for stencil, part in zip(self.stencils, parts, strict=True)
            ]
            a, b, c = (
                after(term.relu()) for after, term in zip(self.after, [mixed, *local], strict=True)
            )
            updates.append((c, a + b))
        return self.coarsest(smooths[-1]), updates


class LineBlock(Block):
    """A block in 1-D, where A, B and C are Fourier convolutions.

    Their weights are (frequency, input, output, real and imaginary part).
    """

    def __init__(self, order: int, groups: int, modes: int, coarsest_level: int) -> None:
        super().__init__(order, coarsest_level)
        self.modes = modes
        width = order * groups
        self.detail_to_detail = nn.Parameter(torch.rand(modes, width, width, 2) / width**2)
        self.smooth_to_detail = nn.Parameter(torch.rand(modes, width, width, 2) / width**2)
        self.detail_to_smooth = nn.Parameter(torch.rand(modes, width, width, 2) / width**2)
        self.coarsest = nn.Linear(order, order)

    def maps(self, smooths: list[Tensor], details: list[Tensor]) -> Mapped:
        updates = [
            (
                convolve(detail, self.detail_to_smooth),
                convolve(detail, self.detail_to_detail) + convolve(smooth, self.smooth_to_detail),
            )
            for smooth, detail in zip(smooths, details, strict=True)
        ]
        return self.coarsest(smooths[-1].unflatten(2, (-1, self.order))).flatten(2), updates

    def all_levels_at_once(self, hidden: Tensor) -> Tensor:
        """The block on (points, order, batch, groups), with one product each for A, B and C."""
        lengths = level_lengths((len(hidden),), self.coarsest_level)
        # These real products stand for complex ones, which autocast leaves at full precision.
        with torch.autocast("cuda" if hidden.is_cuda else "cpu", enabled=False):
            return self._transformed(hidden.to(self.detail_to_detail.dtype), lengths)

    def _transformed(self, hidden: Tensor, lengths: Any) -> Tensor:
        transform = Transform(lengths, self.modes, hidden)
        smooth, detail, coarsest = Analyse.apply(transform, hidden)
        new_smooth = complex_product(detail, self.detail_to_smooth)
        new_detail = complex_product(detail, self.detail_to_detail)
        new_detail = new_detail + complex_product(smooth, self.smooth_to_detail)
        return Synthesise.apply(transform, new_smooth, new_detail, self.coarsest(coarsest.mT).mT)


def convolve(values: Tensor, weight: Tensor) -> Tensor:
    """A Fourier convolution along the points of (batch, points, width)."""
    length = values.shape[1]
    kept = min(len(weight), length // 2 + 1)
    spectrum = torch.fft.rfft(values, dim=1)[:, :kept]
    mixed = torch.einsum("bfi,fio->bfo", spectrum, torch.view_as_complex(weight[:kept]))
    # cuFFT does not ignore an imaginary part at zero or Nyquist frequency, as the CPU does.
    mixed = torch.view_as_real(mixed) * constant(existing_parts, length, kept, like=values)
    return torch.fft.irfft(torch.view_as_complex(mixed), n=length, dim=1)


class PlainMWT(nn.Module):
    """Lift a (in 2-D, with x), apply the blocks with ReLU between them, and end with a head."""

    fast_form: str | None = None

    def __init__(
        self, task: opbench.Task, blocks: Sequence[Block], order: int, groups: int, head_width: int
    ) -> None:
        super().__init__()
        self.order = order
        self.groups = groups
        self.task = task
        self.planar = len(task.grid) == 2
        width = groups * order ** len(task.grid)
        self.lift = nn.Linear(task.in_channels + (2 if self.planar else 0), width)
        self.blocks: Any = nn.ModuleList(blocks)
        self.head = perceptron([width, head_width, task.out_channels])
        for layer in self.head:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        features = with_coordinates(inputs, self.task) if self.planar else inputs.mT
        return self.on_features(features.unflatten(1, inputs.shape[2:])).movedim(-1, 1)

    def on_features(self, features: Tensor) -> Tensor:
        """The network, from (batch, *grid, features) to (batch, *grid, out_channels)."""
        hidden = self.lift(features)
        for index, block in enumerate(self.blocks):
            hidden = block(hidden.relu() if index else hidden)
        return self.head(hidden)


class MWT(PlainMWT):
    """The fast 1-D form. Its state is (points, order, batch, groups), so no level needs a copy."""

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
        flat = hidden.transpose(1, 2).reshape(-1, len(channels))
        flat = functional.linear(flat, first.weight.index_select(1, channels), first.bias)
        return second(flat.relu_()).unflatten(0, (len(hidden), -1)).permute(1, 2, 0)


def _by_order(order: int, groups: int) -> Tensor:
    """The channels, listed by polynomial and then by group."""
    return torch.arange(groups * order).view(groups, order).T.flatten()
