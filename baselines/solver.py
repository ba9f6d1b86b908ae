"""A general classical method on the run's own grid. It learns nothing, and is given the equation.

Burgers is solved by ETDRK4 like the others, and not by Cole-Hopf, which made its data.
"""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from opbench import Task, Unsupported, declare
from opbench.suites import kdv, kdv_nonlinear
from opbench.suites.darcy import Darcy, solve_diffusion
from opbench.suites.kuramoto import KuramotoSivashinsky
from opbench.suites.navier_stokes import Flow, NavierStokes, flow_factors, stable_steps
from opbench.suites.numerics.integrators import (
    ConvectionEquation,
    dealiasing_mask,
    etdrk4_factors,
    etdrk4_step,
)

from .layers.network import constant

CITATION = r"""@article{cox2002exponential,
  title = {Exponential Time Differencing for Stiff Systems},
  author = {Cox, S. M. and Matthews, P. C.},
  journal = {Journal of Computational Physics},
  volume = {176},
  number = {2},
  pages = {430--455},
  year = {2002}
}"""

# Far below the error of the discretisation, so that a tighter one would only cost time.
RESIDUAL_TOLERANCE = 1e-4

CAVEATS: dict[ConvectionEquation, str] = {
    kdv.EQUATION: (
        "The targets are themselves one ETDRK4 step and not converged, so the solver's error "
        "measures agreement with that step, not accuracy, and more steps raise it."
    ),
    kdv_nonlinear.EQUATION: (
        "The targets were made by the solver's own scheme, with a smaller step and in double "
        "precision."
    ),
}

DEFAULT_STEPS = 16
FEWEST_POINTS = 8
STEP_VARIANTS = {"steps": (4, 8, 16, 32, 64, 256)}
CHAOTIC_VARIANTS = {"steps": (1, 2, 4, 8, 16), "refinement": (0.375, 0.5, 0.75)}
# Stability sets the flow's step, so only its grid can be traded.
FLOW_VARIANTS = {"refinement": (0.25, 0.5, 0.75, 1.0, 1.5)}


def step_factors(equation: ConvectionEquation, points: int, steps: int) -> Tensor:
    return torch.from_numpy(etdrk4_factors(equation, points, steps, dealias=True))


def factors_of_flow(equation: NavierStokes, points: int, steps: int) -> Tensor:
    return torch.from_numpy(flow_factors(equation, points, steps))


def resampled(fields: Tensor, size: int) -> Tensor:
    """Resample (batch, 1, *grid) to `size` points a side, keeping the waves that both resolve."""
    if size == fields.shape[-1]:
        return fields
    kept = (min(size, fields.shape[-1]) + 1) // 2
    for axis in range(2, fields.ndim):
        spectrum = torch.fft.rfft(fields, dim=axis, norm="forward").narrow(axis, 0, kept)
        fields = torch.fft.irfft(spectrum, size, dim=axis, norm="forward")
    return fields


def counted(steps: int) -> str:
    return "one step" if steps == 1 else f"{steps} steps"


class SpectralSolver(nn.Module):
    """Dealiased ETDRK4. Modes above the two-thirds cut follow the linear part alone."""

    def __init__(self, equation: ConvectionEquation, steps: int) -> None:
        super().__init__()
        self.equation = equation
        self.steps = steps
        self.table_notes = [f"Dealiased ETDRK4 with {counted(steps)}, on the run's own grid."]
        if equation in CAVEATS:
            self.table_notes.append(CAVEATS[equation])

    def forward(self, inputs: Tensor) -> Tensor:
        points = inputs.shape[-1]
        kept = int(dealiasing_mask(points).sum())
        # These leave the zero and Nyquist bins real, as the inverse FFT on CUDA needs.
        factors = constant(step_factors, self.equation, points, self.steps, like=inputs).unbind()

        def square(spectrum: Tensor) -> Tensor:
            return torch.fft.rfft(torch.fft.irfft(spectrum[..., :kept], points).square())

        spectrum = torch.fft.rfft(inputs)
        for _ in range(self.steps):
            spectrum = etdrk4_step(spectrum, factors, square)
        return torch.fft.irfft(spectrum, points)


