"""Finds the terms of a loss that belong to a whole batch, for samples that are taken apart from it.

Such a term must count once for the batch, as it does where the samples are taken together.
"""

from contextlib import suppress

import torch
from torch import Tensor

from ...core.errors import FAULTS
from ...data.batches import Batch, Samples, take, take_of
from ...objectives.objective import Alone, ExtraLoss, Objective
from ..model import Model
from ..state.snapshot import preserved


def extra_loss_kind(model: Model, samples: Samples) -> ExtraLoss:
    """What a model's `extra_loss` gives, from how that changes when a sample is given twice."""
    if not model.declared("extra_loss"):
        return "each"
    forward = model.on_subset if model.declared("forward_subset") else model

    def term(copies: int) -> Tensor:
        with preserved(model):
            model.train()
            forward(torch.cat([take_of(samples, "inputs", slice(1))] * copies))
            return model.declared("extra_loss")().detach()

    # Two samples may fit in memory only without gradients, which some terms cannot do without.
    for has_gradients in (True, False):
        with suppress(*FAULTS), torch.set_grad_enabled(has_gradients):
            one, two = term(1), term(2)
            break
    else:  # It may take only one sample. A real fault recurs in training.
        return "once"
    if two.numel() > 1:
        return "each"
    return "sum" if two.abs() > 1.5 * one.abs() else "once"


def has_batch_term(model: Model, objective: Objective, batch: Batch) -> bool:
    """Whether samples are of unequal size, and a sample's loss depends on the size of its batch."""
    if not (model.trainable and model.task.points and model.task.points.sharing == "unequal"):
        return False
    kind = extra_loss_kind(model, batch)

    def loss(batch_size: int) -> Tensor:
        with preserved(model):
            return objective.losses(model.train(), take(batch, slice(1)), Alone(batch_size, kind))

    with suppress(*FAULTS):
        # An `extra_loss` may be zero at first.
        return kind == "once" or not torch.allclose(loss(1), loss(2), rtol=1e-3, atol=0)
    return False
