"""The GPU's form of a long product, on the CPU."""

import pytest
import torch

from opbench_baselines.layers.products import long_product


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("points", [100, 1024, 1031, 85**2])
def test_stretches_add_up_to_the_product(monkeypatch, batch, points):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    left = torch.randn(points, 5, dtype=torch.float64).T.expand(*batch, -1, -1)
    right = torch.randn(*batch, points, 7, dtype=torch.float64)
    long_product(left, right, out=(filled := left.new_zeros(*batch, 5, 7)))
    torch.testing.assert_close(filled, left @ right)
    torch.testing.assert_close(long_product(left, right), filled)
