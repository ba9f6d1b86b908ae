"""A physics-informed loss, as in PINO: the data's error plus the residual of −∇·(a∇u) = f.

opbench run --suite darcy --preset quick --models fno --loss examples/darcy_residual.py:loss
"""

from neuralop.losses.differentiation import FiniteDiff
from torch import Tensor

import opbench

# PINO weighs the data five times as much as the residual.
DATA_WEIGHT, RESIDUAL_WEIGHT = 5.0, 1.0


def left_side(a: Tensor, u: Tensor, spacing: tuple[float, ...]) -> Tensor:
    """−∇·(a∇u) by central differences, for a and u of shape (batch, x, y).

    It leaves out the two outer rings of points, where differences would be one-sided.
    """
    differences = FiniteDiff(2, spacing, periodic_in_x=False, periodic_in_y=False)
    flux = a[:, None] * differences.gradient(u)
    return -differences.divergence(flux)[:, 2:-2, 2:-2]


def residual(predictions: Tensor, inputs: Tensor, task: opbench.Task) -> Tensor:
    """The relative L2 error of the left side against the forcing, for each sample."""
    # A data file has no parameters. The published ones have f = 1.
    forcing = task.parameters.get("forcing", 1.0)
    misses = (left_side(inputs[:, 0], predictions[:, 0], task.spacing) / forcing - 1).flatten(1)
    return misses.norm(dim=1) / misses.shape[1] ** 0.5


def loss(predictions: Tensor, targets: Tensor, inputs: Tensor, task: opbench.Task) -> Tensor:
    error = (predictions - targets).flatten(1).norm(dim=1) / targets.flatten(1).norm(dim=1)
    return DATA_WEIGHT * error + RESIDUAL_WEIGHT * residual(predictions, inputs, task)