class FlowSolver(nn.Module):
    """Dealiased ETDRK4 for the vorticity. Modes above the two-thirds cut are dropped."""

    def __init__(self, equation: NavierStokes, steps: int | None) -> None:
        super().__init__()
        self.equation = equation
        self.steps = steps

    def forward(self, inputs: Tensor) -> Tensor:
        points = inputs.shape[-1]
        steps = self.steps or stable_steps(self.equation, points, self.equation.top_speed)
        flow = Flow(constant(factors_of_flow, self.equation, points, steps, like=inputs), torch.fft)
        return flow.field(flow.advance(flow.mask * flow.spectrum(inputs), steps))


class FrameStepper(nn.Module):
    """Solves for the next frames from the newest alone, on `refinement` times the given grid."""

    def __init__(
        self, solver: nn.Module, refinement: float, steps: str, targets: str, bundle: int = 1
    ) -> None:
        super().__init__()
        self.bundle = bundle
        self.solver = solver
        self.refinement = refinement
        grid = "the run's own grid" if refinement == 1 else f"{refinement:g} times the run's grid"
        self.table_notes = [
            f"Dealiased ETDRK4 from the newest frame alone, with {steps}, on {grid}.",
            f"The targets were made by the solver's own scheme, {targets}.",
        ]

    def forward(self, inputs: Tensor) -> Tensor:
        points = inputs.shape[-1]
        size = max(round(self.refinement * points), min(points, FEWEST_POINTS))
        frames = [inputs[:, -1:]]
        for _ in range(self.bundle):
            frames.append(resampled(self.solver(resampled(frames[-1], size)), points))
        return torch.cat(frames[1:], 1)


class FiniteDifferenceSolver(nn.Module):
    cpu_only = True
    table_notes = (
        "Five-point finite differences on the run's own grid, in double precision and always on "
        "the CPU.",
        "The targets were made by the solver's own scheme on the data's finest grid, so its error "
        "is the effect of coarsening, and vanishes on that grid.",
    )

    def __init__(self, equation: Darcy) -> None:
        super().__init__()
        self.equation = equation

    def forward(self, inputs: Tensor) -> Tensor:
        solutions = [
            solve_diffusion(coefficient, self.equation.forcing, tolerance=RESIDUAL_TOLERANCE)
            for coefficient in inputs[:, 0].numpy(force=True)
        ]
        return torch.from_numpy(np.stack(solutions)[:, None]).to(inputs)


def variants_for(task: Task) -> dict[str, Any]:
    if isinstance(task.equation, NavierStokes):
        return FLOW_VARIANTS
    return CHAOTIC_VARIANTS if isinstance(task.equation, KuramotoSivashinsky) else STEP_VARIANTS


@declare(
    label="Solver",
    citation=CITATION,
    recipe={"normalise": False},
    defaults_for={
        "kdv": {"steps": 1},
        "kdv-nonlinear": {"steps": 256},
        "navier-stokes": {"steps": None},
    },
    variants=variants_for,
)
def build(
    task: Task,
    *,
    steps: PositiveInt | None = DEFAULT_STEPS,
    refinement: Annotated[float, Field(gt=0, le=8)] = 1.0,
) -> nn.Module:
    """A classical method: ETDRK4 on periodic grids, and finite differences for Darcy.

    In a rollout `steps` are those of one frame, and `refinement` multiplies the solver's grid.
    """
    equation = task.equation
    if equation is None:
        raise Unsupported("needs a suite's equation")
    if refinement != 1 and not task.history:
        raise Unsupported("has the option refinement only in a rollout")
    if task.longest_lead:
        raise Unsupported("goes a frame at a time; give it --set solver.lead_time=false")
    scalar = task.in_channels == (task.history or 1) and task.frame_channels == 1
    layout = (len(task.grid), task.periodic) if scalar else None
    if isinstance(equation, ConvectionEquation) and layout == (1, True):
        solver = SpectralSolver(equation, steps or DEFAULT_STEPS)
        if not task.history:
            return solver
        targets = "on the data's finest grid, with short steps and in double precision"
        return FrameStepper(
            solver, refinement, f"{counted(solver.steps)} a frame", targets, task.bundle
        )
    if isinstance(equation, NavierStokes) and layout == (2, True) and task.history:
        count = f"{counted(steps)} a frame" if steps else "as many steps as stability needs"
        targets = "on a grid that is finer wherever the viscosity needs one"
        return FrameStepper(FlowSolver(equation, steps), refinement, count, targets, task.bundle)
    if isinstance(equation, Darcy) and layout == (2, False):
        return FiniteDifferenceSolver(equation)
    raise Unsupported("has no method for this equation on this grid")
