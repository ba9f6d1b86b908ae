"""An example's points in the plane of a figure: the part that is shown, and their triangles."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from matplotlib.tri import Triangulation
from scipy.spatial import Delaunay, KDTree, QhullError

from ...core.scores import Example

# Half of the nodes lie within a distance of their middle. Beyond so many times that is far field.
_FAR = 10
# Turns points in three dimensions into their distances to the right, up and towards the viewer.
_VIEW = np.array([[0.866, -0.5, 0], [0.211, 0.366, 0.906], [-0.453, -0.785, 0.423]])
# A point's spacing is its mean distance from so many neighbours.
_NEIGHBOURS = 6
# How many deviations above the usual a gap must be to show a hole, and to extend one.
_OPENS_HOLE, _EXTENDS_HOLE = 4.0, 2.5
# Of the gaps' logarithms. A perfect lattice has no deviation, yet its least flaw is no hole.
_LEAST_DEVIATION = 0.11
# In spacings. Points along a curve have nothing but wider gaps, and so are not joined.
_WIDEST_GAP = 5


@dataclass(frozen=True)
class FlatMesh:
    """A structured mesh or scattered points, as they lie in a figure."""

    # (n, 2), in the order of the example's values.
    points: np.ndarray
    # The triangles that join scattered points, if any do.
    triangulation: Triangulation | None
    # The indices of the points that belong to no cell and are drawn as dots, the farthest first.
    dots: np.ndarray
    # (edges, 2, 2): the ends of the edges on the border of the cells.
    outline: np.ndarray
    # Whether the points are in three dimensions, and are seen from one side.
    projected: bool
    # The corners of what is shown, and whether that leaves out a far field.
    low: np.ndarray
    high: np.ndarray
    zoomed: bool


def flat_mesh(example: Example) -> FlatMesh:
    """Lay the points of an example in the plane. It must have two or three coordinates."""
    points, cells = tuple(map(tuple, example.points)), tuple(example.triangles)
    return _flat_mesh(example.shape, points, cells, tuple(example.mask))


@lru_cache(maxsize=4)
def _flat_mesh(
    shape: tuple[int, ...],
    coordinates: tuple[tuple[float, ...], ...],
    cells: tuple[tuple[int, int, int], ...],
    mask: tuple[bool, ...],
) -> FlatMesh:
    points = np.array(coordinates).T
    counts = np.array(mask or [True] * len(points))
    # A structured mesh that is one node wide has no cells, like scattered points.
    scattered = len(shape) == 1 or min(shape) == 1
    projected = scattered and len(coordinates) == 3
    triangulation, dots, outline = None, np.empty(0, int), np.empty((0, 2, 2))
    if projected:
        points = points @ _VIEW.T
        points, dots = points[:, :2], points[:, 2].argsort(kind="stable")
        dots = dots[counts[dots]]
    elif scattered:
        triangles = _anticlockwise(np.array(cells), points) if cells else triangles_of(points)
        triangles = triangles[counts[triangles].all(1)]
        dots = np.setdiff1d(np.flatnonzero(counts), triangles)
        if len(triangles):
            triangulation = Triangulation(points[:, 0], points[:, 1], triangles)
            edges = np.stack([triangles, np.roll(triangles, -1, axis=1)], -1)
            outline = points[edges[triangulation.neighbors < 0]]
    else:
        # A mesh's middle plane in three dimensions is seen along its thinnest direction.
        points = points[:, np.sort(np.ptp(points, axis=0).argsort(kind="stable")[-2:])]
        outline = _border(points.reshape(*shape, 2))
    return FlatMesh(points, triangulation, dots, outline, projected, *_window(points))


def _anticlockwise(triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A mesh's own triangles, turned as matplotlib needs them, and without those of no area."""
    first, second = (points[triangles[:, corner]] - points[triangles[:, 0]] for corner in (1, 2))
    areas = first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
    return np.where(areas[:, None] > 0, triangles, triangles[:, ::-1])[areas != 0]


def _border(nodes: np.ndarray) -> np.ndarray:
    """A structured mesh's outer edges, without the seam where one around a body meets itself."""
    sides = nodes[0], nodes[-1], nodes[:, 0], nodes[:, -1]
    edges = np.concatenate([np.stack([side[:-1], side[1:]], 1) for side in sides])
    middles, lengths = edges.mean(1), np.linalg.norm(edges[:, 1] - edges[:, 0], axis=1)
    return edges[KDTree(middles).query(middles, 2)[0][:, 1] > lengths / 100]


def _window(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The corners of what is drawn, and whether that leaves out a far field."""
    low, high = points.min(0), points.max(0)
    middle = np.median(points, axis=0)
    distances = np.abs(points - middle).max(1)
    near = np.median(distances)
    if not 0 < _FAR * near < distances.max():
        return low, high, False
    inner = points[distances <= near]
    middle, reach = (inner.min(0) + inner.max(0)) / 2, 0.75 * np.ptp(inner, axis=0).max() or near
    return np.maximum(low, middle - reach), np.minimum(high, middle + reach), True


def triangles_of(points: np.ndarray) -> np.ndarray:
    """Triangles over (n, 2) points that span no hole or bay, as (triangles, 3) indices.

    No point lies in a Delaunay triangle's circle, so a circle that is wide for the spacing at its
    corners is a gap. What is wide is learnt from the points: random ones leave wider gaps than a
    mesh does. A limit on the edges' length, matplotlib's usual mask, either fills a coarse mesh's
    holes or tears random points apart.
    """
    points, first = np.unique(points, axis=0, return_index=True)
    try:
        mesh = Delaunay(points)
    except (QhullError, ValueError):
        return np.empty((0, 3), int)
    if len(points) <= _NEIGHBOURS:
        return first[mesh.simplices]
    spacing = KDTree(points).query(points, _NEIGHBOURS + 1)[0][:, 1:].mean(1)
    corners = points[mesh.simplices]
    gaps = np.log(_radii(corners) / spacing[mesh.simplices].max(1))
    usual, upper = np.quantile(gaps, [0.5, 0.75])
    excess = (gaps - usual) / max((upper - usual) / 0.6745, _LEAST_DEVIATION)
    empty = (excess > _OPENS_HOLE) | (gaps > np.log(_WIDEST_GAP))
    # A short edge is a hole's rim, which it does not spread across. Edge i is opposite corner i.
    edges = np.linalg.norm(np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1), axis=2)
    passable = edges > spacing[mesh.simplices].mean(1, keepdims=True)
    while True:
        # An edge of the hull has the neighbour -1, which reads the added value.
        beside = (np.append(empty, False)[mesh.neighbors] & passable).any(1)
        if not (more := beside & ~empty & (excess > _EXTENDS_HOLE)).any():
            return first[mesh.simplices[~empty]]
        empty |= more


def _radii(corners: np.ndarray) -> np.ndarray:
    """The radii of the circles through (triangles, 3, 2) corners."""
    sides = corners - np.roll(corners, 1, axis=1)
    area = np.abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2
    product = np.linalg.norm(sides, axis=2).prod(1)
    return product / np.maximum(4 * area, 1e-12 * product / np.abs(sides).max((1, 2)))
