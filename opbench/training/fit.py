"""The training loop that every operator shares. It touches no folder."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ..core.errors import Diverged, Failure
from ..core.recipe import Engine, Recipe
from ..core.record import Fallback
from ..core.scores import rounded
from ..data.batches import (
    Batch,
    Samples,
    device_of,
    index_device,
    is_unequal,
    prefetched,
    sample_batch,
    sample_count,
    taken_in_parts,
)
from ..objectives.objective import Objective
from .engine.cuda_graphs import GraphStep
from .engine.step import Step
from .engine.step_plan import usual_size
from .model import Model
from .optimisers import Maker, Schedule
from .state.snapshot import Snapshot, preserved
from .timing.timer import Timer
from .traits import Traits, still_idle, trainable_names

# A checkpoint follows the first epoch to end this long after the last one.
CHECKPOINT_SECONDS = 20.0
# An epoch is interrupted for a checkpoint only after this multiple of that time.
CHECKPOINT_GRACE = 1.4
# The most points on the curve of test errors. No model is chosen by them.
CURVE_POINTS = 25


class Stopped(Exception):
    """The deadline has passed. The run can be resumed from its checkpoint."""


@dataclass
class Position:
    """How far a run has come. It counts batches too, since a checkpoint may split an epoch."""

    epoch: int = 0
    batch: int = 0
    train_curve: list[float] = field(default_factory=list)
    test_curve: dict[int, float] = field(default_factory=dict)
    # The names of the parameters that have had no gradient so far. None until that is known.
    idle: list[str] | None = None


def first_step(
    model: Model,
    objective: Objective,
    samples: Samples,
    recipe: Recipe,
    engine: Engine,
    traits: Traits,
    make_optimiser: Maker | None = None,
) -> Step | None:
    """Prepare a new model for training, and return its step; None if it has no weights to train."""
    shown = recipe.batch_size if traits.makes_layers else 0
    fit_without_gradients(model, objective, samples, shown)
    if not model.trainable:
        return None
    if device_of(samples).type == "cuda" and engine == "tuned":
        if make_optimiser:
            fallback = Fallback(kind="users_optimiser")
        elif not traits.restorable:
            fallback = Fallback(kind="unrestorable")
        elif is_unequal(samples):
            fallback = Fallback(kind="unequal_points")
        else:
            return GraphStep(model, objective, samples, recipe)
        step = Step(model, objective, samples, recipe, "eager", make_optimiser=make_optimiser)
        step.fallback = fallback
        return step
    size, counted = min(recipe.batch_size, sample_count(samples)), traits.micro_batch
    micro_batch = usual_size(counted, size) if counted and engine == "tuned" else size
    return Step(
        model,
        objective,
        samples,
        recipe,
        engine,
        micro_batch=micro_batch,
        make_optimiser=make_optimiser,
    )


def fit_without_gradients(
    model: Model, objective: Objective, samples: Samples, shown: int = 0
) -> None:
    """Move a model to the samples' device, and fit all that needs no gradient.

    It is then run on `shown` samples, if any, so that it makes the layers of its first pass.
    """
    model.to(device_of(samples)).fit_to(samples)
    if shown:
        loss = Snapshot(model.held_loss and model.held_loss.value)
        with torch.no_grad():
            objective.losses(model, sample_batch(samples, shown))
        # The model keeps what it made and drew, but this was no step for a loss to count.
        loss.restore(generators=False)
        model.to(device_of(samples))


def batches_of(step: Step, seed: int, epoch: int) -> tuple[Tensor, ...]:
    """An epoch's batches of sample numbers. Only the seed and the epoch decide their order."""
    order = np.random.default_rng([seed, epoch]).permutation(sample_count(step.samples))
    return torch.from_numpy(order).to(index_device(step.samples)).split(step.recipe.batch_size)


