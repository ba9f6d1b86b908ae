"""Steady Darcy flow through a medium of two phases, on the unit square."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ..data.cache import Generator, Stream
from .citations import LI_2021
from .numerics.random_fields import CosineSeries
from .suite import Data, Preset, Suite


@dataclass(frozen=True, kw_only=True)
class Darcy:
    """−∇·(a∇u) = f on the unit square, with u = 0 on the boundary and a constant f."""

    forcing: float


@dataclass(frozen=True, kw_only=True)
class DarcyGenerator(Generator):
    equation: Darcy
    inputs: CosineSeries
    # The coefficient a where the random field is negative, and where it is not.
    phases: tuple[float, float]
    method: str = "five-point finite differences, arithmetic means on the faces"

    dimensions = 2
    periodic = False
    chunk_rows = 5
    row_limit = 10_000

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        # SciPy takes longer to import than listing the suites should.
        from .numerics.elliptic import solve_diffusion

        coefficients = np.where(self.inputs.draw(streams, self.points) < 0, *self.phases)
        solutions = [solve_diffusion(row, self.equation.forcing) for row in coefficients]
        return coefficients, np.stack(solutions)


EQUATION = Darcy(forcing=1.0)

GENERATOR = DarcyGenerator(
    version=1,
    points=421,
    equation=EQUATION,
    inputs=CosineSeries(tau=3.0, gamma=2.0, modes=421),
    phases=(4.0, 12.0),
)
QUICK_GENERATOR = replace(GENERATOR, points=85)

ORIGIN = (
    "The rows are new draws with the parameters of the published Darcy generator, whose "
    "coefficient takes the values 4 and 12."
)

Coefficient = Annotated[float, Field(ge=0.1, le=100)]


def adjust(
    generator: DarcyGenerator,
    *,
    low: Coefficient = GENERATOR.phases[0],
    high: Coefficient = GENERATOR.phases[1],
) -> DarcyGenerator:
    return replace(generator, phases=(low, high))


SUITE = Suite(
    name="darcy",
    title="Darcy flow",
    equation=EQUATION,
    resolutions=(43, 85, 141, 211),
    # Not MWT: none of these grids is a power of two.
    models=(
        *("mcno", "fno", "tfno", "ffno", "uno", "wno", "cno"),
        *("deeponet", "unet", "galerkin", "transolver", "linear", "solver"),
    ),
    normalise=True,
    adjust=adjust,
    quick=Preset(
        epochs=20,
        train_size=400,
        test_size=100,
        resolutions=(15, 22),
        models=("mcno", "fno", "wno", "cno", "deeponet", "unet", "linear", "solver"),
        recipe={"batch_size": 10, "learning_rate": 5e-3, "schedule": "one-cycle"},
    ),
    data=Data(generator=GENERATOR, notes=(ORIGIN,), citations=(LI_2021,)),
    quick_data=Data(
        generator=QUICK_GENERATOR,
        notes=(
            ORIGIN,
            f"The quick preset solves on a small grid, of {QUICK_GENERATOR.points} points a side "
            f"instead of {GENERATOR.points}.",
        ),
        citations=(LI_2021,),
    ),
)
