"""The 2-D Fourier convolution of the multiwavelet operator, whose weights serve every level.

On an n × n level with l = min(modes, n/2 + 1), the first l rows of the spectrum are mixed by P and
the last l by Q, in the first l columns. Where the two overlap, Q is used.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .network import constant
from .separable import along
from .spectra import inverse_real_fft, real_analysis, real_synthesis
from .truncated import to_lines, to_modes, waves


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
        count = _count(self.modes, size)
        spectrum = torch.fft.rfft2(values.movedim(-1, 1), norm="forward")[..., :count]
        mixed = torch.zeros_like(spectrum)
        corners = slice(count), slice(size - count, size)
        for rows, weight in zip(corners, self.kept(count), strict=True):
            mixed[:, :, rows] = torch.einsum("birf,rfio->borf", spectrum[:, :, rows], weight)
        return inverse_real_fft(mixed, (size, size)).movedim(1, -1)

    def on_all(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Convolve all levels, finest first, by truncated DFTs."""
        sizes = tuple(level.shape[1] for level in levels)

        def matrix(make: Callable[[int, int], Tensor], size: int) -> Tensor:
            return constant(make, _count(self.modes, size), size, like=self.weight)

        spectra = [
            to_modes(along(matrix(real_analysis, size), level, 2), [matrix(_rows, size)])
            for level, size in zip(levels, sizes, strict=True)
        ]
        # The fine levels use every weight, and share one product. The rest pick theirs.
        weights = self.weight.flatten(0, 2)
        mixed: list[Tensor] = []
        if fine := sum(size >= 2 * self.modes for size in sizes):
            stacked = torch.cat(spectra[:fine], 1)
            mixed += torch.bmm(stacked, torch.view_as_complex(weights)).chunk(fine, 1)
        if coarse := spectra[fine:]:
            used = constant(_used_weights, self.modes, sizes[fine:], like=weights)
            picked = torch.view_as_complex(weights.index_select(0, used))
            mixed += torch.bmm(torch.cat(coarse), picked).split([len(each) for each in coarse])
        return [
            along(matrix(real_synthesis, size), to_lines(modes, [matrix(_rows, size)]), 2)
            for modes, size in zip(mixed, sizes, strict=True)
        ]

    def kept(self, count: int) -> Tensor:
        weight = self.weight if count == self.modes else self.weight[:, :count, :count]
        return torch.view_as_complex(weight)


def _count(modes: int, size: int) -> int:
    return min(modes, size // 2 + 1)


def _rows(count: int, size: int) -> Tensor:
    """The DFT for P's rows and then Q's, scaled so that its transpose is the way back."""
    places = torch.arange(count)
    return waves(torch.cat([places[: size - count], size - count + places]), size) / size**0.5


def _used_weights(modes: int, sizes: tuple[int, ...]) -> Tensor:
    """For each frequency of each level in turn, the flat index of its matrix in `weight`."""
    first, second = torch.arange(2 * modes**2).view(2, modes, modes)
    used = []
    for size in sizes:
        count = _count(modes, size)
        used += [first[: min(count, size - count), :count], second[:count, :count]]
    return torch.cat([indices.flatten() for indices in used])
