"""The wavelet neural operator: Kv = inverse transform of R · (wavelet transform of v).

R gives each coefficient of the two coarsest bands its own width × width matrix. The authors'
version 1 keeps the finer details as they are, and version 2 zeroes them. Unlike theirs, the
gradient here is exact near the ends of the grid.
"""

import math
from typing import Literal

import pywt
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import opbench

from .layers.factored import FactoredNetwork, Factors, with_ones
from .layers.network import Activation, KernelNetwork, Shape, constant, require_one_dimension

CITATION = """@article{tripura2023wavelet,
  title = {Wavelet Neural Operator for solving parametric partial differential equations in
           computational mechanics problems},
  author = {Tripura, Tapas and Chakraborty, Souvik},
  journal = {Computer Methods in Applied Mechanics and Engineering},
  volume = {404},
  pages = {115783},
  year = {2023}
}"""


@opbench.declare(
    label="WNO",
    citation=CITATION,
    search={"width": (32, 64, 128), "level": (3, 5, 8), "wavelet": ("db4", "db6", "sym8")},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 64,
    layers: PositiveInt = 4,
    head_width: PositiveInt = 128,
    wavelet: str = "db6",
    level: PositiveInt = 8,
    fine_details: Literal["keep", "zero"] = "keep",
    activation: Activation = "gelu",
    plain: bool = False,
) -> nn.Module:
    """The wavelet neural operator of Tripura and Chakraborty."""
    if wavelet not in pywt.wavelist(kind="discrete"):
        raise opbench.InputError(
            f"wavelet must be one of PyWavelets' discrete wavelets, such as db6; got {wavelet!r}"
        )
    require_one_dimension(task)
    kernels = [
        WaveletKernel(task.grid[0], width, wavelet, level, keeps_details=fine_details == "keep")
        for _ in range(layers)
    ]
    return (PlainWNO if plain else WNO)(
        task,
        kernels,
        width=width,
        head_width=head_width,
        activation=activation,
        head_activation="gelu",
    )


class PlainWNO(KernelNetwork):
    fast_form = None


class WNO(FactoredNetwork):
    fast_form = "precomputed wavelet matrices"


class WaveletKernel(nn.Module):
    """`weight` is (coefficient, input, output): the approximation band, then the detail band."""

    def __init__(
        self, size: int, width: int, wavelet: str, level: int, *, keeps_details: bool
    ) -> None:
        super().__init__()
        self.size = size
        self.wavelet = wavelet
        self.level = level
        self.keeps_details = keeps_details
        count = 2 * band_lengths(size, wavelet, level)[-1]
        self.weight = nn.Parameter(torch.rand(count, width, width) / width**2)

    def forward(self, hidden: Tensor, grid: Shape) -> Tensor:
        """K level by level, on (batch, points, width)."""
        (size,) = grid
        bands = decompose(hidden.mT, self.wavelet, self.level_on(size))
        coarsest = self.mix(torch.cat(bands[:2], dim=-1).mT).mT.chunk(2, dim=-1)
        finer = bands[2:] if self.keeps_details else [torch.zeros_like(band) for band in bands[2:]]
        return reconstruct([*coarsest, *finer], self.wavelet, size).mT

    def factors(self, grid: Shape, like: Tensor) -> Factors:
        (size,) = grid
        transform = (size, self.wavelet, self.level_on(size))
        return Factors(
            analysis=constant(analysis_matrix, *transform, like=like),
            # Keeping the details is keeping all of v, less the two bands that are replaced.
            mix=(lambda bands: self.mix(bands) - bands) if self.keeps_details else self.mix,
            synthesis=constant(synthesis_matrix, *transform, like=like),
            passes_through=self.keeps_details,
        )

    def mix(self, coefficients: Tensor) -> Tensor:
        """R, on (batch, coefficient, width)."""
        return torch.bmm(coefficients.transpose(0, 1), self.weight).transpose(0, 1)

    def level_on(self, size: int) -> int:
        """The depth at which the coarsest bands cover the same scales as in training."""
        doublings = math.log2(size / self.size)
        level = self.level + round(doublings)
        if (
            not doublings.is_integer()
            or level < 1
            or 2 * band_lengths(size, self.wavelet, level)[-1] != len(self.weight)
        ):
            raise opbench.Unsupported(
                f"the wavelet bands learned on {self.size} points have no match on {size}"
            )
        return level


