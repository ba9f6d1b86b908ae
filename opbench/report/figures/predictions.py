"""Figures of prediction against truth: on each model's own examples, and on one shared sample."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...core.scores import MAIN_METRIC, TEST, Example
from ..folders import examples_of
from ..naming import CONTROLS
from ..results import ModelResults
from ..wording.phrases import error_text, listed
from .canvas import Panels, Picture, drawable, in_parts, plots, tick_text
from .fields import (
    BAR,
    SIDE,
    TITLED_BAR,
    blanked,
    difference,
    difference_scale,
    draw_colour_bar,
    draw_field,
    draw_input,
    field_scale,
    is_curve,
    label_row,
    largest,
    sorted_positions,
    tiling,
    view_sentences,
    visible,
)
from .scene import Scene
from .styles import TRUTH, Style

_DIFFERENCE = Style("#000000", "").line(linewidth=0.4)
# The figure of one sample holds no more models' images than fit on a page.
_MOST_IMAGES = 15

# Models, each with its prediction of the same sample.
_Predictions = list[tuple[ModelResults, Example]]


def prediction_figures(scene: Scene) -> Iterator[Picture]:
    """Each model's samples of median and of largest error, a few models to a figure."""
    models = [model for model in scene.finished if model not in scene.inside_sweeps]
    if not (models := [model for model in models if scene.diagnostics(model)]):
        return
    example = scene.diagnostics(models[0])[0].median
    if is_curve(example):
        draw, per_figure = _own_curves, 6
        scales = "The difference is magnified by the factor shown."
    else:
        draw, per_figure = _own_images, 3 if tiling(example)[0] == 4 else 2
        scales = "Truth and prediction share a colour scale; each difference has its own."
    scope = " over the trajectory" if scene.results.protocol.rollout else ""
    caption = scene.caption(
        f"prediction against truth at s={scene.resolution}, on the {scene.scored} samples of each "
        f"model's median and largest relative L² error{scope} ({scene.drawn_part()}, lowest seed).",
        None,
        scales,
        *view_sentences(example),
    )
    for name, shown in in_parts("predictions", models, per_figure):
        yield Picture(name, caption, draw(scene, shown))


def _own_examples(scene: Scene, model: ModelResults, separator: str) -> list[tuple[Example, str]]:
    """The median and the worst sample of a model's lowest seed, with titles that give the error."""
    record = next(record for record in model.at(scene.resolution).scored if record.diagnostics)
    found, examples = scene.diagnostics(model)[0], []
    for title, example in (("Median error", found.median), ("Worst error", found.worst)):
        errors = record.scores[TEST].get(MAIN_METRIC, [])[example.sample : example.sample + 1]
        examples.append((example, separator.join([title, *map(error_text, errors)])))
    return examples


def _own_curves(scene: Scene, models: list[ModelResults]) -> Figure:
    # The last row is empty, and makes room for the legend.
    panels = Panels([(0.31, 0.75, 0.11)] * len(models) + [(0, 0, 0.2)], 2, left=0.42, gap=0.42)
    for row, model in enumerate(models):
        panels.add_heading(row, model.label)
        for column, (example, title) in enumerate(_own_examples(scene, model, ": ")):
            axes = panels.add(row, column)
            axes.set_title(title, fontsize=6, pad=2)
            _draw_curves(axes, example, scene.style(model).colour)
    key = Style("#444444", "", "--")
    panels.figure.legend(
        [key.handle(**TRUTH), key.handle(), key.handle(**_DIFFERENCE)],
        ["Truth", "Prediction", "Difference, magnified"],
        loc="lower center",
        borderaxespad=0,
        ncols=3,
    )
    return panels.figure


def _draw_curves(axes: Axes, example: Example, colour: str) -> None:
    """Draw the truth, the prediction, and their difference magnified by a power of ten."""
    positions, order = sorted_positions(example)
    truth, prediction = (
        blanked(example, one)[order] for one in (example.truth, example.prediction)
    )
    size, miss = largest(truth), largest(prediction - truth)
    factor = 10.0 ** max(math.floor(math.log10(size / miss)), 0) if size and miss else 1.0
    axes.plot(positions, factor * (prediction - truth), **_DIFFERENCE)
    axes.plot(positions, truth, **TRUTH)
    axes.plot(positions, prediction, color=colour, linestyle="--")
    axes.set_xticks([])
    axes.set_xlabel(f"difference ×{tick_text(factor)}", fontsize=5.5, loc="right", labelpad=2)
    axes.locator_params(axis="y", nbins=3)
    axes.yaxis.set_major_formatter(lambda value, _: tick_text(value))
    axes.tick_params(labelsize=6, length=2, pad=1)
    axes.margins(x=0)


def _own_images(scene: Scene, models: list[ModelResults]) -> Figure:
    columns, height = tiling(scene.diagnostics(models[0])[0].median)
    # Each row of panels has a row of colour bars under it.
    per_example = 2 * 4 // columns
    per_model = [(0.15, height, 0.03), BAR] * per_example
    per_model[0] = (0.34, height, 0.03)
    panels = Panels(per_model * len(models), columns, left=0.28, gap=0.07)
    for number, model in enumerate(models):
        for index, (example, title) in enumerate(_own_examples(scene, model, "\n")):
            top = (2 * number + index) * per_example
            label_row(_draw_images(panels, top, example, scene.input_name), title)
        panels.add_heading(2 * number * per_example, model.label)
    return panels.figure


