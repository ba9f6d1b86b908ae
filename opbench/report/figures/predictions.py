"""Figures of prediction against truth, on each operator's own median and worst sample."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from ...store.records import Example, Scores
from ..results import Row
from ..tables.captions import scored_rows
from ..tables.numerals import error_text
from .canvas import WIDTH, Picture, colour_bar, drawable, picture, place, tick_text
from .scene import Scene
from .styles import Style

TRUTH = Style("#BBBBBB", "").line(linewidth=2.5)
_ERROR = Style("#000000", "").line(linewidth=0.4)


def prediction_figures(scene: Scene) -> Iterator[Picture]:
    # A sweep's two ends stand for it.
    inner = set()
    for sweep in scene.results.sweeps:
        inner |= set([row.label for row in sweep.rows if row.at(scene.resolution).scores][1:-1])
    rows = [row for row in scene.finished if row.label not in inner]
    dimensions = len(scene.results.protocol.data.grid)
    curves = dimensions == 1
    draw, per_figure = (_curves, 6) if curves else (_images, 3)
    subject = (
        f"prediction against truth at s={scene.resolution}, on the {scored_rows(scene.results)} "
        "samples of each operator's median and largest relative L² error (first channel, "
        f"{'middle of the first axis, ' * (dimensions == 3)}lowest seed). "
    ) + (
        "The difference is magnified by the factor shown."
        if curves
        else "Truth and prediction share a colour scale; each difference has its own."
    )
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
    truth, prediction = np.array(example.truth), np.array(example.prediction)
    size, miss = np.abs(truth).max(), np.abs(prediction - truth).max()
    factor = 10.0 ** max(math.floor(math.log10(size / miss)), 0) if size and miss else 1.0
    axes.plot(factor * (prediction - truth), **_ERROR)
    axes.plot(truth, **TRUTH)
    axes.plot(prediction, color=colour, linestyle="--")
    axes.set_xticks([])
    axes.locator_params(axis="y", nbins=3)
    axes.yaxis.set_major_formatter(lambda value, _: tick_text(value))
    axes.tick_params(labelsize=6, length=2, pad=1)
    axes.margins(x=0)
    return factor


def draw_field(
    axes: Axes, field: np.ndarray, name: str, colours: str, low: float | None, high: float | None
) -> AxesImage:
    axes.set_axis_off()
    axes.set_title(name, fontsize=6, pad=2)
    return axes.imshow(field, colours, vmin=low, vmax=high, interpolation="none")


def _images(scene: Scene, rows: list[Row]) -> Figure:
    side, pitch = 0.72, 0.79
    line_height = side + 0.36
    step = 2 * line_height + 0.2
    figure = Figure(figsize=(WIDTH, step * len(rows) + 0.05))
    for number, row in enumerate(rows):
        _heading(figure, number * step + 0.05, row)
        for line, (example, title) in enumerate(_examples(row.at(scene.resolution).scores[0])):
            top = number * step + 0.34 + line * line_height
            given, truth, prediction = (
                np.reshape(values, example.shape)
                for values in (example.input, example.truth, example.prediction)
            )
            miss = float(np.abs(prediction - truth).max())
            shared = ("viridis", truth.min(), truth.max())
            panels = {
                "Input": (given, "gray", None, None),
                "Truth": (truth, *shared),
                "Prediction": (prediction, *shared),
                "Difference": (prediction - truth, "RdBu_r", -miss, miss),
            }
            for column, (name, (field, colours, low, high)) in enumerate(panels.items()):
                axes = place(figure, 0.26 + column * pitch, top, side, side)
                image = draw_field(axes, field, name, colours, low, high)
                if name != "Prediction":
                    width = side + pitch * (name == "Truth")
                    colour_bar(figure, image, 0.26 + column * pitch, top + side + 0.03, width)
            figure.text(
                0.13 / WIDTH,
                1 - (top + side / 2) / figure.get_figheight(),
                title.replace(": ", "\n"),
                fontsize=6,
                rotation=90,
                ha="center",
                va="center",
            )
    return figure
