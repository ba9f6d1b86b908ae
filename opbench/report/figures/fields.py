"""Drawing one field of an example, on a line, a grid, a mesh or points, with its colour bar."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ...core.scores import Example
from ..wording.phrases import significant
from .meshes import FlatMesh, flat_mesh

# In inches: the side of a square panel; and a row of colour bars, without titles and with them.
SIDE = 0.75
BAR, TITLED_BAR = (0, 0.05, 0.14), (0.15, 0.05, 0.16)
# The colours of a field on a mesh. An odd number of them has one for zero.
COLOURS = 63


class Scale(NamedTuple):
    """A colour map, and the values at its two ends."""

    colours: str
    low: float
    high: float

    def fractions(self, values: ArrayLike) -> np.ndarray:
        """Where values lie on the scale, which runs from 0 to 1."""
        return np.subtract(values, self.low) / (self.high - self.low)


def field_scale(values: ArrayLike, colours: str = "viridis") -> Scale:
    """A scale that spans the values, apart from NaN. A constant field lies in its middle."""
    known = np.ma.masked_invalid(values).compressed()
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    spare = 0 if low < high else 0.1 * (abs(low) or 1)
    return Scale(colours, low - spare, high + spare)


def difference_scale(reach: float) -> Scale:
    return Scale("RdBu_r", -(reach or 1), reach or 1)


def blanked(example: Example, values: ArrayLike) -> np.ndarray:
    """One frame's values, or several frames', with NaN outside the example's mask."""
    return np.where(np.resize(example.mask or [True], np.shape(values)), values, np.nan)


def difference(example: Example) -> np.ndarray:
    return blanked(example, np.subtract(example.prediction, example.truth))


def largest(values: ArrayLike) -> float:
    return float(np.max(np.abs(np.nan_to_num(values)), initial=0))


def is_curve(example: Example) -> bool:
    return len(example.points or example.shape) == 1


def sorted_positions(example: Example) -> tuple[np.ndarray, np.ndarray]:
    """A curve's positions from left to right, and the order of its values that goes with them."""
    positions = np.array(example.points[0] if example.points else range(math.prod(example.shape)))
    order = positions.argsort(kind="stable")
    return positions[order], order


def visible(example: Example, values: ArrayLike) -> np.ndarray:
    """The values that may set a scale: not those in a far field, and NaN outside the mask."""
    if not example.points:
        return blanked(example, values)
    mesh = flat_mesh(example)
    inside = (mesh.points >= mesh.low) & (mesh.points <= mesh.high)
    return blanked(example, values)[inside.all(1)]


def tiling(example: Example) -> tuple[int, float]:
    """The panels in a row, and their height: four squares, or two wide ones for a long geometry."""
    aspect = aspect_of(example) if example.points else 1
    return (4, SIDE) if aspect < 2 else (2, max(2.05 * SIDE / aspect, 0.3))


def aspect_of(example: Example) -> float:
    """The width of an example's panel over its height."""
    if not example.points:
        return example.shape[1] / example.shape[0]
    low, high = _limits(flat_mesh(example))
    width, height = high - low
    return float(width / height)


def draw_field(axes: Axes, example: Example, values: ArrayLike, scale: Scale, title: str) -> None:
    """Draw values at an example's grid or points, as a panel without axes."""
    _set_up_panel(axes, example, title)
    if not example.points:
        image = blanked(example, values).reshape(example.shape)
        axes.imshow(image, scale.colours, vmin=scale.low, vmax=scale.high, interpolation="none")
        if example.mask:
            rim = _rim(np.reshape(example.mask, example.shape))
            axes.add_collection(LineCollection(rim, colors="0.45", lw=0.25), autolim=False)
        return
    _fill_mesh(axes, example, scale.fractions(values), scale.colours)
    # Without an outline, a small difference would be as white as a hole.
    outline = LineCollection(list(flat_mesh(example).outline), colors="0.45", lw=0.25, snap=False)
    axes.add_collection(outline, autolim=False)


def _rim(mask: np.ndarray) -> list[np.ndarray]:
    """The edges between an image's pixels inside a mask and those outside, as (x, y) ends."""
    across = np.argwhere(mask[:, 1:] != mask[:, :-1])[:, None, ::-1] + [(0.5, -0.5), (0.5, 0.5)]
    along = np.argwhere(mask[1:] != mask[:-1])[:, None, ::-1] + [(-0.5, 0.5), (0.5, 0.5)]
    return [*across, *along]


def draw_input(axes: Axes, example: Example, title: str) -> Scale | None:
    """Draw an example's input and return its scale; or its points, if they are the only input."""
    if example.input or not example.points:
        values = example.input or np.zeros(math.prod(example.shape))
        scale = field_scale(visible(example, values), "gray")
        draw_field(axes, example, values, scale, title)
        return scale
    _set_up_panel(axes, example, "Points")
    x, y = flat_mesh(example).points.T
    axes.scatter(x, y, s=0.4, c="0.2", linewidths=0, rasterized=True)
    return None


