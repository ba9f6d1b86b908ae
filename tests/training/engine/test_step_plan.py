"""The other ways to take a convolution give torch's own result."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from opbench.training.engine.step_plan import convolutions_as


@pytest.mark.parametrize("way", ["products", "channels_last"])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False}, {"stride": 2}, {"padding": 1}, {"groups": 2}, {"kernel_size": 3}],
)
def test_every_way_to_convolve_gives_the_layers_own_result(way, axes, options):
    layer = getattr(nn, f"Conv{axes}d")(4, 6, **{"kernel_size": 1, **options})
    inputs, usual = torch.randn(3, 4, *[5, 4, 6][:axes]), functional.conv2d
    with convolutions_as(way):
        found = layer(inputs), layer(inputs[0])
    torch.testing.assert_close(found, (layer(inputs), layer(inputs[0])))
    assert functional.conv2d is usual
