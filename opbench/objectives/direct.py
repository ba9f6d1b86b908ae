"""The direct objective: one forward pass maps the inputs to the targets."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core.errors import Failure, Unsupported
from ..data.batches import Batch, Streamed
from .losses import mean_square, per_sample, relative_h1, relative_l2, users_loss
from .objective import Alone, Predictor


class Direct:
    """An `Objective` on inputs and targets of shape (samples, channels, *grid).

    Errors are taken after each output channel is divided by its entry in `scales`, if given.
    """

    def __init__(
        self, scales: Sequence[float] = (), loss: str | Callable[..., Tensor] = "rel_l2"
    ) -> None:
        self._scales = scales
        # The scales are kept on each device, since a CUDA graph cannot copy them from the host.
        self._divisors: dict[torch.device, Tensor] = {}
        self._loss = loss if isinstance(loss, str) else users_loss(loss)
        self.averaged = loss == "mse"

    def is_additive(self, model: Predictor) -> bool:
        return isinstance(self._loss, str) and not model.declared("extra_loss")

    def training_samples(self, stored: Batch | Streamed) -> Batch | Streamed:
        return stored

    scored_samples = training_samples

    def losses(self, model: Predictor, batch: Batch, alone: Alone | None = None) -> Tensor:
        return self.predictions_and_losses(model, batch, alone)[1]

    def predictions_and_losses(
        self, model: Predictor, batch: Batch, alone: Alone | None = None, every_point: bool = False
    ) -> tuple[Tensor, Tensor]:
        """One training pass. Unless `every_point` is set, a model may predict at a subset."""
        # The model may change its inputs in place.
        inputs = batch["inputs"] if isinstance(self._loss, str) else batch["inputs"].clone()
        if model.declared("forward_subset") and not every_point:
            predictions, indices = model.on_subset(batch["inputs"])
            targets = batch["targets"].flatten(2).take_along_dim(indices[:, None], dim=2)
            if not isinstance(self._loss, str):
                inputs = inputs.flatten(2).take_along_dim(indices[:, None], dim=2)
        else:
            predictions, targets = self.predictions(model, batch), batch["targets"]
        with torch.autocast(targets.device.type, enabled=False):
            losses = self._recipe_losses(model, predictions, targets, inputs, alone)
        if extra := model.declared("extra_loss"):
            losses = losses + self._extra_losses(extra(), len(losses), alone)
        return predictions, losses

    def _extra_losses(self, term: Tensor, count: int, alone: Alone | None) -> Tensor:
        """Each sample's share of an `extra_loss`."""
        shares = per_sample(term, count, "extra_loss")
        size, kind = alone or (count, "each" if term.shape == shares.shape else "once")
        if alone and kind == "once":
            shares = shares / size
        # A term for the whole batch counts once, also where the samples' losses are averaged.
        return shares * (size if self.averaged and kind != "each" else 1)

    def _recipe_losses(
        self,
        model: Predictor,
        predictions: Tensor,
        targets: Tensor,
        inputs: Tensor,
        alone: Alone | None,
    ) -> Tensor:
        if not isinstance(self._loss, str):
            if alone:
                # In a batch of its own copies a sample gets its share, be that of a mean or a sum.
                fields = predictions, targets, inputs
                copies = (torch.cat([one] * alone.batch_size) for one in fields)
                return self._loss(*copies).mean(0, keepdim=True)
            return self._loss(predictions, targets, inputs)
        if self._loss == "mse":
            # In standardised units, so that the data's own units do not matter.
            scaled = model.encode_targets if model.normalised else self.scaled
            return mean_square(scaled(predictions) - scaled(targets))
        predictions, targets = self.scaled(predictions), self.scaled(targets)
        if self._loss == "rel_l2":
            return relative_l2(predictions, targets)
        if model.declared("forward_subset"):
            raise Unsupported("it trains on subsets of the points, and rel_h1 needs the grid")
        return relative_h1(predictions, targets, model.task.domain)

    def predictions(self, model: Predictor, batch: Batch) -> Tensor:
        return model(batch["inputs"])

    def infer(self, model: Predictor, inputs: Tensor) -> Tensor:
        return model(inputs)

    def failure(self, batch: Batch, predictions: Tensor) -> Failure | None:
        return None if predictions.isfinite().all() else Failure(kind="predictions_not_finite")

    def scaled(self, fields: Tensor) -> Tensor:
        if not self._scales:
            return fields
        if fields.device not in self._divisors:
            self._divisors[fields.device] = torch.tensor(self._scales, device=fields.device)
        return fields / self._divisors[fields.device].view(-1, *[1] * (fields.ndim - 2))
