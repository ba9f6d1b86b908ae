"""Figures of prediction against truth, on each operator's own median and worst sample."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from ...core.scores import Example, Scores
from ..results import Row
from ..tables.captions import scored_samples
from ..tables.numerals import error_text
from .canvas import WIDTH, Picture, colour_bar, drawable, picture, place, tick_text, write
from .panels import (
    Tiling,
    difference_scale,
    draw_field,
    draw_input,
    field_scale,
    largest,
    view_sentences,
)
from .raster import along, is_curve, raster_of
from .scene import Scene
from .styles import Style

TRUTH = Style("#BBBBBB", "").line(linewidth=2.5)
_SIDE = 0.72
_ERROR = Style("#000000", "").line(linewidth=0.4)


def prediction_figures(scene: Scene) -> Iterator[Picture]:
    if not (rows := [row for row in scene.finished if row not in scene.inner]):
        return
    scores = [row.at(scene.resolution).scores[0] for row in rows]
    curves = is_curve(scores[0].median)
    wide = not curves and Tiling.of([scores[0].median], _SIDE).across < 4
    draw, per_figure = (_curves, 6) if curves else (_images, 2 if wide else 3)
    subject = (
        f"prediction against truth at s={scene.resolution}, on the {scored_samples(scene.results)} "
        "samples of each operator's median and largest relative L² error"
        f"{' over the trajectory' * bool(scene.frame)} (first channel, {scene.frame}{scene.plane}"
        "lowest seed). "
    ) + (
        "The difference is magnified by the factor shown."
        if curves
        else "Truth and prediction share a colour scale; each difference has its own."
    )
    subject += view_sentences([scores[0].median])
    for number, start in enumerate(range(0, len(rows), per_figure), 1):
        name = "predictions" if number == 1 else f"predictions-{number}"
        yield picture(name, scene.caption(subject), draw(scene, rows[start : start + per_figure]))


def _examples(scores: Scores) -> list[tuple[Example, str]]:
    """Each with its title."""
    examples = []
    for kind, example in (("Median", scores.median), ("Worst", scores.worst)):
        errors = scores.rel_l2[example.row : example.row + 1]
        examples.append((example, ": ".join([f"{kind} error", *map(error_text, errors)])))
    return examples


def _heading(figure: Figure, top: float, row: Row) -> None:
    height = figure.get_figheight()
    figure.text(0.02, 1 - top / height, drawable(row.label, 3.2, 8), va="top", fontsize=8)


def _curves(scene: Scene, rows: list[Row]) -> Figure:
    step = 1.17
    figure = Figure(figsize=(WIDTH, step * len(rows) + 0.25))
    for number, row in enumerate(rows):
        top = number * step + 0.05
        _heading(figure, top, row)
        for side, (example, title) in enumerate(_examples(row.at(scene.resolution).scores[0])):
            axes = place(figure, 0.38 + side * WIDTH / 2, top + 0.28, WIDTH / 2 - 0.45, 0.75)
            factor = _draw_curves(axes, example, scene.style(row).colour)
            axes.set_title(title, fontsize=6, pad=2)
            note = f"difference ×{tick_text(factor)}"
            axes.text(1, -0.04, note, fontsize=5.5, ha="right", va="top", transform=axes.transAxes)
    key = Style("#444444", "", "--")
    figure.legend(
        [key.handle(**TRUTH), key.handle(), key.handle(**_ERROR)],
        ["Truth", "Prediction", "Difference, magnified"],
        loc="lower center",
        ncols=3,
    )
    return figure


def _draw_curves(axes: Axes, example: Example, colour: str) -> float:
    """Returns the power of ten by which the difference is magnified."""
    places, order = along(example)
    truth, prediction = np.array(example.truth)[order], np.array(example.prediction)[order]
    size, miss = np.abs(truth).max(), np.abs(prediction - truth).max()
    factor = 10.0 ** max(math.floor(math.log10(size / miss)), 0) if size and miss else 1.0
    axes.plot(places, factor * (prediction - truth), **_ERROR)
    axes.plot(places, truth, **TRUTH)
    axes.plot(places, prediction, color=colour, linestyle="--")
    axes.set_xticks([])
    axes.locator_params(axis="y", nbins=3)
    axes.yaxis.set_major_formatter(lambda value, _: tick_text(value))
    axes.tick_params(labelsize=6, length=2, pad=1)
    axes.margins(x=0)
    return factor


def _images(scene: Scene, rows: list[Row]) -> Figure:
    examples = [_examples(row.at(scene.resolution).scores[0]) for row in rows]
    tiling = Tiling.of([examples[0][0][0]], _SIDE)
    block = 4 // tiling.across * (tiling.height + 0.36)
    step = 2 * block + 0.2
    figure = Figure(figsize=(WIDTH, step * len(rows) + 0.05))
    for number, row in enumerate(rows):
        _heading(figure, number * step + 0.05, row)
        for line, (example, title) in enumerate(examples[number]):
            top = number * step + 0.34 + line * block
            _draw_images(figure, tiling, top, example, scene.input_name)
            middle, text = top + (block - 0.36) / 2, title.replace(": ", "\n")
            write(figure, 0.13, middle, text, fontsize=6, rotation=90, ha="center", va="center")
    return figure


def _draw_images(figure: Figure, tiling: Tiling, top: float, example: Example, given: str) -> None:
    raster = raster_of(example)
    truth, prediction = raster.image(example.truth), raster.image(example.prediction)
    panels = {
        "Truth": (truth, field_scale(truth)),
        "Prediction": (prediction, field_scale(truth)),
        "Difference": (prediction - truth, difference_scale(largest(prediction - truth))),
    }
    # Truth and prediction stay side by side, over one colour bar.
    names = [given, *panels] if tiling.across == 4 else ["Truth", "Prediction", given, "Difference"]
    for number, name in enumerate(names):
        line, column = divmod(number, tiling.across)
        left, above = 0.26 + column * tiling.pitch, top + line * (tiling.height + 0.36)
        axes = place(figure, left, above, tiling.width, tiling.height)
        if name in panels:
            field, scale = panels[name]
            image: AxesImage | None = draw_field(axes, raster, field, name, scale)
        else:
            image = draw_input(axes, example, name)
        if image and name != "Prediction":
            width = tiling.width + tiling.pitch * (name == "Truth")
            colour_bar(figure, image, left, above + tiling.height + 0.03, width)
