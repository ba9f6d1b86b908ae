"""Triangles over scattered points in the plane, without those that span a hole or a bay."""

import numpy as np
from scipy.spatial import Delaunay, KDTree, QhullError

_NEIGHBOURS = 6
# How many deviations above the usual a gap must be to show a hole, and to extend one.
_OPENS, _EXTENDS = 4.0, 2.5
# In the logarithm. A perfect lattice has none, and its least flaw is no hole.
_LEAST_DEVIATION = 0.11
# In spacings. Points along a curve have nothing but wider gaps, and so are not joined.
_WIDEST = 5


def triangles_of(points: np.ndarray) -> np.ndarray:
    """(triangles, 3) indices into (n, 2) points. None if the points span no area.

    No point lies in a Delaunay triangle's circle, so a circle that is wide for the spacing at its
    corners is a gap. What is wide is learnt from the points: random ones leave wider gaps than a
    mesh does.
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
    empty = (excess > _OPENS) | (gaps > np.log(_WIDEST))
    # A hole spreads across no short edge, which is its rim. Each is opposite a corner.
    edges = np.linalg.norm(np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1), axis=2)
    passable = edges > spacing[mesh.simplices].mean(1, keepdims=True)
    while True:
        # An edge of the hull has the neighbour -1, which reads the added value.
        beside = (np.append(empty, False)[mesh.neighbors] & passable).any(1)
        if not (more := beside & ~empty & (excess > _EXTENDS)).any():
            return first[mesh.simplices[~empty]]
        empty |= more


def _radii(corners: np.ndarray) -> np.ndarray:
    """Of the circles through (triangles, 3, 2) corners."""
    sides = corners - np.roll(corners, 1, axis=1)
    area = np.abs(sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) / 2
    product = np.linalg.norm(sides, axis=2).prod(1)
    return product / np.maximum(4 * area, 1e-12 * product / np.abs(sides).max((1, 2)))
