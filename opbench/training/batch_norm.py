"""Brings batch norm's statistics up to date with the weights, before a model is scored.

Its running averages trail weights that are still moving, which alone can double a model's error.
"""

from collections.abc import Iterable

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from ..data.batches import Batch
from ..objectives.objective import Objective
from .model import Model
from .state.snapshot import preserved


def running_norms(model: Model) -> list[_BatchNorm]:
    """The batch norm layers whose statistics move in training. Frozen ones are left out."""
    norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    if not norms:
        return []
    with preserved(model):
        model.train()
        return [norm for norm in norms if norm.training and norm.track_running_stats]


@torch.no_grad()
def refresh_statistics(model: Model, objective: Objective, batches: Iterable[Batch]) -> None:
    """Average each norm's statistics over these batches, and change nothing else.

    Unlike torch's `update_bn`, this has the rest of the model in evaluation mode: dropout is off.
    """
    if not (norms := running_norms(model)):
        return
    buffers = [buffer for norm in norms for buffer in norm.buffers(recurse=False)]
    with preserved(model):
        model.eval()
        for norm in norms:
            norm.training, norm.momentum = True, None
            norm.reset_running_stats()
        for batch in batches:
            objective.predictions(model, batch)
        statistics = [buffer.clone() for buffer in buffers]
    for buffer, value in zip(buffers, statistics, strict=True):
        buffer.copy_(value)
