"""The real DFT as thin matrices, and an inverse FFT that gives one answer on every device."""

import math

import torch
from torch import Tensor

from .network import Shape, constant


def inverse_real_fft(spectrum: Tensor, grid: Shape) -> Tensor:
    """Invert a real FFT that was taken with `norm="forward"`: (..., *frequencies) to (..., *grid).

    Each axis is padded with zeros or cut at its end to fit. A real signal has no imaginary part at
    the zero and Nyquist frequencies. The CPU ignores one, but cuFFT turns it into a sawtooth at
    lengths 8192 and 16384 (PyTorch issue 154496), so it is removed first.
    """
    if len(grid) > 1:
        spectrum = torch.fft.ifftn(
            spectrum, grid[:-1], dim=tuple(range(-len(grid), -1)), norm="forward"
        )
    keep = constant(_has_imaginary_part, spectrum.shape[-1], grid[-1], like=spectrum)
    spectrum = torch.complex(spectrum.real, spectrum.imag * keep)
    return torch.fft.irfft(spectrum, n=grid[-1], norm="forward")


def complex_product(values: Tensor, weights: Tensor) -> Tensor:
    """The complex product of (modes, rows, inputs, 2) and (modes, inputs, outputs, 2).

    The last axis holds the real and imaginary parts. Real products are twice as fast by oneDNN,
    which repays their larger matrices if there are many rows.
    """
    factor = torch.view_as_complex(weights)
    if values.shape[1] <= weights.shape[1]:
        return torch.view_as_real(torch.view_as_complex(values) @ factor)
    matrices = torch.view_as_real(torch.stack([factor, 1j * factor], dim=2))
    return (values.flatten(2) @ matrices.flatten(3).flatten(1, 2)).unflatten(2, (-1, 2))


def angles(frequencies: Tensor, size: int) -> Tensor:
    """The phase of each frequency at each point of a DFT: (frequencies, size)."""
    return torch.outer(frequencies, torch.arange(size)).double() * (2 * math.pi / size)


def real_analysis(count: int, size: int) -> Tensor:
    """The DFT's lowest frequencies, real parts above imaginary ones: (2 · count, size)."""
    phases = angles(torch.arange(count), size)
    return torch.cat([phases.cos(), -phases.sin()]) / size


def real_synthesis(count: int, size: int) -> Tensor:
    """The matrix from the output of `real_analysis` back to the points: (size, 2 · count)."""
    twice = 2 * torch.arange(count)
    # Every frequency but zero and Nyquist stands for its negative too. None lies above Nyquist.
    copies = (torch.where(twice % size == 0, 1, 2) * (twice <= size)).repeat(2)
    return real_analysis(count, size).T * copies * size


def _has_imaginary_part(count: int, size: int) -> Tensor:
    return (2 * torch.arange(count) % size != 0).double()
