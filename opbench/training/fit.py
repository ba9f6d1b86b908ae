"""The training loop that every operator shares."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..objectives.metrics import mean_error, rounded
from .batch_norm import refresh_statistics
from .checkpoint import Position, save_checkpoint
from .engine.step import Step
from .model import Rows
from .timer import Timer

# A checkpoint follows the first epoch to end this long after the last one.
CHECKPOINT_SECONDS = 20.0
# An epoch is interrupted for one only when it is this much later still.
CHECKPOINT_GRACE = 1.4
# Points on the scored rows' learning curve. They are only drawn: nothing is chosen by them.
CURVE_POINTS = 25


class Diverged(Exception):
    """The loss or the predictions stopped being finite."""


def batches_of(step: Step, seed: int, epoch: int) -> tuple[Tensor, ...]:
    """Row numbers, shuffled by the seed and the epoch alone, so all operators see one order."""
    order = np.random.default_rng([seed, epoch]).permutation(len(step.rows.inputs))
    return torch.from_numpy(order).to(step.device).split(step.recipe.batch_size)


def train(
    step: Step,
    position: Position,
    *,
    seed: int,
    scored: Rows,
    checkpoint: Path,
    on_progress: Callable[[float], None],
) -> list[float]:
    """Advance `position` to the last epoch, and return the seconds of each epoch trained here."""
    epochs = step.recipe.epochs
    epoch_seconds = []
    saved_at = time.monotonic()

    def due(patience: float) -> bool:
        return time.monotonic() - saved_at >= CHECKPOINT_SECONDS * patience

    while position.epoch < epochs:
        step.model.train()
        step.optimiser.set_rate(step.recipe.rate_at(position.epoch))
        batches = batches_of(step, seed, position.epoch)
        timer = Timer(step.device)
        while position.batch < len(batches):
            with timer.running():
                for batch in batches[position.batch :]:
                    step(batch)
                    position.batch += 1
                    if due(CHECKPOINT_GRACE):
                        break
            if position.batch < len(batches):
                save_checkpoint(checkpoint, step, position)
                saved_at = time.monotonic()
                on_progress(position.epoch + position.batch / len(batches))
        epoch_seconds.append(timer.seconds)
        _close_epoch(step, position, batches, scored)
        if due(1):
            save_checkpoint(checkpoint, step, position)
            saved_at = time.monotonic()
        on_progress(position.epoch)
    return epoch_seconds


def _close_epoch(step: Step, position: Position, batches: tuple[Tensor, ...], scored: Rows) -> None:
    loss = float(step.loss_total) / len(step.rows.inputs)
    step.loss_total.zero_()
    position.epoch, position.batch = position.epoch + 1, 0
    if not math.isfinite(loss):
        raise Diverged(f"the loss was {loss} in epoch {position.epoch}")
    position.train_curve.append(rounded(loss))
    left = step.recipe.epochs - position.epoch
    if left % max(math.ceil(step.recipe.epochs / CURVE_POINTS), 5) == 0:
        refresh_statistics(step.model, step.rows.inputs, batches)
        error = mean_error(step.model, scored)
        if error is not None:
            position.test_curve[position.epoch] = rounded(error)
