"""The figure of a rollout's error and correlation against its steps."""

from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...core.scores import RolloutScores
from ..results import Row
from ..tables.captions import scored_samples
from ..tables.rollout_table import THRESHOLD
from .canvas import Picture, log_axis, picture, plots
from .scene import CEILING, Scene
from .styles import Style

_BLOW_UP = {"marker": "X", "markersize": 7, "markeredgecolor": "black", "linestyle": ""}


def step_figure(scene: Scene) -> Picture | None:
    protocol = scene.results.protocol
    rows = [row for row in scene.results.rows if _rollouts(scene, row)]
    if not (protocol.rollout and rows):
        return None
    rollouts = [each for row in rows for each in _rollouts(scene, row)]
    blown = any(each.blow_up for each in rollouts)
    legend = scene.legend(rows) + [(Style("white", "").handle(**_BLOW_UP), "Blew up")] * blown
    figure, (above, below) = plots(2, legend, height=1.4)

    # What leads up to a blow-up must not flatten the other curves.
    errors = [
        min(error, 2 if each.blow_up else CEILING)
        for each in rollouts
        for error in each.rel_l2
        if error is not None
    ]
    log_axis(above, "y", errors)
    correlations = [value for each in rollouts for value in each.correlation if value is not None]
    below.set_ylim(min([*correlations, THRESHOLD]) - 0.05, 1.03)
    below.axhline(THRESHOLD, color="0.5", linewidth=0.5)
    horizon, time_step = protocol.rollout.horizon, protocol.data.time_step
    panels = {
        "rel_l2": (above, f"Relative L² error ({scored_samples(scene.results)})"),
        "correlation": (below, "Correlation"),
    }
    for field, (axes, title) in panels.items():
        for number, row in enumerate(rows):
            _draw_row(axes, _rollouts(scene, row), field, scene.style(row), number, horizon)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
        step = f"Step (of {time_step:.3g} in time)" if time_step else "Step"
        axes.set(xlabel=step, ylabel=title, xlim=(0, 1.03 * horizon + 0.1))

    subject = (
        f"each predicted frame's error and its correlation with the truth at s={scene.resolution}, "
        f"as means over the {scored_samples(scene.results)} rows. Bands span the seeds, and the level "
        f"line is at {THRESHOLD}."
    )
    if blown:
        subject += (
            " A model that blew up has a line for each seed, and a cross at the last step before "
            "that, on the axes' edge if it has no value within them."
        )
    return picture("error-step", scene.caption(subject, rows), figure)


def _rollouts(scene: Scene, row: Row) -> list[RolloutScores]:
    return row.at(scene.resolution).rollouts


def _draw_row(
    axes: Axes, rollouts: list[RolloutScores], field: str, style: Style, number: int, horizon: int
) -> None:
    every = max(horizon // 5, 1)
    curves = [np.array(getattr(each, field), dtype=float) for each in rollouts]
    if not any(each.blow_up for each in rollouts):
        by_step = list(zip(*curves, strict=False))
        low, mean, high = (np.array([*map(each, by_step)]) for each in (min, fmean, max))
        steps = np.arange(1, len(mean) + 1)
        axes.plot(steps, mean, **style.line(markersize=3, markevery=(number % every, every)))
        axes.fill_between(steps, low, high, color=style.colour, alpha=0.18, linewidth=0)
        return
    bottom, top = axes.get_ylim()
    for rollout, curve in zip(rollouts, curves, strict=True):
        line = style.line(linewidth=0.7, markersize=3, markevery=(number % every, every))
        axes.plot(np.arange(1, len(curve) + 1), curve, **line)
        if rollout.blow_up:
            known = curve[~np.isnan(curve)]
            end = min(known[-1], top) if len(known) else top if field == "rel_l2" else bottom
            axes.plot(len(curve), end, **style.line(**_BLOW_UP, clip_on=False, zorder=5))
