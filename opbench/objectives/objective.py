"""The seam that keeps the loop and the engine ignorant of what is predicted."""

from typing import Protocol

from torch import Tensor

from ..data.batches import Batch
from ..training.model import Model


class Objective(Protocol):
    """How a model meets a batch. It may change the batch's tensors, so it is given copies."""

    # Whether a batch's loss is the mean of its rows'. A sum weakens weight decay beside it.
    averaged: bool

    def is_additive(self, model: Model) -> bool:
        """Whether a row's loss is sure to be the same in any part of its batch."""
        ...

    def losses(self, model: Model, batch: Batch) -> Tensor:
        """(rows,)"""
        ...

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        """What is scored against the batch's "targets", in their shape."""
        ...

    def scaled(self, fields: Tensor) -> Tensor:
        """Predictions or targets in the units in which their errors are taken."""
        ...
