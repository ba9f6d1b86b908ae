"""The fast forms that hold complex numbers or a backward pass of their own, under autocast."""

import pytest
import torch

from opbench import Task
from tests.baselines.small_tasks import model_of
from tests.studies import built_in


@pytest.mark.parametrize("grid", [(8,), (8, 8)])
@pytest.mark.parametrize("name", ["fno", "tfno", "uno", "gino", "mwt", "transolver"])
def test_a_step_in_bfloat16_stays_near_that_in_float32(name, grid):
    model = model_of(built_in(name), Task(grid), **({"groups": 1} if name == "mwt" else {}))
    inputs, results = torch.rand(3, 1, *grid), []
    for rounded in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=rounded):
            outputs = model(inputs)
        loss = (outputs - 1).square().sum()
        gradients = torch.autograd.grad(loss, model.trainable, materialize_grads=True)
        results.append(torch.cat([gradient.flatten() for gradient in gradients]))
    exact, found = results
    assert (found - exact).norm() <= 0.1 * exact.norm()
