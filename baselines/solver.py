"""A general classical method on the run's own grid. It learns nothing, and is given the equation.

Burgers is solved by ETDRK4 like the others, and not by Cole-Hopf, which made its data.
"""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from opbench import Task, Unsupported, declare
from opbench.suites import kdv, kdv_nonlinear
from opbench.suites.darcy import Darcy
from opbench.suites.numerics.elliptic import solve_diffusion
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


def step_factors(equation: ConvectionEquation, points: int, steps: int) -> Tensor:
    return torch.from_numpy(etdrk4_factors(equation, points, steps, dealias=True))


class SpectralSolver(nn.Module):
    """Dealiased ETDRK4. Modes above the two-thirds cut follow the linear part alone."""

    def __init__(self, equation: ConvectionEquation, steps: int) -> None:
        super().__init__()
        self.equation = equation
        self.steps = steps
        count = "one step" if steps == 1 else f"{steps} steps"
        self.table_notes = [f"Dealiased ETDRK4 with {count}, on the run's own grid."]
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
            solve_diffusion(row, self.equation.forcing, tolerance=RESIDUAL_TOLERANCE)
            for row in inputs[:, 0].numpy(force=True)
        ]
        return torch.from_numpy(np.stack(solutions)[:, None]).to(inputs)


@declare(
    label="Solver",
    citation=CITATION,
    normalise=False,
    defaults_for={"kdv": {"steps": 1}, "kdv-nonlinear": {"steps": 256}},
    variants={"steps": (4, 8, 16, 32, 64, 256)},
)
def build(task: Task, *, steps: PositiveInt = 16) -> nn.Module:
    """A classical method: ETDRK4 in 1-D, finite differences for Darcy (which ignores `steps`)."""
    if task.equation is None:
        raise Unsupported("needs a suite's equation")
    scalar = task.in_channels == task.out_channels == 1
    layout = (len(task.grid), task.periodic)
    if isinstance(task.equation, ConvectionEquation) and scalar and layout == (1, True):
        return SpectralSolver(task.equation, steps)
    if isinstance(task.equation, Darcy) and scalar and layout == (2, False):
        return FiniteDifferenceSolver(task.equation)
    raise Unsupported("has no method for this equation on this grid")