def field_images(example: Example, frames: Iterable[np.ndarray], scale: Scale) -> list[np.ndarray]:
    """Fields as small images of their fractions of a scale, with NaN outside the domain."""
    if not example.points:
        return [blanked(example, scale.fractions(one)).reshape(example.shape) for one in frames]
    aspect = aspect_of(example)
    figure = Figure(figsize=(SIDE * min(aspect, 1), SIDE / max(aspect, 1)), dpi=160, frameon=False)
    canvas, axes = FigureCanvasAgg(figure), figure.add_axes((0, 0, 1, 1))
    _set_up_panel(axes, example, "")
    images = []
    for frame in frames:
        # In grey, a pixel's brightness is its fraction of the scale.
        _fill_mesh(axes, example, scale.fractions(frame), "gray")
        canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba()) / 255
        images.append(np.where(pixels[..., 3] > 0.5, pixels[..., 0], np.nan))
        for collection in list(axes.collections):
            collection.remove()
    return images


def draw_colour_bar(axes: Axes, scale: Scale, title: str = "", narrow: bool = False) -> None:
    """Fill axes with a level colour bar. Its ends are marked and, unless narrow, its middle."""
    colours, low, high = scale
    mappable = ScalarMappable(Normalize(low, high), colours)
    axes.figure.colorbar(mappable, cax=axes, orientation="horizontal")
    middle = 0 if abs(low + high) < 0.02 * (high - low) else (low + high) / 2
    ticks = [low, high] if narrow else [low, middle, high]
    axes.set_xticks(ticks, [significant(tick, 2) for tick in ticks])
    axes.tick_params(labelsize=5.5, length=1.5, pad=1)
    axes.set_title(title, fontsize=6, pad=2)
    # The end labels point inward, so that those of neighbouring bars do not meet.
    labels = axes.get_xticklabels()
    labels[0].set_horizontalalignment("left")
    labels[-1].set_horizontalalignment("right")


def label_row(axes: Axes, text: str, size: float = 6) -> None:
    """Write a label, turned upright, to the left of a row's first panel."""
    axes.annotate(
        text,
        (0, 0.5),
        (-3, 0),
        xycoords="axes fraction",
        textcoords="offset points",
        size=size,
        rotation=90,
        rotation_mode="anchor",
        ha="center",
        va="bottom",
    )


def view_sentences(example: Example) -> Iterator[str]:
    """A caption's sentences on how an example's points are drawn."""
    if example.mask:
        yield "What lies outside the mask is blank."
    if not example.points or is_curve(example):
        return
    mesh = flat_mesh(example)
    if mesh.zoomed:
        yield "The far field is cut off."
    if mesh.projected:
        yield "The points are seen from one side."
    elif example.triangles:
        yield "Values are interpolated within the mesh's own cells."
    elif len(example.shape) == 1:
        yield "Values are interpolated between the points, and wide gaps are left empty."


def _set_up_panel(axes: Axes, example: Example, title: str) -> None:
    axes.set_axis_off()
    axes.set_title(title, fontsize=6, pad=2)
    if example.points:
        low, high = _limits(flat_mesh(example))
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect=1)


def _dot_radius(mesh: FlatMesh) -> float:
    """A dot's radius, as a share of the panel's longer side."""
    if not mesh.projected:
        return 0.005
    return min(max(1 / math.sqrt(len(mesh.points)) / 3, 0.004), 0.05)


def _limits(mesh: FlatMesh) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a mesh's panel, with room for the outline and the outermost dots."""
    margin = (_dot_radius(mesh) + 0.008) * ((mesh.high - mesh.low).max() or 1)
    return mesh.low - margin, mesh.high + margin


def _fill_mesh(axes: Axes, example: Example, fractions: np.ndarray, colours: str) -> None:
    """Colour a mesh's cells and dots by values between 0 and 1."""
    mesh = flat_mesh(example)
    # Filled contours interpolate the values. Gouraud shading would blend the colours instead, and
    # so miss the white between a red node and a blue one.
    bands: dict[str, Any] = {
        "levels": np.linspace(0, 1, COLOURS + 1),
        "cmap": colours,
        "extend": "both",
    }
    if mesh.triangulation:
        # No triangle touches a point outside the mask, yet matplotlib looks at every value.
        axes.tricontourf(mesh.triangulation, np.nan_to_num(fractions), **bands).set_rasterized(True)
    elif len(example.shape) > 1 and min(example.shape) > 1:
        shown = blanked(example, fractions)
        x, y, field = (np.reshape(values, example.shape) for values in (*mesh.points.T, shown))
        axes.contourf(x, y, field, **bands).set_rasterized(True)
    if len(mesh.dots):
        (x, y), area = mesh.points[mesh.dots].T, (2 * _dot_radius(mesh) * SIDE * 72) ** 2
        # Smooth edges would double the size of the PDF.
        dots: dict[str, Any] = {"linewidths": 0, "antialiased": False, "rasterized": True}
        axes.scatter(x, y, area, fractions[mesh.dots], cmap=colours, vmin=0, vmax=1, **dots)
