import pytest
import torch

from opbench import Task, Unsupported
from opbench.core.contract import ScatteredTask
from opbench.core.domain import Points
from opbench.training.model import build_model
from opbench_baselines.persistence import build

POINTS = Points(((0.0, 1.0), (0.0, 1.0)), 8)


@pytest.mark.parametrize(
    ("task", "channels"),
    [
        (Task((8,), in_channels=2, out_channels=2), [0, 1]),
        (Task((8, 8), in_channels=7, out_channels=2, history=3), [4, 5]),
        (ScatteredTask(in_channels=4, history=2, points=POINTS), [1]),
        (ScatteredTask(in_channels=3, points=POINTS), [0]),
    ],
)
def test_persistence_repeats_the_newest_frame_and_nothing_static(task, channels):
    inputs = torch.randn(2, task.in_channels, *task.shape)
    model = build_model(build, task, {}, seed=0, normalise=False)
    assert torch.equal(model(inputs), inputs[:, channels])


def test_a_pair_whose_channels_differ_has_nothing_to_repeat():
    with pytest.raises(Unsupported):
        build(Task((8,), in_channels=2))
