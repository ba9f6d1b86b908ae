"""One test sample as every operator predicts it, on one scale."""

import math
from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from ...store.records import Example
from ..merging import examples_of
from ..naming import CONTROLS, listed
from ..results import Row
from ..tables.captions import scored_rows
from .canvas import WIDTH, Picture, colour_bar, drawable, picture, place, plots, tick_text
from .predictions import TRUTH, draw_field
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
    curves = len(shown[0][1].shape) == 1
    shown = shown if curves else shown[:_MOST_IMAGES]
    middle = ", middle of the first axis" * (len(scene.results.protocol.data.grid) == 3)
    subject = (
        f"{scored_rows(scene.results)} sample {number} at s={scene.resolution} (first channel"
        f"{middle}), with each model's prediction and its difference from the truth, on scales "
        "that all models share."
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
    figure = _curves(scene, shown, reach) if curves else _images(shown, reach)
    return picture("sample", scene.caption(subject, scene.finished), figure)


def _named(labels: list[str]) -> str:
    """Many names would push the figure off its page."""
    return listed(labels) if len(labels) <= 4 else f"{len(labels)} models"


def _reach(shown: list[tuple[Row, Example]]) -> float:
    """The largest difference from the truth."""
    misses = (np.abs(np.subtract(example.prediction, example.truth)) for _, example in shown)
    return max(float(miss.max()) for miss in misses) or 1.0


def _curves(scene: Scene, shown: list[tuple[Row, Example]], reach: float) -> Figure:
    truth = np.array(shown[0][1].truth)
    legend = [(Style("", "").handle(**TRUTH), "Truth"), *scene.legend(row for row, _ in shown)]
    figure, (above, below) = plots(2, legend, height=1.25)
    places = np.linspace(0, 1, len(truth), endpoint=not scene.results.protocol.data.periodic)
    above.plot(places, truth, **TRUTH)
    every = max(len(truth) // 5, 1)
    for number, (row, example) in enumerate(shown):
        start = number * every // len(shown)
        line = scene.style(row).line(linewidth=0.7, markersize=3, markevery=(start, every))
        above.plot(places, example.prediction, **line)
        below.plot(places, example.prediction - truth, **line)
    below.set_ylim(-1.1 * reach, 1.1 * reach)
    for axes, title in ((above, "Prediction"), (below, "Prediction − truth")):
        axes.set(xlabel="Position, as a fraction of the domain", ylabel=title, xlim=(0, 1))
        axes.yaxis.set_major_formatter(lambda value, _: tick_text(round(value, 15)))
    return figure


def _images(shown: list[tuple[Row, Example]], reach: float) -> Figure:
    """A block of predictions that opens with the truth, and under it one of differences."""
    side, pitch, across, left = 0.76, 0.83, 4, 0.08
    first = shown[0][1]
    truth = np.reshape(first.truth, first.shape)
    fields = [(row.label, np.reshape(example.prediction, first.shape)) for row, example in shown]
    misses = [(label, field - truth) for label, field in fields]
    blocks = [
        ([("Truth", truth), *fields], "viridis", truth.min(), truth.max()),
        # The input fills the truth's place, so that each model keeps its own.
        ([("Input", np.reshape(first.input, first.shape)), *misses], "RdBu_r", -reach, reach),
    ]
    height = math.ceil((len(shown) + 1) / across) * (side + 0.16)
    figure = Figure(figsize=(WIDTH, 2 * (height + 0.36)))
    for block, (panels, colours, low, high) in enumerate(blocks):
        top = block * (height + 0.36) + 0.02
        for number, (label, field) in enumerate(panels):
            line, column = divmod(number, across)
            axes = place(
                figure, left + column * pitch, top + 0.16 + line * (side + 0.16), side, side
            )
            scale = ("gray", None, None) if (block, number) == (1, 0) else (colours, low, high)
            image = draw_field(axes, field, drawable(label, pitch, 6), *scale)
        colour_bar(figure, image, left + pitch, top + height + 0.05, 2 * pitch + side)
        name = ("Prediction", "Difference")[block]
        above = 1 - (top + height + 0.075) / figure.get_figheight()
        figure.text((left + side) / WIDTH, above, name, fontsize=6, ha="right", va="center")
    return figure
