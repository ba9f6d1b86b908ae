"""Viscous Burgers, with the parameters that `burgers_data_R10.mat` really holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ..core.errors import InputError
from ..data.cache import Generator, Stream
from .citations import LI_2021
from .numerics.integrators import ConvectionEquation, refine
from .numerics.random_fields import FourierSeries
from .suite import PAPER_MODELS, TIMED_MODELS, Data, Preset, Suite


@dataclass(frozen=True, kw_only=True)
class Burgers(ConvectionEquation):
    """u_t + u u_x = ν u_xx."""

    viscosity: float

    def linear_part(self, points: int) -> np.ndarray:
        return -self.viscosity * self.wavenumbers(points) ** 2


def cole_hopf(equation: Burgers, initial: np.ndarray) -> np.ndarray:
    """The exact solution for initial states of zero mean: (samples, points) to the same.

    It is u = G∗(aφ) / G∗φ, with G the heat kernel and φ = exp(−∫a / 2ν). φ can span twelve orders
    of magnitude, and an FFT would lose its small values, so the convolutions are direct sums.
    """
    points = initial.shape[-1]
    derivative = equation.derivative(points)
    integral = np.divide(1, derivative, out=np.zeros_like(derivative), where=derivative != 0)
    exponent = np.fft.irfft(np.fft.rfft(initial) * integral, points) / (-2 * equation.viscosity)
    weights = np.exp(exponent - exponent.max(axis=-1, keepdims=True))

    index = np.arange(points)
    spread = 4 * equation.viscosity * equation.end_time
    # Enough periodic images that the nearest one left out weighs less than exp(−100).
    images = int(np.ceil(10 * np.sqrt(spread) / equation.domain_extent))
    distances = (index / points + np.arange(-images, images)[:, None]) * equation.domain_extent
    kernel = np.exp(-(distances**2) / spread).sum(axis=0)[index[:, None] - index]
    return (initial * weights) @ kernel / (weights @ kernel)


@dataclass(frozen=True, kw_only=True)
class ColeHopfGenerator(Generator):
    """Draws initial states, and solves them exactly by the Cole-Hopf transform."""

    equation: Burgers
    inputs: FourierSeries
    # The solution is resolved to rounding error on this grid, and refined spectrally from it.
    solver_points: int
    method: str = "Cole-Hopf"

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        initial = self.inputs.draw(streams, self.solver_points)
        return refine(initial, self.points), refine(cole_hopf(self.equation, initial), self.points)


EQUATION = Burgers(domain_extent=2 * np.pi, end_time=1.0, viscosity=0.1)

GENERATOR = ColeHopfGenerator(
    version=1,
    points=8192,
    equation=EQUATION,
    inputs=FourierSeries(sigma=25.0, tau=5.0, gamma=2.0, modes=20),
    solver_points=1024,
)
# Below this, for inputs of the usual size, the transform's weights span more than float64 holds.
LEAST_VISCOSITY = 0.005


def adjust(
    generator: ColeHopfGenerator,
    *,
    viscosity: Annotated[float, Field(ge=LEAST_VISCOSITY, le=1)] = EQUATION.viscosity,
    end_time: Annotated[float, Field(ge=0.01, le=10)] = EQUATION.end_time,
    amplitude: Annotated[float, Field(ge=0.1, le=10)] = 1.0,
) -> ColeHopfGenerator:
    """Apply the suite's options, and solve on a grid that resolves the shocks."""
    if viscosity < LEAST_VISCOSITY * amplitude:
        raise InputError(
            f"with suite.amplitude={amplitude:g}, burgers is solved accurately only for a "
            f"suite.viscosity of {LEAST_VISCOSITY * amplitude:g} or more"
        )
    # A shock's width is in proportion to the viscosity, over its height.
    needed = 20 * max(amplitude, 1) / viscosity
    points = max(generator.solver_points, 2 ** int(np.ceil(np.log2(needed))))
    inputs = replace(generator.inputs, sigma=amplitude * generator.inputs.sigma)
    equation = replace(generator.equation, viscosity=viscosity, end_time=end_time)
    return replace(generator, equation=equation, inputs=inputs, solver_points=points)


SUITE = Suite(
    name="burgers",
    title="Burgers' equation",
    equation=EQUATION,
    resolutions=(256, 512, 1024, 2048, 4096, 8192),
    models=PAPER_MODELS,
    adjust=adjust,
    # Twice the Reynolds number, under the same equation.
    shifted={"amplitude": 2.0},
    quick=Preset(
        epochs=10, train_size=1000, test_size=100, resolutions=(256, 512), models=TIMED_MODELS
    ),
    data=Data(
        generator=GENERATOR,
        notes=(
            "The samples are new draws with the parameters of the published Burgers file, "
            "solved exactly by the Cole-Hopf transform.",
        ),
        citations=(LI_2021,),
    ),
)
