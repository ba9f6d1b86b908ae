"""The training loop that every operator shares. It touches no folder."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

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
from .engine.split_step import SplitStep
from .engine.splitting import Splitting, find_splitting
from .engine.step import Step
from .engine.step_plan import usual_size
from .model import Model
from .optimisers import Maker, Schedule
from .ranks import Ranks
from .selection import Best, Validation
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
    # The figure on the validation samples after each epoch that had one.
    validation_curve: dict[int, float] = field(default_factory=dict)
    # The first epoch with the best figure and, under --select best, the last. Zero if none.
    best_epoch: int = 0
    kept_epoch: int = 0
    # Whether several ranks have each drawn their own random numbers, even before it was resumed.
    drew_by_rank: bool = False


@dataclass(frozen=True)
class Budget:
    """How long a recipe trains on so many samples."""

    recipe: Recipe
    samples: int

    @property
    def epoch_steps(self) -> int:
        return math.ceil(self.samples / self.recipe.batch_size)

    @property
    def epochs(self) -> int:
        return self.recipe.epochs_begun(self.samples)

    def steps_in(self, epochs: int) -> int:
        """The updates in the first so many epochs, of which the last may be cut short."""
        return min(epochs * self.epoch_steps, self.recipe.updates(self.samples))

    def is_spent(self, position: Position) -> bool:
        """Whether the last epoch has ended, or validation has not improved for too long."""
        waited = position.best_epoch and position.epoch - position.best_epoch
        return position.epoch >= self.epochs or waited >= (self.recipe.patience or math.inf)


def budget_of(step: Step) -> Budget:
    return Budget(step.recipe, sample_count(step.samples))


def first_step(
    model: Model,
    objective: Objective,
    samples: Samples,
    recipe: Recipe,
    engine: Engine,
    traits: Traits,
    make_optimiser: Maker | None = None,
    after_fitting: Callable[[Model], None] | None = None,
    ranks: Ranks | None = None,
) -> Step | None:
    """Prepare a new model for training, and return its step; None if there is nothing to train.

    `after_fitting` may load and freeze weights, once the model has all its layers.
    """
    shown = recipe.samples_at_once if traits.makes_layers else 0
    fit_without_gradients(model, objective, samples, shown)
    if after_fitting:
        after_fitting(model)
    if not (model.trainable and recipe.epochs):
        return None
    given, fallback = (model, objective, samples, recipe), None
    if device_of(samples).type == "cuda" and engine == "tuned":
        if ranks:
            fallback = Fallback(kind="ranks")
        elif make_optimiser:
            fallback = Fallback(kind="users_optimiser")
        elif not traits.restorable:
            fallback = Fallback(kind="unrestorable")
        elif is_unequal(samples):
            fallback = Fallback(kind="unequal_points")
        else:
            return GraphStep(*given)
        engine = "eager"
    size, counted = min(recipe.batch_size, sample_count(samples)), traits.micro_batch
    micro_batch = usual_size(counted, size) if counted and engine == "tuned" else size
    kind: Callable[..., Step] = Step
    splitting = None
    if ranks:
        found = partial(find_splitting, *given, restorable=traits.restorable)
        splitting = Splitting(**ranks.told(lambda: vars(found())))
        kind = Step if splitting.obstacle else partial(SplitStep, ranks, splitting)
    step = kind(*given, engine, micro_batch=micro_batch, make_optimiser=make_optimiser)
    step.fallback, step.splitting = fallback, splitting
    return step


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
    validation: Validation | None = None,
    save: Callable[[], None] | None = None,
    on_progress: Callable[[float], None] = lambda epoch: None,
    deadline: float = math.inf,
    curve_every: int | None = None,
) -> Iterator[Timer]:
    """Train from `position` to the last epoch, and yield each epoch's timer as it ends.

    At the end the model has the weights that are to be scored, which `validation` may choose.
    `test_error` scores the model for the learning curve, and `save` is called whenever a
    checkpoint is due. At the `deadline`, by `time.time`, it saves and raises `Stopped`.
    """
    saved_at, budget = time.monotonic(), budget_of(step)

    def due(patience: float) -> bool:
        late = time.monotonic() - saved_at >= CHECKPOINT_SECONDS * patience
        return (bool(save) and late) or time.time() >= deadline

    def pause(epoch: float) -> None:
        nonlocal saved_at
        stopping = time.time() >= deadline and not budget.is_spent(position)
        if save and (due(1) or stopping):
            save()
            saved_at = time.monotonic()
        on_progress(epoch)
        if stopping:
            raise Stopped

    schedule = Schedule(step.recipe, budget.epoch_steps)
    every = curve_every or max(math.ceil(budget.epochs / CURVE_POINTS), 5)
    step.prepare()
    position.drew_by_rank |= bool(step.ranks > 1 and step.splitting and step.splitting.draws)
    while not budget.is_spent(position):
        if not position.batch:
            step.model.train()
        count = budget.steps_in(position.epoch + 1) - budget.steps_in(position.epoch)
        batches = batches_of(step, seed, position.epoch)[:count]
        timer = Timer(step.device)
        while position.batch < len(batches):
            with timer.running():
                for batch in prefetched(step.samples, batches[position.batch :], step.share_of):
                    step.place = position.epoch, position.batch
                    step.optimiser.set_rate(*schedule.at(*step.place))
                    step(batch)
                    position.batch += 1
                    if due(CHECKPOINT_GRACE):
                        break
            if position.batch < len(batches):
                pause(position.epoch + position.batch / len(batches))
        _close_epoch(step, position, sum(map(len, batches)))
        step.epoch_ended()
        left = budget.epochs - position.epoch
        # The caller scores the last epoch's weights itself, unless it is given others.
        is_on_curve = left % every == 0 and (left > 0 or step.recipe.select == "best")
        _score_epoch(step, position, seed, test_error if is_on_curve else None, validation)
        yield timer
        pause(position.epoch)
    step.release()
    if step.best:
        step.best.apply()
    else:
        _make_scorable(step, position, seed)


def _close_epoch(step: Step, position: Position, samples: int) -> None:
    """Note the loss of an epoch of so many samples, and its idle parameters."""
    model, loss = step.model, float(step.loss_total) / samples
    step.loss_total.zero_()
    position.epoch, position.batch = position.epoch + 1, 0
    if not math.isfinite(loss):
        raise Diverged(Failure(kind="loss_not_finite", step=position.epoch, message=str(loss)))
    position.train_curve.append(rounded(loss))
    idle = trainable_names(model) if position.idle is None else frozenset(position.idle)
    position.idle = sorted(still_idle(model, idle))


def _score_epoch(
    step: Step,
    position: Position,
    seed: int,
    test_error: Callable[[], float | None] | None,
    validation: Validation | None,
) -> None:
    """Score the model as if training ended here, and keep it if it is the best so far."""
    if not (test_error or validation):
        return
    with preserved(step.model):
        _make_scorable(step, position, seed)
        if validation and (figure := validation.figure()) is not None:
            best = position.validation_curve.get(position.best_epoch)
            position.validation_curve[position.epoch] = figure
            if best is None or validation.badness(figure) < validation.badness(best):
                position.best_epoch, best = position.epoch, figure
            # A metric such as the correlation time may reach its limit long before training does.
            if figure == best and step.recipe.select == "best":
                position.kept_epoch, step.best = position.epoch, Best(step.model)
        if test_error and (error := test_error()) is not None:
            position.test_curve[position.epoch] = rounded(error)


def _make_scorable(step: Step, position: Position, seed: int) -> None:
    """Give the model its averaged weights, if any, and batch norm the statistics for those."""
    if step.average:
        step.average.apply()
    batches = batches_of(step, seed, position.epoch - 1)
    parts = (
        part
        for batch in prefetched(step.samples, batches)
        for part in taken_in_parts(step.samples, batch, step.recipe.micro_batch)
    )
    refresh_statistics(step.model, step.objective, parts)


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