def band_lengths(size: int, wavelet: str, level: int) -> list[int]:
    """The number of coefficients in a band at each level, finest first."""
    taps = pywt.Wavelet(wavelet).dec_len
    return [size := (size + taps - 1) // 2 for _ in range(level)]


def decompose(signals: Tensor, wavelet: str, level: int) -> list[Tensor]:
    """PyWavelets' `wavedec` with symmetric extension, on (batch, channels, points).

    Returns the approximation band, then the detail bands from coarse to fine.
    """
    channels = signals.shape[1]
    filters = constant(_analysis_filters, wavelet, channels, like=signals)
    details = []
    for _ in range(level):
        mirror = constant(_mirror, signals.shape[-1], filters.shape[-1], like=signals)
        extended = signals.gather(-1, mirror.expand(len(signals), channels, -1))
        both = functional.conv1d(extended, filters, stride=2, groups=channels)
        signals, detail = both.unflatten(1, (channels, 2)).unbind(2)
        details.append(detail)
    return [signals, *reversed(details)]


def reconstruct(bands: list[Tensor], wavelet: str, size: int) -> Tensor:
    """The inverse of `decompose`: (batch, channels, size)."""
    signals, *details = bands
    channels = signals.shape[1]
    filters = constant(_synthesis_filters, wavelet, channels, like=signals)
    for detail in details:
        both = torch.stack([signals[..., : detail.shape[-1]], detail], dim=2).flatten(1, 2)
        signals = functional.conv_transpose1d(
            both, filters, stride=2, padding=filters.shape[-1] - 2, groups=channels
        )
    return signals[..., :size]


def analysis_matrix(size: int, wavelet: str, level: int) -> Tensor:
    """From the points to the two coarsest bands: (coefficients, size)."""
    count = 2 * band_lengths(size, wavelet, level)[-1]
    # Each row is a gradient. Transforming the identity instead would take size² numbers.
    with torch.enable_grad():
        signals = torch.zeros(count, 1, size, dtype=torch.float64, requires_grad=True)
        coarsest = torch.cat(decompose(signals, wavelet, level)[:2], dim=-1)
        (rows,) = torch.autograd.grad(coarsest[:, 0].trace(), signals)
    return _without_specks(rows[:, 0])


def synthesis_matrix(size: int, wavelet: str, level: int) -> Tensor:
    """From the two coarsest bands to the points, then ones: (size, coefficients + 1)."""
    *finer, length = band_lengths(size, wavelet, level)
    units = torch.eye(2 * length, dtype=torch.float64)[:, None]
    zeros = [units.new_zeros(len(units), 1, count) for count in reversed(finer)]
    columns = reconstruct([*units.chunk(2, dim=-1), *zeros], wavelet, size)
    return with_ones(_without_specks(columns[:, 0].T))


def _without_specks(matrix: Tensor) -> Tensor:
    """Zero what is far below rounding: its products are subnormal in float32, and so very slow."""
    return matrix.where(matrix.abs() > 1e-18, 0.0)


def _mirror(size: int, taps: int) -> Tensor:
    """Indices that extend a signal by reflection, repeating the edge sample."""
    places = torch.arange(2 - taps, size + taps - 1) % (2 * size)
    return torch.minimum(places, 2 * size - 1 - places)


def _analysis_filters(wavelet: str, channels: int) -> Tensor:
    filters = torch.tensor(pywt.Wavelet(wavelet).filter_bank[:2], dtype=torch.float64)
    # Flipped, because conv1d correlates.
    return filters.flip(-1).repeat(channels, 1)[:, None]


def _synthesis_filters(wavelet: str, channels: int) -> Tensor:
    filters = torch.tensor(pywt.Wavelet(wavelet).filter_bank[2:], dtype=torch.float64)
    return filters.repeat(channels, 1)[:, None]
