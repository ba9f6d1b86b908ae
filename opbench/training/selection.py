"""The weights that may be scored in place of the last: a moving average, and the best so far."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .model import Model
from .state.saving import State, restore, state_of
from .state.snapshot import Snapshot, preserved


class Validation(NamedTuple):
    """How a model is judged on validation samples."""

    # The model's figure as it is now, or None if it has none.
    figure: Callable[[], float | None]
    # Turns a figure into one for which lower is better.
    badness: Callable[[float], float] = float


class Average:
    """An exponential moving average of weights. As torch's, it starts after the first update."""

    def __init__(self, weights: list[Tensor], decay: float) -> None:
        self._weights, self._decay = weights, decay
        self._means = [weight.detach().clone() for weight in weights]
        self._has_started = False

    @torch.no_grad()
    def update(self) -> None:
        torch._foreach_lerp_(self._means, self._weights, 1 - self._decay)

    @torch.no_grad()
    def between_steps(self) -> None:
        if not self._has_started:
            torch._foreach_copy_(self._means, self._weights)
            self._has_started = True

    @torch.no_grad()
    def apply(self) -> None:
        """Write the average over the weights."""
        torch._foreach_copy_(self._weights, self._means)

    def tensors(self) -> dict[str, Tensor]:
        """The live averages, as real numbers."""
        real = (torch.view_as_real(mean) if mean.is_complex() else mean for mean in self._means)
        return {str(place): mean for place, mean in enumerate(real)}

    def load(self, tensors: dict[str, Tensor]) -> None:
        for name, mean in self.tensors().items():
            mean.copy_(tensors[name])
        self._has_started = True


class Best:
    """A model as it was at its best epoch, with all its state and not only its weights."""

    def __init__(self, model: Model) -> None:
        self._model, self._snapshot = model, Snapshot(model)

    @classmethod
    def loaded(cls, model: Model, state: State, device: torch.device) -> "Best":
        """From what `saved` gave. The model must be untrained, and is left so."""
        with preserved(model):
            restore(model.exported, state, device)
            return cls(model)

    def apply(self) -> None:
        """Bring the model back to that epoch."""
        self._snapshot.restore(generators=False)

    def saved(self, device: torch.device) -> State:
        with preserved(self._model):
            self.apply()
            return state_of(self._model.exported, self._model.initial_state, device)
