"""The seam that keeps the loop and the engine ignorant of what is predicted."""

from typing import Protocol

from torch import Tensor

from ..data.batches import Batch, Samples, Streamed
from ..training.model import Model


class Objective(Protocol):
    """How a model meets a batch. It may change the batch's tensors, so it is given copies."""

    @property
    def averaged(self) -> bool:
        """Whether a batch's loss is the mean of its rows'. A sum weakens weight decay beside it."""
        ...

    def is_additive(self, model: Model) -> bool:
        """Whether a row's loss is sure to be the same in any part of its batch."""
        ...

    def training_samples(self, stored: Batch | Streamed) -> Samples:
        """What an epoch passes over, from a dataset's rows."""
        ...

    def scored_samples(self, stored: Batch | Streamed) -> Samples: ...

    def losses(self, model: Model, batch: Batch) -> Tensor:
        """(rows,)"""
        ...

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        """What is scored against the batch's "targets", in their shape."""
        ...

    def infer(self, model: Model, inputs: Tensor) -> Tensor:
        """All that is predicted for a scored row, which is what inference is timed on."""
        ...

    def fault(self, batch: Batch, predictions: Tensor) -> tuple[int, str] | None:
        """Why these cannot be scored, and from which step."""
        ...

    def scaled(self, fields: Tensor) -> Tensor:
        """Predictions or targets in the units in which their errors are taken."""
        ...
