"""One pass from the inputs to the targets, each (rows, channels, *grid)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core.errors import Unsupported
from ..data.batches import Batch, Streamed
from ..training.model import Model
from .losses import mean_square, per_row, relative_h1, relative_l2, users_loss


class Direct:
    def __init__(
        self, scales: Sequence[float] = (), loss: str | Callable[..., Tensor] = "rel_l2"
    ) -> None:
        """Errors are taken after each output channel is divided by its scale, if there are any."""
        self._scales = scales
        # Kept, since a captured step may copy nothing to its device.
        self._divisors: dict[torch.device, Tensor] = {}
        self._loss = loss if isinstance(loss, str) else users_loss(loss)
        self.averaged = loss == "mse"

    def is_additive(self, model: Model) -> bool:
        return isinstance(self._loss, str) and not model.declared("extra_loss")

    def training_samples(self, stored: Batch | Streamed) -> Batch | Streamed:
        return stored

    scored_samples = training_samples

    def losses(self, model: Model, batch: Batch) -> Tensor:
        return self.attempt(model, batch)[1]

    def attempt(self, model: Model, batch: Batch, whole: bool = False) -> tuple[Tensor, Tensor]:
        """Predictions and losses. They may be at some points only, unless `whole`."""
        # The model may change its inputs in place.
        inputs = batch["inputs"] if isinstance(self._loss, str) else batch["inputs"].clone()
        if model.declared("forward_subset") and not whole:
            predictions, indices = model.on_subset(batch["inputs"])
            targets = batch["targets"].flatten(2).take_along_dim(indices[:, None], dim=2)
            if not isinstance(self._loss, str):
                inputs = inputs.flatten(2).take_along_dim(indices[:, None], dim=2)
        else:
            predictions, targets = self.predictions(model, batch), batch["targets"]
        with torch.autocast(targets.device.type, enabled=False):
            losses = self._compared(model, predictions, targets, inputs)
        if extra := model.declared("extra_loss"):
            term = extra()
            shared = self.averaged and isinstance(term, Tensor) and term.shape != losses.shape
            losses = losses + per_row(term, len(losses), "extra_loss") * (
                len(losses) if shared else 1
            )
        return predictions, losses

    def _compared(
        self, model: Model, predictions: Tensor, targets: Tensor, inputs: Tensor
    ) -> Tensor:
        if not isinstance(self._loss, str):
            return self._loss(predictions, targets, inputs)
        if self._loss == "mse":
            # In the model's own units, so that the data's do not matter.
            scaled = model.target_scale.encode if model.normalised else self.scaled
            return mean_square(scaled(predictions) - scaled(targets))
        predictions, targets = self.scaled(predictions), self.scaled(targets)
        if self._loss == "rel_l2":
            return relative_l2(predictions, targets)
        if model.declared("forward_subset"):
            raise Unsupported("it trains on subsets of the points, and rel_h1 needs the grid")
        return relative_h1(predictions, targets, model.task.domain)

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        return model(batch["inputs"])

    def infer(self, model: Model, inputs: Tensor) -> Tensor:
        return model(inputs)

    def fault(self, batch: Batch, predictions: Tensor) -> tuple[int, str] | None:
        return None if predictions.isfinite().all() else (1, "its predictions are not finite")

    def scaled(self, fields: Tensor) -> Tensor:
        if not self._scales:
            return fields
        if fields.device not in self._divisors:
            self._divisors[fields.device] = torch.tensor(self._scales, device=fields.device)
        return fields / self._divisors[fields.device].view(-1, *[1] * (fields.ndim - 2))
