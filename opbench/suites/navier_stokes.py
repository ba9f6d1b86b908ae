"""The FNO paper's forced flow in two dimensions: ten frames of vorticity to the next ten.

The flow is on the periodic unit square, and is solved by dealiased ETDRK4 on the vorticity's
spectrum. A spectrum here is (..., points, kept): a real FFT without the columns that dealiasing
would zero, which saves a third of the transforms along x.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
import scipy.fft
from pydantic import Field

from ..core.protocol import RolloutProtocol
from ..data.cache import Stream, TrajectoryGenerator
from .citations import LI_2021
from .numerics.integrators import dealiasing_mask, etdrk4_step, etdrk4_weights
from .numerics.random_fields import PlaneWaves
from .suite import Data, Preset, Suite

# Fourth-order Runge-Kutta schemes are stable while no wave turns by more than this in a step.
STABLE_ANGLE = 2 * math.sqrt(2)
# An upper bound on what the forcing adds to |u| + |v| in a unit of time.
SPEED_MARGIN = 0.03
# An upper bound on |u| + |v| in the suite's random initial states.
STARTING_SPEED = 0.4
# Step counts are multiples of this, so that few sets of factors are needed.
STEP_MULTIPLE = 8
# How often a frame that diverges is tried again with half the step.
HALVINGS = 3


@dataclass(frozen=True, kw_only=True)
class NavierStokes:
    """w_t + u w_x + v w_y = ν Δw + f, with −Δψ = w, u = ψ_y and v = −ψ_x. The first axis is x.

    f is `forcing` times (sin + cos)(2π(x + y)).
    """

    viscosity: float
    forcing: float
    # The time from one frame to the next.
    frame_time: float
    end_time: float

    @property
    def top_speed(self) -> float:
        """A bound on |u| + |v|: what the forcing builds up from rest, plus the initial speed."""
        damping = 8 * math.pi**2 * self.viscosity
        driven = -math.expm1(-damping * self.end_time) / damping
        return STARTING_SPEED + driven * self.forcing / (math.sqrt(2) * math.pi)


def kept_columns(points: int) -> int:
    """The number of a real FFT's columns that dealiasing keeps."""
    return int(dealiasing_mask(points).sum())


def stable_steps(equation: NavierStokes, points: int, speed: float) -> int:
    """The fewest stable steps for one frame in which |u| + |v| stays below `speed`."""
    angle = 2 * math.pi * (kept_columns(points) - 1) * speed * equation.frame_time
    return math.ceil(angle / STABLE_ANGLE)


def flow_factors(equation: NavierStokes, points: int, steps: int) -> np.ndarray:
    """The fixed factors that `Flow` multiplies spectra by: (12, points, kept)."""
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
    """The time stepper for one grid and one step size. `fft` is SciPy's module or torch's."""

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
    # NumPy's transforms take twice as long as SciPy's.
    return Flow(flow_factors(equation, points, steps).astype(np.result_type(real, "c8")), scipy.fft)


def evolve(
    equation: NavierStokes, initial: np.ndarray, frames: int, *, courant: float = 1.0
) -> np.ndarray:
    """Solve for the frames after `initial`, in its precision: (frames, points, points).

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


# For each least viscosity, the points a side on which the solution is converged.
CONVERGED_POINTS = {1e-3: 64, 1e-4: 128, 1e-5: 256}


@dataclass(frozen=True, kw_only=True)
class FlowGenerator(TrajectoryGenerator):
    """Solves on a fine grid and strides it. As in the published files, frames start at time 1."""

    equation: NavierStokes
    inputs: PlaneWaves
    solver_points: int
    method: str = "dealiased ETDRK4 in single precision, with the longest stable step"

    dimensions = 2
    # A sample takes seconds, which is all that an interruption should lose.
    chunk_samples = 1
    sample_limit = 20_000

    @property
    def time_step(self) -> float:
        return self.equation.frame_time

    def trajectories(self, streams: Sequence[Stream]) -> np.ndarray:
        stride = self.solver_points // self.points
        starts = self.inputs.draw(streams, self.solver_points).astype(np.float32)
        return np.stack(
            [evolve(self.equation, start, self.frames)[:, ::stride, ::stride] for start in starts]
        )


EQUATION = NavierStokes(viscosity=1e-5, forcing=0.1, frame_time=1.0, end_time=20)

GENERATOR = FlowGenerator(
    version=1,
    points=64,
    frames=20,
    equation=EQUATION,
    inputs=PlaneWaves(sigma=7**1.5, tau=7.0, gamma=2.5, modes=256),
    solver_points=256,
)
QUICK_GENERATOR = replace(GENERATOR, solver_points=128)
MOST_FRAMES = 50

ORIGIN = (
    "The samples are new draws with the parameters of the published Navier-Stokes generator, at "
    "viscosity 1e-5 up to time 20."
)


def adjust(
    generator: FlowGenerator,
    *,
    viscosity: Annotated[float, Field(ge=min(CONVERGED_POINTS), le=0.1)] = EQUATION.viscosity,
    end_time: Annotated[int, Field(ge=11, le=MOST_FRAMES)] = GENERATOR.frames,
    points: Literal[64, 128, 256] = 64,
) -> FlowGenerator:
    """Apply the suite's options, and solve on a grid no finer than the viscosity needs."""
    converged = min(size for least, size in CONVERGED_POINTS.items() if viscosity >= least)
    return replace(
        generator,
        equation=replace(generator.equation, viscosity=viscosity, end_time=end_time),
        frames=end_time,
        points=points,
        solver_points=max(points, min(converged, generator.solver_points)),
    )


SUITE = Suite(
    name="navier-stokes",
    title="the Navier-Stokes equations",
    equation=EQUATION,
    resolutions=(64,),
    models=(
        *("mcno", "fno", "tfno", "ffno", "uno", "wno", "mwt", "cno"),
        *("unet", "galerkin", "transolver", "persistence", "linear", "solver"),
    ),
    test_size=200,
    rollout=RolloutProtocol(history=10, horizon=10),
    adjust=adjust,
    # A tenth of the Reynolds number, which the given frames reveal.
    shifted={"viscosity": 1e-4},
    frames_option="end_time",
    most_frames=MOST_FRAMES,
    quick=Preset(
        epochs=5,
        train_size=100,
        test_size=20,
        resolutions=(32,),
        models=("mcno", "fno", "persistence", "linear", "solver"),
    ),
    data=Data(generator=GENERATOR, notes=(ORIGIN,), citations=(LI_2021,)),
    quick_data=Data(
        generator=QUICK_GENERATOR,
        notes=(
            ORIGIN,
            f"The quick preset solves on a small grid, of {QUICK_GENERATOR.solver_points} points a "
            f"side, where that viscosity needs {GENERATOR.solver_points} to converge.",
        ),
        citations=(LI_2021,),
    ),
)
