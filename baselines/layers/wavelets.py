"""The discrete wavelet transform with symmetric extension, by levels and as fixed matrices."""

import pywt
import torch
from torch import Tensor
from torch.nn import functional

from .network import Shape, constant, untraced


def band_lengths(size: int, wavelet: str, level: int) -> list[int]:
    """The number of coefficients in a band at each level, finest first."""
    taps = _taps(wavelet)
    return [size := (size + taps - 1) // 2 for _ in range(level)]


@untraced
def _taps(wavelet: str) -> int:
    return pywt.Wavelet(wavelet).dec_len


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


def split(fields: Tensor, wavelet: str) -> Tensor:
    """One level on (batch, channels, *grid). Each axis then holds its low band and its high one."""
    for _ in fields.shape[2:]:
        bands = torch.cat(decompose(fields.flatten(1, -2), wavelet, 1), dim=-1)
        fields = bands.unflatten(1, fields.shape[1:-1]).movedim(-1, 2)
    return fields


def merge(bands: Tensor, wavelet: str, grid: Shape) -> Tensor:
    """The inverse of `split`."""
    for size in reversed(grid):
        lines = reconstruct([*bands.flatten(1, -2).chunk(2, dim=-1)], wavelet, size)
        bands = lines.unflatten(1, bands.shape[1:-1]).movedim(-1, 2)
    return bands


def analysis_matrix(size: int, wavelet: str, level: int) -> Tensor:
    """The matrix from the points to the two coarsest bands: (coefficients, size)."""
    count = 2 * band_lengths(size, wavelet, level)[-1]
    # Each row is a gradient. Transforming the identity instead would take size² numbers.
    with torch.enable_grad():
        signals = torch.zeros(count, 1, size, dtype=torch.float64, requires_grad=True)
        coarsest = torch.cat(decompose(signals, wavelet, level)[:2], dim=-1)
        (rows,) = torch.autograd.grad(coarsest[:, 0].trace(), signals)
    return _without_specks(rows[:, 0])


def synthesis_matrix(size: int, wavelet: str, level: int) -> Tensor:
    """The matrix from the two coarsest bands to the points: (size, coefficients)."""
    *finer, length = band_lengths(size, wavelet, level)
    units = torch.eye(2 * length, dtype=torch.float64)[:, None]
    zeros = [units.new_zeros(len(units), 1, count) for count in reversed(finer)]
    columns = reconstruct([*units.chunk(2, dim=-1), *zeros], wavelet, size)
    return _without_specks(columns[:, 0].T)


def _without_specks(matrix: Tensor) -> Tensor:
    """Zero what is far below rounding: its products are subnormal in float32, and so very slow."""
    return matrix.where(matrix.abs() > 1e-18, 0.0)


def _mirror(size: int, taps: int) -> Tensor:
    """Indices that extend a signal by reflection, repeating the value at its edge."""
    places = torch.arange(2 - taps, size + taps - 1) % (2 * size)
    return torch.minimum(places, 2 * size - 1 - places)


def _analysis_filters(wavelet: str, channels: int) -> Tensor:
    filters = torch.tensor(pywt.Wavelet(wavelet).filter_bank[:2], dtype=torch.float64)
    # Flipped, because conv1d correlates.
    return filters.flip(-1).repeat(channels, 1)[:, None]


def _synthesis_filters(wavelet: str, channels: int) -> Tensor:
    filters = torch.tensor(pywt.Wavelet(wavelet).filter_bank[2:], dtype=torch.float64)
    return filters.repeat(channels, 1)[:, None]
