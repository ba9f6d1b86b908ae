"""A rollout's windows, losses, noise and normalisation."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opbench.data import windows
from opbench.data.batches import CPU, Streamed, sample_count, samples_on, take
from opbench.data.dataset import Pairs
from opbench.data.holding import Spilled
from opbench.data.windows import Windows
from tests.objectives.travelling_waves import POINTS, model_of, rollout, waves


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
    samples = Windows(stored(pairs), channels, history, length, starts)
    batch = take(samples, torch.arange(sample_count(samples)).flip(0))
    by_time = pairs.targets.reshape(2, frames, channels, 3, 4)
    for number, (sample, start) in enumerate(reversed(list(np.ndindex(2, starts)))):
        given_, wanted = np.split(by_time[sample, start : start + history + length], [history])
        inputs = np.concatenate([*given_, pairs.inputs[sample]])
        assert np.array_equal(batch["inputs"][number], inputs)
        assert np.array_equal(batch["targets"][number], np.concatenate(wanted))


def losses_and_slope(objective, model, samples=3):
    batch = take(
        objective.training_samples(waves(objective.recipe.reach + 1, samples=samples)), slice(None)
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
    losses, slope = losses_and_slope(rollout(pushforward=2), model, samples=60)
    assert set(losses.round(decimals=3).tolist()) == {1, 3, 7}
    assert slope == pytest.approx(float(losses.mean()) + 1, rel=1e-5)


def test_noise_reaches_the_given_frames_in_training_and_nothing_else():
    torch.manual_seed(0)
    seen, objective = [], rollout(2, 1, noise=0.1)
    model = model_of(lambda x: seen.append(x) or x[:, :1], 2, static=1)
    stored = {"inputs": torch.ones(50, 1, POINTS), "targets": 7 * waves(3, samples=50)["targets"]}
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
    model, samples = (
        model_of(lambda x: x[:, 2:4], 2, 2, 1, True),
        rollout(2, 1, 2).training_samples(stored),
    )
    model.fit_to(samples)
    inputs = take(samples, slice(None))["inputs"]
    torch.testing.assert_close(model(inputs), inputs[:, 2:4])
    torch.testing.assert_close(model.target_scale.mean, frames.mean((0, 1, 3)))
    torch.testing.assert_close(model.input_scale.mean[4], stored["inputs"].mean())


@pytest.mark.parametrize(("room", "count"), [(windows.FITTED_VALUES, 3 * 36), (0, 3 * 8)])
def test_a_fit_is_given_every_window_or_no_more_than_the_trajectories_hold(
    monkeypatch, room, count
):
    monkeypatch.setattr(windows, "FITTED_VALUES", room)
    model, seen = model_of(None, 4), []
    model.operator.fit_training_rows = lambda *samples: seen.extend(samples)
    model.fit_to(rollout(4, unroll=3).training_samples(waves(40)))
    inputs, targets = seen
    assert (inputs.shape, targets.shape) == ((count, 4, POINTS), (count, 1, POINTS))
    torch.testing.assert_close(inputs[:, -1:].roll(1, 2), targets)
    assert torch.equal(targets[-1, 0], waves(40)["targets"][-1, -1])
