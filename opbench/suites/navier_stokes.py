"""The FNO paper's forced flow in two dimensions: ten frames of vorticity to the next ten."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ..core.protocol import RolloutProtocol
from ..data.cache import Stream, TrajectoryGenerator
from .citations import LI_2021
from .numerics.random_fields import PlaneWaves
from .numerics.vorticity import NavierStokes, evolve
from .suite import Data, Preset, Suite

# The grid that is converged from each viscosity up.
CONVERGED_POINTS = {1e-3: 64, 1e-4: 128, 1e-5: 256}


@dataclass(frozen=True, kw_only=True)
class FlowGenerator(TrajectoryGenerator):
    """As in the published files, the first frame is at time 1, and the grid is a stride."""

    equation: NavierStokes
    inputs: PlaneWaves
    solver_points: int
    method: str = "dealiased ETDRK4 in single precision, with the longest stable step"

    dimensions = 2
    # A row takes seconds, which is all that an interruption should lose.
    chunk_rows = 1
    row_limit = 20_000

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

ORIGIN = (
    "The rows are new draws with the parameters of the published Navier-Stokes generator, at "
    "viscosity 1e-5 up to time 20."
)


def adjust(
    generator: FlowGenerator,
    *,
    viscosity: Annotated[float, Field(ge=min(CONVERGED_POINTS), le=0.1)] = EQUATION.viscosity,
    end_time: Annotated[int, Field(ge=11, le=50)] = GENERATOR.frames,
    points: Literal[64, 128, 256] = 64,
) -> FlowGenerator:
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
