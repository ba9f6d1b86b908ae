"""A variant of SOAP (Vyas et al., arXiv 2409.11321), with which burgers-best.toml was trained.

For new work use `--optimiser soap`, which is the published algorithm. This one departs from it:

- The bases are refreshed every 20 steps and not 10, by a full eigendecomposition in float64.
- A refresh mixes the second moment by the squared change of basis, and does not just reorder it.
- The second beta is 0.99 and not 0.95, and one cycle moves the first between 0.85 and 0.95.
- Vectors have bases too, as has an axis of any length. The first covariance has its full weight.

It needs single precision, and a gradient for every weight in every step. Stored results are known
by its code, so a change to that would have them trained again.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Steps between updates of the bases.
REFRESH = 20


class SOAP(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(
            parameters, {"lr": lr, "weight_decay": weight_decay, "betas": (0.95, 0.99)}
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            stacks = defaultdict(list)
            for weight in (each for each in group["params"] if each.grad is not None):
                stacks[weight.shape, weight.dtype].append(weight)
            for weights in stacks.values():
                gradient = torch.stack([_real(each.grad.resolve_conj()) for each in weights])
                updates = _direction(self.state[weights[0]], gradient, *group["betas"])
                for weight, update in zip(map(_real, weights), updates, strict=True):
                    weight.add_(
                        update.add_(weight, alpha=group["weight_decay"]), alpha=-group["lr"]
                    )


def _real(tensor: Tensor) -> Tensor:
    """A view without axes of length 1, and with real and imaginary parts along a last one."""
    return torch.atleast_1d(
        (torch.view_as_real(tensor) if tensor.is_complex() else tensor).squeeze()
    )


def _direction(state: dict[str, Any], gradient: Tensor, first: float, second: float) -> Tensor:
    """The update for a stack of gradients, (weights, *shape). Adam's moments are in the bases."""
    unfolded = (
        gradient.movedim(axis, 1).unsqueeze(-1).flatten(2) for axis in range(1, gradient.ndim)
    )
    products = [each @ each.mT for each in unfolded]
    if not state:
        state.update(
            steps=0,
            covariances=products,
            bases=[_eigenvectors(each) for each in products],
            mean=torch.zeros_like(gradient),
            square=torch.zeros_like(gradient),
        )
        # In its own bases a gradient is diagonal, and Adam would magnify the rounding elsewhere.
        return torch.zeros_like(gradient)
    steps = state["steps"] = state["steps"] + 1
    rotated = _rotated(gradient, state["bases"])
    mean, square = state["mean"].lerp_(rotated, 1 - first), state["square"]
    square.lerp_(rotated.square_(), 1 - second)
    scale = (1 - second**steps) ** 0.5 / (1 - first**steps)
    back = [each.mT for each in state["bases"]]
    direction = _rotated(mean / square.sqrt().add_(1e-8), back).mul_(scale)
    torch._foreach_lerp_(state["covariances"], products, 1 - second)
    if steps % REFRESH == 0:
        state["bases"] = [_eigenvectors(each) for each in state["covariances"]]
        changes = [old @ new for old, new in zip(back, state["bases"], strict=True)]
        state["mean"] = _rotated(mean, changes)
        # This is how variances transform if the old coordinates are uncorrelated.
        state["square"] = _rotated(square, [each.square() for each in changes])
    return direction


def _eigenvectors(covariances: Tensor) -> Tensor:
    return torch.linalg.eigh(covariances.double()).eigenvectors.float()


def _rotated(values: Tensor, bases: list[Tensor]) -> Tensor:
    """Rotate each axis into its basis.

    Each product takes the first axis and puts it last, so all come back to their places.
    """
    shape = values.shape
    for basis in bases:
        values = values.reshape(len(values), basis.shape[1], -1).mT @ basis
    return values.view(shape)
