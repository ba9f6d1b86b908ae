"""Scores a model on some samples. It touches no folder, and leaves the model as it was.

A score is what the model gives for a sample alone, so no other test sample can have a part in it.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from ..core.domain import Grid
from ..core.errors import FAULTS, Diverged
from ..core.scores import MAIN_METRIC, Diagnostics, RolloutScores, Scores
from ..data.batches import Batch, Samples, sample_count, shape_of, spans, take
from ..data.windows import Windows
from ..objectives.objective import Objective
from ..objectives.rollout import Rollout
from ..training.model import Model
from ..training.randomness import random_state, set_random_state
from ..training.state.snapshot import Snapshot, preserved
from .diagnostics import DiagnosticsCollector, RolloutCollector, frame_errors
from .metrics import METRICS

# Points predicted at a time, which bounds the memory that scoring needs.
POINTS_AT_ONCE = 2**14


def scores_of(
    model: Model,
    objective: Objective,
    samples: Samples,
    metrics: Sequence[str] = (),
    observers: Sequence[Callable[[Batch, Tensor], None]] = (),
) -> Scores:
    """Each sample's value in the named metrics, or in all. Raises `Diverged` if there is none.

    The observers are shown every batch with its predictions, even those that cannot be scored.
    """
    task = model.task
    grid = None if task.points else Grid(shape_of(samples, "targets")[2:], task.periodic)
    scores: Scores = defaultdict(list)
    failures = []
    with closing(_predicted_batches(model, objective, samples)) as batches:
        for batch, predictions in batches:
            for observe in observers:
                observe(batch, predictions)
            if failure := objective.failure(batch, predictions):
                # Go on, since a later sample may blow up at an earlier step.
                failures.append(failure)
            if not failures:
                found = objective.scaled(predictions.double())
                true = objective.scaled(batch["targets"].double())
                for name in metrics or METRICS:
                    if (values := METRICS[name].function(found, true, grid)) is not None:
                        scores[name] += values.tolist()
    if failures:
        raise Diverged(min(failures, key=lambda failure: failure.step or 0))
    return dict(scores)


def mean_error(model: Model, objective: Objective, samples: Samples) -> float | None:
    """The mean of the main metric, or None if the predictions cannot be scored."""
    try:
        return fmean(scores_of(model, objective, samples, [MAIN_METRIC])[MAIN_METRIC])
    except Diverged:
        return None


def evaluate(
    model: Model,
    objective: Objective,
    samples: Samples,
    on_rollout: Callable[[RolloutScores], object] | None = None,
) -> tuple[Scores, Diagnostics]:
    """The scores in every metric, with the spectra and examples that figures show.

    A rollout's scores by step are passed to `on_rollout`, also before a blow-up raises `Diverged`.
    """
    diagnostics = DiagnosticsCollector(objective, model.task, samples)
    if on_rollout and isinstance(objective, Rollout) and isinstance(samples, Windows):
        rollout = RolloutCollector(objective, model.task)
        one_step = _one_step_error(model, objective, samples)
        try:
            scores = scores_of(model, objective, samples, observers=[diagnostics.add, rollout.add])
        except Diverged:
            on_rollout(rollout.result(one_step))
            raise
        on_rollout(rollout.result(one_step))
    else:
        scores = scores_of(model, objective, samples, observers=[diagnostics.add])
    return scores, diagnostics.result(scores[MAIN_METRIC])


@torch.no_grad()
def _predicted_batches(
    model: Model, objective: Objective, samples: Samples
) -> Generator[tuple[Batch, Tensor], None, None]:
    with preserved(model):
        model.eval()
        # Tests show that a built-in gives the same in a batch, which is faster.
        start = None if model.built_in else Snapshot(model)
        for span in spans(samples, POINTS_AT_ONCE * shape_of(samples, "inputs")[1]):
            batch = take(samples, span)
            if start:
                yield batch, _each_alone(model, objective, batch, start)
            else:
                # Taken again, since the model may change its inputs in place.
                yield batch, objective.predictions(model, take(batch, slice(None)))


def _each_alone(model: Model, objective: Objective, batch: Batch, start: Snapshot) -> Tensor:
    """The predictions for a batch, each made from its own sample and the model's `start` alone."""

    def alone(number: int) -> Tensor:
        sample = take(batch, slice(number, number + 1))
        try:
            # Copied, since the model may write its next output to the same memory.
            return objective.predictions(model, sample).clone()
        except FAULTS:  # A model that squeezes its tensors cannot take a batch of one.
            twice = {name: torch.cat([values[number, None]] * 2) for name, values in batch.items()}
            return objective.predictions(model, twice)[:1].clone()

    def afresh(number: int) -> Tensor:
        # The generators go on, or every sample would get the same noise.
        generators = random_state()
        start.restore()
        set_random_state(generators)
        return alone(number)

    numbers = range(sample_count(batch))
    predictions = list(map(alone, numbers))
    # A model that keeps something from call to call may have passed it to a later sample.
    return torch.cat(list(map(afresh, numbers)) if start.changed() else predictions)


def _one_step_error(model: Model, objective: Rollout, samples: Windows) -> float | None:
    """The mean relative L2 error of a rollout's frames when each is predicted from true ones."""
    errors, single_steps = [], replace(samples, length=1, starts=samples.length)
    for batch, predictions in _predicted_batches(model, objective, single_steps):
        if not predictions.isfinite().all():
            return None
        found = objective.scaled(predictions.double())
        true = objective.scaled(batch["targets"].double())
        errors.append(frame_errors(found[:, None], true[:, None]))
    return float(torch.cat(errors).nanmean())
