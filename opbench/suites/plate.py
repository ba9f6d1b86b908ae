"""Poisson's equation on a square plate with a random hole: from a mesh's nodes to the solution.

Each plate gets its own mesh of triangles, and is solved on it by quadratic elements.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from scipy.spatial import Delaunay

from ..core.domain import Bounds
from ..core.errors import require_extra
from ..data.cache import Stream
from ..data.meshes import MeshGenerator
from .citations import GUSTAFSSON_2020
from .suite import Data, Preset, Suite

# Cells along a side of the square.
MESH_SIZES = (16, 32, 64, 128)
# The angles at which a hole's arc length is measured.
OUTLINE_ANGLES = 2048
MESH_ATTEMPTS = 20


@dataclass(frozen=True, kw_only=True)
class Poisson:
    """−Δu = f on the unit square less a hole, with u = 0 on both boundaries and a constant f."""

    source: float


class Mesh(NamedTuple):
    """A mesh of triangles on the unit square around a hole."""

    # (2, n): the nodes on the hole, then the nodes on the square, and then the inner ones.
    nodes: np.ndarray
    # (3, m), of node numbers.
    triangles: np.ndarray


@dataclass(frozen=True)
class Hole:
    """A lobed hole, whose outline lies radius · (1 + Σ aₖ cos(kθ + φₖ)) from its centre."""

    centre: tuple[float, float]
    radius: float
    # Each lobe is (k, aₖ, φₖ).
    lobes: tuple[tuple[int, float, float], ...] = ()

    def reach(self, angles: np.ndarray) -> np.ndarray:
        """The distance from the centre to the outline at each angle."""
        waves = (size * np.cos(order * angles + phase) for order, size, phase in self.lobes)
        return self.radius * sum(waves, np.ones_like(angles))

    def outline(self, spacing: float) -> np.ndarray:
        """Points on the outline, evenly spaced by arc length: (2, count)."""
        angles = np.linspace(0, 2 * np.pi, OUTLINE_ANGLES + 1)
        steps = np.abs(np.diff(self.reach(angles) * np.exp(1j * angles)))
        lengths = np.concatenate([[0], steps.cumsum()])
        places = np.linspace(0, lengths[-1], round(lengths[-1] / spacing), endpoint=False)
        angles = np.interp(places, lengths, angles)
        return np.c_[[*self.centre]] + self.reach(angles) * [np.cos(angles), np.sin(angles)]

    def clearance(self, nodes: np.ndarray) -> np.ndarray:
        """How far each of the (2, n) nodes lies outside the hole, along its ray from the centre."""
        x, y = nodes - np.c_[[*self.centre]]
        return np.hypot(x, y) - self.reach(np.arctan2(y, x))


def mesh_around(hole: Hole, cells: int, stream: Stream) -> Mesh:
    """Mesh the plate: nodes 1/cells apart on a jittered lattice, and half as far on the hole."""
    size = 1 / cells
    lattice = np.indices((cells + 1, cells + 1)).reshape(2, -1)
    on_square = (lattice % cells == 0).any(0)
    outline = hole.outline(size / 2)
    boundary = np.hstack([outline, lattice[:, on_square] / cells])
    for _ in range(MESH_ATTEMPTS):
        inner = (lattice[:, ~on_square] + stream.uniform(-0.25, 0.25, (2, (cells - 1) ** 2))) * size
        nodes = np.hstack([boundary, inner[:, hole.clearance(inner) > size / 2]])
        triangles = Delaunay(nodes.T).simplices.T
        mesh = Mesh(nodes, triangles[:, triangles.max(0) >= outline.shape[1]])
        if is_sound(mesh, boundary.shape[1]):
            return mesh
    raise FloatingPointError(f"no sound mesh of size 1/{cells} was found around {hole}")


def is_sound(mesh: Mesh, boundary_nodes: int) -> bool:
    """Whether the mesh has one hole, and its boundary is exactly its first `boundary_nodes`."""
    count = mesh.nodes.shape[1]
    first, second = np.sort([mesh.triangles, np.roll(mesh.triangles, 1, 0)], 0).astype(np.int64)
    edges, uses = np.unique(first * count + second, return_counts=True)
    free = edges[uses == 1]
    return bool(
        len(free) == boundary_nodes
        and (free % count < boundary_nodes).all()
        and mesh.triangles.shape[1] == 2 * count - boundary_nodes
    )


def solve_poisson(
    mesh: Mesh, source: float, boundary: Callable[..., np.ndarray] | None = None
) -> np.ndarray:
    """Solve −Δu = `source` for u at the nodes. On the boundary u is `boundary(x, y)`, or zero."""
    require_extra("plate", "the suite plate")
    import skfem
    from skfem.models.poisson import laplace, unit_load

    basis = skfem.Basis(skfem.MeshTri(*map(np.ascontiguousarray, mesh)), skfem.ElementTriP2())
    fixed, values = basis.get_dofs().all(), basis.zeros()
    if boundary:
        values[fixed] = boundary(*basis.doflocs[:, fixed])
    load = source * unit_load.assemble(basis)
    system = skfem.condense(laplace.assemble(basis), load, x=values, D=fixed)
    return np.asarray(skfem.solve(*system))[: mesh.nodes.shape[1]]


@dataclass(frozen=True, kw_only=True)
class RandomHoles:
    """Draws holes uniformly: centre and radius from their ranges, and aₖ up to `roughness` / k."""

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
    """Draws a hole for each sample, meshes the plate around it, and solves on that mesh."""

    equation: Poisson
    inputs: RandomHoles
    method: str = "quadratic elements on Delaunay triangles"

    chunk_samples = 10

    @property
    def channels(self) -> tuple[int, int]:
        return 2, 1

    @property
    def bounds(self) -> Bounds:
        return (0.0, 1.0), (0.0, 1.0)

    @property
    def counts(self) -> dict[int, int]:
        """About how many nodes a mesh has at each resolution."""
        # The lattice loses the mean hole and half a cell around it, and gains the hole's outline.
        radius = sum(self.inputs.radius) / 2
        area, length = np.pi * radius**2, 2 * np.pi * radius
        return {
            cells: round((cells + 1) ** 2 - area * cells**2 + 1.5 * length * cells)
            for cells in MESH_SIZES
        }

    def meshed(self, streams: Sequence[Stream], resolution: int) -> list[np.ndarray]:
        meshes = (mesh_around(self.inputs.draw(stream), resolution, stream) for stream in streams)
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


def adjust(
    generator: PlateGenerator,
    *,
    # The coarsest mesh cannot outline a smaller hole, and a larger one may touch the edge.
    hole_size: Annotated[float, Field(ge=0.5, le=1)] = 1.0,
) -> PlateGenerator:
    """Apply the suite's option: a factor on the holes' radii."""
    least, most = generator.inputs.radius
    holes = replace(generator.inputs, radius=(hole_size * least, hole_size * most))
    return replace(generator, inputs=holes)


SUITE = Suite(
    name="plate",
    title="Poisson's equation on a plate with a hole",
    equation=EQUATION,
    extra="plate",
    adjust=adjust,
    # Holes smaller than any in training, at which the flux concentrates.
    shifted={"hole_size": 0.5},
    resolutions=(16, 32, 64),
    models=("mcno", "gno", "deeponet", "galerkin", "transolver", "gino", "linear"),
    normalise=True,
    quick=Preset(
        epochs=10,
        train_size=600,
        test_size=50,
        resolutions=(16,),
        models=("mcno", "deeponet", "galerkin", "linear"),
        # Unequal meshes are taken one at a time anyway, so a small batch adds updates cheaply.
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
