"""Figures of error against time, for training and for inference."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean, median

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..results import Cell, Row, Times
from ..tables.captions import clock_sentence
from .canvas import Picture, drawable, log_axis, picture, plots
from .scene import Scene
from .styles import Style

# A halo on each of its points and a thin line between them. Steps would look like a second frame.
_FRONT = Style("#999999", "o", "--").line(
    linewidth=0.7, markersize=10, markerfacecolor="#E2E2E2", markeredgewidth=0, zorder=1.8
)


@dataclass(frozen=True)
class Point:
    row: Row
    seconds: float
    error: float
    # Timed on the table's clock, without warming up.
    comparable: bool
    variant: str = ""
    # Where it was run and scored, if that is not the figure's resolution.
    elsewhere: int | None = None


def pareto_front(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (time, error) pairs that no other beats in both, from the fastest."""
    front: list[tuple[float, float]] = []
    for seconds, error in sorted(points):
        if not front or error < front[-1][1]:
            front.append((seconds, error))
    return front


def training_figure(scene: Scene) -> Picture | None:
    points, levels = [], []
    for row in scene.finished:
        cell = row.at(scene.resolution)
        if not (errors := cell.errors(scene.metric)):
            continue
        error = fmean(errors)
        if times := cell.times("epoch_seconds", scene.results.clock):
            fair = times.comparable and not times.timings[0].includes_warm_up
            points.append(Point(row, times.median, error, fair))
        elif not cell.records[0].train_curve:
            levels.append((row, error))
    if not points:
        return None
    figure = _draw(scene, points, levels, "Time per epoch (seconds)", scene.error_title())
    subject = f"error against time per epoch at s={scene.resolution}, with the Pareto front. "
    if levels:
        subject += "A level line is a method that is not trained in epochs. "
    shown = [point.row for point in points] + [row for row, _ in levels]
    return picture(
        "error-time",
        scene.caption(subject + _clocks(scene, points, "epoch_seconds"), shown),
        figure,
    )


def inference_figure(scene: Scene) -> Picture | None:
    """Always in relative L2, which is all that records hold for a solver's variants."""
    points = []
    for row in scene.finished:
        cell = row.at(scene.resolution)
        if times := cell.times("inference_seconds", scene.results.clock):
            fair = times.comparable
            error, variants = fmean(cell.errors("rel_l2")), _variants(row, cell, times, fair)
            # The row's own setting is usually among them, and two timings of it would read as two.
            if not any(math.isclose(variant.error, error, rel_tol=1e-6) for variant in variants):
                points.append(Point(row, times.median, error, fair))
            points += variants
    coarser = list(_coarser_solvers(scene))
    points += coarser
    if not points:
        return None
    figure = _draw(
        scene, points, [], "Inference time per sample (seconds)", scene.error_title("rel_l2")
    )
    subject = f"error against inference time at s={scene.resolution}, with the Pareto front. "
    if any(point.variant for point in points):
        subject += "A line joins one method's settings, without those whose error is above 1. "
    if coarser:
        subject += (
            "A hollow point is the solver at a coarser resolution, scored on that grid, and takes "
            "no part in the front. "
        )
    shown = [point.row for point in points]
    caption = scene.caption(subject + _clocks(scene, points, "inference_seconds"), shown)
    return picture("error-inference", caption, figure)


def _coarser_solvers(scene: Scene) -> Iterator[Point]:
    """In a rollout, a coarse grid is how a classical method buys speed."""
    for row in scene.results.rows:
        if row.operator.source != "solver" or not scene.results.protocol.rollout:
            continue
        for s, cell in row.cells.items():
            times = cell.times("inference_seconds", scene.results.clock)
            if s < scene.resolution and cell.scores and times:
                fair = times.comparable
                yield Point(row, times.median, fmean(cell.errors("rel_l2")), fair, elsewhere=s)


def _variants(row: Row, cell: Cell, times: Times, comparable: bool) -> list[Point]:
    points = []
    for name in cell.scores[0].variants:
        errors = [e for scores in cell.scores if (e := scores.variants.get(name)) is not None]
        seconds = [t.variant_seconds[name] for t in times.timings if name in t.variant_seconds]
        # An unstable setting's error, however large, would flatten the rest of the figure.
        if seconds and len(errors) == len(cell.scores) and fmean(errors) <= 1:
            points.append(Point(row, median(seconds), fmean(errors), comparable, name))
    return sorted(points, key=lambda point: point.seconds)


def _clocks(scene: Scene, points: list[Point], field: str) -> str:
    text = clock_sentence(scene.results, field)
    if not all(point.comparable for point in points):
        text += (
            " A ringed point was timed on another device, engine or version, or includes warming "
            "up, and takes no part in the front."
        )
    return text


def _draw(
    scene: Scene, points: list[Point], levels: list[tuple[Row, float]], across: str, up: str
) -> Figure:
    rows = list({point.row.label: point.row for point in points}.values())
    ring = Style("#000000", "o", "").line(markersize=9, fillstyle="none", markeredgewidth=0.5)
    rivals = (point for point in points if point.comparable and not point.elsewhere)
    front = pareto_front((point.seconds, point.error) for point in rivals)
    legend: list[tuple[Artist, str]] = [
        (scene.style(row).handle(linestyle=""), row.label) for row in rows
    ]
    legend += [(scene.style(row).handle(), row.label) for row, _ in levels]
    if front:
        legend.append((Line2D([], [], **_FRONT), "Pareto front"))
    if not all(point.comparable for point in points):
        legend.append((Line2D([], [], **ring), "Time not comparable"))
    figure, (axes,) = plots(1, legend)
    log_axis(axes, "x", (point.seconds for point in points))
    log_axis(axes, "y", [point.error for point in points] + [error for _, error in levels])

    if front:
        axes.plot(*zip(*front, strict=True), **_FRONT)
    for row, error in levels:
        axes.axhline(error, **scene.style(row).line(clip_on=False))
    # A line for each option that was varied, as a solver's steps and its grid.
    families: dict[tuple[str, str], list[Point]] = defaultdict(list)
    for point in (point for point in points if point.variant):
        families[point.row.label, point.variant.partition("=")[0]].append(point)
    for variants in families.values():
        line = scene.style(variants[0].row).line(marker="")
        axes.plot([point.seconds for point in variants], [p.error for p in variants], **line)
        for point, side in zip(variants[:1] + variants[1:][-1:], ("left", "right"), strict=False):
            axes.annotate(
                drawable(point.variant, 1),
                (point.seconds, point.error),
                xytext=(6 if side == "left" else -6, 0),
                textcoords="offset points",
                fontsize=6,
                bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5},
                horizontalalignment=side,
                verticalalignment="center",
            )
    for point in points:
        hollow = {"marker": "o", "fillstyle": "none"} if point.elsewhere else {}
        # Above the settings' labels, which would hide it.
        marker = scene.style(point.row).line(markersize=5, zorder=4, **hollow)
        axes.plot(point.seconds, point.error, **marker)
        if point.elsewhere:
            place = point.seconds, point.error
            axes.annotate(f"s={point.elsewhere}", place, (4, 3), textcoords="offset points", size=6)
        if not point.comparable:
            axes.plot(point.seconds, point.error, **ring)
    axes.set(xlabel=across, ylabel=up)
    return figure
