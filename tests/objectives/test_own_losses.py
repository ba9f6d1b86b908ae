"""A model's own `training_loss`, what a user's loss may ask for, and the examples of both."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.data.batches import take
from opbench.objectives.direct import Direct
from opbench.objectives.losses import made_for
from opbench.scoring.evaluate import mean_error
from opbench.training.engine.meta_device import obstacles_to_capture
from opbench.training.engine.step import Step
from opbench.training.model import Model, build_model
from tests.objectives.travelling_waves import POINTS, rollout, waves
from tests.studies import CHECKOUT, built_in

RANDOM = torch.Generator().manual_seed(0)
SAMPLES = {name: 9 + 3 * torch.randn(6, 1, 8, generator=RANDOM) for name in ("inputs", "targets")}


class Quartic(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.calls = nn.Parameter(torch.tensor(0.5)), 0

    def forward(self, inputs):
        return self.gain * inputs

    def training_loss(self, inputs, targets):
        self.calls += 1
        return ((self(inputs) - targets) ** 4).mean((1, 2))


def example(name):
    return built_in(str(CHECKOUT / "examples" / name))


@pytest.mark.parametrize("micro_batch", [None, 4])
def test_training_loss_replaces_the_recipes_in_the_operators_own_units(micro_batch):
    model = Model(Quartic(), Task((8,)), normalise=True)
    model.fit_to(SAMPLES)
    recipe = Recipe(batch_size=6, micro_batch=micro_batch)
    Step(model, Direct(), SAMPLES, recipe, "eager").compute_gradients(torch.arange(6))
    inputs, targets = ((one - one.mean()) / one.std(False) for one in SAMPLES.values())
    slope = (4 * (0.5 * inputs - targets) ** 3 * inputs).mean((1, 2)).sum()
    torch.testing.assert_close(model.operator.gain.grad, slope)
    assert model.operator.calls == (2 if micro_batch else 1)


def test_scoring_never_calls_training_loss():
    model = Model(Quartic(), Task((8,)), normalise=False)
    model.operator.training_loss = lambda inputs, targets: pytest.fail("it saw scored samples")
    misses = (0.5 * SAMPLES["inputs"] - SAMPLES["targets"]).norm(dim=2)
    expected = float((misses / SAMPLES["targets"].norm(dim=2)).mean())
    assert mean_error(model, Direct(), SAMPLES) == pytest.approx(expected)


def test_an_unrolled_training_loss_goes_on_from_the_models_own_frame():
    model, objective = Model(Quartic(), Task((POINTS,), history=1), False), rollout(unroll=2)
    losses = objective.losses(model, take(objective.training_samples(waves(3)), slice(None)))
    first, second, third = waves(3)["targets"].unbind(1)
    gain = model.operator.gain
    expected = ((gain * first - second) ** 4 + (gain**2 * first - third) ** 4).mean(1)
    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), gain) for x in (losses, expected)))


def test_one_number_for_the_batch_is_refused_with_the_way_out():
    model = Model(Quartic(), Task((8,)), normalise=False)
    model.operator.training_loss = nn.functional.mse_loss
    with pytest.raises(ValueError, match=r"returned \(\), .* each sample, \(6,\)"):
        Direct().losses(model, SAMPLES)


@pytest.mark.parametrize("other", [0.5, torch.ones(3), nn.MSELoss()])
def test_a_total_or_a_criterion_called_training_loss_is_no_training_step(other):
    model = Model(nn.Identity(), Task((8,)), normalise=False)
    expected = Direct().losses(model, SAMPLES)
    model.operator.training_loss = other
    assert torch.equal(Direct().losses(model, SAMPLES), expected)


def test_a_loss_that_is_a_class_may_be_made_for_the_task():
    @dataclass
    class Asks:
        task: Task

    @dataclass
    class Older:
        task: str = "regression"

    task = Task((8,))
    assert (made_for(task, Asks).task, made_for(task, Older).task) == (task, "regression")


def test_a_loss_gets_what_it_names_and_keeps_its_own_defaults():
    task, seen = Task((8,), lengths=(4.0,), time_step=0.1), {}
    model = Model(Quartic().requires_grad_(False), task, normalise=False)
    model.operator.training_loss = None

    def named(predictions, targets, points, mask, task):
        seen.update(points=points, mask=mask, task=task)
        return predictions.sum()

    def older(predictions, targets, mask=None, points=3, task="plain"):
        seen.update(defaults=(mask, points, task))
        return predictions.sum()

    for loss in named, older:
        Direct(loss=loss).losses(model, SAMPLES)
    assert torch.equal(seen["points"], (torch.arange(8) / 2).expand(6, 1, 8))
    assert seen["mask"].all() and seen["mask"].shape == (6, 1, 8)
    assert (seen["task"].spacing, seen["task"].time_step) == ((0.5,), 0.1)
    assert seen["defaults"] == (None, 3, "plain")


def test_the_darcy_example_gives_pinos_residual(shared):
    scope = example("darcy_residual.py:loss").__globals__
    with np.load(shared / "reference/metrics.npz") as golden:
        a, u, side, loss = (
            torch.tensor(golden[f"pino_darcy_{key}"]).double() for key in ("a", "u", "lhs", "loss")
        )
    task = Task((9, 9), periodic=False, parameters={"forcing": 1.0})
    torch.testing.assert_close(scope["left_side"](a, u, task.spacing), side)
    model = Model(nn.Identity(), task, normalise=False)
    model.forward = lambda inputs: u[:, None]
    batch = {"inputs": a[:, None], "targets": u[:, None]}
    torch.testing.assert_close(Direct(loss=scope["loss"]).losses(model, batch).mean(), loss)


def test_the_darcy_examples_residual_vanishes_on_an_exact_solution_on_a_rectangle():
    task = Task((9, 7), periodic=False, lengths=(2.0, 3.0), parameters={"forcing": 8.0})
    x, y = torch.meshgrid(torch.linspace(0, 2, 9), torch.linspace(0, 3, 7), indexing="ij")
    u = (x * (2 - x) + y * (3 - y))[None, None]
    loss = example("darcy_residual.py:loss")
    assert float(loss(u, u, torch.full_like(u, 2), task)) < 1e-5
    assert float(loss(u, u, torch.full_like(u, 1), task)) == pytest.approx(0.5)


def test_the_refiner_learns_a_wave_samples_and_can_be_captured():
    task, objective, stored = Task((POINTS,), history=1), rollout(1, 3), waves(4, (4,), samples=4)
    samples, recipe = objective.training_samples(stored), Recipe(learning_rate=0.01)

    def built():
        model = build_model(example("refiner.py:build"), task, {"width": 8}, seed=0, normalise=True)
        model.fit_to(samples)
        return model

    model = built()
    step = Step(model, objective, samples, recipe, "eager")
    for _ in range(150):
        step(torch.arange(12))
    first, later = stored["targets"].tensor_split([1], 1)
    error = mean_error(model, objective, objective.scored_samples(stored))
    assert error < 0.5 * float((first - later).norm() / later.norm())
    assert not torch.equal(model(first), model(first))
    assert not obstacles_to_capture(built(), objective, stored, recipe)
