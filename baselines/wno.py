"""The wavelet neural operator: Kv = inverse transform of R · (wavelet transform of v).

R gives each coefficient of the coarsest bands, two in 1-D and four in 2-D, its own width × width
matrix. The authors' version 1 keeps the finer details as they are, and version 2 zeroes them.
Unlike theirs, the gradient here is exact near the ends of the grid.
"""

import math
from typing import Literal

import pywt
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import opbench

from .layers.factored import FactoredNetwork, Factors, apply_head, apply_layers, with_ones
from .layers.network import (
    Activation,
    KernelNetwork,
    Shape,
    constant,
    require_dimensions,
    to_fields,
    to_points,
    with_coordinates,
)
from .layers.separable import along, cropped_to, padded_to
from .layers.wavelets import analysis_matrix, band_lengths, merge, split, synthesis_matrix

CITATION = """@article{tripura2023wavelet,
  title = {Wavelet Neural Operator for solving parametric partial differential equations in
           computational mechanics problems},
  author = {Tripura, Tapas and Chakraborty, Souvik},
  journal = {Computer Methods in Applied Mechanics and Engineering},
  volume = {404},
  pages = {115783},
  year = {2023}
}"""

# By dimension: the authors' depth, and the points along an axis of the grid that they chose it for.
AUTHORS_LEVELS = {1: (8, 1024), 2: (4, 85)}


@opbench.declare(
    label="WNO",
    citation=CITATION,
    defaults_for={
        "2-D": {"wavelet": "db4", "head_width": 192},
        "quick 2-D": {"width": 32, "head_width": 64},
    },
    search={"width": (32, 64, 128), "level": (3, 5, 8), "wavelet": ("db4", "db6", "sym8")},
    search_for={"2-D": {"width": (32, 64, 96), "level": (3, 4, 5)}},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 64,
    layers: PositiveInt = 4,
    head_width: PositiveInt = 128,
    wavelet: str = "db6",
    level: PositiveInt | Literal["auto"] = "auto",
    fine_details: Literal["keep", "zero"] = "keep",
    activation: Activation = "gelu",
    plain: bool = False,
) -> nn.Module:
    """The wavelet neural operator of Tripura and Chakraborty."""
    if wavelet not in pywt.wavelist(kind="discrete"):
        raise opbench.InputError(
            f"wavelet must be one of PyWavelets' discrete wavelets, such as db6; got {wavelet!r}"
        )
    require_dimensions(task, 2)
    depth = level_for(task.grid) if level == "auto" else level
    kernels = [
        WaveletKernel(even(task.grid), width, wavelet, depth, keeps_details=fine_details == "keep")
        for _ in range(layers)
    ]
    model = (PlainWNO if plain else WNO)(
        task,
        kernels,
        width=width,
        head_width=head_width,
        activation=activation,
        head_activation="gelu",
    )
    if level == "auto":
        levels, points = AUTHORS_LEVELS[len(task.grid)]
        model.table_notes = (
            f"Its depth follows the grid: the authors' {levels} levels at {points} points an axis, "
            "and one more for each doubling.",
        )
    return model


def level_for(grid: Shape) -> int:
    """The depth at which a coarsest wavelet spans the same share of the domain as the authors'.

    K mixes no two coefficients, so with too few levels it cannot see far enough. With too many it
    has too few coefficients inside the domain.
    """
    level, points = AUTHORS_LEVELS[len(grid)]
    return max(level + round(math.log2(math.prod(grid) ** (1 / len(grid)) / points)), 1)


def even(grid: Shape) -> Shape:
    """The grid after the lift. In 2-D, an odd axis is padded with one zero at its far end."""
    return grid if len(grid) == 1 else tuple(size + size % 2 for size in grid)


class PlainWNO(KernelNetwork):
    fast_form: str | None = None
    table_notes: tuple[str, ...] = ()

    def forward(self, inputs: Tensor) -> Tensor:
        grid, trained = tuple(inputs.shape[2:]), self.task.grid
        if grid != trained and (even(grid), even(trained)) != (grid, trained):
            raise no_match(trained, grid)
        features = with_coordinates(inputs, self.task).unflatten(1, grid)
        return to_fields(self.on_features(features, grid), grid)

    def on_features(self, features: Tensor, grid: Shape) -> Tensor:
        """The network, from (batch, *grid, features) to (batch, points, out_channels)."""
        hidden = padded_to(self.lift(features), even(grid)).flatten(1, -2)
        hidden = self.through_kernels(hidden, even(grid)).unflatten(1, even(grid))
        return self.head(cropped_to(hidden, grid).flatten(1, -2))


