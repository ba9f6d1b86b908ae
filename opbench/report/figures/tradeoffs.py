"""Figures of error against time, for training and for inference."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean, median

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...core.scores import MAIN_METRIC
from ..results import Cell, ModelResults, Times
from ..wording.times import clock_sentence
from .canvas import Picture, drawable, log_axis, plots, score_axis
from .scene import Scene, error_title, kernel_sentence
from .styles import Style

# The Pareto front: a halo on each point, and a thin line. Stairs would look like a second frame.
_FRONT = Style("#999999", "o", "--").line(
    linewidth=0.7, markersize=10, markerfacecolor="#E2E2E2", markeredgewidth=0, zorder=1.8
)


@dataclass(frozen=True)
class _Point:
    """A model's time and error."""

    model: ModelResults
    seconds: float
    error: float
    # Timed on the table's clock, without warming up.
    comparable: bool
    # The name of the operator's variant, such as "steps=10".
    variant: str = ""
    # The resolution at which it was run and scored, if that is not the figure's.
    other_resolution: int | None = None


def pareto_front(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (time, error) pairs that no other beats in both, from the fastest."""
    front: list[tuple[float, float]] = []
    for seconds, error in sorted(points):
        if not front or error < front[-1][1]:
            front.append((seconds, error))
    return front


def training_figure(scene: Scene) -> Picture | None:
    """Error against time per epoch. A model that has no epochs is a level line."""
    points, levels = [], []
    for model in scene.finished:
        cell = model.at(scene.resolution)
        if not (errors := cell.errors(scene.metric)):
            continue
        error = fmean(errors)
        if times := cell.times("epoch_seconds", scene.results.clock):
            fair = times.comparable and not times.timings[0].includes_warm_up
            points.append(_Point(model, times.median, error, fair))
        elif not cell.records[0].train_curve:
            levels.append((model, error))
    if not points:
        return None
    figure = _draw(scene, points, levels, "Time per epoch (seconds)", scene.metric)
    subject = f"error against time per epoch at s={scene.resolution}, with the Pareto front."
    details = _timing_sentences(scene, points, "epoch_seconds")
    if levels:
        details.append("A level line is a method that is not trained in epochs.")
    shown = [point.model for point in points] + [model for model, _ in levels]
    return Picture("error-time", scene.caption(subject, shown, *details), figure)


def inference_figure(scene: Scene) -> Picture | None:
    """Error against inference time. It is always relative L2, since variants store no other."""
    points = []
    for model in scene.finished:
        cell = model.at(scene.resolution)
        times = cell.times("inference_seconds", scene.results.clock)
        if times and cell.errors(MAIN_METRIC):
            fair = times.comparable
            error, variants = fmean(cell.errors(MAIN_METRIC)), _variants(model, cell, times, fair)
            # A variant usually has the model's own setting, which must not be drawn twice.
            if not any(math.isclose(variant.error, error, rel_tol=1e-6) for variant in variants):
                points.append(_Point(model, times.median, error, fair))
            points += variants
    coarser = list(_coarser_solvers(scene))
    points += coarser
    if not points:
        return None
    figure = _draw(scene, points, [], "Inference time per sample (seconds)", MAIN_METRIC)
    subject = f"error against inference time at s={scene.resolution}, with the Pareto front."
    details = _timing_sentences(scene, points, "inference_seconds")
    if any(point.variant for point in points):
        details.append("A line joins one method's settings, without those whose error is above 1.")
    if coarser:
        details.append(
            "A hollow point is the solver at a coarser resolution, scored on that grid, and takes "
            "no part in the front."
        )
    shown = [point.model for point in points]
    return Picture("error-inference", scene.caption(subject, shown, *details), figure)


def _coarser_solvers(scene: Scene) -> Iterator[_Point]:
    """The solver's rollouts on coarser grids, which are how a classical method gains speed."""
    for model in scene.results.models:
        if model.info.source != "solver" or not scene.results.protocol.rollout:
            continue
        for s, cell in model.cells.items():
            times = cell.times("inference_seconds", scene.results.clock)
            if s < scene.resolution and cell.errors(MAIN_METRIC) and times:
                fair = times.comparable
                yield _Point(
                    model, times.median, fmean(cell.errors(MAIN_METRIC)), fair, other_resolution=s
                )


def _variants(model: ModelResults, cell: Cell, times: Times, comparable: bool) -> list[_Point]:
    """A point for each of an operator's variants, from the fastest."""
    points = []
    for name in cell.scored[0].variants:
        errors = [e for record in cell.scored if (e := record.variants.get(name)) is not None]
        seconds = [t.variant_seconds[name] for t in times.timings if name in t.variant_seconds]
        # An unstable setting's error, however large, would flatten the rest of the figure.
        if seconds and len(errors) == len(cell.scored) and fmean(errors) <= 1:
            points.append(_Point(model, median(seconds), fmean(errors), comparable, name))
    return sorted(points, key=lambda point: point.seconds)


def _timing_sentences(scene: Scene, points: list[_Point], field: str) -> list[str]:
    models = (point.model for point in points)
    sentences = [kernel_sentence(models), clock_sentence(scene.results, field)]
    if not all(point.comparable for point in points):
        sentences.append(
            "A ringed point was timed on other devices, or on another engine or version, or "
            "includes warming up, and takes no part in the front."
        )
    return sentences


def _draw(
    scene: Scene,
    points: list[_Point],
    levels: list[tuple[ModelResults, float]],
    x_title: str,
    metric: str,
) -> Figure:
    models = list({point.model.label: point.model for point in points}.values())
    ring = Style("#000000", "o", "").line(markersize=9, fillstyle="none", markeredgewidth=0.5)
    eligible = (point for point in points if point.comparable and not point.other_resolution)
    measure = scene.results.measure(metric)
    places = {
        (one.seconds, measure.badness(one.error)): (one.seconds, one.error) for one in eligible
    }
    front = [places[place] for place in pareto_front(places)]
    legend: list[tuple[Artist, str]] = [
        (scene.style(model).handle(linestyle=""), model.label) for model in models
    ]
    legend += [(scene.style(model).handle(), model.label) for model, _ in levels]
    if front:
        legend.append((Line2D([], [], **_FRONT), "Pareto front"))
    if not all(point.comparable for point in points):
        legend.append((Line2D([], [], **ring), "Time not comparable"))
    figure, (axes,) = plots(1, legend)
    log_axis(axes, "x", (point.seconds for point in points))
    errors = [point.error for point in points] + [error for _, error in levels]
    score_axis(axes, errors, measure.is_error)

    if front:
        axes.plot(*zip(*front, strict=True), **_FRONT)
    for model, error in levels:
        axes.axhline(error, **scene.style(model).line(clip_on=False))
    # A line for each option that was varied, as a solver's steps and its grid.
    families: dict[tuple[str, str], list[_Point]] = defaultdict(list)
    for point in (point for point in points if point.variant):
        families[point.model.label, point.variant.partition("=")[0]].append(point)
    for variants in families.values():
        line = scene.style(variants[0].model).line(marker="")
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
        hollow = {"marker": "o", "fillstyle": "none"} if point.other_resolution else {}
        # The marker lies above the variants' labels, which would hide it.
        marker = scene.style(point.model).line(markersize=5, zorder=4, **hollow)
        axes.plot(point.seconds, point.error, **marker)
        if point.other_resolution:
            place = point.seconds, point.error
            axes.annotate(
                f"s={point.other_resolution}", place, (4, 3), textcoords="offset points", size=6
            )
        if not point.comparable:
            axes.plot(point.seconds, point.error, **ring)
    axes.set(xlabel=x_title, ylabel=error_title(metric, scene.results))
    return figure