def _draw_images(panels: Panels, top: int, example: Example, given: str) -> Axes:
    """Draw an example's four panels and their colour bars from row `top`, and return the first."""
    shared, misses = field_scale(visible(example, example.truth)), difference(example)
    fields = {
        "Truth": (np.array(example.truth), shared),
        "Prediction": (np.array(example.prediction), shared),
        "Difference": (misses, difference_scale(largest(visible(example, misses)))),
    }
    # Truth and prediction stay side by side, over one colour bar.
    columns, drawn = panels.columns, []
    names = [given, *fields] if columns == 4 else ["Truth", "Prediction", given, "Difference"]
    for number, name in enumerate(names):
        row, column = top + 2 * (number // columns), number % columns
        drawn.append(axes := panels.add(row, column))
        if name == given:
            scale = draw_input(axes, example, name)
        else:
            values, scale = fields[name]
            draw_field(axes, example, values, scale, name)
        if scale and name != "Prediction":
            span = 2 if name == "Truth" else 1
            bar = panels.add(row + 1, slice(column, column + span))
            draw_colour_bar(bar, scale, narrow=4 * span == columns)
    return drawn[0]


def sample_figure(scene: Scene) -> Picture | None:
    """All models' predictions of one sample: the one whose fields the most records hold."""
    held: dict[int, dict[str, Example]] = defaultdict(dict)
    for model in scene.finished:
        for found in scene.diagnostics(model):
            for example in examples_of(found):
                held[example.sample].setdefault(model.label, example)
    sample = max(sorted(held), key=lambda index: len(held[index]), default=0)
    examples = held[sample]
    shown = [(model, examples[model.label]) for model in scene.finished if model.label in examples]
    shown = [(model, example) for model, example in shown if example.shape == shown[0][1].shape]
    if len(shown) < 2:
        return None
    first = shown[0][1]
    shown = shown if is_curve(first) else shown[:_MOST_IMAGES]
    subject = (
        f"{scene.scored} sample {sample} at s={scene.resolution} ({scene.drawn_part()}), with "
        "each model's prediction and its difference from the truth, on shared scales."
    )
    details = []
    # The sample that most records keep is often a hard one, which a reader should know.
    worst = [
        model.label
        for model, _ in shown
        if any(found.worst.sample == sample for found in scene.diagnostics(model))
    ]
    if worst:
        details.append(f"It is the worst sample of {_names_or_count(worst)}.")
    learned = [(model, example) for model, example in shown if model.info.source not in CONTROLS]
    reach = _reach(learned or shown)
    if reach < _reach(shown):
        details.append("A control's difference runs off the scale.")
    drawn = {model.label for model, _ in shown}
    if absent := [model.label for model in scene.finished if model.label not in drawn]:
        details.append(f"Not drawn for {_names_or_count(absent)}.")
    draw = _sample_curves if is_curve(first) else _sample_images
    caption = scene.caption(subject, scene.finished, *details, *view_sentences(first))
    return Picture("sample", caption, draw(scene, shown, reach))


def _names_or_count(labels: list[str]) -> str:
    # A caption with many names would push the figure off its page.
    return listed(labels) if len(labels) <= 4 else f"{len(labels)} models"


def _reach(shown: _Predictions) -> float:
    """The largest difference from the truth, or 1 if there is none."""
    return max(largest(difference(example)) for _, example in shown) or 1.0


def _sample_curves(scene: Scene, shown: _Predictions, reach: float) -> Figure:
    first = shown[0][1]
    positions, order = sorted_positions(first)
    truth = blanked(first, first.truth)[order]
    legend = [(Line2D([], [], **TRUTH), "Truth"), *scene.legend(model for model, _ in shown)]
    figure, (above, below) = plots(2, legend, height=1.25)
    x_axis: dict[str, Any] = {"xlabel": "Position"}
    if not first.points:
        positions = np.linspace(0, 1, len(truth), endpoint=not scene.results.protocol.data.periodic)
        x_axis = {"xlabel": "Position, as a fraction of the domain", "xlim": (0, 1)}
    above.plot(positions, truth, **TRUTH)
    every = max(len(truth) // 5, 1)
    for number, (model, example) in enumerate(shown):
        start = number * every // len(shown)
        line = scene.style(model).line(linewidth=0.7, markersize=3, markevery=(start, every))
        prediction = blanked(example, example.prediction)[order]
        above.plot(positions, prediction, **line)
        below.plot(positions, prediction - truth, **line)
    below.set_ylim(-1.1 * reach, 1.1 * reach)
    for axes, title in ((above, "Prediction"), (below, "Prediction − truth")):
        axes.set(ylabel=title, **x_axis)
        axes.yaxis.set_major_formatter(lambda value, _: tick_text(round(value, 15)))
    return figure


def _sample_images(scene: Scene, shown: _Predictions, reach: float) -> Figure:
    """A block of the truth and the predictions, above one of the input and the differences."""
    first = shown[0][1]
    columns, height = tiling(first)
    rows = math.ceil((len(shown) + 1) / columns)
    block = [(0.16, height, 0)] * rows + [TITLED_BAR]
    panels = Panels(block * 2, columns, left=0.05)

    def panel(top: int, number: int) -> Axes:
        return panels.add(top + number // columns, number % columns)

    shared, differences = field_scale(visible(first, first.truth)), difference_scale(reach)
    draw_field(panel(0, 0), first, first.truth, shared, "Truth")
    draw_input(panel(rows + 1, 0), first, scene.input_name)
    for number, (model, example) in enumerate(shown, 1):
        title = drawable(model.label, 4 * SIDE / columns, 6)
        draw_field(panel(0, number), first, example.prediction, shared, title)
        draw_field(panel(rows + 1, number), first, difference(example), differences, title)
    draw_colour_bar(panels.add(rows, slice(None)), shared, "Truth and prediction")
    draw_colour_bar(panels.add(2 * rows + 1, slice(None)), differences, "Difference")
    return panels.figure
