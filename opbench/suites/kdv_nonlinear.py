"""Korteweg-de Vries on a long domain with large inputs, where solitons form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ..data.cache import Generator, Stream
from .citations import GUPTA_2021
from .kdv import KortewegDeVries
from .numerics.integrators import integrate, refine
from .numerics.random_fields import FourierSeries
from .suite import Data, Preset, Suite


def invariants(equation: KortewegDeVries, values: np.ndarray) -> dict[str, np.ndarray]:
    """The densities of the first three conserved quantities, each shaped like `values`."""
    points = values.shape[-1]
    slope = np.fft.irfft(np.fft.rfft(values) * equation.derivative(points), points)
    return {"mass": values, "momentum": values**2, "energy": slope**2 / 2 - values**3 / 6}


@dataclass(frozen=True, kw_only=True)
class ConvergedGenerator(Generator):
    """Takes enough steps to converge, unlike the generator of the suite `kdv`."""

    equation: KortewegDeVries
    inputs: FourierSeries
    solver_points: int
    steps: int
    method: str = "dealiased ETDRK4"

    measured_samples = 16

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        initial = self.inputs.draw(streams, self.solver_points)
        final = integrate(self.equation, initial, steps=self.steps)
        return refine(initial, self.points), refine(final, self.points)

    def measure(self, streams: Sequence[Stream]) -> dict[str, float]:
        """Check convergence and the conserved quantities, and report the worst sample."""
        initial, final = self.generate(streams)

        def change(points: int, steps: int) -> np.ndarray:
            other = integrate(self.equation, initial[:, :: self.points // points], steps=steps)
            difference = refine(other, self.points) - final
            return np.linalg.norm(difference, axis=-1) / np.linalg.norm(final, axis=-1)

        checks = {
            "change_on_halving_the_step": change(self.solver_points, 2 * self.steps),
            "change_on_doubling_the_grid": change(2 * self.solver_points, self.steps),
        }
        after = invariants(self.equation, final)
        for name, before in invariants(self.equation, initial).items():
            # Relative to the density's size, because the mass is zero and the energy can be.
            drift = np.abs((after[name] - before).mean(axis=-1)) / np.abs(before).mean(axis=-1)
            checks[f"{name}_drift"] = drift
        return {name: float(f"{values.max():.2g}") for name, values in checks.items()}


EQUATION = KortewegDeVries(domain_extent=32.0, end_time=4.0)

GENERATOR = ConvergedGenerator(
    version=1,
    points=1024,
    equation=EQUATION,
    inputs=FourierSeries(sigma=196.0, tau=7.0, gamma=2.5, modes=20),
    solver_points=256,
    steps=2000,
)


def adjust(
    generator: ConvergedGenerator,
    *,
    end_time: Annotated[float, Field(gt=0, le=16)] = EQUATION.end_time,
    amplitude: Annotated[float, Field(ge=0.1, le=2)] = 1.0,
) -> ConvergedGenerator:
    """Apply the suite's options, with a step and a grid that keep the accuracy."""
    # A soliton of height A has a width of A^(−1/2), and passes a point in a time of A^(−3/2).
    duration = end_time * max(amplitude, 1) ** 1.5
    return replace(
        generator,
        equation=replace(generator.equation, end_time=end_time),
        inputs=replace(generator.inputs, sigma=amplitude * generator.inputs.sigma),
        steps=int(np.ceil(generator.steps * duration / generator.equation.end_time)),
        solver_points=generator.solver_points * (2 if amplitude > 1.5 else 1),
    )


SUITE = Suite(
    name="kdv-nonlinear",
    title="the nonlinear KdV problem",
    equation=EQUATION,
    adjust=adjust,
    # Taller and faster solitons, and more of them.
    shifted={"amplitude": 1.5},
    resolutions=(128, 256, 512, 1024),
    models=("mcno", "fno", "wno", "mwt", "deeponet", "unet", "galerkin", "linear", "solver"),
    quick=Preset(
        epochs=10,
        train_size=1000,
        test_size=100,
        resolutions=(128, 256),
        models=("mcno", "fno", "deeponet", "unet", "linear", "solver"),
    ),
    data=Data(
        generator=GENERATOR,
        notes=(
            "This problem is opbench's own: the inputs of the published KdV benchmark, four times "
            f"as large and cut at {GENERATOR.inputs.modes} modes, evolved on a length of "
            f"{EQUATION.domain_extent:g} up to time {EQUATION.end_time:g}.",
        ),
        citations=(GUPTA_2021,),
    ),
)
