"""Small images of fields, side by side."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from ...core.scores import Example
from .raster import Raster, is_curve, raster_of

# A colour map with its two ends, where None is the field's own.
Scale = tuple[str, float | None, float | None]


@dataclass(frozen=True)
class Tiling:
    """Four square panels to a line, or two that are twice as wide for a long geometry."""

    across: int
    # In inches.
    width: float
    height: float
    pitch: float

    @classmethod
    def of(cls, examples: Iterable[Example], side: float, gap: float = 0.07) -> "Tiling":
        aspect = min(raster_of(example).aspect for example in examples)
        if aspect < 2:
            return cls(4, side, side, side + gap)
        width = 2 * side + gap
        return cls(2, width, max(width / aspect, 0.3), width + gap)


def field_scale(truth: np.ndarray) -> tuple[str, float, float]:
    return "viridis", float(np.nanmin(truth)), float(np.nanmax(truth))


def difference_scale(reach: float) -> tuple[str, float, float]:
    return "RdBu_r", -reach, reach


def largest(field: np.ndarray) -> float:
    return float(np.nanmax(np.abs(field), initial=0))


def draw_field(axes: Axes, raster: Raster, field: np.ndarray, name: str, scale: Scale) -> AxesImage:
    axes.set_axis_off()
    axes.set_title(name, fontsize=6, pad=2)
    colours, low, high = scale
    image = axes.imshow(field, colours, vmin=low, vmax=high, interpolation="none")
    if raster.nodes is not None and not raster.projected:
        # A small difference is as white as a hole.
        axes.contour(np.isnan(field), [0.5], colors="0.45", linewidths=0.25)
    return image


def draw_input(axes: Axes, example: Example, name: str) -> AxesImage | None:
    """Where coordinates are the only input, the points themselves, which need no colour bar."""
    raster = raster_of(example)
    if example.input or raster.places is None:
        field = raster.image(example.input or np.zeros(raster.shape))
        return draw_field(axes, raster, field, name, ("gray", None, None))
    axes.set_axis_off()
    axes.set_title("Points", fontsize=6, pad=2)
    columns, rows = raster.places.T
    axes.scatter(columns, rows, s=0.4, c="0.2", linewidths=0, rasterized=True)
    axes.set(xlim=(-0.5, raster.shape[1] - 0.5), ylim=(raster.shape[0] - 0.5, -0.5), aspect=1)
    return None


def view_sentences(examples: Iterable[Example]) -> str:
    """How a geometry is drawn, each sentence after a space."""
    drawn = [(each, raster_of(each)) for each in examples if each.points and not is_curve(each)]
    said = {
        "Values are interpolated between the points, and wide gaps are left empty.": any(
            len(each.shape) == 1 and not raster.projected for each, raster in drawn
        ),
        "The points are seen from one side.": any(raster.projected for _, raster in drawn),
        "The far field is cut off.": any(raster.zoomed for _, raster in drawn),
    }
    return "".join(f" {text}" for text, holds in said.items() if holds)
