"""Persistence, the linear map and the solver under bundles, forcing, lead times and masks."""

from dataclasses import replace

import pytest
import torch

from opbench import Task, Unsupported
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.batches import take
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.suites import SUITES
from opbench.training.model import build_model
from tests.studies import built_in


def model_of(name, task, normalise=False):
    return build_model(built_in(name), task, {}, seed=0, normalise=normalise)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


@pytest.mark.parametrize("mode", [{"bundle": 3}, {"longest_lead": 4}])
def test_persistence_repeats_the_newest_frame_in_every_mode(mode):
    task = Task((8,), 6, 2 * mode.get("bundle", 1), history=2, has_mask=True, **mode)
    inputs = noise(3, 6, 8)
    expected = (inputs[:, 2:4] * (inputs[:, 5:] > 0.5))[:, None].expand(3, 5, 2, 8)
    assert torch.equal(model_of("persistence", task).rollout(inputs, 5), expected)


def test_persistence_repeats_a_masked_input():
    inputs = torch.cat([noise(3, 1, 8), torch.ones(3, 1, 8)], 1)
    assert torch.equal(model_of("persistence", Task((8,), 2, has_mask=True))(inputs), inputs[:, :1])


def test_the_solver_gives_the_same_frames_for_any_bundle():
    task = Task((64,), 2, equation=SUITES["kuramoto"].equation, history=2)
    inputs = 0.1 * noise(2, 2, 64)
    bundled = model_of("solver", replace(task, out_channels=2, bundle=2)).rollout(inputs, 3)
    torch.testing.assert_close(bundled, model_of("solver", task).rollout(inputs, 3))


@pytest.mark.parametrize("name", ["linear", "solver"])
def test_a_control_that_cannot_use_a_lead_time_says_how_to_run_it(name):
    task = Task((64,), 2, equation=SUITES["kuramoto"].equation, history=1, longest_lead=3)
    with pytest.raises(Unsupported, match=f"--set {name}.lead_time=false"):
        model_of(name, task)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(("bundle", "forced"), [(3, 0), (1, 1)])
def test_the_linear_map_finds_a_linear_rollout(periodic, bundle, forced):
    forcing, frames = noise(40, 6, 8), [noise(40, 8)]
    for step in range(5):
        frames.append(0.9 * frames[-1].roll(1, 1) + forced * forcing[:, step])
    stored = {"inputs": forcing[:, : 6 * forced], "targets": torch.stack(frames, 1)}
    protocol = RolloutProtocol(history=1, horizon=5)
    objective = Rollout(Direct(), protocol, Recipe(bundle=bundle), 1, forcing_channels=forced)
    task = Task(
        (8,), 1 + forced, bundle, periodic, history=1, bundle=bundle, forcing_channels=forced
    )
    model = model_of("linear", task)
    model.fit_to(objective.training_samples(take(stored, slice(30))))
    batch = take(objective.scored_samples(stored), slice(30, None))
    predictions = objective.predictions(model, batch)
    torch.testing.assert_close(predictions, batch["targets"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("periodic", [True, False])
def test_the_linear_map_is_not_drawn_to_the_zeros_outside_each_samples_mask(periodic):
    mask = torch.rand(300, 1, 8, generator=torch.Generator().manual_seed(5)) > 0.25
    given = noise(300, 1, 8) * mask
    samples = {"inputs": torch.cat([given, mask], 1), "targets": given.roll(1, 2) * mask}
    model = model_of("linear", Task((8,), 2, periodic=periodic, has_mask=True))
    model.fit_to(take(samples, slice(280)))
    true = samples["targets"][280:]
    # Counting the zeros would shrink it by a quarter.
    assert (model(samples["inputs"][280:]) - true).norm() < 0.02 * true.norm()
