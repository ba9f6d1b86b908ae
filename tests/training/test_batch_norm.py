"""A model is scored with batch norm statistics that belong to its final weights."""

from functools import partial

import torch
from torch import nn

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.scoring.evaluate import mean_error
from opbench.training import fit as loop
from opbench.training.engine.step import Step
from opbench.training.model import build_model

INPUTS = 3 + torch.randn(40, 1, 16, generator=torch.Generator().manual_seed(0))
SAMPLES = {"inputs": INPUTS, "targets": INPUTS.roll(1, -1)}


class Net(nn.Sequential):
    def __init__(self, task, frozen=False):
        super().__init__(nn.Conv1d(1, 3, 1), nn.Dropout(), nn.BatchNorm1d(3), nn.Conv1d(3, 1, 1))
        self.frozen = frozen

    def train(self, mode=True):
        super().train(mode)
        self[2].train(mode and not self.frozen)
        return self


def trained_model(**options):
    model = build_model(Net, Task((16,)), options, seed=0, normalise=False)
    step = Step(model, Direct(), SAMPLES, Recipe(epochs=7, learning_rate=0.05), "tuned")
    scored = {name: 2 * values for name, values in SAMPLES.items()}
    test_error = partial(mean_error, model, Direct(), scored)
    list(loop.fit(step, position := loop.Position(), seed=0, test_error=test_error))
    assert list(position.test_curve) == [2]
    return model


def test_batch_norm_statistics_are_those_of_the_training_samples_under_the_final_weights():
    lift, _, norm, _ = trained_model().operator
    variance, mean = torch.var_mean(lift(INPUTS).detach(), dim=(0, 2))
    torch.testing.assert_close(norm.running_mean, mean)
    torch.testing.assert_close(norm.running_var, variance, rtol=0.01, atol=0)
    assert norm.momentum == 0.1


def test_refreshing_batch_norm_statistics_changes_no_weight(monkeypatch):
    refreshed = trained_model()
    monkeypatch.setattr(loop, "refresh_statistics", lambda *_: None)
    stale = trained_model()
    assert all(map(torch.equal, refreshed.parameters(), stale.parameters()))
    assert not torch.allclose(refreshed.operator[2].running_mean, stale.operator[2].running_mean)


def test_a_frozen_norm_keeps_its_statistics():
    norm = trained_model(frozen=True).operator[2]
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0] * 3, [1] * 3)
