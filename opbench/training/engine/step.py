"""One training step: forward, loss, backward and update."""

from typing import Literal

import torch
from torch import Tensor

from ...core.recipe import Engine, Recipe
from ...core.record import Fallback, StepPlan
from ...data.batches import Samples, device_of, sample_count, taken_in_parts
from ...objectives.objective import Objective
from ..model import Model
from ..optimisers import Adam, Maker, users_optimiser
from ..precision import mixed, tensor_cores
from .step_plan import convolutions_as, onednn_products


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
        # What a batch's numbers pick from.
        self.resident = samples
        self.recipe = recipe
        # The samples of a whole batch.
        self.batch_size = min(recipe.batch_size, sample_count(samples))
        self.device = device_of(samples)
        self.engine: Literal["eager", "tuned", "graph"] = engine
        self.fallback: Fallback | None = None
        splits = micro_batch and micro_batch < self.batch_size
        self.step_plan = StepPlan(micro_batch=micro_batch if splits else None)
        # What a compiled step plan runs in the model's place.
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
        """`batch` holds sample numbers."""
        self.compute_gradients(batch)
        self.optimiser.step()

    def compute_gradients(self, batch: Tensor) -> None:
        self.optimiser.clear_gradients()
        plan = self.step_plan
        whole = len(batch) == self.batch_size
        # A short last batch would have to be compiled for itself.
        model = self.compiled if self.compiled and plan.compiled and whole else self.model
        with (
            tensor_cores(self.recipe, self.device),
            onednn_products(plan.onednn),
            convolutions_as(plan.convolutions),
        ):
            for part in taken_in_parts(self.resident, batch, plan.micro_batch):
                with mixed(self.recipe, self.device):
                    loss = self.objective.losses(model, part).sum()
                (loss / len(batch) if self.objective.averaged else loss).backward()
                self.loss_total += loss.detach()
