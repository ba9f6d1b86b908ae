"""The training loop against a plain one, and the splitting of its batches."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.errors import Diverged, Failure
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.scoring.evaluate import mean_error
from opbench.training.engine import step_plan
from opbench.training.engine.step import Step
from opbench.training.fit import Position, batches_of, first_step, fit
from opbench.training.model import build_model
from opbench.training.optimisers import Schedule
from opbench.training.randomness import random_state
from opbench.training.state.saving import weights_of
from opbench.training.traits import find_traits
from tests.studies import built_in


def rate_at(recipe, epoch):
    return recipe.learning_rate * Schedule(recipe, 50).at(epoch, 7)[0]


def samples_of(count=30, size=32):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(count, 1, size, generator=generator)
    return {"inputs": inputs, "targets": inputs.roll(1, -1) + inputs**2}


def model_of(build, size=32, **options):
    return build_model(build, Task((size,)), options, seed=0, normalise=False)


def size_of(model, samples, batch_size):
    return step_plan.micro_batch_size(model, Direct(), samples, batch_size)


@pytest.fixture
def always_worth_splitting(monkeypatch):
    monkeypatch.setattr(step_plan, "MICRO_BATCH_BYTES", 1)
    monkeypatch.setattr(step_plan, "OVERHEAD", 1e9)


def test_the_rate_halves_every_hundred_epochs_and_shrinks_with_fewer():
    rates = [rate_at(Recipe(), epoch) for epoch in (0, 99, 100, 399, 400, 499)]
    assert rates == [1e-3, 1e-3, 5e-4, 1.25e-4, 6.25e-5, 6.25e-5]
    assert [rate_at(Recipe(epochs=50), epoch) for epoch in (9, 10, 49)] == [1e-3, 5e-4, 6.25e-5]


@pytest.mark.parametrize("engine", ["tuned", "eager"])
@pytest.mark.parametrize("name", ["fno", "fno-modern", "mcno"])
def test_training_equals_a_plain_loop_of_the_standard_recipe(always_worth_splitting, name, engine):
    samples, recipe = samples_of(), Recipe(epochs=5, weight_decay=0.05)
    model, plain = (model_of(built_in(name), width=4) for _ in range(2))
    start = weights_of(model)
    traits = find_traits(model_of(built_in(name), width=4), Direct(), samples, recipe, 30)
    step = first_step(model, Direct(), samples, recipe, engine, traits)
    assert step.step_plan.micro_batch == (5 if engine == "tuned" else None)
    list(fit(step, Position(), seed=3, test_error=partial(mean_error, model, Direct(), samples)))

    adam = torch.optim.Adam(plain.parameters(), lr=1e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.StepLR(adam, step_size=1, gamma=0.5)
    for epoch in range(5):
        for batch in batches_of(step, 3, epoch):
            adam.zero_grad()
            difference = plain(samples["inputs"][batch]) - samples["targets"][batch]
            (difference.norm(dim=-1) / samples["targets"][batch].norm(dim=-1)).sum().backward()
            adam.step()
        schedule.step()
    for key, expected in weights_of(plain).items():
        assert (weights_of(model)[key] - expected).norm() <= 1e-2 * (expected - start[key]).norm()


def test_a_loss_that_is_not_finite_fails_with_its_epoch():
    samples = samples_of()
    samples["inputs"][0] = torch.nan
    step = Step(model_of(lambda task: nn.Conv1d(1, 1, 1)), Direct(), samples, Recipe(), "eager")
    with pytest.raises(Diverged) as caught:
        list(fit(step, Position(), seed=0))
    assert caught.value.failure == Failure(kind="loss_not_finite", step=1, message="nan")


def test_each_epoch_visits_every_sample_once_in_a_new_order():
    step = Step(
        model_of(lambda task: nn.Conv1d(1, 1, 1)), Direct(), samples_of(), Recipe(), "eager"
    )
    first, second, other_seed = (
        torch.cat(batches_of(step, *key)) for key in [(0, 0), (0, 1), (1, 0)]
    )
    assert sorted(first.tolist()) == list(range(30))
    assert len({tuple(order.tolist()) for order in (first, second, other_seed)}) == 3


class BatchMean(nn.Module):
    """Mixes samples behind a gate that starts shut, so only a gradient shows it."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, hidden):
        return hidden + self.gate * hidden.mean(0)


class Counting(nn.Module):
    calls = 0

    def forward(self, hidden):
        self.calls += 1
        return hidden


class StartsFromData(nn.Module):
    scale = None

    def forward(self, hidden):
        self.scale = self.scale or float(hidden.detach().std())
        return hidden / self.scale


@pytest.mark.parametrize(
    ("layer", "size"),
    [
        (nn.Tanh(), 1),
        (nn.GroupNorm(1, 4), 1),
        (nn.BatchNorm1d(4), 20),
        (nn.BatchNorm1d(4, track_running_stats=False), 20),
        (nn.InstanceNorm1d(4, track_running_stats=True), 20),
        (nn.Dropout(0.1), 20),
        (BatchMean(), 20),
        (Counting(), 20),
        (StartsFromData(), 20),
    ],
)
def test_batches_are_split_only_where_that_is_exact_and_trying_leaves_no_trace(
    always_worth_splitting, layer, size
):
    model = model_of(lambda task: nn.Sequential(nn.Conv1d(1, 4, 1), layer, nn.Conv1d(4, 1, 1)))
    before, generators = copy.deepcopy(model.state_dict()), random_state()
    assert size_of(model, samples_of(), 20) == size
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert random_state() == generators


def test_large_activations_are_split_and_large_weights_are_not():
    samples = samples_of(20, 4096)
    assert size_of(model_of(built_in("fno"), 4096), samples, 20) < 10
    assert size_of(model_of(lambda task: nn.Linear(4096, 4096), 4096), samples, 20) == 20
