"""The learning rate over the course of training."""

import warnings

import numpy as np
import torch
from torch.optim import lr_scheduler

from ..core.recipe import Recipe

# torch's default, for a one-cycle schedule without a warm-up of its own.
ONE_CYCLE_RISE = 0.3


class Schedule:
    """Known for every step from the start, so a resumed run cannot restart it."""

    def __init__(self, recipe: Recipe, epoch_steps: int) -> None:
        self._recipe, self._epoch_steps = recipe, epoch_steps
        total = recipe.epochs * epoch_steps
        self._warm = 0 if recipe.schedule == "one-cycle" else int(recipe.warmup * total + 1e-9)
        moving = recipe.schedule in ("cosine", "one-cycle")
        self._table = _tabulated(recipe, total - self._warm) if moving else None

    def at(self, epoch: int, batch: int) -> tuple[float, float | None]:
        """A share of the recipe's rate, and the momentum if the schedule moves that too."""
        recipe, step = self._recipe, epoch * self._epoch_steps + batch
        share, momentum = 1.0, None
        if self._table is not None:
            share, cycled = self._table[max(step - self._warm, 0)].tolist()
            momentum = cycled if recipe.schedule == "one-cycle" else None
        elif recipe.schedule == "step":
            share = 0.5 ** (epoch * recipe.stages // recipe.epochs)
        return share * min(1, (step + 1) / max(self._warm, 1)), momentum


def _tabulated(recipe: Recipe, steps: int) -> np.ndarray:
    """(steps, 2): the rate and the momentum that torch's scheduler gives, from a rate of 1."""
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler: lr_scheduler.LRScheduler
    if recipe.schedule == "cosine":
        scheduler = lr_scheduler.CosineAnnealingLR(optimiser, steps)
    else:
        rise = recipe.warmup or ONE_CYCLE_RISE
        # It divides by zero if the rise is exactly one step.
        rise += 1e-9 * (rise * steps == 1)
        scheduler = lr_scheduler.OneCycleLR(optimiser, 1.0, total_steps=steps, pct_start=rise)
    table, (group,) = np.empty((steps, 2)), optimiser.param_groups
    with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
        for step in range(steps):
            table[step] = group["lr"], group["momentum"]
            scheduler.step()
    return table
