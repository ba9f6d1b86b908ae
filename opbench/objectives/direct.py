"""One pass from the inputs to the targets, each (rows, channels, *grid)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..data.batches import Batch
from ..training.model import Model
from .losses import relative_l2


class Direct:
    def __init__(self, scales: Sequence[float] = ()) -> None:
        """Errors are taken after each output channel is divided by its scale, if there are any."""
        self._scales = scales
        # Kept, since a captured step may copy nothing to its device.
        self._divisors: dict[torch.device, Tensor] = {}

    def losses(self, model: Model, batch: Batch) -> Tensor:
        if model.declared("forward_subset"):
            predictions, indices = model.on_subset(batch["inputs"])
            targets = batch["targets"].flatten(2).take_along_dim(indices[:, None], dim=2)
        else:
            predictions, targets = self.predictions(model, batch), batch["targets"]
        return relative_l2(self.scaled(predictions), self.scaled(targets))

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        return model(batch["inputs"])

    def scaled(self, fields: Tensor) -> Tensor:
        if not self._scales:
            return fields
        if fields.device not in self._divisors:
            self._divisors[fields.device] = torch.tensor(self._scales, device=fields.device)
        return fields / self._divisors[fields.device].view(-1, *[1] * (fields.ndim - 2))
