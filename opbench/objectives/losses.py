"""Training losses. Each maps fields of shape (samples, channels, ...) to a value per sample."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core.contract import Task
from ..core.domain import Grid


def zero_outside(fields: Tensor, mask: Tensor | None) -> Tensor:
    """The fields with zeros outside the mask, whatever they held there."""
    return fields if mask is None else fields.where(mask, 0)


def at_points(fields: Tensor, indices: Tensor) -> Tensor:
    """The fields at the flat indices (samples, count), as (samples, channels, count)."""
    return fields.flatten(2).take_along_dim(indices[:, None], dim=2)


def relative_l2(predictions: Tensor, targets: Tensor) -> Tensor:
    sizes = _divisors(targets.flatten(1).norm(dim=1))
    return (predictions - targets).flatten(1).norm(dim=1) / sizes


def relative_h1(
    predictions: Tensor, targets: Tensor, grid: Grid, mask: Tensor | None = None
) -> Tensor:
    return h1_norm(predictions - targets, grid, mask) / _divisors(h1_norm(targets, grid, mask))


def _divisors(sizes: Tensor) -> Tensor:
    """The targets' norms, with 1 for a frame or a subset of points that is zero."""
    return torch.where(sizes > 0, sizes, 1)


def h1_norm(fields: Tensor, grid: Grid, mask: Tensor | None, kept: int = 1) -> Tensor:
    """The H1 norm over all axes but the first `kept`."""
    parts = zero_outside(fields, mask), *grid.gradients(fields, mask)
    return torch.stack([part.flatten(kept).norm(dim=kept) for part in parts]).norm(dim=0)


def mean_square(differences: Tensor, mask: Tensor | None = None) -> Tensor:
    if mask is None:
        return differences.square().flatten(1).mean(1)
    count = differences.shape[1] * mask.flatten(1).sum(1).clamp_min(1)
    return zero_outside(differences, mask).square().flatten(1).sum(1) / count


def per_sample(value: object, count: int, source: str) -> Tensor:
    """A user's loss as one value per sample. A single value for the batch is shared out evenly."""
    if isinstance(value, Tensor) and value.shape == (count,):
        return value
    if isinstance(value, Tensor) and value.numel() == 1:
        return (value.reshape(1) / count).expand(count)
    found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
    raise ValueError(f"{source} returned {found}, not a tensor of one number or of ({count},)")


class UsersLoss:
    """A user's loss, which gets whichever it names of `inputs`, `points`, `mask` and `task`."""

    def __init__(self, loss: Callable[..., Tensor]) -> None:
        self._function: Any = loss() if inspect.isclass(loss) else loss
        called: Any = getattr(self._function, "forward", self._function)
        further = list(inspect.signature(called).parameters.values())[2:]
        self._defaults = {parameter.name: parameter.default for parameter in further}

    def fields_for(self, task: Task, inputs: Tensor) -> dict[str, Tensor]:
        """Copies of the further fields that it names, each (samples, channels, *grid)."""
        fields, like = {}, (len(inputs), -1, *inputs.shape[2:])
        if "inputs" in self._defaults:
            fields["inputs"] = inputs.clone()
        if self.asks_for("points") and task.points:
            fields["points"] = inputs[:, -task.dimension :].clone()
        elif self.asks_for("points"):
            axes = (
                step * torch.arange(size, dtype=inputs.dtype, device=inputs.device)
                for step, size in zip(task.spacing, task.grid, strict=True)
            )
            fields["points"] = torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(like)
        if self.asks_for("mask") and (mask := task.mask_of(inputs)) is not None:
            fields["mask"] = mask
        elif self._defaults.get("mask") is inspect.Parameter.empty:
            fields["mask"] = torch.ones_like(inputs[:, :1], dtype=torch.bool)
        return fields

    def __call__(
        self, predictions: Tensor, targets: Tensor, task: Task, **fields: Tensor
    ) -> Tensor:
        if isinstance(self._function, torch.nn.Module):
            self._function.to(targets.device)
        named = {"task": task} if self.asks_for("task") else {}
        value = self._function(predictions, targets, **fields, **named)
        return per_sample(value, len(targets), "the loss")

    def asks_for(self, name: str) -> bool:
        return name in self._defaults and _is_asked(self._defaults[name])


def _is_asked(default: Any) -> bool:
    """Whether a parameter is opbench's to fill. One with a default, as `points=64`, is not."""
    return default is None or default is inspect.Parameter.empty


def made_for(task: Task, loss: Any) -> Any:
    """A user's loss, or its instance if it is a class, whose constructor may name `task`."""
    if not isinstance(loss, type):
        return loss
    asked = inspect.signature(loss).parameters.get("task")
    return loss(task=task) if asked and _is_asked(asked.default) else loss()
