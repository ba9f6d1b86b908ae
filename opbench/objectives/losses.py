"""Training losses: (rows, ...) predictions and targets to (rows,)."""

import torch
from torch import Tensor


def relative_l2(predictions: Tensor, targets: Tensor) -> Tensor:
    sizes = targets.flatten(1).norm(dim=1)
    # Whole rows are never zero, but a subset of a row's points may be.
    sizes = torch.where(sizes > 0, sizes, 1)
    return (predictions - targets).flatten(1).norm(dim=1) / sizes