def fit(
    step: Step,
    position: Position,
    *,
    seed: int,
    test_error: Callable[[], float | None] | None = None,
    save: Callable[[], None] | None = None,
    on_progress: Callable[[float], None] = lambda epoch: None,
    deadline: float = math.inf,
    curve_every: int | None = None,
) -> Iterator[Timer]:
    """Train from `position` to the last epoch, and yield each epoch's timer as it ends.

    `test_error` scores the model for the learning curve, and `save` is called whenever a
    checkpoint is due. At the `deadline`, by `time.time`, it saves and raises `Stopped`.
    """
    saved_at = time.monotonic()

    def due(patience: float) -> bool:
        late = time.monotonic() - saved_at >= CHECKPOINT_SECONDS * patience
        return (bool(save) and late) or time.time() >= deadline

    def pause(epoch: float) -> None:
        nonlocal saved_at
        stopping = time.time() >= deadline and position.epoch < step.recipe.epochs
        if save and (due(1) or stopping):
            save()
            saved_at = time.monotonic()
        on_progress(epoch)
        if stopping:
            raise Stopped

    schedule = Schedule(step.recipe, math.ceil(sample_count(step.samples) / step.recipe.batch_size))
    every = curve_every or max(math.ceil(step.recipe.epochs / CURVE_POINTS), 5)
    step.prepare()
    while position.epoch < step.recipe.epochs:
        if not position.batch:
            step.model.train()
        batches = batches_of(step, seed, position.epoch)
        timer = Timer(step.device)
        while position.batch < len(batches):
            with timer.running():
                for batch in prefetched(step.samples, batches[position.batch :]):
                    step.optimiser.set_rate(*schedule.at(position.epoch, position.batch))
                    step(batch)
                    position.batch += 1
                    if due(CHECKPOINT_GRACE):
                        break
            if position.batch < len(batches):
                pause(position.epoch + position.batch / len(batches))
        _close_epoch(step, position, batches, test_error, every)
        yield timer
        pause(position.epoch)
    step.release()


def _close_epoch(
    step: Step,
    position: Position,
    batches: tuple[Tensor, ...],
    test_error: Callable[[], float | None] | None,
    every: int,
) -> None:
    """Note an epoch's loss, its idle parameters and, every few epochs, its test error."""
    model, loss = step.model, float(step.loss_total) / sample_count(step.samples)
    step.loss_total.zero_()
    position.epoch, position.batch = position.epoch + 1, 0
    if not math.isfinite(loss):
        raise Diverged(Failure(kind="loss_not_finite", step=position.epoch, message=str(loss)))
    position.train_curve.append(rounded(loss))
    idle = trainable_names(model) if position.idle is None else frozenset(position.idle)
    position.idle = sorted(still_idle(model, idle))

    left = step.recipe.epochs - position.epoch
    training_samples = (
        part
        for batch in prefetched(step.samples, batches)
        for part in taken_in_parts(step.samples, batch)
    )
    if not left:
        refresh_statistics(model, step.objective, training_samples)
    elif test_error and left % every == 0:
        with preserved(model):
            refresh_statistics(model, step.objective, training_samples)
            if (error := test_error()) is not None:
                position.test_curve[position.epoch] = rounded(error)


def running_norms(model: Model) -> list[_BatchNorm]:
    """The batch norm layers whose statistics move in training. Frozen ones are left out."""
    norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    if not norms:
        return []
    with preserved(model):
        model.train()
        return [norm for norm in norms if norm.training and norm.track_running_stats]


@torch.no_grad()
def refresh_statistics(model: Model, objective: Objective, batches: Iterable[Batch]) -> None:
    """Average each batch norm's statistics over these batches, and change nothing else.

    The running averages trail weights that are still moving, which alone can double an error.
    Unlike torch's `update_bn`, this has the rest of the model in evaluation mode: dropout is off.
    """
    if not (norms := running_norms(model)):
        return
    buffers = [buffer for norm in norms for buffer in norm.buffers(recurse=False)]
    with preserved(model):
        model.eval()
        for norm in norms:
            norm.training, norm.momentum = True, None
            norm.reset_running_stats()
        for batch in batches:
            objective.predictions(model, batch)
        statistics = [buffer.clone() for buffer in buffers]
    for buffer, value in zip(buffers, statistics, strict=True):
        buffer.copy_(value)
