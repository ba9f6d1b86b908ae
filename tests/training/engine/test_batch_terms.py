"""Samples that are taken one at a time train as they would together, whatever the loss."""

import numpy as np
import pytest
import torch
from torch import nn

import opbench
from opbench.core.contract import ScatteredTask
from opbench.core.domain import Points
from opbench.core.recipe import Recipe
from opbench.data.batches import samples_on
from opbench.data.dataset import Pairs
from opbench.data.holding import Ragged
from opbench.objectives.direct import Direct
from opbench.training.engine.batch_terms import has_batch_term
from opbench.training.engine.step import Step
from opbench.training.model import build_model

PAIRS = Pairs(*(np.random.default_rng(size).random((5, size, 8), np.float32) for size in (2, 1)))
EXTRA = {
    "weights": lambda net: net.layer.weight.square().sum(),
    "weights in a vector": lambda net: net.layer.bias.square(),
    "mean": lambda net: net.outputs.square().mean(),
    "sum": lambda net: net.outputs.square().sum(),
    "each": lambda net: net.outputs.square().mean((1, 2)),
}
LOSSES = {
    "mean": lambda predictions, targets: (predictions - targets).square().mean(),
    "sum": lambda predictions, targets: (predictions - targets).square().sum(),
    "each": lambda predictions, targets: (predictions - targets).square().mean(2).squeeze(),
}


@opbench.declare(points=True)
class Net(nn.Module):
    def __init__(self, task, extra):
        super().__init__()
        self.layer = nn.Conv1d(1, 1, 1)
        self.extra_loss = extra and (lambda: EXTRA[extra](self))

    def forward(self, inputs, points):
        self.outputs = self.layer(inputs)
        return self.outputs


def model_of(extra):
    task = ScatteredTask(in_channels=2, points=Points(((0.0, 1.0),), 8, "unequal"))
    return build_model(Net, task, {"extra": extra}, seed=0, normalise=False)


def one_at_a_time():
    stores = Pairs(Ragged(5), Ragged(5))
    for store, values in zip(stores, PAIRS, strict=True):
        store[np.arange(5)] = values
    return samples_on(stores)


@pytest.mark.parametrize(
    ("extra", "loss"),
    [(extra, loss) for extra in EXTRA for loss in ("rel_l2", "mse")]
    + [(None, loss) for loss in LOSSES],
)
def test_a_term_for_the_batch_counts_once(extra, loss):
    def outcome(samples):
        model = model_of(extra)
        step = Step(model, Direct(loss=LOSSES.get(loss, loss)), samples, Recipe(), "eager")
        step.compute_gradients(torch.arange(3))
        return step.loss_total, [weight.grad for weight in model.trainable]

    torch.testing.assert_close(outcome(one_at_a_time()), outcome(samples_on(PAIRS)))


@pytest.mark.parametrize(
    ("kind", "expected"), [("mean", True), ("sum", False), ("each", False), (None, False)]
)
def test_a_loss_is_known_to_depend_on_the_size_of_its_batch(kind, expected):
    objective = Direct(loss=LOSSES.get(kind, "rel_l2"))
    assert has_batch_term(model_of(None), objective, samples_on(PAIRS)) == expected
    assert has_batch_term(model_of(kind), Direct(), samples_on(PAIRS)) == expected
