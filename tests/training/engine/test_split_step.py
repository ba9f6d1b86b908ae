"""Ranks on loopback train as one process does. Each case forks its own, from one worker."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.errors import Failed
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.batches import samples_on
from opbench.data.dataset import Pairs
from opbench.data.holding import Ragged, Spilled
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.processes.job import Job
from opbench.processes.workers import Worker
from opbench.training.fit import Position, batches_of, first_step, fit
from opbench.training.model import build_model
from opbench.training.ranks import LOOPBACK, Ranks, loopback_listener
from opbench.training.selection import Validation
from opbench.training.traits import Traits

# Batches of 5, 5 and 1: three ranks get 2, 2 and 1 samples, and then 1, 0 and 0.
RECIPE = {"epochs": 2, "batch_size": 5, "learning_rate": 0.02, "clip": 0.5, "weight_decay": 0.1}
SAMPLES = 11


class Net(nn.Module):
    """It has complex weights in two layouts, weights that are never used, and a step counter."""

    def __init__(self, task, norm=None, extra=None, counts=False, dropout=0.0):
        super().__init__()
        self.lift = nn.Conv1d(task.in_channels, 3, 1, bias=False)
        self.head = nn.Conv1d(3, task.out_channels, 1)
        self.norm, self.drop = norm(3) if norm else nn.Identity(), nn.Dropout(dropout)
        self.phase = nn.Parameter(torch.randn(3, 3, dtype=torch.cfloat))
        self.turned = nn.Parameter(torch.randn(3, 3, dtype=torch.cfloat).T)
        self.unused = nn.Parameter(torch.ones(2))
        self.counts, self.steps = counts, 0
        self.extra_loss = extra and (lambda: extra(self))

    def forward(self, inputs):
        self.steps += self.counts and self.training
        modes = torch.fft.rfft(self.lift(inputs))[..., :3] * self.phase * self.turned
        hidden = self.norm(torch.fft.irfft(modes, inputs.shape[-1]))
        self.outputs = self.head(self.drop(torch.tanh(hidden))) * (1 + self.steps / 10)
        return self.outputs


class Sometimes(Net):
    """Only one sample, whose first value is large, uses a weight."""

    def forward(self, inputs):
        outputs = [one * self.unused[0] if one[0, 0] > 4 else one for one in inputs]
        return super().forward(torch.stack(outputs))


class OwnLoss(Net):
    def training_loss(self, inputs, targets):
        return (self(inputs) - targets).abs().flatten(1).mean(1)


class Conjugate(Net):
    """Its weight's gradient is a conjugate that torch has yet to work out."""

    def __init__(self, task):
        super().__init__(task)
        self.last = nn.Parameter(torch.ones(3, dtype=torch.cfloat))

    def forward(self, inputs):
        modes = torch.fft.rfft(super().forward(inputs))[..., :3]
        return torch.fft.irfft(modes * self.last.conj(), inputs.shape[-1])


class Unseeded(Net):
    def __init__(self, task):
        super().__init__(task)
        self.shift = torch.tensor(np.random.default_rng().random(1), dtype=torch.float32)

    def forward(self, inputs):
        return super().forward(inputs + self.shift)


def batch_norm_of_errors(predictions, targets):
    """It is no sum over the samples."""
    return (predictions - targets).norm() / targets.norm()


def lbfgs(parameters):
    return torch.optim.LBFGS(parameters, lr=0.05, max_iter=3)


def cooling(model):
    """An optimiser that changes more of the model than its weights."""
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    optimiser.register_step_post_hook(lambda *_: setattr(model, "steps", model.steps + 1))
    return optimiser


