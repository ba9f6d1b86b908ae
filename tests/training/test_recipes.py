"""Each part of the recipe against a plain loop of torch's own optimisers and schedules."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from opbench import Task
from opbench.config.names import registered
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.training.checkpoint import load_checkpoint, save_checkpoint
from opbench.training.engine.cuda_graphs import GraphStep
from opbench.training.engine.step import Step
from opbench.training.fit import Position, Stopped, batches_of, first_step, fit
from opbench.training.model import build_model
from opbench.training.traits import Traits
from tests.studies import built_in
from tests.training.recorded_graph import record

INPUTS = torch.randn(10, 1, 32, generator=torch.Generator().manual_seed(0))
SAMPLES = {"inputs": INPUTS, "targets": INPUTS.roll(1, -1) + INPUTS**2}
# Three batches, the last one short, in each of five epochs.
BASE, STEPS = {"epochs": 5, "batch_size": 4, "learning_rate": 0.01, "weight_decay": 0.1}, 15


def small(name="fno", **options):
    options = options or {"width": 4, "modes": 4, "head_width": 4}
    return build_model(built_in(name), Task((32,)), options, seed=0, normalise=False)


def relative(predictions, targets):
    return ((predictions - targets).norm(dim=(1, 2)) / targets.norm(dim=(1, 2))).sum()


def sobolev(predictions, targets):
    def with_slopes(fields):
        return torch.cat([fields, 32 * (fields.roll(-1, -1) - fields)], 1)

    return relative(with_slopes(predictions), with_slopes(targets))


def warm_then_cosine(optimiser):
    rise = lr_scheduler.LinearLR(optimiser, 1 / 3, total_iters=2)
    fall = lr_scheduler.CosineAnnealingLR(optimiser, STEPS - 3)
    return lr_scheduler.SequentialLR(optimiser, [rise, fall], [3])


CASES = {
    "adamw": ({"optimiser": "adamw"}, {"make": torch.optim.AdamW}),
    "constant": ({"schedule": "constant"}, {"schedule": lambda o: lr_scheduler.ConstantLR(o, 1)}),
    "cosine": (
        {"schedule": "cosine"},
        {"schedule": lambda o: lr_scheduler.CosineAnnealingLR(o, STEPS)},
    ),
    "warm cosine": ({"schedule": "cosine", "warmup": 0.2}, {"schedule": warm_then_cosine}),
    "warm constant": (
        {"schedule": "constant", "warmup": 0.4},
        {"schedule": lambda o: lr_scheduler.LinearLR(o, 1 / 6, total_iters=5)},
    ),
    "one-cycle": (
        {"schedule": "one-cycle"},
        {"schedule": lambda o: lr_scheduler.OneCycleLR(o, 0.01, STEPS)},
    ),
    "late peak": (
        {"schedule": "one-cycle", "warmup": 0.6},
        {"schedule": lambda o: lr_scheduler.OneCycleLR(o, 0.01, STEPS, pct_start=0.6)},
    ),
    "clip": ({"clip": 0.1}, {"clip": 0.1}),
    "mse": ({"loss": "mse"}, {"loss": nn.functional.mse_loss}),
    "rel_h1": ({"loss": "rel_h1"}, {"loss": sobolev}),
}


def plain_loop(model, step, make=torch.optim.Adam, schedule=None, clip=None, loss=relative):
    optimiser = make(model.parameters(), lr=0.01, weight_decay=0.1)
    scheduler = (schedule or (lambda o: lr_scheduler.StepLR(o, 3, 0.5)))(optimiser)
    for epoch in range(5):
        for batch in batches_of(step, 0, epoch):
            optimiser.zero_grad()
            loss(model(SAMPLES["inputs"][batch]), SAMPLES["targets"][batch]).backward()
            if clip:
                nn.utils.clip_grad_norm_(model.parameters(), clip)
            optimiser.step()
            scheduler.step()
    return model


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def assert_trains_as(step, **plain):
    start, expected = flat(step.model), flat(plain_loop(copy.deepcopy(step.model), step, **plain))
    list(fit(step, Position(), seed=0))
    assert (flat(step.model) - expected).norm() < 1e-4 * (expected - start).norm()


@pytest.mark.parametrize("engine", ["tuned", "eager", "graph"])
@pytest.mark.parametrize("case", CASES)
def test_a_recipe_trains_as_a_plain_loop_does(case, engine):
    fields, plain = CASES[case]
    recipe = Recipe(**BASE, **fields)
    objective = Direct(loss=recipe.loss)
    if engine == "graph":
        step = GraphStep(small(), objective, SAMPLES, recipe, record)
    else:
        step = Step(
            small(), objective, SAMPLES, recipe, engine, micro_batch=3 * (engine == "tuned")
        )
    assert_trains_as(step, **plain)
    # On a CPU, torch's Adam reads a momentum that is a tensor back, so only a GPU captures that.
    assert step.engine == engine or recipe.schedule == "one-cycle"


def grouped(model, learning_rate):
    first, *rest = model.parameters()
    groups = [{"params": [first], "lr": learning_rate / 10}, {"params": rest}]
    return torch.optim.SGD(groups, learning_rate, momentum=0.5)


def test_a_users_optimiser_and_loss_train_as_in_a_plain_loop():
    def loss(predictions, targets, inputs):
        return (predictions - targets - inputs).abs().mean()

    model = small()
    step = first_step(model, Direct(loss=loss), SAMPLES, Recipe(**BASE), "tuned", Traits(), grouped)
    twin = copy.deepcopy(model)
    inputs = {}
    twin.register_forward_pre_hook(lambda _, given: inputs.update(now=given[0]))
    plain_loop(
        twin,
        step,
        make=lambda *_, **__: grouped(twin, 0.01),
        loss=lambda p, t: loss(p, t, inputs["now"]),
    )
    list(fit(step, Position(), seed=0))
    torch.testing.assert_close(flat(model), flat(twin))


class Penalised(nn.Conv1d):
    def extra_loss(self):
        return 3 * self.weight.square().sum()


@pytest.mark.parametrize(("name", "loss"), [("rel_l2", relative), ("mse", nn.functional.mse_loss)])
def test_a_models_own_term_is_added_once_to_the_batch(name, loss):
    model = build_model(
        lambda task: Penalised(1, 1, 3, padding=1), Task((32,)), {}, seed=0, normalise=False
    )
    step, twin = (
        Step(model, Direct(loss=name), SAMPLES, Recipe(**BASE), "tuned"),
        copy.deepcopy(model),
    )
    assert not step.objective.is_additive(model)
    plain_loop(twin, step, loss=lambda p, t: loss(p, t) + twin.operator.extra_loss())
    list(fit(step, Position(), seed=0))
    torch.testing.assert_close(flat(model), flat(twin))


class Counting(torch.optim.RMSprop):
    """It keeps a count outside its `state_dict`."""

    calls = 0

    def step(self):
        self.calls += 1
        if self.calls % 3:
            super().step()


@pytest.mark.parametrize(
    ("fields", "make"),
    [
        ({"optimiser": "adamw", "schedule": "one-cycle", "clip": 0.1}, None),
        ({"schedule": "cosine", "warmup": 0.5, "precision": "bfloat16"}, None),
        ({"schedule": "one-cycle"}, grouped),
        ({}, Counting),
    ],
)
def test_stopping_after_every_step_changes_no_bit(tmp_path, fields, make):
    def fresh():
        return first_step(
            small(), Direct(), SAMPLES, Recipe(**BASE, **fields), "tuned", Traits(), make
        )

    list(fit(straight := fresh(), whole := Position(), seed=0))
    path, stops = tmp_path / "checkpoint", 0
    while True:
        step = fresh()
        position = load_checkpoint(path, step) if stops else Position()
        try:
            save = partial(save_checkpoint, path, step, position)
            list(fit(step, position, seed=0, save=save, deadline=0))
            break
        except Stopped:
            stops += 1
    assert (stops, position.train_curve) == (STEPS - 1, whole.train_curve)
    assert torch.equal(flat(step.model), flat(straight.model))


@pytest.mark.parametrize("name", sorted(set(registered()) - {"linear", "persistence", "solver"}))
def test_every_operator_takes_bfloat16_and_keeps_its_gradients(name):
    found = []
    for precision in ("float32", "bfloat16"):
        model = build_model(built_in(name), Task((32,)), {}, seed=0, normalise=False)
        Step(model, Direct(), SAMPLES, Recipe(precision=precision), "tuned").compute_gradients(
            torch.arange(4)
        )
        found.append(torch.cat([weight.grad.flatten() for weight in model.trainable]))
    assert 0 < (found[0] - found[1]).norm() < 0.3 * found[0].norm()
