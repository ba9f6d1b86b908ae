"""Triangles on the unit square around a hole, and quadratic elements for −Δu = f on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.errors import require_extra
from ...data.cache import Stream

OUTLINE_SAMPLES = 2048
MESH_ATTEMPTS = 20


class Mesh(NamedTuple):
    # (2, n): those on the hole, those on the square, and then the rest.
    nodes: np.ndarray
    # (3, m), of node numbers.
    triangles: np.ndarray


@dataclass(frozen=True)
class Hole:
    """Its outline is at radius (1 + Σ aₖ cos(kθ + φₖ)) from the centre."""

    centre: tuple[float, float]
    radius: float
    # Each has k, aₖ and φₖ.
    lobes: tuple[tuple[int, float, float], ...] = ()

    def reach(self, angles: np.ndarray) -> np.ndarray:
        waves = (size * np.cos(order * angles + phase) for order, size, phase in self.lobes)
        return self.radius * sum(waves, np.ones_like(angles))

    def outline(self, spacing: float) -> np.ndarray:
        """(2, count), evenly spaced by arc length."""
        angles = np.linspace(0, 2 * np.pi, OUTLINE_SAMPLES + 1)
        steps = np.abs(np.diff(self.reach(angles) * np.exp(1j * angles)))
        lengths = np.concatenate([[0], steps.cumsum()])
        places = np.linspace(0, lengths[-1], round(lengths[-1] / spacing), endpoint=False)
        angles = np.interp(places, lengths, angles)
        return np.c_[[*self.centre]] + self.reach(angles) * [np.cos(angles), np.sin(angles)]

    def clearance(self, nodes: np.ndarray) -> np.ndarray:
        """How far each of (2, n) lies outside, along its ray from the centre."""
        x, y = nodes - np.c_[[*self.centre]]
        return np.hypot(x, y) - self.reach(np.arctan2(y, x))


def mesh_around(hole: Hole, cells: int, stream: Stream) -> Mesh:
    """Nodes 1/cells apart on a jittered lattice, and half as far apart on the hole."""
    # SciPy takes longer to import than listing the suites should.
    from scipy.spatial import Delaunay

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
    """Whether it is a ring that is bounded by its first nodes, all of them and no others."""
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
    """u at the nodes. On the boundary it is `boundary(x, y)`, or zero."""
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
