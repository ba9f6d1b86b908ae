"""A batch stays on one rank wherever splitting it could change the result."""

import random

import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.training.engine.splitting import find_splitting
from opbench.training.model import build_model
from opbench.training.state.snapshot import Snapshot

FIELDS = torch.randn(2, 6, 1, 8, generator=torch.Generator())
SAMPLES = {"inputs": FIELDS[0], "targets": FIELDS[1]}


class Net(nn.Module):
    def __init__(self, task, act, extra, layer):
        super().__init__()
        self.lift, self.layer, self.act = nn.Conv1d(1, 1, 1), layer or nn.Identity(), act
        self.gate, self.steps = nn.Parameter(torch.zeros(1)), 0
        self.generator = torch.Generator().manual_seed(0)
        self.extra_loss = extra and (lambda: extra(self))

    def forward(self, inputs):
        self.hidden = self.lift(inputs)
        return self.act(self, self.hidden) if self.act else self.layer(self.hidden)


def model_of(act=None, extra=None, layer=None):
    options = {"act": act, "extra": extra, "layer": layer}
    return build_model(Net, Task((8,)), options, seed=0, normalise=False)


def counting(net, hidden):
    net.steps += 1
    return hidden


def centred(net, hidden):
    return hidden - net.gate * hidden.mean(0)


def skipping(net, hidden):
    return net.layer(hidden) if random.random() < 0.5 else hidden


def noisy(net, hidden):
    net.hidden = hidden + torch.randn_like(hidden)
    return net.hidden


CASES = {
    "batch norm": ({"layer": nn.BatchNorm1d(1)}, None, None),
    "a shut gate to other samples": ({"act": centred}, None, "interaction"),
    "the same within micro-batches": ({"act": centred}, 2, None),
    "that gate beside batch norm": (
        {"act": lambda net, hidden: net.layer(centred(net, hidden)), "layer": nn.BatchNorm1d(1)},
        None,
        "interaction",
    ),
    "batch norm as a function": (
        {"act": lambda _, hidden: nn.functional.batch_norm(hidden, None, None, training=True)},
        None,
        "interaction",
    ),
    "statistics that only scoring reads": (
        {"layer": nn.InstanceNorm1d(1, track_running_stats=True)},
        None,
        "interaction",
    ),
    "a counter": ({"act": counting}, None, None),
    "a counter of micro-batches": ({"act": counting}, 2, "state"),
    "its own generator": (
        {"act": lambda net, hidden: hidden + torch.randn(hidden.shape, generator=net.generator)},
        None,
        "generator",
    ),
    "stochastic depth": ({"act": skipping, "layer": nn.BatchNorm1d(1)}, None, "random_layers"),
    "a noisy mean": ({"act": noisy, "extra": lambda net: net.hidden.square().mean()}, None, None),
    "a norm": ({"extra": lambda net: net.hidden.norm()}, None, "extra_loss"),
    "a variance that is zero at first": (
        {"extra": lambda net: (net.gate * net.hidden).var(0, correction=0).mean()},
        None,
        "extra_loss",
    ),
    "a sum and a penalty": (
        {"extra": lambda net: net.hidden.square().sum() + net.lift.weight.square().sum()},
        None,
        "extra_loss",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_keeps_a_batch_on_one_rank(name):
    options, micro_batch, obstacle = CASES[name]
    before = Snapshot(model := model_of(**options))
    found = find_splitting(model, Direct(), SAMPLES, Recipe(micro_batch=micro_batch))
    assert found.obstacle == obstacle
    assert not before.changed()


def test_a_hook_needs_the_whole_batchs_gradient():
    (model := model_of()).operator.gate.register_hook(lambda gradient: gradient.clamp(-1, 1))
    assert find_splitting(model, Direct(), SAMPLES, Recipe()).obstacle == "hook"


def test_a_sum_that_is_zero_at_first_is_known_for_one():
    model = model_of(extra=lambda net: (net.gate * net.hidden).square().sum())
    assert find_splitting(model, Direct(), SAMPLES, Recipe()).extra_loss == "sum"
