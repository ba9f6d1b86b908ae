"""Figures of error and of time per epoch against a swept option."""

from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from ...store.storage import digest
from ..naming import is_number, option_title, slug, value_text
from ..results import Cell, Row, Sweep
from ..tables.captions import clock_sentence
from .canvas import Picture, drawable, log_axis, picture, plots, tick_text
from .scene import Scene, draw_band
from .styles import Style, numbered_style, operator_style

# For each resolution and each swept value, the figures of its seeds.
Lines = dict[int, list[list[float]]]


def sweep_figures(scene: Scene) -> Iterator[Picture]:
    sweeps = scene.results.sweeps
    for sweep in sweeps:
        option, rows, label = sweep.option, sweep.rows, sweep.label
        mark = digest([sweep.name, option, *sorted(sweep.settings.items())])[:4]
        suffix = f"-{slug(option)}-{mark}" if len(sweeps) > 1 else ""
        against = f"against {option_title(rows[0].operator, option)}"
        resolutions = sorted({resolution for row in rows for resolution in row.cells})

        errors = {s: [row.at(s).errors(scene.metric) for row in rows] for s in resolutions}
        if figure := _draw(scene, sweep, errors, scene.error_title()):
            subject = (
                f"error of {label} {against}. Points are means and bands span the seeds; a point "
                "is left out unless all its seeds finished."
            )
            yield picture(f"sweep-error{suffix}", scene.caption(subject), figure)

        seconds = {s: [_seconds(scene, row.at(s)) for row in rows] for s in resolutions}
        warm_up = " with warm-up" if _includes_warm_up(scene, rows) else ""
        if figure := _draw(scene, sweep, seconds, f"Time per epoch{warm_up} (seconds)"):
            subject = (
                f"time per epoch of {label} {against}. Points are means and bands span the seeds. "
                f"{clock_sentence(scene.results)} Times taken otherwise are left out."
            )
            if warm_up:
                subject += " Times of a lone epoch include warming up."
            yield picture(f"sweep-time{suffix}", scene.caption(subject), figure)


def _seconds(scene: Scene, cell: Cell) -> list[float]:
    times = cell.times("epoch_seconds", scene.results.clock)
    return times.seconds if times and times.clock == scene.results.clock else []


def _includes_warm_up(scene: Scene, rows: list[Row]) -> bool:
    cells = [cell for row in rows for cell in row.cells.values()]
    all_times = filter(None, (cell.times("epoch_seconds", scene.results.clock) for cell in cells))
    return any(times.timings[0].includes_warm_up for times in all_times)


def _draw(scene: Scene, sweep: Sweep, lines: Lines, title: str) -> Figure | None:
    figures = [value for line in lines.values() for seeds in line for value in seeds]
    if not figures:
        return None
    option, rows, label = sweep.option, sweep.rows, sweep.label
    values: list[Any] = [row.operator.swept[option] for row in rows]
    numeric = all(map(is_number, values))
    places = values if numeric else list(range(len(values)))
    styles = [operator_style(sweep.name), *map(numbered_style, range(1, len(lines)))]
    legend = [(style.handle(), f"{label}, s={s}") for s, style in zip(lines, styles, strict=True)]
    figure, (axes,) = plots(1, legend)
    for number, (line, style) in enumerate(zip(lines.values(), styles, strict=True)):
        if numeric:
            draw_band(axes, places, line, style)
            continue
        # Nothing lies between two names, so they are not joined.
        offset = 0.4 * (number - (len(lines) - 1) / 2) / len(lines)
        for place, seeds in zip(places, line, strict=True):
            draw_band(axes, [place + offset], [seeds], Style(style.colour, style.marker))

    if not numeric:
        texts = [drawable(value_text(value), 2.5 / len(values)) for value in values]
        axes.set_xticks(places, texts)
        axes.set_xlim(-0.5, len(values) - 0.5)
    elif values[0] >= 0 and values[-1] > 20 * min(filter(None, values), default=0):
        log_axis(axes, "x", values)
    elif len(values) <= 8:
        axes.set_xticks(values, map(tick_text, values))
    if max(figures) > 20 * min(figures):
        log_axis(axes, "y", figures)
    else:
        # From zero, so that noise does not look like a trend.
        axes.set_ylim(0, 1.1 * max(figures) or 1)
        axes.yaxis.set_major_formatter(lambda value, _: tick_text(value))
    across = drawable(option_title(rows[0].operator, option), 2.6)
    axes.set(title=scene.title(), xlabel=across, ylabel=title)
    return figure
