"""Forced flow on the periodic unit square, by dealiased ETDRK4 on the vorticity's spectrum.

A spectrum here is (..., points, kept): a real FFT without the columns that dealiasing would zero,
which saves a third of the transforms along x.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .integrators import dealiasing_mask, etdrk4_step, etdrk4_weights

# Fourth-order Runge-Kutta schemes are stable while no wave turns by more than this in a step.
STABLE_ANGLE = 2 * math.sqrt(2)
# More than the forcing adds to |u| + |v| in a unit of time.
SPEED_MARGIN = 0.03
# Above any that the suite's random start adds to that.
STARTING_SPEED = 0.4
# Step counts are multiples of this, so that few sets of factors are needed.
STEP_MULTIPLE = 8
HALVINGS = 3


@dataclass(frozen=True, kw_only=True)
class NavierStokes:
    """w_t + u w_x + v w_y = ν Δw + f, with −Δψ = w, u = ψ_y and v = −ψ_x. The first axis is x.

    f is `forcing` times (sin + cos)(2π(x + y)).
    """

    viscosity: float
    forcing: float
    # From one frame to the next.
    frame_time: float
    end_time: float

    @property
    def top_speed(self) -> float:
        """Of |u| + |v|: what the forcing builds up from rest, and an allowance for the start."""
        damping = 8 * math.pi**2 * self.viscosity
        driven = -math.expm1(-damping * self.end_time) / damping
        return STARTING_SPEED + driven * self.forcing / (math.sqrt(2) * math.pi)


def kept_columns(points: int) -> int:
    return int(dealiasing_mask(points).sum())


def stable_steps(equation: NavierStokes, points: int, speed: float) -> int:
    """For one frame, in which |u| + |v| stays below `speed`."""
    angle = 2 * math.pi * (kept_columns(points) - 1) * speed * equation.frame_time
    return math.ceil(angle / STABLE_ANGLE)


def flow_factors(equation: NavierStokes, points: int, steps: int) -> np.ndarray:
    """(12, points, kept), for `Flow`."""
    kept, step = kept_columns(points), equation.frame_time / steps
    along_x, along_y = np.meshgrid(np.fft.fftfreq(points, 1 / points), range(kept), indexing="ij")
    mask = np.abs(along_x) < kept - 0.5
    along_x, along_y = 2 * np.pi * along_x, 2 * np.pi * along_y
    squares = along_x**2 + along_y**2
    stream = mask / np.where(squares, squares, 1)
    forcing = np.zeros(mask.shape, complex)
    forcing[1, 1] = equation.forcing * (1 - 1j) / 2 * points**2
    z = -step * equation.viscosity * squares
    return np.stack(
        [
            mask,
            1j * along_y * stream,
            -1j * along_x * stream,
            mask * (along_x**2 - along_y**2),
            mask * along_x * along_y,
            forcing,
            np.exp(z),
            np.exp(z / 2),
            *(step * weight for weight in etdrk4_weights(z)),
        ]
    )


class Flow:
    """The scheme on one grid with one step, in the arrays of `fft`: SciPy's module or torch's."""

    def __init__(self, factors: Any, fft: Any) -> None:
        self.fft = fft
        self.points, self.kept = factors.shape[1:]
        self.mask, self.to_u, self.to_v, self.of_shear, self.of_strain, self.forcing = factors[:6]
        self.weights = tuple(factors[6:])

    def spectrum(self, field: Any) -> Any:
        return self.fft.fft(self.fft.rfft(field)[..., : self.kept], None, -2)

    def field(self, spectrum: Any) -> Any:
        return self.fft.irfft(self.fft.ifft(spectrum, None, -2), self.points)

    def velocity(self, spectrum: Any) -> tuple[Any, Any]:
        return self.field(self.to_u * spectrum), self.field(self.to_v * spectrum)

    def tendency(self, spectrum: Any) -> Any:
        """f − u·∇w, in four transforms and not five: u·∇w = (∂xx − ∂yy)(uv) + ∂xy(v² − u²)."""
        u, v = self.velocity(spectrum)
        shear, strain = self.spectrum(u * v), self.spectrum((v - u) * (v + u))
        return self.of_shear * shear + self.of_strain * strain + self.forcing

    def advance(self, spectrum: Any, steps: int) -> Any:
        for _ in range(steps):
            spectrum = etdrk4_step(spectrum, self.weights, self.tendency)
        return spectrum


@lru_cache(maxsize=32)
def _flow(equation: NavierStokes, points: int, steps: int, real: np.dtype) -> Flow:
    # NumPy's transforms take twice as long, but SciPy is too slow to import for a list of suites.
    from scipy import fft

    return Flow(flow_factors(equation, points, steps).astype(np.result_type(real, "c8")), fft)


def evolve(
    equation: NavierStokes, initial: np.ndarray, frames: int, *, courant: float = 1.0
) -> np.ndarray:
    """The frames that follow: (points, points) to (frames, points, points), in its precision.

    Each frame takes the longest step that is stable at its own speed, times `courant`. The flow
    starts slowly, so this halves the steps that one size for all would need.
    """
    points = len(initial)
    flow = _flow(equation, points, STEP_MULTIPLE, initial.dtype)
    spectrum, fields = flow.mask * flow.spectrum(initial), []
    for _ in range(frames):
        speed = np.abs(flow.velocity(spectrum)).sum(0).max() + SPEED_MARGIN * equation.frame_time
        needed = stable_steps(equation, points, speed / courant)
        least = STEP_MULTIPLE * math.ceil(needed / STEP_MULTIPLE)
        for steps in (least * 2**halvings for halvings in range(HALVINGS + 1)):
            with np.errstate(over="ignore", invalid="ignore"):
                following = _flow(equation, points, steps, initial.dtype).advance(spectrum, steps)
            if np.isfinite(following).all():
                break
        else:
            raise FloatingPointError(f"the flow diverged, even with {steps} steps a frame")
        fields.append(flow.field(spectrum := following))
    return np.stack(fields)
