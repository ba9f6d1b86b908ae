import pytest
import torch

from opbench import Task
from opbench.suites import SUITES
from opbench_baselines import linear


def fitted(task, inputs, targets):
    model = linear.build(task)
    model.fit_training_rows(inputs, targets)
    return model


@pytest.mark.parametrize("grid", [(16,), (9,), (6, 7)])
def test_recovers_a_convolution_that_mixes_channels(grid):
    torch.manual_seed(0)
    inputs = torch.randn(30, 2, *grid)
    targets = inputs[:, :1].roll(2, -1) - 3 * inputs[:, 1:].roll(-1, 2)
    model = fitted(Task(grid, 2, 1), inputs[:20], targets[:20])
    torch.testing.assert_close(model(inputs[20:]), targets[20:], atol=1e-4, rtol=0)


def test_ridge_recovers_an_affine_map_and_its_weights_load_into_a_fresh_model():
    torch.manual_seed(0)
    task = Task((5, 5), periodic=False)
    inputs = (torch.randn(40, 6) @ torch.randn(6, 25)).view(40, 1, 5, 5)
    targets = inputs.cumsum(-1) + 2
    fresh = linear.build(task)
    fresh.load_state_dict(fitted(task, inputs[:30], targets[:30]).state_dict())
    torch.testing.assert_close(fresh(inputs[30:]), targets[30:], atol=1e-3, rtol=0)


def test_ridge_does_not_fit_noise():
    torch.manual_seed(0)
    inputs, targets = torch.randn(80, 1, 40), 1 + 0.1 * torch.randn(80, 1, 40)
    model = fitted(Task((40,), periodic=False), inputs[:40], targets[:40])
    assert (model(inputs[40:]) - 1).std() < 0.03


@pytest.mark.parametrize(("suite", "low", "high"), [("burgers", 0.3, 0.42), ("kdv", 8e-4, 16e-4)])
def test_scores_as_expected_on_the_papers_suites(suite, low, high):
    source = SUITES[suite].dataset(train_size=100, test_size=40)
    source.prepare(("train", "test"), lambda *_: None)
    model = fitted(Task((256,)), *map(torch.from_numpy, source.read("train", 256)))
    inputs, targets = map(torch.from_numpy, source.read("test", 256))
    assert low < ((model(inputs) - targets).norm(dim=-1) / targets.norm(dim=-1)).mean() < high
