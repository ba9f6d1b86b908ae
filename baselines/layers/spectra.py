"""An inverse real FFT that gives the same answer on every device."""

import torch
from torch import Tensor

from .network import Shape, constant


def inverse_real_fft(spectrum: Tensor, grid: Shape) -> Tensor:
    """(..., *frequencies) to (..., *grid), scaled as the inverse of `norm="forward"`.

    The last axis is padded with zeros or cut to fit. A real signal has no imaginary part at the
    zero and Nyquist frequencies. The CPU ignores one, but cuFFT turns it into a sawtooth at
    lengths 8192 and 16384 (PyTorch issue 154496), so it is removed first.
    """
    if len(grid) > 1:
        spectrum = torch.fft.ifftn(spectrum, dim=tuple(range(-len(grid), -1)), norm="forward")
    keep = constant(_has_imaginary_part, spectrum.shape[-1], grid[-1], like=spectrum)
    spectrum = torch.complex(spectrum.real, spectrum.imag * keep)
    return torch.fft.irfft(spectrum, n=grid[-1], norm="forward")


def _has_imaginary_part(count: int, size: int) -> Tensor:
    return (2 * torch.arange(count) % size != 0).double()
