"""Counts how many samples of a batch fit in the CPU's cache, and shows that a batch may be split.

The loss is a sum over samples, so gradients accumulated over micro-batches are exact, and one that
fits in the cache can be much faster. Whether it is, `pacing` measures.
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
# Times the counted size, at which a call's own cost has not been seen to slow any model.
SAFE_FACTOR = 5


def micro_batch_size(model: Model, objective: Objective, samples: Batch, batch_size: int) -> int:
    """The whole batch, unless splitting it pays and a trial shows that it changes nothing."""
    if batch_size <= 2:
        return batch_size
    try:
        size = _trial(model, objective, samples, batch_size) or batch_size
    except Exception:  # such as batch norm refusing one sample; a real fault recurs in training
        size = batch_size
    model.zero_grad()
    return _evened(size, batch_size)


def usual_size(counted: int, batch_size: int) -> int:
    """For a run that is too short to be measured."""
    return _evened(SAFE_FACTOR * counted, batch_size)


def sizes_to_try(counted: int, batch_size: int) -> tuple[list[int], list[int]]:
    """Those below the usual size and those above it, each from the nearest."""
    usual = usual_size(counted, batch_size)
    factors = 1, 2, 2 * SAFE_FACTOR, 4 * SAFE_FACTOR
    sizes = sorted({_evened(factor * counted, batch_size) for factor in factors})
    return [each for each in sizes[::-1] if each < usual], [each for each in sizes if each > usual]


def _evened(size: int, batch_size: int) -> int:
    return math.ceil(batch_size / math.ceil(batch_size / size))


def _trial(model: Model, objective: Objective, samples: Batch, batch_size: int) -> int | None:
    def gradients(*parts: slice) -> list[Tensor]:
        model.zero_grad()
        for part in parts:
            objective.losses(model, take(samples, part)).sum().backward()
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
        if not agree(gradients(slice(0, 1), slice(1, 2)), together):
            return None
    per_sample = max(two.allocated_bytes - one.allocated_bytes, 1)
    repeated = one.allocated_bytes - per_sample + one.calls * CALL_BYTES
    return max(1, round(max(MICRO_BATCH_BYTES, repeated / OVERHEAD) / per_sample))


def agree(first: list[Tensor], second: list[Tensor], floor: float = 1e-7) -> bool:
    """`floor` is the share of the largest tensor's norm below which a difference is noise."""
    noise = floor * max(float(each.norm()) for each in second)
    return all(
        (one - other).norm() <= 1e-3 * other.norm() + noise
        for one, other in zip(first, second, strict=True)
    )
