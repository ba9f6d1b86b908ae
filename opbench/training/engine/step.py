"""One training step: forward, loss, backward and Adam."""

from typing import Literal

import torch
from torch import Tensor

from ...store.protocol import Recipe
from ..model import Model, Rows
from ..optimisers import Adam
from .micro_batches import micro_batch_size

Engine = Literal["tuned", "eager"]


class Step:
    """Trains on the given rows, and adds their loss to a total that stays on the device."""

    def __init__(
        self, model: Model, rows: Rows, recipe: Recipe, engine: Engine, *, replayed: bool = False
    ) -> None:
        self.model = model
        self.rows = rows
        self.recipe = recipe
        self.device = rows.inputs.device
        self.engine: Literal["eager", "tuned", "graph"] = engine
        self.fallback: str | None = None
        in_pieces = engine == "tuned" and self.device.type == "cpu"
        self.piece = (
            micro_batch_size(model, rows, recipe.batch_size) if in_pieces else recipe.batch_size
        )
        self.optimiser = Adam(model.trainable, recipe, fused=engine == "tuned", replayed=replayed)
        self.loss_total = torch.zeros((), device=self.device)

    def prepare(self) -> None:
        """Called once, after any checkpoint is loaded and before the first step."""

    def release(self) -> None:
        """Called after the last step, to free whatever only stepping needs."""

    def __call__(self, batch: Tensor) -> None:
        """`batch` holds row numbers, on the device."""
        self.compute_gradients(batch)
        self.optimiser.step()

    def compute_gradients(self, batch: Tensor) -> None:
        self.optimiser.clear_gradients()
        for piece in batch.split(self.piece):
            loss = self.model.loss(*(each.index_select(0, piece) for each in self.rows))
            loss.backward()
            self.loss_total += loss.detach()
