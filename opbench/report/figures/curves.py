"""Figures of error against resolution, epoch, frequency and a rollout's step."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...core.scores import MAIN_METRIC, RolloutScores
from ..naming import metric_title
from ..results import CORRELATION_THRESHOLD, status_of
from .canvas import Picture, drawable, integer_ticks, log_axis, plots, score_axis
from .scene import Scene, error_title
from .styles import TRUTH, Style

# A rollout's errors can be any size. Those above this leave an axis, so the others can be read.
_CEILING = 10
BANDS = "Points are means, left out unless all seeds finished, and bands span the seeds."
_BLOW_UP = {"marker": "X", "markersize": 7, "markeredgecolor": "black", "linestyle": ""}


def draw_band(
    axes: Axes, places: Sequence[float], by_seed: Sequence[Sequence[float]], style: Style
) -> None:
    """Draw the mean over seeds in a band from the least to the most, with gaps for no values."""
    low, mean, high = (
        np.array([statistic(values) if values else np.nan for values in by_seed])
        for statistic in (min, fmean, max)
    )
    axes.plot(places, mean, **style.line())
    if np.any(high > low):
        axes.fill_between(
            places, low, high, color=style.colour, alpha=0.18 * min(style.weight, 1), linewidth=0
        )
        # A point without neighbours has no band to show its spread.
        axes.vlines(places, low, high, color=style.colour, alpha=0.6, linewidth=0.6)


def resolution_figure(scene: Scene) -> Picture | None:
    """Each model's error against the resolution at which it was trained."""
    results = scene.results
    models = [
        model
        for model in results.models
        if any(model.at(s).errors(scene.metric) for s in model.cells)
    ]
    if not models:
        return None
    figure, (axes,) = plots(1, scene.legend(models))
    errors = [[model.at(s).errors(scene.metric) for s in results.resolutions] for model in models]
    for model, by_seed in zip(models, errors, strict=True):
        draw_band(axes, results.resolutions, by_seed, scene.style(model))
    figures = (error for line in errors for cell in line for error in cell)
    score_axis(axes, figures, results.measure(scene.metric).is_error)
    log_axis(axes, "x", results.resolutions)
    ticks = results.resolutions[:: math.ceil(len(results.resolutions) / 7)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel="Resolution s", ylabel=error_title(scene.metric, results))
    subject = "error against resolution, with a model trained at each."
    return Picture("error-resolution", scene.caption(subject, models, BANDS), figure)


