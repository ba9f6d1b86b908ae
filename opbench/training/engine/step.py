"""One training step: forward, loss, backward and update."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...core.recipe import Engine, Recipe
from ...core.record import Fallback, StepPlan
from ...data.batches import Samples, device_of, is_unequal, sample_count, taken_in_parts
from ...objectives.objective import Alone, Objective
from ..devices import tf32_allowed
from ..model import Model
from ..muon import Muon
from ..optimisers import Adam, Closure, Maker, Optimiser, users_optimiser
from ..selection import Average, Best
from ..soap import Soap
from .batch_terms import extra_loss_kind
from .splitting import Splitting
from .step_plan import convolutions_as, onednn_products

# These have no kernels for bfloat16 on some device, and autocast leaves them alone there.
_SINGLE_ONLY = {torch.complex, torch.polar, torch.view_as_complex} | {
    function for name, function in vars(torch.fft).items() if "fft" in name and callable(function)
}


class Step:
    """Trains on the given samples, and adds their loss to a total that stays on the device."""

    # The processes that share each batch and, if the run was given several, how they do.
    ranks = 1
    splitting: Splitting | None = None

    def __init__(
        self,
        model: Model,
        objective: Objective,
        samples: Samples,
        recipe: Recipe,
        engine: Engine,
        *,
        micro_batch: int | None = None,
        replayed: bool = False,
        make_optimiser: Maker | None = None,
    ) -> None:
        self.model = model
        self.objective = objective
        self.samples = samples
        # The samples that a batch's numbers index. A graph on streamed data has a buffer here.
        self.resident = samples
        self.recipe = recipe
        # The size of every batch but a short last one.
        self.batch_size = min(recipe.batch_size, sample_count(samples))
        self.device = device_of(samples)
        self.engine: Literal["eager", "tuned", "graph"] = engine
        self.fallback: Fallback | None = None
        # Whether the recipe itself splits a batch. The step plan then leaves that alone.
        self.accumulates = recipe.samples_at_once < self.batch_size
        splits = micro_batch and micro_batch < self.batch_size and not self.accumulates
        self.step_plan = StepPlan(micro_batch=micro_batch if splits else None)
        # Set if samples are taken apart from their batch even where its loss is no sum over them.
        is_parted = self.accumulates or is_unequal(samples)
        self._extra_loss = extra_loss_kind(model, samples) if is_parted else None
        # The compiled twin of the model, if the step plan has one.
        self.compiled: Model | None = None
        self.optimiser = (
            users_optimiser(make_optimiser, model.operator, recipe)
            if make_optimiser
            else _built_in_optimiser(model.operator, recipe, engine, replayed)
        )
        weights: list[Any] = self.optimiser.parameters
        self.average = Average(weights, recipe.ema) if recipe.ema else None
        # The model at its best epoch so far, under --select best.
        self.best: Best | None = None
        self.loss_total = torch.zeros((), device=self.device)
        # The epoch, and the batch within it, that training has come to.
        self.place = 0, 0

    def prepare(self) -> None:
        """Called once, after any checkpoint is loaded and before the first step."""

    def release(self) -> None:
        """Called after the last step, to free whatever only stepping needs."""
        self.compiled = None

    def epoch_ended(self) -> None:
        """Called after an epoch's last step."""

    def share_of(self, batch: Tensor) -> Tensor:
        """The samples of a batch that this process takes."""
        return batch

    def __call__(self, batch: Tensor) -> None:
        """Take one step on the samples with these numbers."""
        self.replayable(batch)
        self.between_steps()

    def replayable(self, batch: Tensor) -> None:
        """The part of a step that is the same every time, and that a graph can hold."""
        loss = self._backpropagated(batch, is_counted=True)
        self.update(loss, partial(self._backpropagated, batch, is_counted=False))

    def update(self, loss: Tensor | None = None, again: Closure | None = None) -> None:
        """Move the weights by their gradients, and their average after them."""
        # A user's optimiser keeps the kernels that it would have in its own loop.
        with onednn_products(self.step_plan.onednn and not self.optimiser.tracked):
            self.optimiser.step(loss, again)
        if self.average:
            self.average.update()

    def between_steps(self) -> None:
        with onednn_products(self.step_plan.onednn):
            self.optimiser.between_steps()
        if self.average:
            self.average.between_steps()

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors of the optimiser and of the average."""
        averages = self.average.tensors() if self.average else {}
        named = {f"average {name}": value for name, value in averages.items()}
        return self.optimiser.tensors() | named

    def compute_gradients(self, batch: Tensor) -> None:
        self._backpropagated(batch, is_counted=True)

    def _backpropagated(self, batch: Tensor, *, is_counted: bool) -> Tensor:
        """Give the weights a batch's gradients, and return its loss, which may join the total."""
        loss = self._batch_loss(batch)
        if is_counted:
            self.loss_total += loss
        return loss / len(batch) if self.objective.averaged else loss

    def _batch_loss(self, batch: Tensor) -> Tensor:
        """Give the weights a batch's gradients, and return the sum of its samples' losses."""
        return self._share_loss(batch, len(batch))

    def _share_loss(self, share: Tensor, size: int, alone: Alone | None = None) -> Tensor:
        """As `_batch_loss`, for some of the samples of a batch of this size."""
        self.optimiser.clear_gradients()
        plan = self.step_plan
        whole = len(share) == self.batch_size
        # A short last batch runs uncompiled, since its shape would be compiled separately.
        model = self.compiled if self.compiled and plan.compiled and whole else self.model
        alone = Alone(size, self._extra_loss) if self._extra_loss else alone
        most, losses = plan.micro_batch or self.recipe.micro_batch, []
        with (
            tf32_allowed(self.recipe.precision == "tf32" and self.device.type == "cuda"),
            onednn_products(plan.onednn),
            convolutions_as(plan.convolutions),
        ):
            for part in taken_in_parts(self.resident, share, most):
                with _mixed_precision(self.recipe, self.device):
                    loss = self.objective.losses(model, part, alone).sum()
                (loss / size if self.objective.averaged else loss).backward()
                losses.append(loss.detach())
        return sum(losses[1:], losses[0])


def _built_in_optimiser(
    module: nn.Module, recipe: Recipe, engine: Engine, replayed: bool
) -> Optimiser:
    if recipe.optimiser.startswith("soap"):
        return Soap(module, recipe)
    kind = Muon if recipe.optimiser == "muon" else Adam
    return kind(module, recipe, fused=engine == "tuned", replayed=replayed)


class _ComplexInSingle(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _SINGLE_ONLY:
            args = list(map(_widened, args))
        return func(*args, **(kwargs or {}))


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value


@contextmanager
def _mixed_precision(recipe: Recipe, device: torch.device) -> Iterator[None]:
    """Run a forward pass in bfloat16 if the recipe says so. Weights and losses stay in float32."""
    if recipe.precision != "bfloat16":
        yield
        return
    # A graph would go on reading cached casts of weights that have moved.
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False), _ComplexInSingle():
        yield
