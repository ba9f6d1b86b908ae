"""Scores a model on some samples, in any metrics, from one pass of predictions.

It touches no folder, and leaves the model as it was. A metric's fault costs only its own figure.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from ..core.contract import Task
from ..core.errors import Failure
from ..core.protocol import DataInfo
from ..core.scores import MAIN_METRIC, Diagnostics, RolloutScores, Scores, TestSet
from ..data.batches import Samples, sample_count, shape_of
from ..data.windows import Windows
from ..objectives.objective import Objective
from ..training.model import Model
from .cells import Cell, add_to
from .diagnostics import DiagnosticsCollector, RolloutCollector
from .examples import Triangles
from .fields import Fields
from .metrics import METRICS, Metric
from .predict import Ensemble

_NOT_FINITE = Failure(kind="predictions_not_finite")
# The one-step error of a rollout's table.
_ONE_STEP = replace(METRICS[MAIN_METRIC], one_step=True)


class Outcome(NamedTuple):
    """All that a record keeps of one test set."""

    # It has a failure if the predictions blew up or were not finite.
    test_set: TestSet
    scores: Scores
    diagnostics: Diagnostics | None = None
    rollout: RolloutScores | None = None


def score_test_set(
    model: Model | Sequence[Model],
    objective: Objective,
    samples: Samples,
    metrics: Sequence[Metric],
    *,
    data: DataInfo | None = None,
    seed: int = 0,
    draws: int = 1,
    diagnose: bool = False,
    resolution: int = 0,
    at_once: int | None = None,
    task: Task | None = None,
    triangles: Triangles | None = None,
    in_full: bool = True,
) -> Outcome:
    """Predict the samples once, and score every metric. Only the model's own faults are raised.

    Several models, or several `draws` from each, are an ensemble, whose mean has the errors. With
    `diagnose`, it also gathers what figures show. Metrics are given `task`, or else the model's.
    Unless `in_full`, a score is its figure alone, without channels or bootstrap draws.
    """
    models = model if isinstance(model, Sequence) else [model]
    ensemble = Ensemble(models, objective, seed, draws, at_once)
    _, channels, *grid = shape_of(samples, "targets")
    task = (task or models[0].task).at(grid)
    frames, count = channels // task.frame_channels, sample_count(samples)
    horizon = frames if task.history else 0

    def batches_of(some: Samples) -> Generator[tuple[Fields, Failure | None], None, None]:
        with closing(ensemble.batches(some)) as batches:
            for batch, members in batches:
                failure = _earliest([objective.failure(batch, member) for member in members])
                yield Fields.of(batch, members, objective, task, data), failure

    cells = [Cell(one, task, count, horizon, ensemble.members, in_full) for one in metrics]
    live = [cell for cell in cells if not cell.failure]
    stepped = [cell for cell in live if cell.metric.one_step and horizon]
    whole = [cell for cell in live if cell not in stepped]
    collector = DiagnosticsCollector(task, samples, triangles) if diagnose else None
    growth = RolloutCollector(task, horizon) if diagnose and horizon else None

    failure = None
    # Only this pass shows whether the test set as a whole has a failure.
    if in_full or whole:
        with closing(batches_of(samples)) as batches:
            for fields, found in batches:
                # Go on, since a later sample may blow up at an earlier step.
                failure = _earliest([failure, found])
                add_to(whole, fields, failure)
                if collector and not failure:
                    collector.add(fields)
                if growth:
                    growth.add(fields)

    one_step = Cell(_ONE_STEP, task, count, horizon, ensemble.members, in_full=False)
    if growth or stepped:
        assert isinstance(samples, Windows)
        with closing(batches_of(replace(samples, length=1, starts=horizon))) as batches:
            for fields, _ in batches:
                # A single step cannot feed on its own errors, so a large error is still a score.
                lost = None if fields.predictions.isfinite().all() else _NOT_FINITE
                add_to([*stepped, one_step] if growth else stepped, fields, lost)

    found_scores = {cell.metric.name: cell.score(data) for cell in cells}
    test_set = TestSet(
        resolution=resolution, failure=failure, metrics=found_scores, ensemble=ensemble.members
    )
    return Outcome(
        test_set,
        {} if failure else {cell.metric.name: values for cell in cells if (values := cell.values)},
        collector.result() if collector and not failure else None,
        growth.result(one_step.score(data).value) if growth else None,
    )


def figure_of(
    model: Model,
    objective: Objective,
    samples: Samples,
    metric: Metric = METRICS[MAIN_METRIC],
    *,
    data: DataInfo | None = None,
    seed: int = 0,
    draws: int = 1,
    at_once: int | None = None,
) -> float | None:
    """One metric's figure, for a learning curve or a choice. None if it has none."""
    outcome = score_test_set(
        model,
        objective,
        samples,
        [metric],
        data=data,
        seed=seed,
        draws=draws,
        at_once=at_once,
        in_full=False,
    )
    return outcome.test_set.metrics[metric.name].value


def _earliest(failures: Sequence[Failure | None]) -> Failure | None:
    return min(filter(None, failures), key=lambda failure: failure.step or 0, default=None)


def mean_error(model: Model, objective: Objective, samples: Samples) -> float | None:
    """The mean relative L2 error, or None if the predictions cannot be scored."""
    return figure_of(model, objective, samples)
