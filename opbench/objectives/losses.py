"""Training losses: (rows, channels, ...) predictions and targets to (rows,)."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..core.domain import Grid


def relative_l2(predictions: Tensor, targets: Tensor) -> Tensor:
    sizes = targets.flatten(1).norm(dim=1)
    # Whole rows are never zero, but a subset of a row's points may be.
    sizes = torch.where(sizes > 0, sizes, 1)
    return (predictions - targets).flatten(1).norm(dim=1) / sizes


def relative_h1(predictions: Tensor, targets: Tensor, domain: Grid) -> Tensor:
    return h1_norm(predictions - targets, domain) / h1_norm(targets, domain)


def h1_norm(fields: Tensor, domain: Grid) -> Tensor:
    parts: Iterable[Tensor] = (fields, *domain.gradients(fields))
    return torch.stack([each.flatten(1).norm(dim=1) for each in parts]).norm(dim=0)


def mean_square(differences: Tensor) -> Tensor:
    return differences.square().flatten(1).mean(1)


def per_row(value: object, rows: int, subject: str) -> Tensor:
    """A user's loss: one number for each row, or one for the batch, which the rows share out."""
    if isinstance(value, Tensor) and value.shape == (rows,):
        return value
    if isinstance(value, Tensor) and value.numel() == 1:
        return (value.reshape(1) / rows).expand(rows)
    found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
    raise ValueError(f"{subject} returned {found}, not a tensor of one number or of ({rows},)")


def users_loss(loss: Callable[..., Tensor]) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """It is given the inputs too, if it asks for them by that name. A class is built first."""
    function: Any = loss() if inspect.isclass(loss) else loss
    wants_inputs = (
        "inputs" in list(inspect.signature(getattr(function, "forward", function)).parameters)[2:]
    )

    def losses(predictions: Tensor, targets: Tensor, inputs: Tensor) -> Tensor:
        if isinstance(function, torch.nn.Module):
            function.to(targets.device)
        value = function(predictions, targets, **({"inputs": inputs} if wants_inputs else {}))
        return per_row(value, len(targets), "the loss")

    return losses
