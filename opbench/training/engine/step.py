"""One training step: forward, loss, backward and update."""

from typing import Literal

import torch
from torch import Tensor

from ...data.batches import Rows, device_of, taken_in_parts
from ...objectives.objective import Objective
from ..model import Model
from ..optimisers import Adam, Maker, users_optimiser
from ..precision import mixed, tensor_cores
from ..recipe import Engine, Recipe


class Step:
    """Trains on the given rows, and adds their loss to a total that stays on the device."""

    def __init__(
        self,
        model: Model,
        objective: Objective,
        rows: Rows,
        recipe: Recipe,
        engine: Engine,
        *,
        micro_batch: int | None = None,
        replayed: bool = False,
        make_optimiser: Maker | None = None,
    ) -> None:
        self.model = model
        self.objective = objective
        self.rows = rows
        # What a batch's numbers pick from.
        self.resident = rows
        self.recipe = recipe
        self.device = device_of(rows)
        self.engine: Literal["eager", "tuned", "graph"] = engine
        self.fallback: str | None = None
        self.micro_batch = micro_batch or recipe.batch_size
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

    def __call__(self, batch: Tensor) -> None:
        """`batch` holds row numbers."""
        self.compute_gradients(batch)
        self.optimiser.step()

    def compute_gradients(self, batch: Tensor) -> None:
        self.optimiser.clear_gradients()
        with tensor_cores(self.recipe, self.device):
            for part in taken_in_parts(self.resident, batch, self.micro_batch):
                with mixed(self.recipe, self.device):
                    loss = self.objective.losses(self.model, part).sum()
                (loss / len(batch) if self.objective.averaged else loss).backward()
                self.loss_total += loss.detach()
