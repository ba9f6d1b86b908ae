"""Brings batch norm's statistics up to date with the weights, before a model is scored.

Its running averages trail weights that are still moving, which alone can double a model's error.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from .model import Model, random_state, set_random_state


def running_norms(model: Model) -> list[_BatchNorm]:
    """Those whose statistics move in training, and so not one that the operator keeps frozen."""
    return [
        module
        for module in model.train().modules()
        if isinstance(module, _BatchNorm) and module.training and module.track_running_stats
    ]


@torch.no_grad()
def refresh_statistics(model: Model, inputs: Tensor, batches: Iterable[Tensor]) -> None:
    """Average each norm's statistics over these batches of row numbers.

    Unlike torch's `update_bn`, this leaves the rest of the model in evaluation mode, so that
    dropout is off and nothing else that training changes is touched.
    """
    momenta = {norm: norm.momentum for norm in running_norms(model)}
    if not momenta:
        return
    generators = random_state(inputs.device)
    model.eval()
    for norm in momenta:
        norm.training, norm.momentum = True, None
        norm.reset_running_stats()
    for batch in batches:
        model(inputs.index_select(0, batch))
    for norm, momentum in momenta.items():
        norm.training, norm.momentum = False, momentum
    set_random_state(generators, inputs.device)
