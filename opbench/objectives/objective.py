"""The two seams that keep the loop and the engine ignorant of what is predicted."""

from typing import Protocol

import torch
from torch import Tensor

from ..training.model import Model

# Named tensors with rows first. The engine slices and captures it without knowing the names.
Batch = dict[str, Tensor]


class Objective(Protocol):
    """How a model meets a batch. It may change the batch's tensors, so it is given copies."""

    def losses(self, model: Model, batch: Batch) -> Tensor:
        """(rows,), to be summed: a mean would strengthen weight decay."""
        ...

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        """What is scored against the batch's "targets", in their shape."""
        ...


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def device_of(batch: Batch) -> torch.device:
    return next(iter(batch.values())).device


def take(batch: Batch, rows: Tensor | slice) -> Batch:
    """A copy of some rows."""
    if isinstance(rows, slice):
        return {name: values[rows].clone() for name, values in batch.items()}
    return {name: values.index_select(0, rows) for name, values in batch.items()}


def moved(batch: Batch, device: torch.device) -> Batch:
    return {name: values.to(device) for name, values in batch.items()}
