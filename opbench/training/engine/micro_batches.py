"""Chooses how many samples of a batch the CPU takes at a time.

The loss is a sum over samples, so gradients accumulated over micro-batches are exact, and one that
fits in the cache is much faster. The choice rests on counts and never on a clock, so that a resumed
run repeats it.
"""

import math

from torch import Tensor

from ...data.batches import Batch, take
from ...objectives.objective import Objective
from ..model import Model
from ..state.snapshot import Snapshot, preserved
from .counter import OperationCounter

# New tensors that one micro-batch may make, forward and backward. About a third are alive at once.
MICRO_BATCH_BYTES = 48 * 2**20
# What an operator call costs, as bytes that could have been written in that time.
CALL_BYTES = 16 * 2**10
# The work that each micro-batch repeats may be at most this share of its work on samples.
OVERHEAD = 0.15


def micro_batch_size(model: Model, objective: Objective, rows: Batch, batch_size: int) -> int:
    """The whole batch, unless splitting it pays and a trial shows that it changes nothing."""
    if batch_size <= 2:
        return batch_size
    try:
        size = _trial(model, objective, rows, batch_size) or batch_size
    except Exception:  # such as batch norm refusing one sample; a real fault recurs in training
        size = batch_size
    model.zero_grad()
    return math.ceil(batch_size / math.ceil(batch_size / size))


def _trial(model: Model, objective: Objective, rows: Batch, batch_size: int) -> int | None:
    def gradients(*parts: slice) -> list[Tensor]:
        model.zero_grad()
        for part in parts:
            objective.losses(model, take(rows, part)).sum().backward()
        return [each.grad for each in model.trainable if each.grad is not None]

    with preserved(model):
        together = gradients(slice(0, 2))
        # Only now, since a first pass may fill a cache.
        warm = Snapshot(model)
        with OperationCounter() as one:
            gradients(slice(0, 1))
        if one.allocated_bytes * batch_size <= MICRO_BATCH_BYTES:
            return None
        with OperationCounter() as two:
            gradients(slice(0, 2))
        if warm.changed():
            return None
    with preserved(model):
        if not _agree(gradients(slice(0, 1), slice(1, 2)), together):
            return None
    per_sample = max(two.allocated_bytes - one.allocated_bytes, 1)
    repeated = one.allocated_bytes - per_sample + one.calls * CALL_BYTES
    return max(1, round(max(MICRO_BATCH_BYTES, repeated / OVERHEAD) / per_sample))


def _agree(first: list[Tensor], second: list[Tensor]) -> bool:
    noise = 1e-7 * max(float(each.norm()) for each in second)
    return all(
        (one - other).norm() <= 1e-3 * other.norm() + noise
        for one, other in zip(first, second, strict=True)
    )
