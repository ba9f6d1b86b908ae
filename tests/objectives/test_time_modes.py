"""Bundles, forcing, lead times and padded trajectories, each against a plain loop."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from opbench import InputError, Task
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.batches import CPU, Streamed, prefetched, sample_count, samples_on, take
from opbench.data.dataset import Pairs
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.training.engine.meta_device import obstacles_to_capture
from opbench.training.model import build_model
from tests.objectives.test_rollout import spilled

SAMPLES, CHANNELS, POINTS = 3, 2, 5


class Problem:
    """Random trajectories with one static field, and a small model on them."""

    def __init__(self, history, horizon, forcing=0, frames=None, counts=(), **recipe):
        self.history, self.recipe = history, Recipe(**recipe)
        frames, random = frames or history + horizon, torch.Generator().manual_seed(0)
        self.u, self.f, self.static = (
            torch.randn(SAMPLES, *shape, POINTS, generator=random)
            for shape in ((frames, CHANNELS), (frames, forcing), (1,))
        )
        self.longest = frames - history if self.recipe.lead_time else 0
        self.objective = Rollout(
            Direct(),
            RolloutProtocol(history=history, horizon=horizon),
            self.recipe,
            CHANNELS,
            forcing_channels=forcing,
            longest_lead=self.longest,
            frame_counts=counts,
        )
        self.task = Task(
            (POINTS,),
            history * (CHANNELS + forcing) + self.recipe.lead_time + 1,
            CHANNELS * self.recipe.bundle,
            history=history,
            bundle=self.recipe.bundle,
            forcing_channels=forcing,
            longest_lead=self.longest,
        )
        self.model = self.built(normalise=False)

    def built(self, normalise):
        def build(task):
            return nn.Sequential(nn.Conv1d(task.in_channels, task.out_channels, 1), nn.Tanh())

        return build_model(build, self.task, {}, seed=0, normalise=normalise)

    @property
    def pairs(self):
        inputs = torch.cat([self.f.flatten(1, 2), self.static], 1)
        return Pairs(inputs.numpy(), self.u.flatten(1, 2).numpy())

    def batch(self, cut):
        return take(getattr(self.objective, cut)(samples_on(self.pairs)), slice(None))

    def inputs(self, sample, frames, end, lead=1):
        """A call's inputs, where the newest of `frames` is the one before the frame `end`."""
        lead_time = [torch.full((1, POINTS), lead / self.longest)] if self.longest else []
        forcing = self.f[sample, end - self.history : end]
        return torch.cat([*frames[-self.history :], *forcing, *lead_time, self.static[sample]])

    def call(self, *arguments):
        return list(self.model.operator(self.inputs(*arguments)[None])[0].split(CHANNELS))

    def loss_from(self, sample, start, pushed=0):
        """The loss of the window that starts at this frame."""
        end, size, loss = start + self.history, self.recipe.bundle, 0
        frames = list(self.u[sample, start:end])
        for number in range(pushed + self.recipe.unroll):
            new, true = self.call(sample, frames, end), self.u[sample, end : end + size]
            if number < pushed:
                new = [frame.detach() for frame in new]
            else:
                loss = loss + (torch.stack(new) - true).norm() / true.norm()
            frames, end = frames + new, end + size
        return loss

    def gradient(self, losses):
        return torch.autograd.grad(losses.sum(), self.model.operator[0].weight)[0]


@given(st.integers(1, 3), st.integers(1, 7), st.integers(1, 5), st.integers(0, 2))
def test_any_bundle_predicts_the_horizons_frames_with_the_given_frames_forcing(
    history, horizon, bundle, forcing
):
    problem = Problem(history, horizon, forcing, bundle=bundle)
    batch = problem.batch("scored_samples")
    assert torch.equal(batch["targets"], problem.u[:, history:].flatten(1, 2))
    predictions = problem.objective.predictions(problem.model, batch)
    for sample in range(SAMPLES):
        frames = list(problem.u[sample, :history])
        while len(frames) < history + horizon:
            frames += problem.call(sample, frames, len(frames))
        expected = torch.cat(frames[history : history + horizon])
        torch.testing.assert_close(predictions[sample], expected)
    later = problem.f[:, history:] if forcing else None
    loaded = problem.model.rollout(batch["inputs"], horizon, forcing=later)
    assert torch.equal(loaded.flatten(1, 2), predictions)
    assert problem.objective.infer(problem.model, batch["inputs"]).shape == loaded.shape


@given(
    st.integers(1, 3), st.integers(1, 3), st.integers(1, 2), st.integers(0, 2), st.integers(0, 1)
)
def test_bundles_train_with_unrolling_pushforward_and_forcing(
    history, bundle, unroll, pushforward, forcing
):
    recipe = {"bundle": bundle, "unroll": unroll, "pushforward": pushforward}
    problem = Problem(history, 1, forcing, history + (unroll + pushforward) * bundle + 1, **recipe)
    torch.manual_seed(1)
    pushed = torch.randint(pushforward + 1, (SAMPLES, 2)).tolist()
    torch.manual_seed(1)
    losses = problem.objective.losses(problem.model, problem.batch("training_samples"))
    windows = itertools.product(range(SAMPLES), range(2))
    expected = torch.stack([problem.loss_from(at, t, pushed[at][t]) for at, t in windows])
    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(problem.gradient(losses), problem.gradient(expected))


