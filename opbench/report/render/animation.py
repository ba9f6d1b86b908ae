"""A rollout in two dimensions for the page: a small image of each panel's frames, stacked."""

from dataclasses import dataclass
from io import BytesIO

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from ..figures.films import films_of
from ..figures.raster import Raster, is_curve, raster_of
from ..figures.scene import Scene
from ..tables.numerals import significant

# These bound the page's size. An odd number of colours has one for zero.
_FRAMES, _PIXELS, _COLOURS = 24, 120, 63


@dataclass(frozen=True)
class Animation:
    caption: str
    steps: list[int]
    # Width over height.
    aspect: float
    # Groups of panels under their titles. A panel is its name and its frames as a PNG.
    groups: list[tuple[str, dict[str, bytes]]]
    # By name: the colours, and the values at the two ends.
    bars: dict[str, tuple[list[str], str, str]]


def animation_of(scene: Scene) -> Animation | None:
    films = films_of(scene)
    if not films or is_curve(example := films.longest.example):
        return None
    chosen = np.linspace(0, len(example.steps) - 1, _FRAMES).round().astype(int)
    steps = [example.steps[index] for index in dict.fromkeys(chosen)]
    raster = raster_of(example, _PIXELS)
    field, difference = films.field_scale, films.difference_scale
    groups = [("Truth", {"Truth": _stacked(raster, films.longest.truth, steps, field)})]
    for film in films.films:
        panels = {
            "Prediction": _stacked(raster, film.prediction, steps, field),
            "Difference": _stacked(raster, film.difference, steps, difference),
        }
        groups.append((film.title, panels))
    scales = {"Truth and prediction": field, "Difference": difference}
    bars = {
        name: (
            [*map(to_hex, colormaps[colours](np.linspace(0, 1, 9)))],
            significant(low, 2),
            significant(high, 2),
        )
        for name, (colours, low, high) in scales.items()
    }
    aspect = raster.shape[1] / raster.shape[0]
    return Animation(films.caption("the rollout"), steps, aspect, groups, bars)


def _stacked(
    raster: Raster, frames: dict[int, np.ndarray], steps: list[int], scale: tuple[str, float, float]
) -> bytes:
    """Clear in a hole, and after a blow-up."""
    colours, low, high = scale
    missing = np.full(raster.shape, np.nan)
    field = np.concatenate([raster.image(frames[s]) if s in frames else missing for s in steps])
    levels = ((field - low) / (high - low or 1)).clip(0, 1) * (_COLOURS - 1)
    image = Image.fromarray(np.nan_to_num(levels.round(), nan=_COLOURS).astype(np.uint8))
    palette = colormaps[colours](np.linspace(0, 1, _COLOURS), bytes=True)[:, :3]
    image.putpalette(palette.tobytes() + b"\xff\xff\xff")
    png = BytesIO()
    image.save(png, "png", transparency=_COLOURS, optimize=True)
    return png.getvalue()
