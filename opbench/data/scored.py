"""The scored rows in the form in which a loaded model takes them."""

from typing import Any

from torch import Tensor

from ..store.protocol import Protocol
from .batches import Batch, Rows, first_batches, row_count, rows_on
from .dataset import Pairs
from .windows import Windows


def scored_tensors(pairs: Pairs, protocol: Protocol) -> tuple[Any, ...]:
    """Inputs, targets and any points: tensors, or lists of rows where those are unequal."""
    data, rollout, stored = protocol.data, protocol.rollout, rows_on(pairs)
    rows: Rows = (
        Windows(stored, data.out_channels, rollout.history, rollout.horizon, 1)
        if rollout
        else stored
    )

    def parts(batch: Batch) -> tuple[Tensor, ...]:
        inputs, targets = batch["inputs"], batch["targets"]
        targets = targets.unflatten(1, (rollout.horizon, -1)) if rollout else targets
        if not data.geometry:
            return inputs, targets
        count = len(data.geometry.bounds)
        return inputs[:, :-count], targets, inputs[:, -count:]

    batches = list(map(parts, first_batches(rows, row_count(rows))))
    if not data.is_unequal:
        return batches[0]
    return tuple([each[0] for each in side] for side in zip(*batches, strict=True))