class WNO(PlainWNO, FactoredNetwork):
    """The fast form. Each line of the grid passes through the layers as one entry of the batch."""

    fast_form = "precomputed wavelet matrices"

    def on_features(self, features: Tensor, grid: Shape) -> Tensor:
        padded, bias = even(grid), self.lift.bias[:, None]
        lift = [self.lift.weight, bias]
        if padded != grid:
            # The lift's bias gets a channel of its own, which is zero in the padding.
            features = padded_to(with_ones(features), padded)
            lift.append(torch.zeros_like(bias))
        layers = self.layers_on(padded, features)
        hidden = apply_layers(features.flatten(0, -3), torch.cat(lift, dim=1), layers)
        if len(grid) > 1:
            hidden = cropped_to(hidden.unflatten(0, (-1, *padded[:-1])), grid).flatten(1, -2)
        return apply_head(hidden, *self.head)


class WaveletKernel(nn.Module):
    """K, whose `weight` is (coefficient, input, output), with each axis's low band first."""

    def __init__(
        self, grid: Shape, width: int, wavelet: str, level: int, *, keeps_details: bool
    ) -> None:
        super().__init__()
        self.grid = grid
        self.wavelet = wavelet
        self.level = level
        self.keeps_details = keeps_details
        count = math.prod(self.bands_of(grid, level))
        self.weight = nn.Parameter(torch.rand(count, width, width) / width**2)

    def forward(self, hidden: Tensor, grid: Shape) -> Tensor:
        """K level by level, on (batch, points, width)."""
        return to_points(self.transformed(to_fields(hidden, grid), self.level_on(grid)))

    def transformed(self, fields: Tensor, level: int) -> Tensor:
        """K with `level` levels still to split, on (batch, width, *grid)."""
        bands = split(fields, self.wavelet)
        if level == 1:
            result = to_fields(self.mix(to_points(bands)), bands.shape[2:])
        else:
            low = [slice(size // 2) for size in bands.shape[2:]]
            result = bands.clone() if self.keeps_details else torch.zeros_like(bands)
            result[:, :, *low] = self.transformed(bands[:, :, *low], level - 1)
        return merge(result, self.wavelet, fields.shape[2:])

    def factors(self, grid: Shape, like: Tensor) -> Factors:
        """K as fixed matrices. The transform to the coarsest bands acts on each axis by itself."""
        *leading, last = [(size, self.wavelet, self.level_on(grid)) for size in grid]

        def change(bands: Tensor) -> Tensor:
            # Keeping the details is keeping all of v, less the bands that are replaced.
            return self.mix(bands) - bands if self.keeps_details else self.mix(bands)

        def change_lines(lines: Tensor) -> Tensor:
            planes = lines.unflatten(0, (-1, grid[0]))
            bands = along(constant(analysis_matrix, *leading[0], like=like), planes, 1)
            bands = change(bands.flatten(1, 2)).view(bands.shape)
            return along(constant(synthesis_matrix, *leading[0], like=like), bands, 1).flatten(0, 1)

        return Factors(
            analysis=constant(analysis_matrix, *last, like=like),
            mix=change_lines if leading else change,
            synthesis=constant(_synthesis, *last, like=like),
            passes_through=self.keeps_details,
        )

    def mix(self, coefficients: Tensor) -> Tensor:
        """R, on (batch, coefficient, width)."""
        return torch.bmm(coefficients.transpose(0, 1), self.weight).transpose(0, 1)

    def bands_of(self, grid: Shape, level: int) -> Shape:
        return tuple(2 * band_lengths(size, self.wavelet, level)[-1] for size in grid)

    def level_on(self, grid: Shape) -> int:
        """The depth at which the coarsest bands cover the same scales as in training."""
        doublings, *others = {
            math.log2(new / old) for new, old in zip(grid, self.grid, strict=True)
        }
        level = self.level + round(doublings)
        if (
            others
            or not doublings.is_integer()
            or level < 1
            or self.bands_of(grid, level) != self.bands_of(self.grid, self.level)
        ):
            raise no_match(self.grid, grid)
        return level


def no_match(trained: Shape, grid: Shape) -> opbench.Unsupported:
    then, now = (" x ".join(map(str, shape)) for shape in (trained, grid))
    return opbench.Unsupported(f"the wavelet bands learned on {then} points have no match on {now}")


def _synthesis(size: int, wavelet: str, level: int) -> Tensor:
    return with_ones(synthesis_matrix(size, wavelet, level))
