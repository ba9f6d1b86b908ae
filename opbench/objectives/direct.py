"""One pass from the inputs to the targets, each (rows, channels, *grid)."""

import torch
from torch import Tensor

from ..data.dataset import Pairs
from ..training.model import Model
from .losses import relative_l2
from .objective import Batch


class Direct:
    def losses(self, model: Model, batch: Batch) -> Tensor:
        if not model.declared("forward_subset"):
            return relative_l2(self.predictions(model, batch), batch["targets"])
        predictions, indices = model.forward_subset(batch["inputs"])
        targets = batch["targets"].flatten(2).take_along_dim(indices[:, None], dim=2)
        return relative_l2(predictions, targets)

    def predictions(self, model: Model, batch: Batch) -> Tensor:
        return model(batch["inputs"])


def batch_of(pairs: Pairs) -> Batch:
    return {name: torch.from_numpy(values) for name, values in pairs._asdict().items()}
