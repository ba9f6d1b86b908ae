"""Figures of error against resolution, against epoch and against frequency."""

import math

import numpy as np
from matplotlib.ticker import MaxNLocator

from ..results import status_of
from ..tables.captions import scored_samples
from .canvas import Picture, log_axis, picture, plots
from .scene import CEILING, Scene, draw_band
from .styles import Style


def resolution_figure(scene: Scene) -> Picture | None:
    results = scene.results
    rows = [row for row in results.rows if any(row.at(s).errors(scene.metric) for s in row.cells)]
    if not rows:
        return None
    figure, (axes,) = plots(1, scene.legend(rows))
    errors = [[row.at(s).errors(scene.metric) for s in results.resolutions] for row in rows]
    for row, by_seed in zip(rows, errors, strict=True):
        draw_band(axes, results.resolutions, by_seed, scene.style(row))
    log_axis(axes, "y", (error for line in errors for cell in line for error in cell))
    log_axis(axes, "x", results.resolutions)
    ticks = results.resolutions[:: math.ceil(len(results.resolutions) / 7)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel="Resolution s", ylabel=scene.error_title())
    subject = (
        "error against resolution, with a model trained at each. Bands span the seeds; a point "
        "is left out unless all its seeds finished."
    )
    return picture("error-resolution", scene.caption(subject, rows), figure)


def learning_figure(scene: Scene) -> Picture | None:
    """Every seed has its own line, so that one which diverged is seen."""
    runs = [
        (row, record)
        for row in scene.results.rows
        for record in row.at(scene.resolution).records
        if record.train_curve
    ]
    if not runs:
        return None
    rows = list({row.label: row for row, _ in runs}.values())
    rollout = scene.results.protocol.rollout
    panels = {"Training loss": [dict(enumerate(record.train_curve, 1)) for _, record in runs]}
    if any(record.test_curve for _, record in runs):
        panels[scene.error_title("rel_l2")] = [record.test_curve for _, record in runs]
    figure, all_axes = plots(len(panels), scene.legend(rows), height=1.4)
    last = max(len(record.train_curve) for _, record in runs)
    for axes, (title, curves) in zip(all_axes, panels.items(), strict=True):
        top = CEILING if rollout and axes is not all_axes[0] else math.inf
        for number, ((row, record), curve) in enumerate(zip(runs, curves, strict=True)):
            epochs = sorted(curve)
            every = max(len(epochs) // 4, 1)
            line = scene.style(row).line(linewidth=0.7, markersize=3)
            values = [curve[epoch] for epoch in epochs]
            axes.plot(epochs, values, markevery=(number % every, every), **line)
            if record.status != "ok" and epochs:
                axes.annotate(status_of(record), (epochs[-1], min(values[-1], top)), fontsize=6)
        log_axis(axes, "y", (min(value, top) for curve in curves for value in curve.values()))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlabel="Epoch", ylabel=title, xlim=(0, 1.03 * last + 0.1))
    subject = f"learning curves at s={scene.resolution}, a line for each seed."
    return picture("learning-curves", scene.caption(subject), figure)


def spectrum_figure(scene: Scene) -> Picture | None:
    rows = [row for row in scene.finished if row.at(scene.resolution).scores[0].error_spectrum]
    if not rows:
        return None
    target = Style("#BBBBBB", "")
    figure, (axes,) = plots(1, [*scene.legend(rows), (target.handle(linewidth=2.5), "Target")])
    spectra = [np.array(rows[0].at(scene.resolution).scores[0].target_spectrum)]
    axes.plot(spectra[0], **target.line(linewidth=2.5))
    for number, row in enumerate(rows):
        by_seed = [scores.error_spectrum for scores in row.at(scene.resolution).scores]
        spectra.append(np.array([math.hypot(*seeds) for seeds in zip(*by_seed, strict=False)]))
        spectra[-1] /= math.sqrt(len(by_seed))
        every = max(len(spectra[-1]) // 6, 1)
        line = scene.style(row).line(linewidth=0.8, markersize=3)
        axes.plot(spectra[-1], markevery=(number % every, every), **line)
    # The target decays to rounding error, which would squeeze the errors into a corner.
    errors = np.concatenate(spectra[1:])
    log_axis(axes, "y", [*errors[errors > 1e-14], *spectra[0][spectra[0] > errors.max() / 1e3]])
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axes.set(
        xlabel="Frequency" if len(scene.results.protocol.data.grid) == 1 else "Radial frequency",
        ylabel=f"Amplitude of the error ({scored_samples(scene.results)})",
    )
    subject = (
        f"error by frequency at s={scene.resolution}, beside the target's own spectrum. Amplitudes "
        f"are root mean squares over the {scored_samples(scene.results)} rows and the seeds."
    )
    return picture("error-frequency", scene.caption(subject, rows), figure)
