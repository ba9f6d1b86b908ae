"""The seam that keeps the loop and the engine ignorant of what is predicted."""

from typing import Protocol

from torch import Tensor

from ..data.batches import Batch
from ..training.model import Model


class Objective(Protocol):
    """How a model meets a batch. It may change the batch's tensors, so it is given copies."""

    def losses(self, model: Model, batch: Batch) -> Tensor:
        """(rows,), to be summed: a mean would strengthen weight decay."""
        ...

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        """What is scored against the batch's "targets", in their shape."""
        ...

    def scaled(self, fields: Tensor) -> Tensor:
        """Predictions or targets in the units in which their errors are taken."""
        ...
