"""The 2-D Fourier convolution of the multiwavelet operator, whose weights serve every level.

On an n × n level with l = min(modes, n/2 + 1), the first l rows of the spectrum are mixed by P and
the last l by Q, in the first l columns. Where the two overlap, Q is used.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .network import constant
from .separable import along
from .spectra import angles, inverse_real_fft, real_analysis, real_synthesis


class CornerConvolution(nn.Module):
    """Mixes the two low-frequency corners of a 2-D spectrum.

    `weight` is (P or Q, row, column, input, output, real and imaginary part).
    """

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.modes = modes
        start = torch.randn(2, modes, modes, width, width, 2) / (modes * math.sqrt(2 * width))
        self.weight = nn.Parameter(start)

    def forward(self, values: Tensor) -> Tensor:
        """Convolve one level, (batch, n, n, width), by FFTs."""
        size = values.shape[1]
        count = min(self.modes, size // 2 + 1)
        spectrum = torch.fft.rfft2(values.movedim(-1, 1), norm="forward")[..., :count]
        mixed = torch.zeros_like(spectrum)
        corners = slice(count), slice(size - count, size)
        for rows, weight in zip(corners, self.kept(count), strict=True):
            mixed[:, :, rows] = torch.einsum("birf,rfio->borf", spectrum[:, :, rows], weight)
        return inverse_real_fft(mixed, (size, size)).movedim(1, -1)

    def on_all(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Convolve all levels, finest first, by truncated DFTs and one product with the weights."""
        count = min(self.modes, levels[0].shape[1] // 2 + 1)

        def waves(make: Callable[[int, int], Tensor], level: Tensor) -> Tensor:
            return constant(make, count, level.shape[1], like=self.weight)

        spectra = []
        for level in levels:
            columns = along(waves(_columns, level), level, 2).unflatten(2, (-1, 2))
            spectra.append(along(waves(_rows, level), torch.complex(*columns.unbind(3)), 1))
        # (row · column, level · batch, width)
        stacked = torch.cat([spectrum.flatten(1, 2).transpose(0, 1) for spectrum in spectra], dim=1)
        mixed = torch.bmm(stacked, self.kept(count).flatten(0, 2)).unflatten(0, (-1, count))
        results = []
        for level, spectrum in zip(levels, mixed.movedim(2, 0).chunk(len(levels)), strict=True):
            columns = along(waves(_rows_back, level), spectrum, 1)
            parts = torch.view_as_real(columns).transpose(3, 4).flatten(2, 3)
            results.append(along(waves(_columns_back, level), parts, 2))
        return results

    def kept(self, count: int) -> Tensor:
        weight = self.weight if count == self.modes else self.weight[:, :count, :count]
        return torch.view_as_complex(weight)


def _rows(count: int, size: int) -> Tensor:
    """The DFT's rows for P and then Q, or zeros where a level has none: (2 · count, size)."""
    used, places = min(count, size // 2 + 1), torch.arange(count)
    exists = torch.cat([places < min(used, size - used), places < used])
    phases = angles(torch.cat([places, size - used + places]), size)
    return torch.exp(-1j * phases) * exists[:, None] / size


def _rows_back(count: int, size: int) -> Tensor:
    return _rows(count, size).mH * size


def _columns(count: int, size: int) -> Tensor:
    used = min(count, size // 2 + 1)
    return functional.pad(real_analysis(used, size), (0, 0, 0, 2 * (count - used)))


def _columns_back(count: int, size: int) -> Tensor:
    used = min(count, size // 2 + 1)
    return functional.pad(real_synthesis(used, size), (0, 2 * (count - used)))
