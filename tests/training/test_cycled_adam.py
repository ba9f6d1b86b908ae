"""Under one cycle, a graph's Adam is torch's Adam, in a few kernels for all the weights."""

import copy

import pytest
import torch

from opbench.core.recipe import Recipe
from opbench.training.engine.counter import OperationCounter
from opbench.training.optimisers import Adam, Schedule
from tests.training.recorded_graph import record

STEPS = 30


def weights(count=2):
    torch.manual_seed(0)
    tensors = [torch.randn(3, 4) for _ in range(count)]
    return torch.nn.ParameterList([*tensors, torch.randn(4, 2, dtype=torch.cfloat).T])


def give_gradients(module, step, skipped=()):
    generator = torch.Generator().manual_seed(step)
    for place, weight in enumerate(module):
        drawn = torch.randn(weight.shape, dtype=weight.dtype, generator=generator)
        weight.grad = None if place in skipped else drawn


def recipe_of(name):
    fields = {"learning_rate": 0.1, "weight_decay": 0.1, "schedule": "one-cycle"}
    return Recipe(optimiser=name, epochs=STEPS, **fields)


@pytest.mark.parametrize("skips", [False, True], ids=["every weight", "some are skipped"])
@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_it_follows_torchs_and_resumes_from_an_eager_checkpoint(name, skips):
    recipe, ours = recipe_of(name), weights()
    theirs, schedule = copy.deepcopy(ours), Schedule(recipe, 1)
    kind = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
    plain = kind(theirs, 0.1, weight_decay=0.1)
    cycle = torch.optim.lr_scheduler.OneCycleLR(plain, 0.1, total_steps=STEPS)
    optimiser = Adam(ours, recipe, fused=True, replayed=True)
    for step in range(STEPS):
        if step in (8, 12):
            saved = optimiser.saved()
            optimiser = Adam(ours, recipe, fused=True, replayed=step == 12)
            optimiser.load(*saved)
        optimiser.clear_gradients()
        for module in (ours, theirs):
            give_gradients(module, step, [step % 4] if skips and step < 12 else [])
        optimiser.set_rate(*schedule.at(step, 0))
        for one in (optimiser, plain, cycle):
            one.step()
    for found, wanted in zip(ours, theirs, strict=True):
        torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_its_kernels_do_not_grow_with_the_weights_and_none_waits_for_the_host(name):
    kernels = []
    for count in (2, 40):
        optimiser = Adam(module := weights(count), recipe_of(name), fused=True, replayed=True)
        give_gradients(module, 0)
        record(optimiser.step)
        with OperationCounter() as counter:
            optimiser.step()
        kernels.append(counter.kernels)
    assert kernels[0] == kernels[1] < 30


def test_a_conjugate_gradient_is_clipped():
    module = weights(0)
    optimiser = Adam(module, Recipe(clip=0.5), fused=True)
    module[0].grad = torch.full_like(module[0], 1 + 1j).conj()
    optimiser.step()
    assert float(module[0].grad.norm()) == pytest.approx(0.5)
