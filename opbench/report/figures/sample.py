"""One test sample as every operator predicts it, on one scale."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...core.scores import Example
from ..merging import examples_of
from ..naming import CONTROLS, listed
from ..results import Row
from ..tables.captions import scored_samples
from .canvas import WIDTH, Picture, colour_bar, drawable, picture, place, plots, tick_text, write
from .panels import (
    Scale,
    Tiling,
    difference_scale,
    draw_field,
    draw_input,
    field_scale,
    view_sentences,
)
from .predictions import TRUTH
from .raster import along, is_curve, raster_of
from .scene import Scene
from .styles import Style

# More than a page holds.
_MOST_IMAGES = 15


def sample_figure(scene: Scene) -> Picture | None:
    """Records keep the fields of only a few samples, so it is the one that most operators have."""
    held: dict[int, dict[str, Example]] = defaultdict(dict)
    for row in scene.finished:
        for scores in row.at(scene.resolution).scores:
            for example in examples_of(scores):
                held[example.row].setdefault(row.label, example)
    number = max(sorted(held), key=lambda sample: len(held[sample]), default=0)
    shown = [(row, held[number][row.label]) for row in scene.finished if row.label in held[number]]
    shown = [each for each in shown if each[1].shape == shown[0][1].shape]
    if len(shown) < 2:
        return None
    curves = is_curve(shown[0][1])
    shown = shown if curves else shown[:_MOST_IMAGES]
    part = f"first channel, {scene.frame}{scene.plane}".removesuffix(", ")
    subject = (
        f"{scored_samples(scene.results)} sample {number} at s={scene.resolution} ({part}), with "
        "each model's prediction and its difference from the truth, on scales that all models "
        f"share.{view_sentences([shown[0][1]])}"
    )
    # The sample that most records keep is often a hard one, which a reader should know.
    worst = [
        row.label
        for row, _ in shown
        if any(scores.worst.row == number for scores in row.at(scene.resolution).scores)
    ]
    if worst:
        subject += f" It is the worst sample of {_named(worst)}."
    reach = _reach([each for each in shown if each[0].operator.source not in CONTROLS] or shown)
    if reach < _reach(shown):
        subject += " A control's difference runs off the scale."
    drawn = {row.label for row, _ in shown}
    if absent := [row.label for row in scene.finished if row.label not in drawn]:
        subject += f" Not drawn for {_named(absent)}."
    figure = _curves(scene, shown, reach) if curves else _images(scene, shown, reach)
    return picture("sample", scene.caption(subject, scene.finished), figure)


def _named(labels: list[str]) -> str:
    """Many names would push the figure off its page."""
    return listed(labels) if len(labels) <= 4 else f"{len(labels)} models"


def _reach(shown: list[tuple[Row, Example]]) -> float:
    """The largest difference from the truth."""
    misses = (np.abs(np.subtract(example.prediction, example.truth)) for _, example in shown)
    return max(float(miss.max()) for miss in misses) or 1.0


def _curves(scene: Scene, shown: list[tuple[Row, Example]], reach: float) -> Figure:
    first = shown[0][1]
    places, order = along(first)
    truth = np.array(first.truth)[order]
    legend = [(Style("", "").handle(**TRUTH), "Truth"), *scene.legend(row for row, _ in shown)]
    figure, (above, below) = plots(2, legend, height=1.25)
    across: dict[str, Any] = {"xlabel": "Position"}
    if not first.points:
        places = np.linspace(0, 1, len(truth), endpoint=not scene.results.protocol.data.periodic)
        across = {"xlabel": "Position, as a fraction of the domain", "xlim": (0, 1)}
    above.plot(places, truth, **TRUTH)
    every = max(len(truth) // 5, 1)
    for number, (row, example) in enumerate(shown):
        start = number * every // len(shown)
        line = scene.style(row).line(linewidth=0.7, markersize=3, markevery=(start, every))
        prediction = np.array(example.prediction)[order]
        above.plot(places, prediction, **line)
        below.plot(places, prediction - truth, **line)
    below.set_ylim(-1.1 * reach, 1.1 * reach)
    for axes, title in ((above, "Prediction"), (below, "Prediction − truth")):
        axes.set(ylabel=title, **across)
        axes.yaxis.set_major_formatter(lambda value, _: tick_text(round(value, 15)))
    return figure


def _images(scene: Scene, shown: list[tuple[Row, Example]], reach: float) -> Figure:
    """A block of predictions that opens with the truth, and under it one of differences."""
    left, side, pitch, first = 0.08, 0.76, 0.83, shown[0][1]
    raster, tiling = raster_of(first), Tiling.of([first], side)
    truth = raster.image(first.truth)
    fields = [(row.label, raster.image(example.prediction)) for row, example in shown]
    misses = [(label, field - truth) for label, field in fields]
    blocks: dict[str, tuple[list[tuple[str, np.ndarray | None]], Scale]] = {
        "Prediction": ([("Truth", truth), *fields], field_scale(truth)),
        # The input fills the truth's place, so that each model keeps its own.
        "Difference": ([(scene.input_name, None), *misses], difference_scale(reach)),
    }
    line_height = tiling.height + 0.16
    height = math.ceil((len(shown) + 1) / tiling.across) * line_height
    figure = Figure(figsize=(WIDTH, 2 * (height + 0.36)))
    for block, (name, (panels, scale)) in enumerate(blocks.items()):
        top = block * (height + 0.36) + 0.02
        for number, (label, field) in enumerate(panels):
            line, column = divmod(number, tiling.across)
            corner = left + column * tiling.pitch, top + 0.16 + line * line_height
            axes = place(figure, *corner, tiling.width, tiling.height)
            if field is None:
                draw_input(axes, first, label)
            else:
                image = draw_field(axes, raster, field, drawable(label, tiling.pitch, 6), scale)
        colour_bar(figure, image, left + pitch, top + height + 0.05, 2 * pitch + side)
        write(figure, left + side, top + height + 0.075, name, fontsize=6, ha="right", va="center")
    return figure
