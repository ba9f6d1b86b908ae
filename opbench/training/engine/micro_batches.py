"""Counts how many samples of a batch fit in the CPU's cache, and checks that a batch may be split.

The loss is a sum over samples, so gradients accumulated over micro-batches are exact. A micro-batch
that fits in the cache can be much faster, and `step_search` measures whether it is.
"""

import math

from torch import Tensor

from ...data.batches import Batch, take
from ...objectives.objective import Objective
from ..model import Model
from ..state.snapshot import Snapshot, preserved
from .counter import OperationCounter

# The bytes that one micro-batch may allocate in both passes. About a third are alive at once.
MICRO_BATCH_BYTES = 48 * 2**20
# What an operator call costs, as bytes that could have been written in that time.
CALL_BYTES = 16 * 2**10
# The work that each micro-batch repeats may be at most this share of its work on samples.
OVERHEAD = 0.15
# At this multiple of the counted size, the cost of calls has not been seen to slow any model.
SAFE_FACTOR = 5


def micro_batch_size(model: Model, objective: Objective, samples: Batch, batch_size: int) -> int:
    """How many samples fit in the cache, or `batch_size` if splitting is useless or inexact."""
    if batch_size <= 2:
        return batch_size
    try:
        size = _counted_size(model, objective, samples, batch_size) or batch_size
    except Exception:  # Batch norm may refuse one sample. A real fault recurs in training.
        size = batch_size
    model.zero_grad()
    return _evened(size, batch_size)


def usual_size(counted: int, batch_size: int) -> int:
    """The micro-batch size that is used unless a measurement finds a faster one."""
    return _evened(SAFE_FACTOR * counted, batch_size)


def sizes_to_try(counted: int, batch_size: int) -> tuple[list[int], list[int]]:
    """The candidate sizes below the usual one and those above it, nearest first."""
    usual = usual_size(counted, batch_size)
    factors = 1, 2, 2 * SAFE_FACTOR, 4 * SAFE_FACTOR
    sizes = sorted({_evened(factor * counted, batch_size) for factor in factors})
    return [size for size in sizes[::-1] if size < usual], [size for size in sizes if size > usual]


def _evened(size: int, batch_size: int) -> int:
    """The smallest size that splits a batch into as many parts as `size` does."""
    return math.ceil(batch_size / math.ceil(batch_size / size))


def _counted_size(
    model: Model, objective: Objective, samples: Batch, batch_size: int
) -> int | None:
    def gradients(*parts: slice) -> list[Tensor]:
        model.zero_grad()
        for part in parts:
            objective.losses(model, take(samples, part)).sum().backward()
        return [weight.grad for weight in model.trainable if weight.grad is not None]

    with preserved(model):
        together = gradients(slice(0, 2))
        # Taken after one pass, since the first may fill a cache.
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
    """Whether tensors match to rounding. Differences below `floor` of the largest norm pass."""
    noise = floor * max(float(tensor.norm()) for tensor in second)
    return all(
        (one - other).norm() <= 1e-3 * other.norm() + noise
        for one, other in zip(first, second, strict=True)
    )