def learning_figure(scene: Scene) -> Picture | None:
    """Training loss and test error by epoch. Each seed has a line, so a diverged one is seen."""
    runs = [
        (model, record)
        for model in scene.results.models
        for record in model.at(scene.resolution).records
        if record.train_curve
    ]
    if not runs:
        return None
    models = list({model.label: model for model, _ in runs}.values())
    rollout = scene.results.protocol.rollout
    panels = {"Training loss": [dict(enumerate(record.train_curve, 1)) for _, record in runs]}
    if any(record.test_curve for _, record in runs):
        panels[error_title(MAIN_METRIC, scene.results)] = [record.test_curve for _, record in runs]
    judges = {record.selection.metric for _, record in runs if record.selection}
    judge, validation = None, ""
    # Curves of two metrics cannot share an axis.
    if len(judges) == 1:
        judge = scene.results.measure(judges.pop())
        validation = f"{drawable(judge.label, 1.5)}\n(to choose the weights)"
        panels[validation] = [run.selection.curve if run.selection else {} for _, run in runs]
    figure, all_axes = plots(len(panels), scene.legend(models), height=1.4)
    last = max(len(record.train_curve) for _, record in runs)
    for axes, (title, curves) in zip(all_axes, panels.items(), strict=True):
        is_relative = axes is not all_axes[0] and title != validation
        top = _CEILING if rollout and is_relative else math.inf
        for number, ((model, record), curve) in enumerate(zip(runs, curves, strict=True)):
            epochs = sorted(curve)
            every = max(len(epochs) // 4, 1)
            line = scene.style(model).line(linewidth=0.7, markersize=3)
            values = [curve[epoch] for epoch in epochs]
            axes.plot(epochs, values, markevery=(number % every, every), **line)
            if record.status != "ok" and epochs:
                axes.annotate(status_of(record), (epochs[-1], min(values[-1], top)), fontsize=6)
        shown = (min(value, top) for curve in curves for value in curve.values())
        score_axis(axes, shown, judge.is_error if judge and title == validation else True)
        axes.xaxis.set_major_locator(integer_ticks(6))
        axes.set(xlabel="Epoch", ylabel=title, xlim=(0, 1.03 * last + 0.1))
    subject = f"learning curves at s={scene.resolution}, a line for each seed."
    return Picture("learning-curves", scene.caption(subject), figure)


def spectrum_figure(scene: Scene) -> Picture | None:
    """The spectrum of each model's error, beside the target's."""
    models = [
        model
        for model in scene.finished
        if any(found.error_spectrum for found in scene.diagnostics(model))
    ]
    if not models:
        return None
    figure, (axes,) = plots(1, [*scene.legend(models), (Line2D([], [], **TRUTH), "Target")])
    spectra = [np.array(scene.diagnostics(models[0])[0].target_spectrum)]
    axes.plot(spectra[0], **TRUTH)
    for number, model in enumerate(models):
        by_seed = [found.error_spectrum for found in scene.diagnostics(model)]
        spectra.append(np.array([math.hypot(*seeds) for seeds in zip(*by_seed, strict=False)]))
        spectra[-1] /= math.sqrt(len(by_seed))
        every = max(len(spectra[-1]) // 6, 1)
        line = scene.style(model).line(linewidth=0.8, markersize=3)
        axes.plot(spectra[-1], markevery=(number % every, every), **line)
    # The target decays to rounding error, which would squeeze the errors into a corner.
    errors = np.concatenate(spectra[1:])
    log_axis(axes, "y", [*errors[errors > 1e-14], *spectra[0][spectra[0] > errors.max() / 1e3]])
    axes.xaxis.set_major_locator(integer_ticks())
    axes.set(
        xlabel="Frequency" if len(scene.results.protocol.data.grid) == 1 else "Radial frequency",
        ylabel=f"Amplitude of the error ({scene.scored})",
    )
    subject = f"error by frequency at s={scene.resolution}, beside the target's own spectrum."
    detail = f"Amplitudes are root mean squares over the {scene.scored} samples and the seeds."
    return Picture("error-frequency", scene.caption(subject, models, detail), figure)


def step_figure(scene: Scene) -> Picture | None:
    """A rollout's error, and its correlation with the truth, at each step."""
    protocol = scene.results.protocol
    models = [model for model in scene.results.models if model.at(scene.resolution).rollouts]
    if not (protocol.rollout and models):
        return None
    rollouts = [rollout for model in models for rollout in model.at(scene.resolution).rollouts]
    blown = any(rollout.blow_up for rollout in rollouts)
    legend = scene.legend(models)
    if blown:
        legend.append((Style("white", "").handle(**_BLOW_UP), "Blew up"))
    figure, (above, below) = plots(2, legend, height=1.4)

    # What leads up to a blow-up must not flatten the other curves.
    errors = [
        min(error, 2 if rollout.blow_up else _CEILING)
        for rollout in rollouts
        for error in rollout.rel_l2
        if error is not None
    ]
    log_axis(above, "y", errors)
    correlations = [
        value for rollout in rollouts for value in rollout.correlation if value is not None
    ]
    below.set_ylim(min([*correlations, CORRELATION_THRESHOLD]) - 0.05, 1.03)
    below.axhline(CORRELATION_THRESHOLD, color="0.5", linewidth=0.5)
    horizon, time_step = protocol.rollout.horizon, protocol.data.time_step
    panels = {
        "rel_l2": (above, f"{metric_title(MAIN_METRIC)} ({scene.scored})"),
        "correlation": (below, "Correlation"),
    }
    for field, (axes, title) in panels.items():
        for number, model in enumerate(models):
            by_seed = model.at(scene.resolution).rollouts
            _draw_steps(axes, by_seed, field, scene.style(model), number, horizon)
        axes.xaxis.set_major_locator(integer_ticks())
        step = f"Step (of {time_step:.3g} in time)" if time_step else "Step"
        axes.set(xlabel=step, ylabel=title, xlim=(0, 1.03 * horizon + 0.1))

    subject = (
        f"each predicted frame's error and its correlation with the truth at s={scene.resolution}, "
        f"as means over the {scene.scored} samples."
    )
    details = [f"Bands span the seeds, and the level line is at {CORRELATION_THRESHOLD}."]
    if blown:
        details.append(
            "A model that blew up has a line for each seed, and a cross at the last step before "
            "that, on the axes' edge if it has no value within them."
        )
    return Picture("error-step", scene.caption(subject, models, *details), figure)


def _draw_steps(
    axes: Axes, rollouts: list[RolloutScores], field: str, style: Style, number: int, horizon: int
) -> None:
    """Draw one model: a band over its seeds or, if any of them blew up, a line for rollout."""
    every = max(horizon // 5, 1)
    curves = [np.array(getattr(rollout, field), dtype=float) for rollout in rollouts]
    if not any(rollout.blow_up for rollout in rollouts):
        by_step = list(zip(*curves, strict=False))
        low, mean, high = ([*map(statistic, by_step)] for statistic in (min, fmean, max))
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
