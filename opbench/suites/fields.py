"""The Gaussian random fields that inputs are drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.generated import Stream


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
        """(rows, points), on a grid that leaves out its right end."""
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
