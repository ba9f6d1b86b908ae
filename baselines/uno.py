"""The U-shaped neural operator: `neuraloperator`'s model.

Of five Fourier layers, the second halves the grid and the fourth doubles it. The last two also read
the outputs of the first two.
"""

import io
import math
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import torch
from neuralop.layers.fno_block import FNOBlocks
from neuralop.layers.resample import resample
from neuralop.models import UNO
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import opbench

from .layers.blocks import FAST_FORM, lifted, matrix_of, projected
from .layers.fourier import LIBRARY_RECIPE, MendedSpectralConv, MovableGrid
from .layers.network import Shape, constant
from .layers.resampling import LONGEST_DENSE
from .layers.separable import along
from .layers.spectra import inverse_real_fft

CITATION = """@article{rahman2023uno,
  title = {{U-NO}: {U}-shaped Neural Operators},
  author = {Rahman, Md Ashiqur and Ross, Zachary E. and Azizzadenesheli, Kamyar},
  journal = {Transactions on Machine Learning Research},
  year = {2023}
}"""

SCALINGS = (1, 0.5, 1, 2, 1)


@opbench.declare(
    label="U-NO",
    citation=CITATION,
    version=2,
    recipe=LIBRARY_RECIPE,
    defaults_for={"3-D": {"width": 32, "n_modes": 8}, "quick": {"width": 32, "head_width": 64}},
    search={"width": (32, 64, 96), "n_modes": (8, 16, 32), "head_width": (64, 128, 256)},
    search_for={"3-D": {"width": (16, 32, 48), "n_modes": (4, 8, 16)}},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 64,
    n_modes: PositiveInt = 16,
    head_width: PositiveInt = 256,
    keep_signs: bool = True,
    plain: bool = False,
) -> nn.Module:
    """The U-shaped operator of Rahman et al. `n_modes` counts frequencies of both signs."""
    if width < 4:
        raise opbench.InputError(f"width should be at least 4, since it is halved twice: {width}")
    require_room(task.grid)
    dimensions = len(task.grid)
    convolution = SignedConv if keep_signs else RescalingConv
    # The library's constructor prints to standard output.
    with redirect_stdout(io.StringIO()):
        return (CheckedUNO if plain else FactoredUNO)(
            task.in_channels,
            task.out_channels,
            width,
            lifting_channels=head_width,
            projection_channels=head_width,
            n_layers=len(SCALINGS),
            uno_out_channels=[width // 2, width, width, width, width // 2],
            uno_n_modes=[[n_modes] * dimensions for _ in SCALINGS],
            uno_scalings=[[scaling] * dimensions for scaling in SCALINGS],
            positional_embedding=MovableGrid(task),
            channel_mlp_skip="linear",
            operator_block=partial(FNOBlocks, conv_module=convolution),
        )


def require_room(grid: Shape) -> None:
    """Refuse a grid that is too small to be halved."""
    if min(grid) < 4:
        raise opbench.Unsupported(f"needs 4 points along each axis, to halve it, not {min(grid)}")


class CheckedUNO(UNO):
    table_notes = ("The neuraloperator library's model with five layers, at sizes of our choice.",)

    def forward(self, x: Tensor) -> Tensor:
        require_room(tuple(x.shape[2:]))
        return super().forward(x)


class FactoredUNO(CheckedUNO):
    """The library's model and weights, evaluated with the channels last."""

    fast_form = FAST_FORM

    def forward(self, x: Tensor) -> Tensor:
        require_room(grid := tuple(x.shape[2:]))
        hidden = lifted(self.lifting, self.positional_embedding(x).movedim(1, -1))
        skips: dict[int, Tensor] = {}
        for index, block in enumerate(self.fno_blocks):
            if index in self.horizontal_skips_map:
                skip = skips[self.horizontal_skips_map[index]]
                hidden = torch.cat([hidden, _resampled(skip, hidden.shape[1:-1])], -1)
            hidden = _apply_block(block, hidden, grid if index == self.n_layers - 1 else None)
            if str(index) in self.horizontal_skips:
                across = matrix_of(self.horizontal_skips[str(index)].conv)
                skips[index] = functional.linear(hidden, across)
        return projected(self.projection, hidden)


def _apply_block(block: Any, hidden: Tensor, output_shape: Shape | None) -> Tensor:
    """B σ(A (Kv + RWv)) + RVv on (batch, *grid, width), where R resamples.

    No activation lies between A and K or W, so A is folded into both and halves their outputs. R
    commutes with the pointwise maps, so they act on the coarser grid.
    """
    conv, network = block.convs[0], block.channel_mlp[0]
    first, second = network.fcs
    grid = tuple(hidden.shape[1:-1])
    target = conv.target(grid, output_shape)
    coarse = _resampled(hidden, target) if math.prod(target) < math.prod(grid) else hidden

    def skip(weight: Tensor, bias: Tensor) -> Tensor:
        return _resampled(functional.linear(coarse, weight, bias), target).flatten(0, -3)

    narrow, factors = matrix_of(first), conv.factors(grid, conv.bias, target)
    lines = along(factors.analysis, hidden.flatten(0, -3), 1)
    terms = functional.linear(factors.mix(lines), narrow)
    bias = functional.linear(conv.bias.flatten(), narrow, first.bias)
    inner = skip(narrow @ matrix_of(block.fno_skips[0].conv), bias)
    inner = inner.baddbmm(factors.synthesis[:, :-1].expand(len(terms), -1, -1), terms)
    outer = skip(matrix_of(block.channel_mlp_skips[0].conv), second.bias).flatten(0, 1)
    outer = outer.addmm(network.non_linearity(inner).flatten(0, 1), matrix_of(second).T)
    return outer.view(len(hidden), *target, -1)


def _resampled(values: Tensor, target: Shape) -> Tensor:
    """The library's resampling, from (batch, *grid, width) to (batch, *target, width)."""
    grid = values.shape[1:-1]
    if grid == target:
        return values
    if len(grid) != 2 or max(*grid, *target) > LONGEST_DENSE:
        axes = list(range(2, values.ndim))
        return resample(values.movedim(-1, 1), 1.0, axes, target).movedim(1, -1).contiguous()
    for axis, (old, new) in enumerate(zip(grid, target, strict=True), start=1):
        values = along(constant(_bicubic, old, new, like=values), values, axis)
    return values


def _bicubic(old: int, new: int) -> Tensor:
    """What the library's 2-D resampling does along one axis: (new, old)."""
    return resample(torch.eye(old, dtype=torch.float64)[None, None], 1.0, [2, 3], (new, old))[0, 0]


class RescalingConv(MendedSpectralConv):
    """Changes the grid as the library does, by cutting or padding the end of the spectrum."""

    def forward(self, x: Tensor, output_shape: Shape | None = None) -> Tensor:
        grid = tuple(x.shape[2:])
        target = self.target(grid, output_shape)
        mixed = self.mixed_spectrum(x, self.laid_out_on(grid, target))
        return inverse_real_fft(mixed, target) + self.bias

    def transform(self, x: Tensor, output_shape: Shape | None = None) -> Tensor:
        """Resample a skip connection. The library would do so even if its grid stays the same."""
        target = self.target(tuple(x.shape[2:]), output_shape)
        return x if target == x.shape[2:] else super().transform(x, target)

    def target(self, grid: Shape, output_shape: Shape | None) -> Shape:
        scaled = zip(grid, self.resolution_scaling_factor, strict=True)
        return tuple(output_shape or (round(size * scaling) for size, scaling in scaled))


class SignedConv(RescalingConv):
    """Changes the grid without dropping or moving the negative frequencies at an axis's end."""

    def laid_out_on(self, grid: Shape, target: Shape) -> Shape:
        return target
