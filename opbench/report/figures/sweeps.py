"""Figures of error and of time per epoch against a swept option, in one folder or in several."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.io import digest
from ...core.record import Metric
from ..comparison import Comparison, series_value
from ..naming import METRIC_TITLES, is_number, listed, option_title, slug, value_text
from ..results import Cell, Clock, Results, Row, Sweep
from ..tables.briefs import brief_caption, in_field_words
from ..tables.captions import clock_sentence, scored_samples
from .canvas import Picture, drawable, log_axis, picture, plots, tick_text
from .scene import Scene, draw_band
from .styles import DASHES, Style, model_styles, spare_styles

# The ratio of the largest value to the least from which an axis is logarithmic.
_WIDE = 8


@dataclass(frozen=True)
class _Curve:
    label: str
    style: Style
    # Each value of the option, with the cell that was run at it.
    points: list[tuple[Any, Cell]]


def sweep_figures(scene: Scene) -> Iterator[Picture]:
    """A pair for each swept option, with every model that it was swept for."""
    by_option: dict[str, list[Sweep]] = defaultdict(list)
    for sweep in scene.results.sweeps:
        by_option[sweep.option].append(sweep)
    styles = model_styles(scene.results.rows)
    spare = spare_styles(list(styles.values()))
    for option, sweeps in by_option.items():
        models: list[tuple[str, Style, list[tuple[Any, Row]]]] = []
        for sweep in sweeps:
            style = styles[sweep.name]
            if any(style == other for _, other, _ in models):
                style = replace(next(spare), weight=style.weight)
            rows = [(row.operator.swept[option], row) for row in sweep.rows]
            models.append((sweep.label, style, rows))
        titles = {option_title(sweep.rows[0].operator, option) for sweep in sweeps}
        title = titles.pop() if len(titles) == 1 else option
        suffix = f"-{slug(option)}-{digest(option)[:4]}" if len(by_option) > 1 else ""
        curves = _curves(models)
        yield from _pictures(curves, title, [scene.results], scene.metric, scene.caption, suffix)


def series_figures(comparison: Comparison, metric: Metric) -> Iterator[Picture]:
    styles = model_styles(comparison.headings)
    columns = {name: comparison.rows_in(name) for name in comparison.sources}
    models = [
        (
            heading.label,
            styles[heading.operator.name],
            [(series_value(name), rows[number]) for name, rows in columns.items()],
        )
        for number, heading in enumerate(comparison.headings)
    ]
    parts = list(comparison.parts.values())

    def caption(subject: str) -> str:
        text = f"{listed(dict.fromkeys(part.title for part in parts))}: {in_field_words(subject)}"
        if any(record.outdated for part in parts for record in part.records):
            text += " Results that are out of date are left out."
        return brief_caption(text.removesuffix("."), comparison.parts, swept=True)

    yield from _pictures(_curves(models), comparison.option, parts, metric, caption)


def _curves(models: list[tuple[str, Style, list[tuple[Any, Row]]]]) -> list[_Curve]:
    """One for each model and resolution. A model keeps its colour, and a resolution its dash."""
    resolutions = sorted({s for *_, rows in models for _, row in rows for s in row.cells})
    spare = spare_styles([style for _, style, _ in models])
    curves = []
    for label, style, rows in models:
        for number, s in enumerate(resolutions):
            if not any(s in row.cells for _, row in rows):
                continue
            own = replace(style, dash=DASHES[number % len(DASHES)]) if resolutions[1:] else style
            if number >= len(DASHES) or (number and len(models) == 1):
                own = replace(next(spare), weight=style.weight)
            points = [(value, Cell() if row.at(s).outdated else row.at(s)) for value, row in rows]
            curves.append(_Curve(f"{label}, s={s}", own, points))
    return curves


def _pictures(
    curves: list[_Curve],
    option: str,
    parts: list[Results],
    metric: Metric,
    caption: Callable[[str], str],
    suffix: str = "",
) -> Iterator[Picture]:
    scored = " or ".join(sorted(set(map(scored_samples, parts))))
    whole = "\nof the trajectory" * all(part.protocol.rollout for part in parts)
    title = f"{METRIC_TITLES[metric]}{whole} ({scored})"
    if figure := _draw(curves, lambda cell: cell.errors(metric), option, title):
        subject = (
            f"error against {option}. Points are means and bands span the seeds; a point is left "
            "out unless all its seeds finished."
        )
        yield picture(f"sweep-error{suffix}", caption(subject), figure)

    clock = parts[0].clock
    times = (cell.times("epoch_seconds", clock) for each in curves for _, cell in each.points)
    warm_up = any(each and each.timings[0].includes_warm_up for each in times)
    title = f"Time per epoch{' with warm-up' * warm_up} (seconds)"
    if figure := _draw(curves, lambda cell: _seconds(cell, clock), option, title):
        timed = next(part for part in parts if any(record.timing for record in part.records))
        subject = (
            f"time per epoch against {option}. Points are means and bands span the seeds. "
            f"{clock_sentence(timed)} Times taken otherwise are left out."
        ) + " Times of a lone epoch include warming up." * warm_up
        yield picture(f"sweep-time{suffix}", caption(subject), figure)


def _seconds(cell: Cell, clock: Clock | None) -> list[float]:
    times = cell.times("epoch_seconds", clock)
    return times.seconds if times and times.comparable else []


def _draw(
    curves: list[_Curve], measure: Callable[[Cell], list[float]], across: str, up: str
) -> Figure | None:
    values = [value for curve in curves for value, _ in curve.points]
    curves = [curve for curve in curves if any(measure(cell) for _, cell in curve.points)]
    if not curves:
        return None
    figure, (axes,) = plots(1, [(curve.style.handle(), curve.label) for curve in curves])
    numeric = all(map(is_number, values))
    names = list(dict.fromkeys(map(value_text, values)))
    for number, curve in enumerate(curves):
        by_seed = [measure(cell) for _, cell in curve.points]
        if numeric:
            draw_band(axes, [value for value, _ in curve.points], by_seed, curve.style)
            continue
        # Nothing lies between two names, so they are not joined.
        offset = 0.5 * (number - (len(curves) - 1) / 2) / len(curves)
        for (value, _), seeds in zip(curve.points, by_seed, strict=True):
            draw_band(axes, [names.index(value_text(value)) + offset], [seeds], curve.style)
    if numeric:
        _value_axis(axes, sorted(set(values)))
    else:
        axes.set_xticks(range(len(names)), [drawable(name, 2.5 / len(names)) for name in names])
        axes.set_xlim(-0.5, len(names) - 0.5)
    figures = [each for curve in curves for _, cell in curve.points for each in measure(cell)]
    if _is_wide(figures):
        log_axis(axes, "y", figures)
    else:
        # From zero, so that noise does not look like a trend.
        axes.set_ylim(0, 1.1 * max(figures) or 1)
        axes.yaxis.set_major_formatter(lambda value, _: tick_text(value))
    axes.set(xlabel=drawable(across, 2.6), ylabel=up)
    return figure


def _is_wide(values: list[float]) -> bool:
    positive = [value for value in values if value > 0]
    return min(values) >= 0 and bool(positive) and max(positive) >= _WIDE * min(positive)


def _value_axis(axes: Axes, values: list[float]) -> None:
    """With a tick at each value, unless two would run into each other."""
    if _is_wide(values):
        log_axis(axes, "x", values)
    scale = axes.xaxis.get_transform()
    low, high = scale.transform(axes.get_xlim())
    places = (scale.transform(values) - low) / (high - low)
    if all(places[1:] - places[:-1] > 0.11):
        axes.set_xticks(values, map(tick_text, values))