def test_a_rollout_says_which_forcing_it_lacks_or_does_not_take():
    forced, free = Problem(1, 4, forcing=1), Problem(1, 4)
    inputs = forced.batch("scored_samples")["inputs"]
    for forcing in None, forced.f[:, :2], forced.f[:, :, 0]:
        with pytest.raises(InputError, match=r"at least \(3, 3, 1, 5\)"):
            forced.model.rollout(inputs, 4, forcing=forcing)
    with pytest.raises(InputError, match="without a forcing"):
        free.model.rollout(free.batch("scored_samples")["inputs"], 4, forcing=forced.f)
    with pytest.raises(InputError, match="1 or more"):
        forced.model.rollout(inputs, 0)


@pytest.mark.parametrize("store", [samples_on, spilled, lambda pairs: Streamed(pairs, CPU)])
@pytest.mark.parametrize("counts", [(), (7, 2, 5)])
@pytest.mark.parametrize("mode", [{"lead_time": True}, {"forcing": 2, "bundle": 2}])
def test_an_epoch_has_each_pair_or_window_once_and_no_padded_frame(store, counts, mode):
    problem = Problem(2, 3, frames=7, counts=counts, **mode)
    samples, expected = problem.objective.training_samples(store(problem.pairs)), []
    size = problem.recipe.bundle
    for sample, count in enumerate(counts or (7,) * SAMPLES):
        for end, target in itertools.combinations_with_replacement(range(2, count - size + 1), 2):
            if problem.longest or end == target:
                inputs = problem.inputs(sample, problem.u[sample, :end], end, target - end + 1)
                later = (one[sample, target : target + size] for one in (problem.u, problem.f))
                expected.append(torch.cat([inputs.flatten(), *map(torch.flatten, later)]).tolist())
    (numbers,) = prefetched(samples, [torch.arange(sample_count(samples))])
    found = torch.cat(list(take(samples, numbers).values()), 1).flatten(1)
    np.testing.assert_allclose(sorted(found.tolist()), sorted(expected), rtol=1e-6)


@pytest.mark.parametrize(("history", "trained"), [(1, 5), (2, 5), (2, 2)])
def test_a_lead_time_is_scored_directly_and_in_steps(history, trained):
    problem = Problem(history, 5, lead_time=True)
    # The scored trajectories may be longer than those that were trained on.
    problem.longest, problem.task = trained, replace(problem.task, longest_lead=trained)
    problem.model = problem.built(normalise=False)
    problem.objective = direct = replace(problem.objective, longest_lead=trained)
    batch = problem.batch("scored_samples")
    for objective, stride in (direct, trained), (direct.in_steps(), 1):
        frames = list(problem.u[1, :history])
        for step in range(5):
            known = history + step // stride * stride
            frames += problem.call(1, frames[:known], known, step % stride + 1)
        predictions = objective.predictions(problem.model, batch)
        torch.testing.assert_close(predictions[1], torch.cat(frames[history:]))
        loaded = problem.model.rollout(batch["inputs"], 5, in_steps=stride == 1)
        assert torch.equal(loaded.flatten(1, 2), predictions)
    assert Problem(1, 2).objective.in_steps() is None


def test_a_training_pair_is_predicted_at_its_own_lead_time():
    problem = Problem(1, 4, lead_time=True)
    batch = problem.batch("training_samples")
    expected = problem.model.operator(batch["inputs"])
    assert torch.equal(problem.objective.predictions(problem.model, batch), expected)
    misses = (expected - batch["targets"]).norm(dim=(1, 2)) / batch["targets"].norm(dim=(1, 2))
    torch.testing.assert_close(problem.objective.losses(problem.model, batch), misses)


def test_frames_and_forcing_are_scaled_alike_at_every_time_and_without_padding():
    problem = Problem(2, 3, forcing=1, frames=6, counts=(6, 4, 5), bundle=2)
    model = problem.built(normalise=True)
    model.fit_to(problem.objective.training_samples(samples_on(problem.pairs)))
    u, f = (torch.cat([one[0], one[1, :4], one[2, :5]]) for one in (problem.u, problem.f))
    fields = torch.cat([u, u, f, f], 1)
    torch.testing.assert_close(model.input_scale.mean[:6], fields.mean((0, 2)))
    torch.testing.assert_close(model.target_scale.deviation, fields.std((0, 2), False)[:4])


def test_the_lead_time_is_not_standardised_and_a_fit_gets_the_pairs():
    problem, seen = Problem(1, 4, lead_time=True), []
    model = problem.built(normalise=True)
    model.operator.fit_training_rows = lambda inputs, targets: seen.append(inputs)
    model.fit_to(problem.objective.training_samples(samples_on(problem.pairs)))
    leads = 4 * seen[0][:10, problem.task.lead_channel, 0]
    assert sorted(leads.tolist()) == [1, 1, 1, 1, 2, 2, 2, 3, 3, 4]


@pytest.mark.parametrize(
    "mode",
    [
        {"lead_time": True, "counts": (7, 4, 6)},
        {"forcing": 1, "bundle": 2, "pushforward": 1, "loss": "rel_h1"},
    ],
)
def test_a_masked_step_in_any_mode_reads_nothing_on_the_host(mode):
    problem = Problem(2, 3, frames=7, noise=0.1, **mode)
    problem.task = task = replace(problem.task, has_mask=True)
    direct = Direct(loss=problem.recipe.loss, mask_channel=task.mask_channel)
    objective, stored = replace(problem.objective, direct=direct), samples_on(problem.pairs)
    assert not obstacles_to_capture(problem.built(True), objective, stored, problem.recipe)
