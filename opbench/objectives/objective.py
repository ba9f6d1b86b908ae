"""The interface that lets training and scoring work without knowing what is predicted."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

from torch import Tensor

from ..core.contract import Task
from ..core.errors import Failure
from ..data.batches import Batch, Samples, Streamed

# What an `extra_loss` gives: a number for each sample, their sum, or a number that does not grow
# with the batch, such as their mean or a penalty on the weights.
ExtraLoss = Literal["each", "sum", "once"]


class Alone(NamedTuple):
    """Says that samples are taken apart from their batch: unequal ones, a part, or a share."""

    batch_size: int
    extra_loss: ExtraLoss
    # Among ranks: takes a user's loss on the whole batch, and gives these samples' part of it.
    across: Callable[[Callable[..., Tensor], Batch], Tensor] | None = None


class Predictor(Protocol):
    """What an objective needs of a model. `training.model.Model` documents each member."""

    task: Task
    normalised: bool

    def __call__(self, inputs: Tensor) -> Tensor: ...

    def declared(self, name: str) -> Any: ...

    def encode_targets(self, targets: Tensor) -> Tensor: ...

    def on_subset(self, inputs: Tensor) -> tuple[Tensor, Tensor]: ...

    def own_losses(self, inputs: Tensor, targets: Tensor) -> Tensor: ...


class Objective(Protocol):
    """Turns a model and a batch into losses or predictions. Give it copies: it may change them."""

    @property
    def averaged(self) -> bool:
        """Whether a batch's loss is the mean over its samples. A sum weakens weight decay."""

    def is_additive(self, model: Predictor) -> bool:
        """Whether a sample's loss is sure to stay the same when its batch is split."""

    def training_samples(self, stored: Batch | Streamed) -> Samples:
        """The samples that an epoch passes over, made from those of a data set."""

    def scored_samples(self, stored: Batch | Streamed) -> Samples:
        """The samples that a model is scored on, made from those of a data set."""

    def losses(self, model: Predictor, batch: Batch, alone: Alone | None = None) -> Tensor:
        """The training loss of each sample, with its share of any term for the whole batch."""

    def predictions(self, model: Predictor, batch: Batch) -> Tensor:
        """The predictions that are scored against the batch's targets, in the targets' shape."""

    def infer(self, model: Predictor, inputs: Tensor) -> Tensor:
        """Predict all that is scored for these inputs. Inference is timed on this."""

    def failure(self, batch: Batch, predictions: Tensor) -> Failure | None:
        """Why these predictions cannot be scored, or None if they can."""

    def scaled(self, fields: Tensor) -> Tensor:
        """Predictions or targets in the units in which their errors are taken."""

    def mask(self, batch: Batch) -> Tensor | None:
        """Where values count, as (samples, 1, *grid) of true or false. None if all do."""

    def in_steps(self) -> "Objective | None":
        """The same objective a frame at a time, if this one jumps to each frame by a lead time."""
