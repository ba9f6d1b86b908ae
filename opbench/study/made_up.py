"""Rows of the data's shape, so that a model can be timed where the data is not."""

import math
from collections.abc import Iterator

import numpy as np

from ..data.dataset import Block, Pairs, gathered, gathered_unequal
from ..data.holding import BLOCK_VALUES
from ..store.run import ModelSpec


def made_up_pairs(spec: ModelSpec, rows: int) -> Pairs:
    gather = gathered_unequal if spec.protocol.data.is_unequal else gathered
    return gather(_blocks(spec, rows), rows)


def _blocks(spec: ModelSpec, rows: int) -> Iterator[Block]:
    """Positive, as the coefficient of an elliptic problem has to be, and of the targets' size."""
    data, shape, generator = spec.protocol.data, spec.task.shape, np.random.default_rng(0)
    by_channel = (-1, *[1] * len(shape))
    scales = np.resize(np.array(spec.error_scales or 1, np.float32), data.stored_channels[1])
    count = max(1, BLOCK_VALUES // (math.prod(shape) * (data.frames or 1)))
    for places in np.split(np.arange(rows), range(count, rows, count)):
        inputs, targets = (
            generator.random((len(places), channels, *shape), np.float32) + 0.5
            for channels in data.stored_channels
        )
        if data.geometry:
            low, high = (each.reshape(by_channel) for each in np.array(data.geometry.bounds).T)
            points = inputs[: 1 if data.geometry.sharing == "shared" else None, -len(low) :]
            inputs[:, -len(low) :] = low + (high - low) * (points - 0.5)
        yield Block(places, Pairs(inputs, targets * scales.reshape(by_channel)))
