"""`neuraloperator`'s spectral convolution, mended, and the same map as thin matrices."""

import math
from functools import partial

import torch
from neuralop.layers.spectral_convolution import SpectralConv
from torch import Tensor

from opbench import Task, Unsupported

from .factored import Factors, with_ones
from .network import Shape, constant
from .spectra import inverse_real_fft


def library_modes(task: Task, modes: int) -> tuple[int, ...]:
    """The `n_modes` that really keeps `modes` frequencies: the library halves its last entry."""
    if len(task.grid) > 2:
        raise Unsupported("1-D and 2-D only")
    return (2 * modes,) * (len(task.grid) - 1) + (2 * modes - 2,)


class MendedSpectralConv(SpectralConv):
    """The library's layer in one or two dimensions, with the same weights and without two faults.

    Version 2.0.0 moves every frequency by one on odd 2-D grids, and hands the inverse FFT an
    imaginary mean, which CUDA does not ignore.
    """

    def forward(self, x: Tensor, output_shape: None = None) -> Tensor:
        grid = tuple(x.shape[2:])
        weight = self._kept_weight(grid)
        spectrum = torch.fft.rfftn(x, dim=tuple(range(2, x.ndim)), norm="forward")
        spectrum = spectrum[..., : weight.shape[-1]]
        if len(grid) == 1:
            mixed = torch.einsum("bif,iof->bof", spectrum, weight)
        else:
            rows = constant(_signed_frequencies, weight.shape[2], grid[0], like=x)
            kept = torch.einsum("bief,ioef->boef", spectrum.index_select(2, rows), weight)
            mixed = torch.zeros_like(spectrum).index_copy(2, rows, kept)
        return inverse_real_fft(mixed, grid) + self.bias

    def factors(self, grid: Shape, like: Tensor) -> Factors:
        """The layer without its bias, as truncated DFT matrices along the last axis.

        In 2-D, each row of the grid is to be passed as a sample of its own.
        """
        count = min(self.weight.shape[-1], grid[-1] // 2 + 1)
        return Factors(
            constant(_analysis, count, grid[-1], like=like),
            partial(self._mix, grid),
            constant(_synthesis, count, grid[-1], like=like),
        )

    def _mix(self, grid: Shape, coefficients: Tensor) -> Tensor:
        """(samples, 2 × frequencies, width), real and imaginary parts in turn, to the same."""
        weight = self._kept_weight(grid)
        spectrum = torch.complex(*coefficients.unflatten(1, (-1, 2)).unbind(2))
        if len(grid) == 1:
            mixed = torch.bmm(spectrum.transpose(0, 1), weight.permute(2, 0, 1)).transpose(0, 1)
        else:
            waves = constant(_row_waves, weight.shape[2], grid[0], like=coefficients)
            kept = torch.einsum("ey,byfi->efbi", waves, spectrum.unflatten(0, (-1, grid[0])))
            kept = kept @ weight.permute(2, 3, 0, 1) / grid[0]
            mixed = torch.einsum("ey,efbo->byfo", waves.conj(), kept).flatten(0, 1)
        return torch.view_as_real(mixed).transpose(2, 3).flatten(1, 2)

    def _kept_weight(self, grid: Shape) -> Tensor:
        """The weights (in, out, *frequencies) of the frequencies that this grid can hold."""
        weight = self.weight.tensor
        if weight.shape[-1] > grid[-1] // 2 + 1:
            weight = weight[..., : grid[-1] // 2 + 1]
        if len(grid) == 2 and weight.shape[2] > grid[0]:
            weight = weight.narrow(2, weight.shape[2] // 2 - grid[0] // 2, grid[0])
        return weight


def _signed_frequencies(count: int, size: int) -> Tensor:
    """Where an FFT of `size` points keeps the `count` frequencies around zero, lowest first."""
    return (torch.arange(count) - count // 2) % size


def _angles(frequencies: Tensor, size: int) -> Tensor:
    return torch.outer(frequencies, torch.arange(size)).double() * (2 * math.pi / size)


def _row_waves(count: int, size: int) -> Tensor:
    return torch.exp(-1j * _angles(_signed_frequencies(count, size), size))


def _analysis(count: int, size: int) -> Tensor:
    angles = _angles(torch.arange(count), size)
    return torch.stack([angles.cos(), -angles.sin()], dim=1).flatten(0, 1) / size


def _synthesis(count: int, size: int) -> Tensor:
    # Every frequency but zero and Nyquist stands for its negative too.
    copies = torch.where(2 * torch.arange(count) % size == 0, 1, 2).repeat_interleave(2)
    return with_ones(_analysis(count, size).T * copies * size)
