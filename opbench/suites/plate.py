"""Poisson's equation on a square plate with a random hole: from a mesh's nodes to the solution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.domain import Bounds
from ..data.cache import Stream
from ..data.meshes import MeshGenerator
from .citations import GUSTAFSSON_2020
from .numerics.triangles import Hole, mesh_around, solve_poisson
from .suite import Data, Preset, Suite

# Cells along a side of the square.
MESH_SIZES = (16, 32, 64, 128)


@dataclass(frozen=True, kw_only=True)
class Poisson:
    """−Δu = f on the unit square less a hole, with u = 0 on both boundaries and a constant f."""

    source: float


@dataclass(frozen=True, kw_only=True)
class RandomHoles:
    """All is uniform: the centre and the radius in their ranges, and aₖ up to `roughness` / k."""

    centre: tuple[float, float]
    radius: tuple[float, float]
    orders: tuple[int, ...]
    roughness: float

    def draw(self, stream: Stream) -> Hole:
        centre = stream.uniform(*self.centre), stream.uniform(*self.centre)
        lobes = tuple(
            (order, stream.uniform(0, self.roughness / order), stream.uniform(0, 2 * np.pi))
            for order in self.orders
        )
        return Hole(centre, stream.uniform(*self.radius), lobes)


@dataclass(frozen=True, kw_only=True)
class PlateGenerator(MeshGenerator):
    equation: Poisson
    inputs: RandomHoles
    method: str = "quadratic elements on Delaunay triangles"

    chunk_rows = 10

    @property
    def channels(self) -> tuple[int, int]:
        return 2, 1

    @property
    def bounds(self) -> Bounds:
        return (0.0, 1.0), (0.0, 1.0)

    @property
    def counts(self) -> dict[int, int]:
        """The lattice, less the mean hole and the half cell around it, and the hole's outline."""
        radius = sum(self.inputs.radius) / 2
        area, length = np.pi * radius**2, 2 * np.pi * radius
        return {
            cells: round((cells + 1) ** 2 - area * cells**2 + 1.5 * length * cells)
            for cells in MESH_SIZES
        }

    def meshed(self, streams: Sequence[Stream], resolution: int) -> list[np.ndarray]:
        meshes = (mesh_around(self.inputs.draw(each), resolution, each) for each in streams)
        return [
            np.vstack([mesh.nodes, solve_poisson(mesh, self.equation.source)]) for mesh in meshes
        ]


EQUATION = Poisson(source=1.0)

GENERATOR = PlateGenerator(
    version=1,
    points=MESH_SIZES[-1],
    equation=EQUATION,
    inputs=RandomHoles(centre=(0.4, 0.6), radius=(0.12, 0.22), orders=(2, 3, 4), roughness=0.3),
)

SUITE = Suite(
    name="plate",
    title="Poisson's equation on a plate with a hole",
    equation=EQUATION,
    extra="plate",
    resolutions=(16, 32, 64),
    models=("mcno", "gno", "deeponet", "galerkin", "transolver", "gino", "linear"),
    normalise=True,
    quick=Preset(
        epochs=10,
        train_size=600,
        test_size=50,
        resolutions=(16,),
        models=("mcno", "deeponet", "galerkin", "linear"),
        # Rows are taken one at a time anyway, so a small batch gives more updates at little cost.
        recipe={"batch_size": 2, "learning_rate": 4e-3},
    ),
    data=Data(
        generator=GENERATOR,
        notes=(
            "This problem is opbench's own. At resolution s each plate is meshed with nodes about "
            "1/s apart, and solved on that mesh by quadratic elements.",
        ),
        citations=(GUSTAFSSON_2020,),
    ),
)
