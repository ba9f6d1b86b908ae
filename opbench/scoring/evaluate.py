"""Scores a model on some rows. It touches no folder, and leaves the model as it was."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..core.domain import Grid
from ..core.record import Metric
from ..core.scores import Example, RolloutScores, Scores
from ..data.batches import Batch, Samples, sample_count, shape_of, spans, take
from ..data.windows import Windows
from ..objectives.objective import Objective
from ..objectives.rollout import Rollout
from ..training.model import Model
from ..training.state.snapshot import preserved
from .examples import drawn_of, example_of
from .growth import Growth
from .metrics import channel_errors, frame_errors, power, row_errors, spectrum

# Points predicted at a time, which bounds the memory that scoring needs.
POINTS_AT_ONCE = 2**14

# Is shown every batch with its predictions, even those that cannot be scored.
Watcher = Callable[[Batch, Tensor], None]


class Diverged(Exception):
    """The loss or the predictions stopped being finite, or a rollout blew up."""


def predict(model: Model, objective: Objective, rows: Samples) -> Tensor:
    return torch.cat([each for _, each in _predicted(model, objective, rows)])


@torch.no_grad()
def _predicted(
    model: Model, objective: Objective, rows: Samples
) -> Generator[tuple[Batch, Tensor], None, None]:
    with preserved(model):
        model.eval()
        for span in spans(rows, POINTS_AT_ONCE * shape_of(rows, "inputs")[1]):
            batch = take(rows, span)
            # The model may change its inputs in place.
            yield batch, objective.predictions(model, batch | {"inputs": batch["inputs"].clone()})


def _scored(
    model: Model, objective: Objective, rows: Samples, watch: Watcher | None = None
) -> Iterator[tuple[Tensor, Tensor, dict[Metric, Tensor]]]:
    """Predictions, targets and errors, a few rows at a time."""
    grid = None if model.task.points else Grid(shape_of(rows, "targets")[2:], model.task.periodic)
    faults = []
    with closing(_predicted(model, objective, rows)) as predicted:
        for batch, predictions in predicted:
            if watch:
                watch(batch, predictions)
            if fault := objective.fault(batch, predictions):
                # A later row may blow up at an earlier step.
                faults.append(fault)
            if not faults:
                scaled = (
                    objective.scaled(each.double()) for each in (predictions, batch["targets"])
                )
                yield predictions, batch["targets"], row_errors(next(scaled), next(scaled), grid)
    if faults:
        raise Diverged(min(faults)[1])


def _joined(parts: list[dict[Metric, Tensor]]) -> dict[Metric, Tensor]:
    return {metric: torch.cat([each[metric] for each in parts]) for metric in parts[0]}


def evaluate(
    model: Model,
    objective: Objective,
    rows: Samples,
    on_rollout: Callable[[RolloutScores], Any] | None = None,
) -> Scores:
    """A rollout's scores by step go to `on_rollout`, and do so before a blow-up is raised."""
    if not (on_rollout and isinstance(objective, Rollout) and isinstance(rows, Windows)):
        return _scores(model, objective, rows)
    growth, one_step = Growth(objective, model.task), _one_step_error(model, objective, rows)
    try:
        scores = _scores(model, objective, rows, growth.add)
    except Diverged:
        on_rollout(growth.scores(one_step))
        raise
    on_rollout(growth.scores(one_step))
    return scores


def _one_step_error(model: Model, objective: Rollout, rows: Windows) -> float | None:
    errors = []
    for batch, predictions in _predicted(
        model, objective, replace(rows, length=1, starts=rows.length)
    ):
        if not predictions.isfinite().all():
            return None
        frames = (
            objective.scaled(each.double())[:, None] for each in (predictions, batch["targets"])
        )
        errors.append(frame_errors(*frames))
    return float(torch.cat(errors).nanmean())


def _scores(
    model: Model, objective: Objective, rows: Samples, watch: Watcher | None = None
) -> Scores:
    task, parts, channels, drawn = model.task, [], [], list[Tensor]()
    powers = torch.zeros(
        0 if task.points else 2, *shape_of(rows, "targets")[2:], dtype=torch.float64
    )
    for predictions, targets, found in _scored(model, objective, rows, watch):
        parts.append(found)
        channels.append(channel_errors(predictions, targets, task.out_channels))
        drawn += drawn_of(predictions, task)
        for total, fields in zip(powers, (predictions - targets, targets), strict=False):
            total += power(objective.scaled(fields.double())) / sample_count(rows)
    errors = {metric: values.tolist() for metric, values in _joined(parts).items()}
    ranked = sorted(range(len(drawn)), key=errors["rel_l2"].__getitem__)
    by_channel = torch.cat(channels).nanmean(0).tolist()
    error_spectrum, target_spectrum = list(map(spectrum, powers)) or ([], [])

    def example(row: int) -> Example:
        return example_of(row, take(rows, slice(row, row + 1)), drawn[row], task)

    return Scores(
        rel_l2=errors["rel_l2"],
        rel_h1=errors.get("rel_h1", []),
        max_error=errors["max_error"],
        channel_rel_l2=[None if math.isnan(each) else each for each in by_channel],
        error_spectrum=error_spectrum,
        target_spectrum=target_spectrum,
        median=example(ranked[len(ranked) // 2]),
        worst=example(ranked[-1]),
        first=example(0),
    )


def mean_errors(model: Model, objective: Objective, rows: Samples) -> dict[Metric, float]:
    errors = _joined([found for *_, found in _scored(model, objective, rows)])
    return {metric: float(values.mean()) for metric, values in errors.items()}


def mean_error(model: Model, objective: Objective, rows: Samples) -> float | None:
    """The mean relative L2 error, or None if it cannot be scored."""
    try:
        return mean_errors(model, objective, rows)["rel_l2"]
    except Diverged:
        return None
