"""A model is scored with batch norm statistics that belong to its final weights."""

import pytest
import torch
from torch import nn

from opbench import Task
from opbench.objectives.metrics import mean_error
from opbench.store.protocol import Recipe
from opbench.training import fit as loop
from opbench.training.checkpoint import Position
from opbench.training.engine.step import Step
from opbench.training.model import Rows, build_model

INPUTS = 3 + torch.randn(40, 1, 16, generator=torch.Generator().manual_seed(0))
ROWS = Rows(INPUTS, INPUTS.roll(1, -1))


class Net(nn.Sequential):
    def __init__(self, task, frozen=False):
        super().__init__(nn.Conv1d(1, 3, 1), nn.Dropout(), nn.BatchNorm1d(3), nn.Conv1d(3, 1, 1))
        self.frozen = frozen

    def train(self, mode=True):
        super().train(mode)
        self[2].train(mode and not self.frozen)
        return self


def trained_model(folder, **options):
    model = build_model(Net, Task((16,)), options, seed=0, normalise=False)
    step, position = Step(model, ROWS, Recipe(epochs=7, learning_rate=0.05), "tuned"), Position()
    scored = Rows(*(2 * each for each in ROWS))
    loop.train(step, position, seed=0, scored=scored, checkpoint=folder / "c", on_progress=print)
    assert position.test_curve[7] == pytest.approx(mean_error(model, scored), rel=1e-5)
    return model


def test_statistics_are_those_of_the_training_rows_under_the_final_weights(tmp_path):
    lift, _, norm, _ = trained_model(tmp_path).operator
    variance, mean = torch.var_mean(lift(INPUTS).detach(), dim=(0, 2))
    torch.testing.assert_close(norm.running_mean, mean)
    torch.testing.assert_close(norm.running_var, variance, rtol=0.01, atol=0)
    assert norm.momentum == 0.1


def test_the_weights_are_trained_as_they_would_be_without_it(tmp_path, monkeypatch):
    refreshed = trained_model(tmp_path)
    monkeypatch.setattr(loop, "refresh_statistics", lambda *_: None)
    stale = trained_model(tmp_path)
    assert all(map(torch.equal, refreshed.parameters(), stale.parameters()))
    assert not torch.allclose(refreshed.operator[2].running_mean, stale.operator[2].running_mean)


def test_a_frozen_norm_keeps_its_statistics(tmp_path):
    norm = trained_model(tmp_path, frozen=True).operator[2]
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0] * 3, [1] * 3)
