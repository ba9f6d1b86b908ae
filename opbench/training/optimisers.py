"""Adam, able to run fused on any model."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from .recipe import Recipe


class Adam:
    """torch's Adam on real, contiguous views of the parameters, which its fused kernel needs.

    Real and imaginary parts keep separate moments, as they do in torch's plain Adam.
    """

    def __init__(
        self, parameters: Sequence[Tensor], recipe: Recipe, *, fused: bool, replayed: bool = False
    ) -> None:
        self.parameters = parameters
        self.views = [_real_view(parameter, parameter) for parameter in parameters]
        device = parameters[0].device
        # A graph would freeze a float; it reads a tensor again on every replay.
        rate = recipe.learning_rate
        self.adam = torch.optim.Adam(
            self.views,
            lr=torch.tensor(rate, device=device) if replayed else rate,
            weight_decay=recipe.weight_decay,
            fused=(fused and all(view.is_contiguous() for view in self.views)) or None,
            capturable=replayed and device.type == "cuda",
        )

    def set_rate(self, rate: float) -> None:
        (group,) = self.adam.param_groups
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate

    def clear_gradients(self) -> None:
        for tensor in (*self.parameters, *self.views):
            tensor.grad = None

    def step(self) -> None:
        for parameter, view in zip(self.parameters, self.views, strict=True):
            if view is not parameter and parameter.grad is not None:
                view.grad = _real_view(parameter.grad.resolve_conj(), parameter).contiguous()
        self.adam.step()

    def tensors(self) -> dict[str, Tensor]:
        """The live moments and step counts, under names such as "3.exp_avg"."""
        return {
            f"{index}.{name}": value
            for index, state in self.adam.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        """Replaces the state's tensors, so it must come before any capture."""
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            index, name = key.split(".")
            state[int(index)][name] = value
        self.adam.load_state_dict({**self.adam.state_dict(), "state": state})


def _real_view(tensor: Tensor, like: Tensor) -> Tensor:
    """`tensor`'s memory as real numbers, with its axes in the order in which `like` stores them."""
    if like.is_contiguous() and not like.is_complex():
        return tensor
    view = tensor.detach().permute(sorted(range(like.ndim), key=like.stride, reverse=True))
    return torch.view_as_real(view) if view.is_complex() else view
