"""Made-up samples, on which a model is timed where its data is not at hand."""

import numpy as np
import pytest

from opbench.core.protocol import DataInfo, Geometry
from opbench.data.dataset import made_up_pairs

DATA = DataInfo(title="", fingerprint="", grid=(16,), in_channels=2, out_channels=2, periodic=True)


def test_made_up_trajectories_have_the_datas_shape_and_scales():
    inputs, targets = made_up_pairs(DATA.replaced(frames=3), 8, 5, (1, 100))
    assert (inputs.shape, targets.shape) == ((5, 2, 8), (5, 6, 8))
    assert inputs.min() > 0 and targets[:, ::2].max() < 2 < targets[:, 1::2].min()


@pytest.mark.parametrize("sharing", ["shared", "own", "unequal"])
def test_made_up_points_lie_in_the_domain_and_are_shared_if_the_datas_are(sharing):
    geometry = Geometry(bounds=((3, 4),), sharing=sharing, counts={16: 12})
    inputs = made_up_pairs(DATA.replaced(geometry=geometry), 16, 2, ()).inputs
    points = np.concatenate([inputs[:1], inputs[1:]])[:, -1]
    assert points.shape == (2, 12) and 3 <= points.min() <= points.max() <= 4
    assert np.array_equal(*points) == (sharing == "shared")
