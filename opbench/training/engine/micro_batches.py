"""Chooses how many samples of a batch the CPU takes at a time.

The loss is a sum over samples, so gradients accumulated piece by piece are exact, and a piece
that fits in the cache is much faster. The choice rests on counts and never on a clock, so that a
resumed run repeats it.
"""

import math

import torch
from torch import Tensor

from ..model import Model, Rows, random_state, undone
from .counter import OperationCounter

# New tensors that one piece may make, forward and backward. About a third are alive at once.
MICRO_BATCH_BYTES = 48 * 2**20
# What an operator call costs, as bytes that could have been written in that time.
CALL_BYTES = 16 * 2**10
# The work that each piece repeats may be at most this share of its work on samples.
OVERHEAD = 0.15


def micro_batch_size(model: Model, rows: Rows, batch_size: int) -> int:
    """The whole batch, unless pieces are worth it and a probe shows that they change nothing."""
    batch_size = min(batch_size, len(rows.inputs))
    if batch_size <= 2:
        return batch_size
    try:
        with undone(model, rows.inputs.device):
            size = _probe(model, rows, batch_size)
    except Exception:  # such as batch norm refusing one sample; a real fault recurs in training
        size = batch_size
    model.zero_grad()
    return math.ceil(batch_size / math.ceil(batch_size / size))


def _probe(model: Model, rows: Rows, batch_size: int) -> int:
    def gradients(*pieces: slice) -> list[Tensor]:
        model.zero_grad()
        for piece in pieces:
            model.loss(rows.inputs[piece].clone(), rows.targets[piece]).backward()
        return [each.grad for each in model.trainable if each.grad is not None]

    generators = random_state(rows.inputs.device)
    buffers = [each.clone() for each in model.buffers()]
    apart = gradients(slice(0, 1), slice(1, 2))
    with OperationCounter() as one:
        gradients(slice(0, 1))
    with OperationCounter() as two:
        together = gradients(slice(0, 2))
    stateless = generators == random_state(rows.inputs.device) and all(
        torch.equal(before, after) for before, after in zip(buffers, model.buffers(), strict=True)
    )
    if not (stateless and _agree(apart, together)):
        return batch_size
    per_sample = max(two.allocated_bytes - one.allocated_bytes, 1)
    repeated = one.allocated_bytes - per_sample + one.calls * CALL_BYTES
    return max(1, round(max(MICRO_BATCH_BYTES, repeated / OVERHEAD) / per_sample))


def _agree(first: list[Tensor], second: list[Tensor]) -> bool:
    noise = 1e-7 * max(float(each.norm()) for each in second)
    return all(
        (one - other).norm() <= 1e-3 * other.norm() + noise
        for one, other in zip(first, second, strict=True)
    )
