"""Muon: torch's, on every weight that can be seen as a matrix, with AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

from ..core.recipe import Recipe
from .optimisers import Adam, DeviceRate


class Muon(DeviceRate):
    """Muon at torch's defaults, with updates of AdamW's size so that one rate suits both.

    torch's takes only real matrices, and a rate on the host. So it is given blank matrices and a
    rate of 1, and what it writes there is added to the weights.
    """

    def __init__(
        self, module: nn.Module, recipe: Recipe, *, fused: bool, replayed: bool = False
    ) -> None:
        super().__init__(module, recipe)
        self._weights = [weight for weight in self.parameters if _is_matrix(weight)]
        self._moves = [
            _real(weight).new_zeros(_real(weight).shape).flatten(1) for weight in self._weights
        ]
        groups = [{"params": self._moves}]
        self._muon = torch.optim.Muon(groups, 1.0, 0.0, adjust_lr_fn="match_rms_adamw")
        for move in self._moves:
            self._muon.state[move]["momentum_buffer"] = torch.zeros_like(move)
        rest = nn.ParameterList(weight for weight in self.parameters if not _is_matrix(weight))
        # The gradients are clipped here, all together, and no schedule moves the momentum.
        plain = recipe.replaced(optimiser="adamw", clip=None, schedule="constant")
        self._adam = Adam(rest, plain, fused=fused, replayed=replayed) if rest else None

    def set_rate(self, share: float, momentum: float | None = None) -> None:
        super().set_rate(share)
        if self._adam:
            self._adam.set_rate(share)

    def clear_gradients(self) -> None:
        super().clear_gradients()
        if self._adam:
            self._adam.clear_gradients()

    @torch.no_grad()
    def _update(self) -> None:
        pairs = list(zip(self._weights, self._moves, strict=True))
        for weight, move in pairs:
            move.zero_()
            if weight.grad is not None:
                move.grad = _real(weight.grad.resolve_conj()).flatten(1)
        self._muon.step()
        self._muon.zero_grad()
        kept = 1 - self.live_rate * self.weight_decay
        for weight, move in pairs:
            if weight.grad is not None:
                real = _real(weight)
                real.mul_(kept).addcmul_(move.view(real.shape), self.live_rate)
        if self._adam:
            self._adam.step()

    def _momenta(self) -> dict[str, Tensor]:
        states = (self._muon.state[move] for move in self._moves)
        return {f"muon {place}": state["momentum_buffer"] for place, state in enumerate(states)}

    def tensors(self) -> dict[str, Tensor]:
        return self._momenta() | (self._adam.tensors() if self._adam else {})

    def load(self, tensors: dict[str, Tensor], tree: Any) -> None:
        for name, value in (momenta := self._momenta()).items():
            value.copy_(tensors[name])
        if self._adam:
            self._adam.load({name: tensors[name] for name in tensors.keys() - momenta}, tree)


def _is_matrix(weight: Tensor) -> bool:
    """Whether two of a weight's axes are longer than 1. A bias of shape (width, 1, 1) is none."""
    return weight.squeeze().ndim > 1 and weight.numel() > 0


def _real(weight: Tensor) -> Tensor:
    """A view without axes of length 1, and with any real and imaginary parts along a last one."""
    weight = weight.detach().squeeze()
    return torch.view_as_real(weight) if weight.is_complex() else weight
