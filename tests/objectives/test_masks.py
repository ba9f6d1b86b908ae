"""With a mask, only what lies inside counts. The H1 loss also knows the domain's lengths."""

import math

import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.contract import ScatteredTask
from opbench.core.domain import Grid, Points
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.batches import take
from opbench.objectives.direct import Direct
from opbench.objectives.losses import relative_h1
from opbench.objectives.rollout import Rollout
from opbench.training.model import Model
from tests.objectives.travelling_waves import Acting

RANDOM = torch.Generator().manual_seed(0)
# Each sample counts on its first few points.
COUNTS = (5, 8, 3)
MASK = (torch.arange(8) < torch.tensor(COUNTS)[:, None])[:, None]
FIELDS = (100 + torch.randn(3, 7, 8, generator=RANDOM)) * MASK
SAMPLES = {"inputs": torch.cat([FIELDS[:, :1], MASK], 1), "targets": FIELDS[:, 1:2]}
TASK = Task((8,), 2, periodic=False, has_mask=True)


def users(predictions, targets, mask):
    return (predictions - targets).abs().sum((1, 2)) / mask.sum((1, 2))


def h1(values):
    return (values.square().sum() + (7 * values.diff()).square().sum()).sqrt()


PLAIN = {
    "rel_l2": lambda misses, true: misses.norm() / true.norm(),
    "mse": lambda misses, true: misses.square().mean(),
    "rel_h1": lambda misses, true: h1(misses) / h1(true),
    users: lambda misses, true: misses.abs().mean(),
}


def wild_outside(inputs):
    return torch.where(inputs[:, 1:] == 1, inputs[:, :1] + 1, math.nan)


@pytest.mark.parametrize("loss", PLAIN)
def test_a_loss_is_that_of_the_points_inside(loss):
    model = Model(Acting(wild_outside), TASK, normalise=False)
    losses = Direct(loss=loss, mask_channel=1).losses(model, take(SAMPLES, slice(None)))
    for sample, count in enumerate(COUNTS):
        given, true = FIELDS[sample, :2, :count]
        torch.testing.assert_close(losses[sample], PLAIN[loss](given + 1 - true, true))


def test_a_loss_on_a_subset_counts_the_chosen_points_inside():
    model = Model(Acting(None), TASK, normalise=False)
    indices = torch.tensor([[0, 4, 7]] * 3)
    model.operator.forward_subset = lambda inputs: (wild_outside(inputs)[..., indices[0]], indices)
    losses = Direct(loss="mse", mask_channel=1).losses(model, take(SAMPLES, slice(None)))
    misses = FIELDS[0, 0, [0, 4]] + 1 - FIELDS[0, 1, [0, 4]]
    torch.testing.assert_close(losses[0], misses.square().mean())


def test_the_scaling_is_that_of_the_inside_and_nothing_outside_reaches_the_operator():
    model, seen = Model(nn.Conv1d(2, 1, 3, padding=1), TASK, normalise=True), []
    model.operator.fit_training_rows = lambda *copies: seen.extend(copies)
    model.fit_to(SAMPLES)
    for scale, channel in (model.input_scale, 0), (model.target_scale, 1):
        inside = FIELDS[:, channel][MASK[:, 0]]
        torch.testing.assert_close(scale.mean[0], inside.mean())
        torch.testing.assert_close(scale.deviation[0], inside.std(False))
    assert torch.equal(seen[0][:, 1:], MASK.float())
    assert not any((copy * ~MASK).any() for copy in seen)
    spoilt = torch.cat([FIELDS[:, :1].where(MASK, math.nan), MASK], 1)
    assert torch.equal(model(spoilt), model(SAMPLES["inputs"]))
    assert torch.equal(model(spoilt) != 0, MASK)


def test_coordinates_follow_the_mask_and_are_kept_outside_it():
    points, seen = torch.rand(3, 1, 8, generator=RANDOM), []
    task = ScatteredTask(in_channels=3, points=Points(((0.0, 1.0),), 8), has_mask=True)
    operator = nn.Module()
    operator.forward = lambda inputs, points: seen.append(points) or inputs[:, :1] + 1
    model = Model(operator, task, normalise=False, takes_points=True)
    assert torch.equal(model(SAMPLES["inputs"], points) != 0, MASK)
    assert torch.equal(seen[0], points) and model.calling.operators_task(False).mask_channel == 1


def test_a_rollout_keeps_to_the_mask_in_its_frames_its_scaling_and_its_noise():
    task, seen = Task((8,), 3, history=2, has_mask=True), []
    protocol = RolloutProtocol(history=2, horizon=5)
    objective = Rollout(Direct(mask_channel=2), protocol, Recipe(noise=0.5), 1)
    stored = {"inputs": MASK.float(), "targets": FIELDS}
    model = Model(Acting(lambda x: seen.append(x) or x[:, 1:2].roll(1, 2) + 1), task, True)
    model.fit_to(objective.training_samples(stored))
    torch.testing.assert_close(model.input_scale.mean[1], FIELDS[MASK.expand(3, 7, 8)].mean())
    batch = take(objective.scored_samples(stored), slice(None))
    assert torch.equal(objective.predictions(model, batch) != 0, MASK.expand(3, 5, 8))
    assert torch.equal(objective.mask(batch), MASK)

    clean = seen[0]
    torch.manual_seed(0)
    objective.losses(model, take(objective.training_samples(stored), torch.tensor([0, 5, 10])))
    torch.manual_seed(0)
    expected = 0.5 * FIELDS[0, :2, :5].std(False) * torch.randn(3, 2, 8)[0] * MASK[0]
    noise = (seen[-1] - clean)[0, :2] * model.input_scale.deviation[0]
    torch.testing.assert_close(noise, expected, atol=1e-4, rtol=0)


def test_a_ripple_has_one_h1_error_along_either_side_of_a_rectangle():
    grid, ones = Grid((64, 16), True, (4.0, 1.0)), torch.ones(1, 1, 64, 16)
    ripple = 0.01 * torch.sin(4 * math.pi * torch.arange(64) / 16)
    slope = 32 * math.sin(math.pi / 8)
    for along in ripple[:, None], ripple[:16]:
        error = relative_h1(ones + along, ones, grid)
        assert float(error) == pytest.approx(0.01 * math.sqrt((1 + slope**2) / 2), rel=1e-4)


def test_a_coarser_grid_keeps_its_points_true_distance_even_if_it_loses_the_last():
    grid = Grid((64, 16), False, (6.3, 1.5))
    assert grid.at(32).spacing == pytest.approx((0.2, 0.2))
    assert grid.refined(2).spacing == pytest.approx((0.05, 0.05))
    assert Task((8,), lengths=(4.0,)).at((16,)).spacing == (0.25,)
