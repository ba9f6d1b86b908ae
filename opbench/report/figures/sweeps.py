"""Figures of error and of time per epoch against a swept option, in one folder or in several."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.io import digest
from ..comparison import Comparison, series_value
from ..naming import is_number, option_title, slug
from ..results import Cell, Clock, ModelResults, Results, Sweep
from ..wording.caption import Caption
from ..wording.caveats import caveats_of
from ..wording.errors import measure_in
from ..wording.phrases import listed, value_text
from ..wording.times import clock_sentence
from .canvas import Picture, drawable, log_axis, plots, score_axis, tick_text
from .curves import BANDS, draw_band
from .scene import Scene, error_title, flag_phrases, kernel_sentence, omission_phrases
from .styles import DASHES, Style, model_styles, spare_styles

# The ratio of the largest value to the least from which an axis is logarithmic.
_WIDE = 8

# A swept model's label and style, and its results at each value of the option.
_Swept = tuple[str, Style, list[tuple[Any, ModelResults]]]
# A line's label and style, and the seeds' figures at each value along it.
Line = tuple[str, Style, list[tuple[Any, list[float]]]]


@dataclass(frozen=True)
class _Curve:
    """One model at one resolution, across the values of the swept option."""

    label: str
    style: Style
    # Each value of the option, with the cell that was run at it.
    points: list[tuple[Any, Cell]]

    def line(self, measure: Callable[[Cell], list[float]]) -> Line:
        return self.label, self.style, [(value, measure(cell)) for value, cell in self.points]


def sweep_figures(scene: Scene) -> Iterator[Picture]:
    """The figures of error and of time for each option that was swept within a folder."""
    by_option: dict[str, list[Sweep]] = defaultdict(list)
    for sweep in scene.results.sweeps:
        by_option[sweep.option].append(sweep)
    styles = model_styles(scene.results.models)
    spare = spare_styles(list(styles.values()))
    for option, sweeps in by_option.items():
        models: list[_Swept] = []
        for sweep in sweeps:
            style = styles[sweep.name]
            if any(style == other for _, other, _ in models):
                style = replace(next(spare), weight=style.weight)
            points = [(model.info.swept[option], model) for model in sweep.models]
            models.append((sweep.label, style, points))
        titles = {option_title(sweep.models[0].info, option) for sweep in sweeps}
        title = titles.pop() if len(titles) == 1 else option
        suffix = f"-{slug(option)}-{digest(option)[:4]}" if len(by_option) > 1 else ""
        curves = _curves(models)
        yield from _pictures(curves, title, [scene.results], scene.metric, scene.caption, suffix)


def series_figures(comparison: Comparison, metric: str) -> Iterator[Picture]:
    """The figures of error and of time for a sweep that has a folder for each value."""
    styles = model_styles(comparison.headings)
    columns = {name: comparison.models_in(name) for name in comparison.folders}
    models = [
        (
            f"{heading.label} (pretrained)"
            if any(column[number].is_pretrained for column in columns.values())
            else heading.label,
            styles[heading.info.name],
            [(series_value(name), column[number]) for name, column in columns.items()],
        )
        for number, heading in enumerate(comparison.headings)
    ]
    problems = list(comparison.problems.values())

    def caption(subject: str) -> Caption:
        titles = listed(dict.fromkeys(problem.title for problem in problems))
        held = [model for problem in problems for model in problem.models]
        outdated = any(record.outdated for problem in problems for record in problem.records)
        caveats = caveats_of(
            comparison.problems, comparison.series, lambda one: flag_phrases(one.models, one)
        )
        return Caption(f"{titles}: {subject}", [*omission_phrases(held, outdated), *caveats])

    yield from _pictures(_curves(models), comparison.option, problems, metric, caption)


def _curves(models: list[_Swept]) -> list[_Curve]:
    """A curve for each model and resolution. Models differ in colour, and resolutions in dash."""
    resolutions = sorted({s for *_, swept in models for _, model in swept for s in model.cells})
    spare = spare_styles([style for _, style, _ in models])
    curves = []
    for label, style, swept in models:
        for number, s in enumerate(resolutions):
            if not any(s in model.cells for _, model in swept):
                continue
            own = replace(style, dash=DASHES[number % len(DASHES)]) if resolutions[1:] else style
            if number >= len(DASHES) or (number and len(models) == 1):
                own = replace(next(spare), weight=style.weight)
            cells = [(value, model.at(s)) for value, model in swept]
            points = [(value, Cell() if cell.outdated else cell) for value, cell in cells]
            curves.append(_Curve(f"{label}, s={s}", own, points))
    return curves


def _pictures(
    curves: list[_Curve],
    option: str,
    problems: list[Results],
    metric: str,
    caption: Callable[[str], Caption],
    suffix: str = "",
) -> Iterator[Picture]:
    title = error_title(metric, *problems)
    lines = [curve.line(lambda cell: cell.errors(metric)) for curve in curves]
    if figure := draw_lines(lines, option, title, measure_in(problems, metric).is_error):
        words = replace(caption(f"error against {option}."), details=[BANDS])
        yield Picture(f"sweep-error{suffix}", words, figure)

    clock = problems[0].clock
    by_cell = (cell.times("epoch_seconds", clock) for curve in curves for _, cell in curve.points)
    warm_up = any(times and times.timings[0].includes_warm_up for times in by_cell)
    title = "Time per epoch with warm-up (seconds)" if warm_up else "Time per epoch (seconds)"
    lines = [curve.line(lambda cell: _seconds(cell, clock)) for curve in curves]
    if figure := draw_lines(lines, option, title):
        timed = next(
            problem for problem in problems if any(record.timing for record in problem.records)
        )
        details = [
            *(["Times of a lone epoch include warming up."] if warm_up else []),
            "Points are means and bands span the seeds.",
            f"{clock_sentence(timed)} Times taken otherwise are left out.",
            kernel_sentence(model for problem in problems for model in problem.models),
        ]
        words = replace(caption(f"time per epoch against {option}."), details=details)
        yield Picture(f"sweep-time{suffix}", words, figure)


def _seconds(cell: Cell, clock: Clock | None) -> list[float]:
    times = cell.times("epoch_seconds", clock)
    return times.seconds if times and times.comparable else []


def draw_lines(
    lines: list[Line], x_title: str, y_title: str, is_error: bool = True
) -> Figure | None:
    """Plot the lines that have any figure, or return None if none has."""
    values = [value for *_, points in lines for value, _ in points]
    if not (lines := [line for line in lines if any(seeds for _, seeds in line[2])]):
        return None
    figure, (axes,) = plots(1, [(style.handle(), label) for label, style, _ in lines])
    numeric = all(map(is_number, values))
    names = list(dict.fromkeys(map(value_text, values)))
    for number, (_, style, points) in enumerate(lines):
        if numeric:
            draw_band(axes, [value for value, _ in points], [seeds for _, seeds in points], style)
            continue
        # Nothing lies between two names, so they are not joined.
        offset = 0.5 * (number - (len(lines) - 1) / 2) / len(lines)
        for value, seeds in points:
            draw_band(axes, [names.index(value_text(value)) + offset], [seeds], style)
    if numeric:
        _value_axis(axes, sorted(set(values)))
    else:
        axes.set_xticks(range(len(names)), [drawable(name, 2.5 / len(names)) for name in names])
        axes.set_xlim(-0.5, len(names) - 0.5)
    measured = [seed for *_, points in lines for _, seeds in points for seed in seeds]
    score_axis(axes, measured, is_error and _is_wide(measured))
    if is_error and min(measured) >= 0 and not _is_wide(measured):
        # From zero, so that noise does not look like a trend.
        axes.set_ylim(0, 1.1 * max(measured) or 1)
    axes.set(xlabel=drawable(x_title, 2.6), ylabel=y_title)
    return figure


def _is_wide(values: list[float]) -> bool:
    positive = [value for value in values if value > 0]
    return min(values) >= 0 and bool(positive) and max(positive) >= _WIDE * min(positive)


def _value_axis(axes: Axes, values: list[float]) -> None:
    """Scale the x axis, and put a tick at each value unless two would run into each other."""
    if _is_wide(values):
        log_axis(axes, "x", values)
    scale = axes.xaxis.get_transform()
    low, high = scale.transform(axes.get_xlim())
    places = (scale.transform(values) - low) / (high - low)
    if all(places[1:] - places[:-1] > 0.11):
        axes.set_xticks(values, map(tick_text, values))
