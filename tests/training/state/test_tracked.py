"""All that a user's loss or optimiser holds is saved, restored and left alone by trial steps."""

import enum
import itertools
from collections import defaultdict
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, Optimizer, lr_scheduler

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.training.checkpoint import LostState, load_checkpoint, save_checkpoint
from opbench.training.engine.step_search import choose_step_plan
from opbench.training.fit import Position, Stopped, first_step, fit
from opbench.training.model import build_model
from opbench.training.probe import probe
from opbench.training.traits import Traits

RECIPE = Recipe(epochs=3, batch_size=2, learning_rate=0.1, schedule="constant")
FIELDS = torch.randn(4, 1, 4, generator=torch.Generator().manual_seed(0))
SAMPLES = {"inputs": FIELDS, "targets": FIELDS.roll(1, 2)}
Phase = enum.Enum("Phase", ["EARLY", "LATE"])
CALLS = 0


def squares(predictions, targets):
    return (predictions - targets).square().mean((1, 2))


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("_step", torch.zeros(()))
        self.phase, self.device = Phase.EARLY, None

    def forward(self, predictions, targets):
        self._step += 1
        weight = self._step * (3 if self.phase is Phase.LATE else 1)
        self.phase, self.device = Phase.LATE, targets.device
        return squares(predictions, targets) * weight


def with_global():
    global CALLS
    CALLS = 0

    def loss(predictions, targets):
        global CALLS
        CALLS += 1
        return squares(predictions, targets) * CALLS

    return loss


def with_closure():
    calls = 0

    def loss(predictions, targets):
        nonlocal calls
        calls += 1
        return squares(predictions, targets) * calls

    return loss


class Warm(Adam):
    def __init__(self, parameters, lr):
        super().__init__(parameters, lr)
        self._step = 0

    def step(self):
        self._step += 1
        self.param_groups[0]["lr"] = 0.01 * self._step
        super().step()


class Scheduled(SGD):
    def __init__(self, parameters, lr):
        super().__init__(parameters, lr, momentum=0.9)
        self.scheduler = lr_scheduler.StepLR(self, 2, 0.5)

    def step(self):
        super().step()
        self.scheduler.step()


class Lookahead(Optimizer):
    def __init__(self, parameters, lr):
        self.inner, self.count = Adam(parameters, lr), 0
        self.param_groups, self.state = self.inner.param_groups, defaultdict(dict)

    def step(self):
        self.inner.step()
        self.count += 1
        for weight in self.param_groups[0]["params"] if self.count % 2 else ():
            slow = self.state[id(weight)].setdefault("slow", weight.detach().clone())
            weight.data.copy_(slow.lerp_(weight.detach(), 0.5))


class OnCopies(Adam):
    def __init__(self, module, lr):
        self.module = module
        super().__init__([one.detach().double() for one in module.parameters()], lr)

    def step(self):
        pairs = list(zip(self.module.parameters(), self.param_groups[0]["params"], strict=True))
        for weight, copy in pairs:
            copy.grad = weight.grad.double()
        super().step()
        for weight, copy in pairs:
            weight.data.copy_(copy)


def made(loss=None, make=None, traits=None):
    model = build_model(lambda task: nn.Linear(4, 4), Task((4,)), {}, seed=0, normalise=False)
    if loss:
        model.hold_loss(loss := loss())
    objective = Direct(loss=loss or "mse")
    return first_step(model, objective, SAMPLES, RECIPE, "tuned", traits or Traits(), make)


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize(
    ("loss", "make"),
    [(loss, None) for loss in (Buffered, with_global, with_closure)]
    + [(None, make) for make in (Warm, Scheduled, Lookahead, OnCopies)],
)
def test_stopping_after_every_step_changes_no_bit(tmp_path, loss, make):
    list(fit(straight := made(loss, make), whole := Position(), seed=0))
    path = tmp_path / "checkpoint"
    for number in itertools.count():
        step = made(loss, make)
        position = load_checkpoint(path, step) if number else Position()
        try:
            save = partial(save_checkpoint, path, step, position)
            list(fit(step, position, seed=0, save=save, deadline=0))
            break
        except Stopped:
            pass
    assert (number, position.train_curve) == (5, whole.train_curve)
    assert torch.equal(step.model.operator.weight, straight.model.operator.weight)


def test_trial_steps_do_not_advance_the_loss():
    step = made(Buffered, traits=Traits(makes_layers=True))
    choose_step_plan(step, Traits(), 1000, None)
    loss = step.model.held_loss.value
    assert (loss._step, loss.phase) == (0, Phase.EARLY)
    list(fit(step, Position(), seed=0))
    assert loss._step == 6
    assert list(step.model.state_dict()) == ["operator.weight", "operator.bias"]


class Counted(SGD):
    def __init__(self, parameters, lr):
        super().__init__(parameters, lr)
        self.count = itertools.count()


class MakesAFunction(SGD):
    def step(self):
        self.rule = lambda: 1


@pytest.mark.parametrize(
    ("loss", "make", "facts"),
    [
        (lambda: squares, Adam, ("", False, False)),
        (with_closure, Warm, ("", True, True)),
        (None, Counted, ("optimiser.count", False, False)),
        (None, MakesAFunction, ("optimiser.rule", False, True)),
    ],
)
def test_the_probe_tells_what_advances_and_what_cannot_be_saved(loss, make, facts):
    step = made(loss)
    found = probe(step.model, step.objective, SAMPLES, RECIPE, make)
    assert (found.unsavable, found.loss_advances, found.optimiser_advances) == facts


class Parting(SGD):
    def __init__(self, parameters, lr):
        super().__init__(parameters, lr)
        self.fast = self.slow = torch.zeros(())

    def step(self):
        self.fast, self.slow = self.fast + 2, self.slow + 1


def test_a_state_that_does_not_come_back_is_not_resumed_from(tmp_path):
    (step := made(make=Parting))(torch.arange(2))
    save_checkpoint(tmp_path / "checkpoint", step, Position())
    with pytest.raises(LostState):
        load_checkpoint(tmp_path / "checkpoint", step := made(make=Parting))
    assert step.optimiser.inner.fast == 0
