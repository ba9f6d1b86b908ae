"""The figure of error against training time, which shows how soon each model reaches an error."""

from collections import defaultdict

from ...core.record import Record
from ...core.scores import MAIN_METRIC
from ..results import ModelResults
from ..wording.phrases import listed
from ..wording.times import clock_sentence
from .canvas import Picture, drawable, log_axis, plots, score_axis
from .scene import Scene, kernel_sentence

# One run's scores, by the seconds that it had trained for.
_Curve = dict[float, float]


def progress_figure(scene: Scene) -> Picture | None:
    """A line for each run. Curves of other samples or another metric get axes of their own."""
    results = scene.results
    panels: dict[tuple[str, str], list[tuple[ModelResults, _Curve]]] = defaultdict(list)
    untimed = []
    for model in results.models:
        cell = model.at(scene.resolution)
        times = cell.times("epoch_seconds", results.clock)
        for samples, metric, curve in map(_curve_of, cell.records):
            if curve and times and times.comparable:
                timed = {epoch * times.median: curve[epoch] for epoch in sorted(curve)}
                panels[samples, metric].append((model, timed))
            elif curve:
                untimed.append(model)
    if not panels:
        return None
    models = list({model.label: model for runs in panels.values() for model, _ in runs}.values())
    figure, all_axes = plots(len(panels), scene.legend(models))
    seconds = [time for runs in panels.values() for _, curve in runs for time in curve]
    for axes, (samples, metric) in zip(all_axes, sorted(panels, reverse=True), strict=True):
        runs, measure = panels[samples, metric], results.measure(metric)
        for model, timed in runs:
            line = scene.style(model).line(linewidth=0.7, markersize=3, markevery=[-1])
            axes.plot(list(timed), list(timed.values()), **line)
        log_axis(axes, "x", seconds)
        score_axis(axes, (score for _, curve in runs for score in curve.values()), measure.is_error)
        title = f"{drawable(measure.label, 1.9)} ({samples})"
        axes.set(xlabel="Training time (seconds)", ylabel=title)

    kinds = " and ".join(sorted({samples for samples, _ in panels}, reverse=True))
    subject = f"{kinds} error against training time at s={scene.resolution}, a line for each seed."
    names = listed(dict.fromkeys(model.label for model in untimed))
    details = [
        names and f"Not shown, for want of a comparable time: {names}.",
        kernel_sentence(models),
        "The time is the epochs so far times the time per epoch, without scoring.",
        clock_sentence(results),
    ]
    # A method that is not trained in epochs has no place here, and is not missing.
    others = [model for model in scene.finished if not model.records[0].train_curve]
    caption = scene.caption(subject, [*models, *untimed, *others], *details)
    return Picture("error-training-time", caption, figure)


def _curve_of(record: Record) -> tuple[str, str, dict[int, float]]:
    """A run's samples, metric and scores by epoch: the validation's if it has any."""
    if record.selection and record.selection.curve:
        return "validation", record.selection.metric, record.selection.curve
    return "validation" if record.protocol.validation else "test", MAIN_METRIC, record.test_curve
