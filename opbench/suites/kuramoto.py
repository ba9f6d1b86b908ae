"""Kuramoto-Sivashinsky in its chaotic state, rolled out for about seven Lyapunov times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ..core.protocol import RolloutProtocol
from ..data.cache import Stream, TrajectoryGenerator
from .citations import BRANDSTETTER_2022
from .numerics.integrators import ConvectionEquation, integrate
from .numerics.random_fields import FourierSeries
from .suite import Data, Preset, Suite


@dataclass(frozen=True, kw_only=True)
class KuramotoSivashinsky(ConvectionEquation):
    """u_t + u u_x + u_xx + u_xxxx = 0. `end_time` is the time between two frames."""

    def linear_part(self, points: int) -> np.ndarray:
        squares = self.wavenumbers(points) ** 2
        return squares - squares * squares


@dataclass(frozen=True, kw_only=True)
class AttractorGenerator(TrajectoryGenerator):
    """Runs each random start until it is chaotic, and then records its frames."""

    equation: KuramotoSivashinsky
    inputs: FourierSeries
    # The time before the first frame, in which the start is forgotten.
    warm_up: float
    longest_step: float
    method: str = "dealiased ETDRK4"

    chunk_samples = 16

    @property
    def time_step(self) -> float:
        return self.equation.end_time

    def trajectories(self, streams: Sequence[Stream]) -> np.ndarray:
        start = self.inputs.draw(streams, self.points)
        return self.frames_from(self._after(self.warm_up, start) if self.warm_up else start)

    def frames_from(self, first: np.ndarray) -> np.ndarray:
        """Trajectories from their first frames: (samples, points) to (samples, frames, points)."""
        frames = [first]
        while len(frames) < self.frames:
            frames.append(self._after(self.time_step, frames[-1]))
        return np.stack(frames, 1)

    def _after(self, time: float, values: np.ndarray) -> np.ndarray:
        steps = math.ceil(round(time / self.longest_step, 6)) or 1
        return integrate(replace(self.equation, end_time=time), values, steps=steps)


EQUATION = KuramotoSivashinsky(domain_extent=64.0, end_time=0.8)

GENERATOR = AttractorGenerator(
    version=1,
    points=256,
    # Twenty more than the horizon, which leaves room for a longer history.
    frames=120,
    equation=EQUATION,
    inputs=FourierSeries(sigma=0.2, tau=0.0, gamma=0.0, modes=10),
    warm_up=100.0,
    longest_step=0.025,
)
MOST_FRAMES = 2000


def adjust(
    generator: AttractorGenerator,
    *,
    # Shorter domains are not chaotic, and the grid does not resolve longer ones.
    length: Annotated[float, Field(ge=22, le=128)] = EQUATION.domain_extent,
    time_step: Annotated[float, Field(ge=0.01, le=4)] = EQUATION.end_time,
    frames: Annotated[int, Field(ge=2, le=MOST_FRAMES)] = GENERATOR.frames,
    warm_up: Annotated[float, Field(ge=0, le=1000)] = GENERATOR.warm_up,
) -> AttractorGenerator:
    """Apply the suite's options."""
    equation = replace(generator.equation, domain_extent=length, end_time=time_step)
    return replace(generator, equation=equation, frames=frames, warm_up=warm_up)


SUITE = Suite(
    name="kuramoto",
    title="the Kuramoto-Sivashinsky equation",
    equation=EQUATION,
    resolutions=(128, 256),
    models=(
        "mcno",
        "fno",
        "wno",
        "deeponet",
        "unet",
        "galerkin",
        "persistence",
        "linear",
        "solver",
    ),
    train_size=128,
    test_size=128,
    rollout=RolloutProtocol(history=1, horizon=100),
    predictable_time=80.0,
    adjust=adjust,
    # The onset of chaos from a smooth state, which is off the attractor.
    shifted={"warm_up": 0.0},
    frames_option="frames",
    most_frames=MOST_FRAMES,
    quick=Preset(
        epochs=15,
        train_size=64,
        test_size=32,
        resolutions=(128,),
        models=("mcno", "fno", "persistence", "linear", "solver"),
    ),
    data=Data(
        generator=GENERATOR,
        notes=(
            "The samples are opbench's own draws from the attractor of the equation in LPSDA, on a "
            f"fixed length of {EQUATION.domain_extent:g}, with frames {EQUATION.end_time:g} apart.",
        ),
        citations=(BRANDSTETTER_2022,),
    ),
)
