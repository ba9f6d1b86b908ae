"""The direct objective's losses at their edges."""

import pytest
import torch

from opbench import Task, Unsupported
from opbench.objectives.direct import Direct
from opbench.training.model import build_model
from tests.studies import built_in

INPUTS = torch.randn(10, 1, 32, generator=torch.Generator().manual_seed(0))


SAMPLES = {"inputs": INPUTS, "targets": INPUTS.roll(1, -1) + INPUTS**2}


def small(name="fno", **options):
    options = options or {"width": 4, "modes": 4, "head_width": 4}
    return build_model(built_in(name), Task((32,)), options, seed=0, normalise=False)


@pytest.mark.parametrize("loss", ["rel_l2", "rel_h1"])
def test_a_target_of_zeros_has_the_norm_of_its_error_for_a_loss(loss):
    model = build_model(
        lambda task: torch.nn.Conv1d(1, 1, 1), Task((16,)), {}, seed=0, normalise=False
    )
    zeros = torch.zeros(1, 1, 16)
    losses = Direct(loss=loss).losses(model, {"inputs": zeros, "targets": zeros})
    losses.sum().backward()
    bias = model.operator.bias
    torch.testing.assert_close((losses, bias.grad), (4 * bias.abs(), 4 * bias.sign()))


def test_a_loss_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"returned \(10, 1, 32\)"):
        Direct(loss=lambda p, t: (p - t) ** 2).losses(small(), SAMPLES)


def test_a_loss_that_needs_the_grid_skips_an_operator_that_trains_on_subsets():
    with pytest.raises(Unsupported, match="subsets"):
        Direct(loss="rel_h1").losses(small("gno", width=4), SAMPLES)
