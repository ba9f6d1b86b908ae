"""One training step: forward, loss, backward and update."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...core.recipe import Engine, Recipe
from ...core.record import Fallback, StepPlan
from ...data.batches import Samples, device_of, is_unequal, sample_count, taken_in_parts
from ...objectives.objective import Alone, Objective
from ..model import Model
from ..optimisers import Adam, Maker, users_optimiser
from .batch_terms import extra_loss_kind
from .step_plan import convolutions_as, onednn_products

# These have no kernels for bfloat16 on some device, and autocast leaves them alone there.
_SINGLE_ONLY = {torch.complex, torch.polar, torch.view_as_complex} | {
    function for name, function in vars(torch.fft).items() if "fft" in name and callable(function)
}


class Step:
    """Trains on the given samples, and adds their loss to a total that stays on the device."""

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
        splits = micro_batch and micro_batch < self.batch_size
        self.step_plan = StepPlan(micro_batch=micro_batch if splits else None)
        # Set if the samples are unequal, and so are taken one at a time.
        self._extra_loss = extra_loss_kind(model, samples) if is_unequal(samples) else None
        # The compiled twin of the model, if the step plan has one.
        self.compiled: Model | None = None
        self.optimiser = (
            users_optimiser(make_optimiser, model.operator, recipe)
            if make_optimiser
            else Adam(model.operator, recipe, fused=engine == "tuned", replayed=replayed)
        )
        self.loss_total = torch.zeros((), device=self.device)

    def prepare(self) -> None:
        """Called once, after any checkpoint is loaded and before the first step."""

    def release(self) -> None:
        """Called after the last step, to free whatever only stepping needs."""
        self.compiled = None

    def __call__(self, batch: Tensor) -> None:
        """Take one step on the samples with these numbers."""
        self.compute_gradients(batch)
        self.optimiser.step()

    def compute_gradients(self, batch: Tensor) -> None:
        self.optimiser.clear_gradients()
        plan = self.step_plan
        whole = len(batch) == self.batch_size
        # A short last batch runs uncompiled, since its shape would be compiled separately.
        model = self.compiled if self.compiled and plan.compiled and whole else self.model
        alone = Alone(len(batch), self._extra_loss) if self._extra_loss else None
        with (
            _tensor_cores(self.recipe, self.device),
            onednn_products(plan.onednn),
            convolutions_as(plan.convolutions),
        ):
            for part in taken_in_parts(self.resident, batch, plan.micro_batch):
                with _mixed_precision(self.recipe, self.device):
                    loss = self.objective.losses(model, part, alone).sum()
                (loss / len(batch) if self.objective.averaged else loss).backward()
                self.loss_total += loss.detach()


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


@contextmanager
def _tensor_cores(recipe: Recipe, device: torch.device) -> Iterator[None]:
    """Run both passes in TF32 if the recipe says so. Only a GPU has TF32."""
    if recipe.precision != "tf32" or device.type != "cuda":
        yield
        return
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = True
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