@dataclass(frozen=True)
class Case:
    build: type = Net
    options: dict = field(default_factory=dict)
    recipe: dict = field(default_factory=dict)
    loss: object = "rel_l2"
    make: object = None
    held: str = "memory"
    ranks: int = 3

    def trained(self, meet=None):
        """The leader's outcome, or that of one process. The other ranks never return."""
        ranks, recipe = meet and meet(), Recipe(**RECIPE | self.recipe)
        task, objective = Task((8,)), Direct(loss=self.loss)
        if self.held == "trajectories":
            task = Task((8,), 1, recipe.bundle, history=1, bundle=recipe.bundle)
            objective = Rollout(objective, RolloutProtocol(history=1, horizon=4), recipe, 1)
        samples = objective.training_samples(samples_on(self.pairs()))
        model = build_model(self.build, task, self.options, seed=0, normalise=False)
        step = first_step(
            model, objective, samples, recipe, "tuned", Traits(), self.make, None, ranks
        )
        if ranks and not ranks.leads:
            step.follow(0, partial(batches_of, step, 0))
        validation = Validation(iter([2, 1, 3, 4]).__next__) if recipe.validates else None
        list(fit(step, position := Position(), seed=0, validation=validation))
        weights = {name: value.numpy() for name, value in model.state_dict().items()}
        return weights, position, step.ranks

    def pairs(self):
        values = np.random.default_rng(0).standard_normal((2, SAMPLES, 5, 8), np.float32)
        values[0, 7, 0, 0] = 5
        if self.held == "trajectories":
            return Pairs(values[0, :, :0], values[1])
        if self.held == "memory":
            return Pairs(*values[:, :, :1])
        is_ragged = self.held == "unequal"
        stores = [Ragged(SAMPLES, False) if is_ragged else Spilled((SAMPLES, 1, 8)) for _ in values]
        for store, side in zip(stores, values, strict=True):
            for place in range(SAMPLES):
                store[np.array([place])] = side[None, place, :1, : 8 - is_ragged * (place % 3)]
        return Pairs(*stores)

    def split(self):
        listener = loopback_listener()
        address = self.ranks, LOOPBACK, listener.getsockname()[1], listener
        meets = (partial(Ranks, rank, *address) for rank in range(self.ranks))
        workers = [Worker(partial(self.trained, meet)) for meet in meets]
        try:
            return workers[0].result()
        except Failed as error:
            return error.failure
        finally:
            for worker in reversed(workers):
                worker.stop()


def mean_square(net):
    return net.outputs.square().mean()


def total(net):
    return net.outputs.square().sum() / 50


EXACT = {
    "plain": Case(options={"counts": True}),
    "a mean, on disk, for so many steps": Case(
        loss="mse", held="disk", recipe={"steps": 5}, ranks=2
    ),
    "a weight that one sample uses": Case(Sometimes),
    "batch norm, ema and the best epoch": Case(
        options={"norm": nn.BatchNorm1d},
        recipe={"ema": 0.5, "select": "best", "patience": 1, "epochs": 4},
    ),
    "batch norm in micro-batches": Case(
        options={"norm": nn.BatchNorm1d}, recipe={"micro_batch": 2}
    ),
    "a loss of the whole batch": Case(loss=batch_norm_of_errors, options={"extra": total}),
    "unequal samples": Case(
        loss=batch_norm_of_errors, options={"extra": mean_square}, held="unequal"
    ),
    "a rollout in bundles": Case(
        options={"norm": nn.SyncBatchNorm, "extra": mean_square},
        recipe={"unroll": 2, "bundle": 2, "optimiser": "muon"},
        held="trajectories",
        ranks=2,
    ),
    "its own loss": Case(OwnLoss, recipe={"optimiser": "soap"}, ranks=2),
    "a closure": Case(
        Conjugate, make=lbfgs, loss="mse", recipe={"clip": None, "epochs": 1}, ranks=2
    ),
}
OTHERS = {
    "dropout": Case(options={"dropout": 0.5}, ranks=2),
    "unseeded": Case(Unseeded, ranks=2),
    "cooling": Case(make=cooling, ranks=2),
}


@dataclass(frozen=True)
class Everything(Job):
    modules = (__name__, "torch._dynamo")

    def __call__(self):
        alone = {name: Worker(case.trained).result() for name, case in EXACT.items()}
        split = {name: case.split() for name, case in (EXACT | OTHERS).items()}
        return alone, split | {"dropout again": OTHERS["dropout"].split()}


@pytest.fixture(scope="module")
def outcomes():
    return Worker(Everything()).result()


@pytest.mark.parametrize("name", EXACT)
def test_ranks_end_with_the_weights_of_one_process(outcomes, name):
    (wanted, alone, _), (weights, position, ranks) = (side[name] for side in outcomes)
    assert ranks == EXACT[name].ranks and not position.drew_by_rank
    torch.testing.assert_close(weights, wanted, rtol=2e-4, atol=2e-5)
    assert position.train_curve == pytest.approx(alone.train_curve, rel=1e-4)
    assert (position.idle, position.kept_epoch) == (alone.idle, alone.kept_epoch)


def test_ranks_draw_their_own_numbers_by_the_seed_and_that_is_noted(outcomes):
    (weights, position, _), (again, *_) = outcomes[1]["dropout"], outcomes[1]["dropout again"]
    assert position.drew_by_rank
    torch.testing.assert_close(weights, again, rtol=0, atol=0)


def test_ranks_take_the_leaders_model_and_fail_if_theirs_then_part_from_it(outcomes):
    assert outcomes[1]["unseeded"][2] == 2
    assert "differ outside the weights" in outcomes[1]["cooling"].message
