"""An example's values as an image of its own geometry, in square pixels and with NaN outside.

Grids, meshes and points are thus all drawn alike, in figures and in the page's film.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from ...core.scores import Example
from .holes import triangles_of

# Along the longer side: a panel's width at the figures' resolution.
PIXELS = 240
# Triangles are filled at this multiple of that, or a thin one would claim its neighbours' pixels.
_FINER = 5
# Half of the nodes lie within a distance of their middle. Beyond so many times that is far field.
_FAR = 10
# Takes points in three dimensions to the right, up and towards the viewer.
_VIEW = np.array([[0.866, -0.5, 0], [0.211, 0.366, 0.906], [-0.453, -0.785, 0.423]])


@dataclass(frozen=True)
class Raster:
    # (height, width)
    shape: tuple[int, ...]
    # (height, width, 3): each pixel's nodes and their weights. None for a uniform grid.
    nodes: np.ndarray | None = None
    weights: np.ndarray | None = None
    # (n, 2): each node's column and row, in pixels.
    places: np.ndarray | None = None
    zoomed: bool = False
    # Dots in three dimensions, which have no outline.
    projected: bool = False

    @property
    def aspect(self) -> float:
        """Width over height. A uniform grid is given a square panel."""
        return 1 if self.nodes is None else self.shape[1] / self.shape[0]

    def image(self, values: ArrayLike) -> np.ndarray:
        if self.nodes is None:
            return np.reshape(values, self.shape)
        return (np.asarray(values)[self.nodes] * self.weights).sum(-1)


def is_curve(example: Example) -> bool:
    return len(example.points or example.shape) == 1


def along(example: Example) -> tuple[np.ndarray, np.ndarray]:
    """A curve's places from left to right, and the order of its values that goes with them."""
    places = np.array(example.points[0] if example.points else range(math.prod(example.shape)))
    order = places.argsort(kind="stable")
    return places[order], order


def raster_of(example: Example, pixels: int = PIXELS) -> Raster:
    if not example.points:
        return Raster(example.shape)
    return _raster(example.shape, tuple(map(tuple, example.points)), pixels)


@lru_cache(maxsize=4)
def _raster(shape: tuple[int, ...], axes: tuple[tuple[float, ...], ...], pixels: int) -> Raster:
    points = np.array(axes).T
    projected = len(shape) == 1 and len(axes) == 3
    order = np.arange(len(points))
    if projected:
        points = points @ _VIEW.T
        points, order = points[:, :2], points[:, 2].argsort(kind="stable")
    else:
        # A mesh's middle plane in three dimensions is seen along its thinnest direction.
        points = points[:, np.sort(np.ptp(points, axis=0).argsort(kind="stable")[-2:])]
    low, high, zoomed = _window(points)
    radius = max(pixels / math.sqrt(len(points)) / 3, 1) if projected else pixels / 200
    radius = min(radius, pixels / 20)
    margin = math.ceil(radius) + 1
    scale = (pixels - 2 * margin) / ((high - low).max() or 1)
    width, height = np.ceil((high - low) * scale).astype(int) + 2 * margin
    places = np.stack([points[:, 0] - low[0], high[1] - points[:, 1]], 1) * scale + margin

    triangles = _cells(shape) if len(shape) == 2 else np.empty((0, 3), int)
    if len(shape) == 1 and not projected:
        triangles = triangles_of(points)
    # A point that no triangle reaches is a dot, which is a triangle with one corner.
    dots = order[~np.isin(order, triangles)]
    owners = Image.new("I", (_FINER * width, _FINER * height), -1)
    fine, radius = (_FINER * places).clip(-1e6, 1e6), _FINER * radius
    pen = ImageDraw.Draw(owners)
    for number, corners in enumerate(fine[triangles].reshape(-1, 6).tolist()):
        pen.polygon(corners, fill=number)
    for number, (x, y) in enumerate(fine[dots].tolist(), len(triangles)):
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=number)
    owner = np.asarray(owners)[_FINER // 2 :: _FINER, _FINER // 2 :: _FINER]
    nodes = np.concatenate([triangles, np.repeat(dots[:, None], 3, 1)])[owner]
    weights = np.where(owner[..., None] < 0, np.nan, _weights(places[nodes]))
    return Raster(owner.shape, nodes, weights, places - 0.5, zoomed, projected)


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


def _cells(shape: tuple[int, ...]) -> np.ndarray:
    """A structured mesh's cells, each as two triangles. It has none where it has a hole."""
    index = np.arange(math.prod(shape)).reshape(shape)
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    return np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def _weights(corners: np.ndarray) -> np.ndarray:
    """Each pixel's barycentric coordinates, from its triangle's (height, width, 3, 2) corners."""
    centres = np.moveaxis(np.indices(corners.shape[:2])[::-1], 0, -1) + 0.5
    first, second = (np.roll(corners - centres[:, :, None], -shift, 2) for shift in (1, 2))
    areas = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    # A pixel on an edge may lie just outside, and a dot has no area.
    areas = (areas * np.sign(areas.sum(-1, keepdims=True))).clip(1e-12)
    return areas / areas.sum(-1, keepdims=True)
