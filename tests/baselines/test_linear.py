from dataclasses import replace

import pytest
import torch

from opbench import Task, Unsupported
from opbench.suites import SUITES
from opbench_baselines import linear
from tests.baselines.helpers import noise, points_task, uniform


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


def rolled_out(frames, history, trained_frames, periodic):
    """The error over all later frames of the last samples of (samples, frames, points)."""
    windows = frames[:-4, :trained_frames].unfold(1, history + 1, 1).flatten(0, 1).mT
    task = Task(frames.shape[2:], history, 1, periodic, history=history)
    model, found = fitted(task, windows[:, :-1], windows[:, -1:]), frames[-4:, :history]
    while found.shape[1] < frames.shape[1]:
        found = torch.cat([found, model(found[:, -history:])], 1)
    return (found - frames[-4:]).norm() / frames[-4:].norm()


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(("history", "rate"), [(1, -1), (10, -1), (4, 3)])
def test_rolls_out_a_forced_linear_flow_even_if_it_grows(periodic, history, rate):
    x, t = torch.arange(32) / 32, torch.arange(100)[:, None] / 100
    sizes, shifts = noise(2, 24, 3, 1, 1).float()
    waves = sizes * (2 * torch.pi * torch.arange(1, 4)[:, None, None] * (x - t) + shifts).sin()
    frames = waves.sum(1) * (rate * t).exp() + (2 * torch.pi * x).cos().exp()
    assert rolled_out(frames, history, 30, periodic) < 2e-3


@pytest.mark.parametrize("periodic", [True, False])
def test_a_long_history_of_a_nonlinear_flow_does_not_blow_up(periodic, monkeypatch):
    x, t = torch.arange(32) / 32, torch.arange(110)[:, None] / 20
    speeds, shifts = noise(2, 24, 1, 1).float()
    frames = (2 * (2 * torch.pi * x + speeds * t).sin() + (shifts * t).cos()).tanh()
    assert rolled_out(frames, 10, 12, periodic) < 2
    monkeypatch.setattr(linear, "TRIAL_STEPS", 0)
    assert not rolled_out(frames, 10, 12, periodic) < 10


@pytest.mark.parametrize("channels", [0, 2])
def test_on_shared_points_linear_is_the_ridge_in_any_order_and_on_no_others(channels):
    inputs, points = noise(40, channels, 9).float(), uniform(1, 2, 9).float().repeat(40, 1, 1)
    targets = inputs.sum(1, keepdim=True).cumsum(2) + points[:, :1]
    model = linear.build(points_task(2, channels, count=9, sharing="shared"))
    model.fit_training_rows(inputs[:30].clone(), targets[:30].clone(), points[:30])
    order = torch.randperm(9)
    outputs = model(inputs[30:, :, order], points[30:, :, order])
    torch.testing.assert_close(outputs, targets[30:, :, order], atol=1e-3, rtol=0)
    for others in (points[..., :8], points + 0.01):
        with pytest.raises(Unsupported, match="training points"):
            model(inputs[..., : others.shape[2]], others)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_on_unequal_samples_linear_recovers_a_linear_map_that_is_not_local(dimension):
    def sample(seed, count):
        points, (level, slope) = uniform(dimension, count, seed=seed), noise(2, seed=seed)
        inputs = level + slope * (points[:1] - 0.5)
        return inputs.float(), (slope + level * points[-1:]).float(), points.float()

    task = points_task(dimension, count=200, sharing="unequal")
    model, fresh = linear.build(task), linear.build(task)
    model.fit_training_rows(*map(list, zip(*(sample(n, 150 + n) for n in range(100)), strict=True)))
    fresh.load_state_dict(model.state_dict())
    inputs, targets, points = map(
        torch.stack, zip(*(sample(n, 300) for n in (100, 101)), strict=True)
    )
    assert (fresh(inputs, points) - targets).norm() < 0.1 * targets.norm()


def test_ridge_copies_an_input_unlike_all_that_it_saw_but_not_noise():
    rough, smooth = noise(30, 1, 200).float(), noise(30, 1, 1, seed=1).float().expand(-1, 1, 200)
    task, fresh = Task((200,), periodic=False), linear.build(Task((200,), periodic=False))
    fresh.load_state_dict(fitted(task, rough[:20], 3 * rough[:20] + 1).state_dict())
    torch.testing.assert_close(fresh(rough[20:]), 3 * rough[20:] + 1, atol=1e-4, rtol=0)
    noisy = smooth + 0.3 * rough
    assert (fitted(task, noisy[:20], smooth[:20])(noisy[20:]) - smooth[20:]).std() < 0.1


@pytest.mark.parametrize("periodic", [True, False])
def test_a_rollout_is_no_worse_than_persistence_where_trends_pass(periodic):
    # One slow trajectory, cut into samples. Each of its waves grows and shrinks in turn.
    time = torch.arange(200.0)[:, None]
    sizes = 2 + (time * (0.03 + 0.1 * uniform(33)) + 7 * uniform(33, seed=1)).sin()
    frames = torch.fft.irfft(sizes * (7j * uniform(33, seed=2)).exp()).float().view(20, 10, 64)
    persistence = (frames[-4:] - frames[-4:, :1]).norm() / frames[-4:].norm()
    assert rolled_out(frames, 1, 10, periodic) <= 1.001 * persistence


@pytest.mark.parametrize("periodic", [True, False])
def test_a_rollout_copies_rough_frames_that_hardly_change(periodic):
    frames = (noise(14, 1, 200) + 0.01 * noise(14, 6, 200, seed=1).cumsum(1)).float()
    persistence = (frames[-4:] - frames[-4:, :1]).norm() / frames[-4:].norm()
    assert rolled_out(frames, 1, 6, periodic) <= 1.001 * persistence


def test_a_rollout_on_each_samples_own_points_is_not_smoothed_away():
    frames, points = noise(12, 1, 60).float(), uniform(12, 2, 60).float()
    model = linear.build(replace(points_task(2), history=1))
    model.fit_training_rows(frames[:10], frames[:10] + 1, points[:10])
    torch.testing.assert_close(model(frames[10:], points[10:]), frames[10:] + 1, atol=1e-4, rtol=0)
