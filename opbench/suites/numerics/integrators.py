"""Periodic equations u_t + u u_x = Lu, and Cox and Matthews's ETDRK4 scheme for them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import factorial
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class ConvectionEquation(ABC):
    """u_t + u u_x = Lu, where L multiplies each Fourier mode by a number."""

    domain_extent: float
    end_time: float

    @abstractmethod
    def linear_part(self, points: int) -> np.ndarray:
        """L on the bins of a real FFT: (points // 2 + 1,)."""

    def wavenumbers(self, points: int) -> np.ndarray:
        return 2 * np.pi / self.domain_extent * np.arange(points // 2 + 1)

    def derivative(self, points: int) -> np.ndarray:
        """∂ₓ on the bins of a real FFT. It is zero at Nyquist, so that this bin stays real."""
        factors = 1j * self.wavenumbers(points)
        if points % 2 == 0:
            factors[-1] = 0
        return factors


def phi(order: int, z: np.ndarray) -> np.ndarray:
    """Σₙ zⁿ / (n + order)!, by its series near zero, where the closed form cancels."""
    near = np.abs(z) < 1
    small, large = np.where(near, z, 0), np.where(near, 1, z)
    series = sum(small**power / float(factorial(power + order)) for power in range(20))
    closed = np.exp(large)
    for lower in range(order):
        closed = (closed - 1 / factorial(lower)) / large
    return np.where(near, series, closed)


def dealiasing_mask(points: int) -> np.ndarray:
    """The modes that the two-thirds rule keeps. Squaring them aliases nothing back onto them."""
    return 3 * np.arange(points // 2 + 1) < points


def etdrk4_weights(z: np.ndarray) -> list[np.ndarray]:
    """The nonlinear term's weights for a unit step: in a stage, and at start, middle and end."""
    first, second, third = (phi(order, z) for order in (1, 2, 3))
    return [
        phi(1, z / 2) / 2,
        first - 3 * second + 4 * third,
        2 * second - 4 * third,
        4 * third - second,
    ]


def etdrk4_factors(
    equation: ConvectionEquation, points: int, steps: int, dealias: bool
) -> np.ndarray:
    """The fixed factors of `etdrk4_step`: (6, points // 2 + 1).

    The last four include the −∂ₓ/2 that acts on u².
    """
    step = equation.end_time / steps
    z = step * equation.linear_part(points).astype(complex)
    convection = -step / 2 * equation.derivative(points)
    if dealias:
        convection *= dealiasing_mask(points)
    weights = (weight * convection for weight in etdrk4_weights(z))
    return np.stack([np.exp(z), np.exp(z / 2), *weights])


def etdrk4_step(spectrum: Any, factors: Any, term: Callable[[Any], Any]) -> Any:
    """Advance a spectrum by a step, in NumPy or torch. `term` gives what the weights act on."""
    whole, half, stage, start_weight, middle_weight, end_weight = factors
    drifted = half * spectrum
    start = term(spectrum)
    midpoint = drifted + stage * start
    middle = term(midpoint)
    corrected = term(drifted + stage * middle)
    end = term(half * midpoint + stage * (2 * corrected - start))
    return (
        whole * spectrum
        + start_weight * start
        + middle_weight * (middle + corrected)
        + end_weight * end
    )


def integrate(
    equation: ConvectionEquation, initial: np.ndarray, *, steps: int, dealias: bool = True
) -> np.ndarray:
    """The state at the end time, in double precision: (..., points) to the same."""
    points = initial.shape[-1]
    factors = etdrk4_factors(equation, points, steps, dealias)
    kept = int(dealiasing_mask(points).sum()) if dealias else None

    def square(spectrum: np.ndarray) -> np.ndarray:
        return np.fft.rfft(np.fft.irfft(spectrum[..., :kept], points) ** 2)

    spectrum = np.fft.rfft(initial)
    for _ in range(steps):
        spectrum = etdrk4_step(spectrum, factors, square)
    return np.fft.irfft(spectrum, points)


def refine(values: np.ndarray, points: int) -> np.ndarray:
    """Trigonometric interpolation of (..., size) onto a grid that is at least as fine."""
    size = values.shape[-1]
    spectrum = np.fft.rfft(values, norm="forward")
    if size % 2 == 0 and points > size:
        # On the finer grid the Nyquist bin gains a conjugate partner.
        spectrum[..., -1] /= 2
    return np.fft.irfft(spectrum, points, norm="forward")
