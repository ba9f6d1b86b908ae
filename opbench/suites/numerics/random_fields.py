"""The Gaussian random fields that inputs are drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.cache import Stream


@dataclass(frozen=True, kw_only=True)
class FourierSeries:
    """Σₖ √2 σ ((2πk)² + τ²)^(−γ/2) (pₖ cos 2πky + qₖ sin 2πky), for k from 1 to `modes`.

    p and q are standard normal, and y is the position as a fraction of the period.
    """

    sigma: float
    tau: float
    gamma: float
    modes: int

    def draw(self, streams: Sequence[Stream], points: int) -> np.ndarray:
        """One field for each stream: (samples, points), on a grid without its right end."""
        if points < 2 * self.modes:
            raise ValueError(f"{points} points cannot hold {self.modes} modes")
        eigenvalues = (2 * np.pi * np.arange(1, self.modes + 1)) ** 2 + self.tau**2
        amplitudes = np.sqrt(2) * self.sigma * eigenvalues ** (-self.gamma / 2)
        normals = np.stack([stream.standard_normal((self.modes, 2)) for stream in streams])
        spectrum = np.zeros((len(streams), points // 2 + 1), complex)
        spectrum[:, 1 : self.modes + 1] = amplitudes * (normals[..., 0] - 1j * normals[..., 1]) / 2
        if points % 2 == 0:
            # The Nyquist bin has no conjugate partner, and its sine vanishes on the grid.
            spectrum[:, -1] = 2 * spectrum[:, -1].real
        return np.fft.irfft(spectrum, points, norm="forward")


@dataclass(frozen=True, kw_only=True)
class CosineSeries:
    """Σ (π²(j² + k²) + τ²)^(−γ/2) p_jk c_j(x) c_k(y) on the unit square, without the constant.

    p is standard normal, c are the orthonormal cosines, and j and k are below `modes`.
    """

    tau: float
    gamma: float
    modes: int

    def draw(self, streams: Sequence[Stream], points: int) -> np.ndarray:
        """One field for each stream: (samples, points, points), with both boundaries.

        A stream gives the same field on every grid.
        """
        wavenumbers = np.pi * np.arange(self.modes)
        eigenvalues = wavenumbers[:, None] ** 2 + wavenumbers**2 + self.tau**2
        amplitudes = eigenvalues ** (-self.gamma / 2)
        amplitudes[0, 0] = 0
        cosines = np.cos(np.linspace(0, 1, points)[:, None] * wavenumbers)
        cosines[:, 1:] *= np.sqrt(2)
        normals = (stream.standard_normal(amplitudes.shape) for stream in streams)
        return np.stack([cosines @ (amplitudes * normal) @ cosines.T for normal in normals])


@dataclass(frozen=True, kw_only=True)
class PlaneWaves:
    """Re Σ √2 σ (4π²|k|² + τ²)^(−γ/2) (pₖ + i qₖ) exp(2πi k·x) on the periodic unit square.

    p and q are each standard normal, and k ≠ 0 are the waves of a grid of `modes` points a side.
    """

    sigma: float
    tau: float
    gamma: float
    modes: int

    def draw(self, streams: Sequence[Stream], points: int) -> np.ndarray:
        """One field for each stream: (samples, points, points).

        A coarser grid gets the same field without its shortest waves.
        """
        waves = np.fft.fftfreq(self.modes, 1 / self.modes).round().astype(int)
        eigenvalues = 4 * np.pi**2 * (waves[:, None] ** 2 + waves**2) + self.tau**2
        amplitudes = np.sqrt(2) * self.sigma * eigenvalues ** (-self.gamma / 2)
        amplitudes[0, 0] = 0
        held = (-points <= 2 * waves) & (2 * waves < points)
        spectra = np.zeros((len(streams), points, points), complex)
        for spectrum, stream in zip(spectra, streams, strict=True):
            real, imaginary = amplitudes * stream.standard_normal((2, *amplitudes.shape))
            spectrum[np.ix_(waves[held], waves[held])] = (real + 1j * imaginary)[np.ix_(held, held)]
        return np.fft.ifft2(spectra, norm="forward").real
