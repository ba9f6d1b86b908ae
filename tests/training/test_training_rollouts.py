"""Windows, the rollout's losses, and its scores against closed forms."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from opbench import Task
from opbench.core.errors import Diverged
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data import windows
from opbench.data.batches import CPU, Streamed, sample_count, samples_on, take
from opbench.data.dataset import Pairs
from opbench.data.holding import Spilled
from opbench.data.windows import Windows
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.scoring.evaluate import evaluate
from opbench.training.model import Model

POINTS = 64


class Acting(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action, self.gain = action, nn.Parameter(torch.tensor(1.0))

    def forward(self, inputs):
        return self.gain * self.action(inputs)


def waves(frames, frequencies=(1,), rows=3):
    """Each moves one point to the right in a step."""
    places = np.arange(POINTS) - np.arange(frames)[:, None] + 5 * np.arange(rows)[:, None, None]
    values = sum(np.sin(2 * np.pi * each * places / POINTS) for each in frequencies)
    return samples_on(Pairs(np.zeros((rows, 0, POINTS), np.float32), values.astype(np.float32)))


def rollout(history=1, horizon=1, channels=1, scales=(), **recipe):
    protocol = RolloutProtocol(history=history, horizon=horizon)
    return Rollout(Direct(scales), protocol, Recipe(**recipe), channels)


def model_of(action, history=1, channels=1, static=0, normalise=False):
    task = Task((POINTS,), history * channels + static, channels, history=history)
    return Model(Acting(action), task, normalise)


def scored(model, objective, stored):
    found = []
    return evaluate(model, objective, objective.scored_samples(stored), found.append), found[0]


def spilled(pairs):
    copies = Pairs(*(Spilled(each.shape) for each in pairs))
    for copy, values in zip(copies, pairs, strict=True):
        copy[np.arange(len(values))] = values
    return Streamed(copies, CPU)


@given(*[st.integers(1, 3)] * 4, st.integers(0, 2), st.sampled_from(["held", "host", "disk"]))
def test_a_window_is_a_slice_of_its_trajectory(channels, history, length, starts, static, place):
    generator, frames = np.random.default_rng(0), history + length + starts - 1
    pairs = Pairs(
        *(generator.random((2, count, 3, 4), np.float32) for count in (static, frames * channels))
    )
    stored = {"held": samples_on, "host": lambda each: Streamed(each, CPU), "disk": spilled}[place]
    rows = Windows(stored(pairs), channels, history, length, starts)
    batch = take(rows, torch.arange(sample_count(rows)).flip(0))
    by_time = pairs.targets.reshape(2, frames, channels, 3, 4)
    for number, (row, start) in enumerate(reversed(list(np.ndindex(2, starts)))):
        given_, wanted = np.split(by_time[row, start : start + history + length], [history])
        inputs = np.concatenate([*given_, pairs.inputs[row]])
        assert np.array_equal(batch["inputs"][number], inputs)
        assert np.array_equal(batch["targets"][number], np.concatenate(wanted))


def test_standing_still_on_a_travelling_wave_scores_the_closed_forms():
    scores, growth = scored(model_of(lambda x: x[:, -1:], 3), rollout(3, 20), waves(30))
    angles = 2 * np.pi * np.arange(1, 21) / POINTS
    errors = 2 * np.sin(angles / 2)
    assert growth.rel_l2 == pytest.approx(errors, rel=1e-5)
    assert growth.vrmse == pytest.approx(errors, rel=1e-5)
    assert growth.correlation == pytest.approx(np.cos(angles), abs=1e-5)
    assert growth.correlation_time() == math.floor(math.acos(0.8) / angles[0])
    assert growth.one_step == pytest.approx(errors[0], rel=1e-5)
    # With the three given frames counted, it would be 7% lower.
    assert scores.rel_l2 == pytest.approx([np.sqrt(np.mean(errors**2))] * 3, rel=1e-5)
    assert (growth.blow_up, growth.film.steps) == (None, list(range(1, 21)))


def test_the_true_step_from_the_oldest_frame_is_exact():
    scores, growth = scored(model_of(lambda x: x[:, :1].roll(3, 2), 3), rollout(3, 9), waves(12))
    assert max(*scores.rel_l2, growth.one_step, *growth.rel_l2) < 1e-6
    assert scores.first.truth == pytest.approx(waves(12)["targets"][0, 11].tolist(), abs=1e-5)
    assert scores.first.input == pytest.approx(waves(12)["targets"][0, 2].tolist(), abs=1e-5)


def test_each_band_holds_the_error_of_its_own_frequencies():
    def low_pass(inputs):
        return torch.fft.irfft(torch.fft.rfft(inputs.roll(1, 2))[..., :9], POINTS)

    growth = scored(model_of(low_pass), rollout(1, 4), waves(5, frequencies=(2, 20)))[1]
    assert [(each.lowest, each.highest) for each in growth.bands] == [(0, 3), (4, 10), (11, 32)]
    assert [each.error for each in growth.bands] == [pytest.approx(0, abs=1e-5), None, 1]


def test_scores_do_not_depend_on_the_units():
    stored, model = waves(6), model_of(lambda x: x)
    small = stored | {"targets": 1e-6 * stored["targets"]}
    one, other = (scored(model, rollout(1, 5), each)[1] for each in (stored, small))
    assert other.vrmse == pytest.approx(one.vrmse, rel=1e-4)


def test_channels_keep_their_own_scales_from_frame_to_frame():
    frames = waves(5)["targets"]
    both = torch.stack([frames, 1000 * frames[:, :1].expand_as(frames)], 2).flatten(1, 2)
    stored = {"inputs": frames[:, :0], "targets": both}
    scores, growth = scored(model_of(lambda x: x, 1, 2), rollout(1, 4, 2, (1, 1000)), stored)
    errors = 2 * np.sin(np.pi * np.arange(1, 5) / POINTS)
    assert growth.rel_l2 == pytest.approx(errors / np.sqrt(2), rel=1e-4)
    assert scores.channel_rel_l2 == pytest.approx([np.sqrt(np.mean(errors**2)), 0], abs=1e-5)


@pytest.mark.parametrize(("factor", "step"), [(4, 4), (1e30, 1), (math.nan, 1)])
def test_a_blow_up_is_reported_with_its_step_and_all_that_came_before(factor, step):
    objective, found = rollout(1, 8), []
    with pytest.raises(Diverged, match=f"blew up at step {step} of 8"):
        model = model_of(lambda x: factor * x.roll(1, 2))
        evaluate(model, objective, objective.scored_samples(waves(9)), found.append)
    (growth,) = found
    assert (growth.blow_up, growth.rows_blown_up, growth.mean_vrmse) == (step, 3, None)
    assert growth.rel_l2 == pytest.approx([factor**each - 1 for each in range(1, step)], rel=1e-4)
    assert type(growth).model_validate_json(growth.model_dump_json()) == growth


def losses_and_slope(objective, model, rows=3):
    batch = take(
        objective.training_samples(waves(objective.recipe.reach + 1, rows=rows)), slice(None)
    )
    losses = objective.losses(model, batch)
    return losses.detach(), float(torch.autograd.grad(losses.mean(), model.operator.gain)[0])


def test_unrolling_adds_the_steps_losses_and_backpropagates_through_them_all():
    # In place, as a user's model may be.
    model = model_of(lambda x: x.mul_(2).roll(1, 2))
    losses, slope = losses_and_slope(rollout(unroll=3), model)
    assert losses.tolist() == pytest.approx([1 + 3 + 7] * 3, rel=1e-5)
    assert slope == pytest.approx(1 * 2 + 2 * 4 + 3 * 8, rel=1e-5)


def test_pushforward_trains_only_the_step_after_the_models_own():
    torch.manual_seed(0)
    model = model_of(lambda x: 2 * x.roll(1, 2))
    losses, slope = losses_and_slope(rollout(pushforward=2), model, rows=60)
    assert set(losses.round(decimals=3).tolist()) == {1, 3, 7}
    assert slope == pytest.approx(float(losses.mean()) + 1, rel=1e-5)


def test_noise_reaches_the_given_frames_in_training_and_nothing_else():
    torch.manual_seed(0)
    seen, objective = [], rollout(2, 1, noise=0.1)
    model = model_of(lambda x: seen.append(x) or x[:, :1], 2, static=1)
    stored = {"inputs": torch.ones(50, 1, POINTS), "targets": 7 * waves(3, rows=50)["targets"]}
    batch = take(objective.training_samples(stored), slice(None))
    objective.losses(model, batch)
    objective.predictions(model, batch)
    noise = seen[0] - batch["inputs"]
    assert float(noise[:, :2].std()) == pytest.approx(0.7 / math.sqrt(2), rel=0.05)
    assert not noise[:, 2].any() and torch.equal(seen[1], batch["inputs"])


def test_a_field_is_standardised_alike_in_every_frame_so_that_a_skip_connection_holds():
    generator = torch.Generator().manual_seed(0)
    frames = torch.randn(4, 6, 2, POINTS, generator=generator).cumsum(1) + torch.tensor([[5], [-3]])
    stored = {"inputs": torch.rand(4, 1, POINTS), "targets": frames.flatten(1, 2)}
    model, rows = (
        model_of(lambda x: x[:, 2:4], 2, 2, 1, True),
        rollout(2, 1, 2).training_samples(stored),
    )
    model.fit_to(rows)
    inputs = take(rows, slice(None))["inputs"]
    torch.testing.assert_close(model(inputs), inputs[:, 2:4])
    torch.testing.assert_close(model.target_scale.mean, frames.mean((0, 1, 3)))
    torch.testing.assert_close(model.input_scale.mean[4], stored["inputs"].mean())


@pytest.mark.parametrize(("room", "count"), [(windows.FITTED_VALUES, 3 * 36), (0, 3 * 8)])
def test_a_fit_is_given_every_window_or_no_more_than_the_trajectories_hold(
    monkeypatch, room, count
):
    monkeypatch.setattr(windows, "FITTED_VALUES", room)
    model, seen = model_of(None, 4), []
    model.operator.fit_training_rows = lambda *rows: seen.extend(rows)
    model.fit_to(rollout(4, unroll=3).training_samples(waves(40)))
    inputs, targets = seen
    assert (inputs.shape, targets.shape) == ((count, 4, POINTS), (count, 1, POINTS))
    torch.testing.assert_close(inputs[:, -1:].roll(1, 2), targets)
    assert torch.equal(targets[-1, 0], waves(40)["targets"][-1, -1])
