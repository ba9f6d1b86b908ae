"""The direct objective: one forward pass maps the inputs to the targets."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..core.contract import mask_in
from ..core.errors import Failure, Unsupported
from ..data.batches import Batch, Streamed, take
from .losses import UsersLoss, at_points, mean_square, per_sample, relative_h1, relative_l2
from .objective import Alone, Predictor


class Direct:
    """An `Objective` on inputs and targets of shape (samples, channels, *grid).

    Errors are taken after each output channel is divided by its entry in `scales`, if given.
    `mask_channel` is the input channel that says where values count. Elsewhere the targets and a
    model's predictions are both zero.
    """

    def __init__(
        self,
        scales: Sequence[float] = (),
        loss: str | Callable[..., Tensor] = "rel_l2",
        mask_channel: int | None = None,
    ) -> None:
        self._scales, self._mask_channel = scales, mask_channel
        # The scales are kept on each device, since a CUDA graph cannot copy them from the host.
        self._divisors: dict[torch.device, Tensor] = {}
        self._loss = loss if isinstance(loss, str) else UsersLoss(loss)
        self.averaged = loss == "mse"

    def is_additive(self, model: Predictor) -> bool:
        has_own = model.declared("extra_loss") or model.declared("training_loss")
        return isinstance(self._loss, str) and not has_own

    def training_samples(self, stored: Batch | Streamed) -> Batch | Streamed:
        return stored

    scored_samples = training_samples

    def losses(self, model: Predictor, batch: Batch, alone: Alone | None = None) -> Tensor:
        if model.declared("training_loss"):
            losses = model.own_losses(batch["inputs"], batch["targets"])
        else:
            losses = self._compared(model, batch, alone, bool(model.declared("forward_subset")))[1]
        return self._with_extra(model, losses, alone)

    def predictions_and_losses(
        self, model: Predictor, batch: Batch, alone: Alone | None = None
    ) -> tuple[Tensor, Tensor]:
        """The training losses, with predictions at every point from which a rollout goes on."""
        if model.declared("training_loss"):
            # The model may change its inputs in place.
            losses = self.losses(model, take(batch, slice(None)), alone)
            return self.predictions(model, batch), losses
        predictions, losses = self._compared(model, batch, alone, on_subset=False)
        return predictions, self._with_extra(model, losses, alone)

    def _compared(
        self, model: Predictor, batch: Batch, alone: Alone | None, on_subset: bool
    ) -> tuple[Tensor, Tensor]:
        """The predictions of one training pass, and the recipe's loss of each."""
        # These are taken first, since the model may change its inputs in place.
        fields = {"targets": batch["targets"]}
        if isinstance(self._loss, UsersLoss):
            fields |= self._loss.fields_for(model.task, batch["inputs"])
        elif (mask := self.mask(batch)) is not None:
            fields["mask"] = mask
        if on_subset:
            predictions, indices = model.on_subset(batch["inputs"])
            fields = {name: at_points(values, indices) for name, values in fields.items()}
        else:
            predictions = self.predictions(model, batch)
        with torch.autocast(predictions.device.type, enabled=False):
            losses = self._recipe_losses(model, fields | {"predictions": predictions}, alone)
        return predictions, losses

    def _with_extra(self, model: Predictor, losses: Tensor, alone: Alone | None) -> Tensor:
        extra = model.declared("extra_loss")
        return losses + self._extra_losses(extra(), len(losses), alone) if extra else losses

    def _extra_losses(self, term: Tensor, count: int, alone: Alone | None) -> Tensor:
        """Each sample's share of an `extra_loss`."""
        shares = per_sample(term, count, "extra_loss")
        whole = count, "each" if term.shape == shares.shape else "once"
        size, kind = alone[:2] if alone else whole
        if alone and kind == "once":
            shares = shares * count / size
        # A term for the whole batch counts once, also where the samples' losses are averaged.
        return shares * (size if self.averaged and kind != "each" else 1)

    def _recipe_losses(self, model: Predictor, fields: Batch, alone: Alone | None) -> Tensor:
        if isinstance(self._loss, UsersLoss):
            if not alone:
                return self._loss(task=model.task, **fields)
            if alone.across:
                return alone.across(partial(self._loss, task=model.task), fields)
            # In a batch of its own copies a sample gets its share, be that of a mean or a sum.
            count = len(fields["targets"])
            size = math.gcd(count, alone.batch_size)
            parts = (take(fields, slice(at, at + size)) for at in range(0, count, size))
            copies = (
                {name: torch.cat([one] * (alone.batch_size // size)) for name, one in part.items()}
                for part in parts
            )
            return torch.cat(
                [self._loss(task=model.task, **part).reshape(-1, size).mean(0) for part in copies]
            )
        predictions, targets, mask = fields["predictions"], fields["targets"], fields.get("mask")
        if self._loss == "mse":
            # In standardised units, so that the data's own units do not matter.
            scaled = model.encode_targets if model.normalised else self.scaled
            return mean_square(scaled(predictions) - scaled(targets), mask)
        predictions, targets = self.scaled(predictions), self.scaled(targets)
        if self._loss == "rel_l2":
            return relative_l2(predictions, targets)
        if model.declared("forward_subset"):
            raise Unsupported("it trains on subsets of the points, and rel_h1 needs the grid")
        return relative_h1(predictions, targets, model.task.domain, mask)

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
        divisors = self._divisors[fields.device].view(-1, *[1] * (fields.ndim - 2))
        # Several frames may lie along the channels.
        return (fields.unflatten(1, (-1, len(divisors))) / divisors).flatten(1, 2)

    def mask(self, batch: Batch) -> Tensor | None:
        return mask_in(batch["inputs"], self._mask_channel)

    def in_steps(self) -> None:
        return None
