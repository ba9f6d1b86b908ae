"""Steady Darcy flow through a medium of two phases, by second-order finite differences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator, cg

from ..data.cache import Generator, Stream
from .citations import LI_2021
from .numerics.random_fields import CosineSeries
from .suite import Data, Preset, Suite


@dataclass(frozen=True, kw_only=True)
class Darcy:
    """−∇·(a∇u) = f on the unit square, with u = 0 on the boundary and a constant f."""

    forcing: float


def diffusion_matrix(coefficient: np.ndarray) -> sparse.dia_array:
    """The five-point form of −∇·(a∇u) on the flattened interior. A face has its nodes' mean a."""
    cells_down, cells_across = (size - 1 for size in coefficient.shape)
    down = (coefficient[1:, 1:-1] + coefficient[:-1, 1:-1]) * (cells_down**2 / 2)
    across = (coefficient[1:-1, 1:] + coefficient[1:-1, :-1]) * (cells_across**2 / 2)
    centre = (down[1:] + down[:-1] + across[:, 1:] + across[:, :-1]).ravel()
    below = -down[1:-1].ravel()
    # The last node of a line is no neighbour of the next line's first.
    beside = -np.pad(across[:, 1:-1], ((0, 0), (0, 1))).ravel()[:-1]
    line = cells_across - 1
    return sparse.diags_array(
        [below, beside, centre, beside, below], offsets=[-line, -1, 0, 1, line]
    )


def inverse_laplacian(interior: tuple[int, ...]) -> LinearOperator:
    """The inverse of `diffusion_matrix` for a = 1, which the sine transform makes diagonal."""
    down, across = (
        (2 * (size + 1) * np.sin(np.pi / 2 * np.arange(1, size + 1) / (size + 1))) ** 2
        for size in interior
    )
    eigenvalues = down[:, None] + across

    def apply(values: np.ndarray) -> np.ndarray:
        return fft.idstn(fft.dstn(values.reshape(interior), type=1) / eigenvalues, type=1).ravel()

    return LinearOperator((eigenvalues.size, eigenvalues.size), matvec=apply, dtype=float)


def solve_diffusion(
    coefficient: np.ndarray, forcing: float | np.ndarray, *, tolerance: float = 1e-10
) -> np.ndarray:
    """Solve −∇·(a∇u) = f on the unit square, with u = 0 on its boundary.

    The grid is that of `coefficient`. It includes the boundary, and has 4 points a side or more.
    Conjugate gradients run until the relative residual is below `tolerance`. With the Laplacian as
    preconditioner their number depends on the contrast in a, and not on the grid.
    """
    if not (np.isfinite(coefficient) & (coefficient > 0)).all():
        raise ValueError("the diffusion coefficient must be positive and finite")
    load = np.broadcast_to(forcing, coefficient.shape)[1:-1, 1:-1]
    matrix = diffusion_matrix(coefficient.astype(float))
    values, failed = cg(matrix, load.ravel(), rtol=tolerance, M=inverse_laplacian(load.shape))
    if failed:
        raise FloatingPointError("conjugate gradients did not converge")
    return np.pad(values.reshape(load.shape), 1)


@dataclass(frozen=True, kw_only=True)
class DarcyGenerator(Generator):
    """Thresholds a random field into two phases, and solves for the pressure."""

    equation: Darcy
    inputs: CosineSeries
    # The coefficient a where the random field is negative, and where it is not.
    phases: tuple[float, float]
    method: str = "five-point finite differences, arithmetic means on the faces"

    dimensions = 2
    periodic = False
    chunk_samples = 5
    sample_limit = 10_000

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        coefficients = np.where(self.inputs.draw(streams, self.points) < 0, *self.phases)
        solutions = [solve_diffusion(field, self.equation.forcing) for field in coefficients]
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
    "The samples are new draws with the parameters of the published Darcy generator, whose "
    "coefficient takes the values 4 and 12."
)

Coefficient = Annotated[float, Field(ge=0.1, le=100)]


def adjust(
    generator: DarcyGenerator,
    *,
    low: Coefficient = GENERATOR.phases[0],
    high: Coefficient = GENERATOR.phases[1],
    tau: Annotated[float, Field(ge=1, le=20)] = GENERATOR.inputs.tau,
) -> DarcyGenerator:
    """Apply the suite's options: the coefficient's two values, and the fineness of its grains."""
    return replace(generator, phases=(low, high), inputs=replace(generator.inputs, tau=tau))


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
    # A finer-grained medium: a third of the correlation length.
    shifted={"tau": 9.0},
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
