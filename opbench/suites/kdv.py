"""Korteweg-de Vries as published: one ETDRK4 step over the whole time, without dealiasing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ..data.cache import Generator, Stream
from .citations import GUPTA_2021
from .numerics.integrators import ConvectionEquation, integrate
from .numerics.random_fields import FourierSeries
from .suite import PAPER_MODELS, TIMED_MODELS, Data, Preset, Suite


@dataclass(frozen=True, kw_only=True)
class KortewegDeVries(ConvectionEquation):
    """u_t + u u_x + u_xxx = 0."""

    def linear_part(self, points: int) -> np.ndarray:
        derivative = self.derivative(points)
        # The phases reach 1e13, and a power, unlike a product, rounds differently across machines.
        return -derivative * derivative * derivative


@dataclass(frozen=True, kw_only=True)
class OneStepGenerator(Generator):
    """Takes a single step to the end time, as the published generator does."""

    equation: KortewegDeVries
    inputs: FourierSeries
    method: str = "one ETDRK4 step, not dealiased"

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        initial = self.inputs.draw(streams, self.points)
        return initial, integrate(self.equation, initial, steps=1, dealias=False)


EQUATION = KortewegDeVries(domain_extent=1.0, end_time=1.0)

GENERATOR = OneStepGenerator(
    version=1,
    points=8192,
    equation=EQUATION,
    inputs=FourierSeries(sigma=49.0, tau=7.0, gamma=2.5, modes=4096),
)


def adjust(
    generator: OneStepGenerator,
    *,
    gamma: Annotated[float, Field(ge=1.5, le=4)] = GENERATOR.inputs.gamma,
) -> OneStepGenerator:
    """Apply the suite's option: how fast the inputs' spectrum falls. Its first mode stays."""
    inputs = generator.inputs
    sigma = inputs.sigma * (4 * np.pi**2 + inputs.tau**2) ** ((gamma - inputs.gamma) / 2)
    # The fingerprint must not depend on how a machine rounds a power.
    return replace(generator, inputs=replace(inputs, gamma=gamma, sigma=float(f"{sigma:.6g}")))


SUITE = Suite(
    name="kdv",
    title="the Korteweg-de Vries equation",
    equation=EQUATION,
    resolutions=(128, 256, 512, 1024),
    models=PAPER_MODELS,
    adjust=adjust,
    # More energy in the short waves, which disperse fastest.
    shifted={"gamma": 2.0},
    quick=Preset(
        epochs=10, train_size=1000, test_size=100, resolutions=(128, 256), models=TIMED_MODELS
    ),
    data=Data(
        generator=GENERATOR,
        notes=(
            "This is the KdV benchmark as published: its targets are a single ETDRK4 step, "
            "not a converged solution, and the map is almost linear.",
        ),
        citations=(GUPTA_2021,),
    ),
)
