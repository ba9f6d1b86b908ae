"""Training losses. Each maps fields of shape (samples, channels, ...) to a value per sample."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core.domain import Grid


def relative_l2(predictions: Tensor, targets: Tensor) -> Tensor:
    sizes = _divisors(targets.flatten(1).norm(dim=1))
    return (predictions - targets).flatten(1).norm(dim=1) / sizes


def relative_h1(predictions: Tensor, targets: Tensor, grid: Grid) -> Tensor:
    return _h1_norm(predictions - targets, grid) / _divisors(_h1_norm(targets, grid))


def _divisors(sizes: Tensor) -> Tensor:
    """The targets' norms, with 1 for a frame or a subset of points that is zero."""
    return torch.where(sizes > 0, sizes, 1)


def _h1_norm(fields: Tensor, grid: Grid) -> Tensor:
    parts = fields, *grid.gradients(fields)
    return torch.stack([part.flatten(1).norm(dim=1) for part in parts]).norm(dim=0)


def mean_square(differences: Tensor) -> Tensor:
    return differences.square().flatten(1).mean(1)


def per_sample(value: object, count: int, source: str) -> Tensor:
    """A user's loss as one value per sample. A single value for the batch is shared out evenly."""
    if isinstance(value, Tensor) and value.shape == (count,):
        return value
    if isinstance(value, Tensor) and value.numel() == 1:
        return (value.reshape(1) / count).expand(count)
    found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
    raise ValueError(f"{source} returned {found}, not a tensor of one number or of ({count},)")


def users_loss(loss: Callable[..., Tensor]) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Wrap a user's loss function or class. It gets the inputs if it has an `inputs` parameter."""
    function: Any = loss() if inspect.isclass(loss) else loss
    parameters = list(inspect.signature(getattr(function, "forward", function)).parameters)
    wants_inputs = "inputs" in parameters[2:]

    def losses(predictions: Tensor, targets: Tensor, inputs: Tensor) -> Tensor:
        if isinstance(function, torch.nn.Module):
            function.to(targets.device)
        value = function(predictions, targets, **({"inputs": inputs} if wants_inputs else {}))
        return per_sample(value, len(targets), "the loss")

    return losses
