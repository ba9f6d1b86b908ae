"""A loaded model inside a new one is given the data in the units that it was trained on."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import opbench
from opbench import Task
from opbench.core.contract import ScatteredTask
from opbench.core.domain import Points
from opbench.training.model import LOADED, build_model

GRID = Task((8,))
ROLLOUT = Task((8,), in_channels=2, history=2)
POINTS = ScatteredTask(in_channels=2, points=Points(((-20.0, 30.0),), 8, "shared"))


class Net(nn.Conv1d):
    def forward(self, *arguments):
        return super().forward(torch.cat(arguments, 1)).tanh()


class Wrapper(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base

    def forward(self, *arguments):
        return self.base(*arguments)


def samples_for(task, scale):
    fields = scale * (3 + torch.randn(6, task.in_channels + 1, 8))
    return {"inputs": fields[:, 1:], "targets": fields[:, :1]}


def fitted(build, task, scale=1, normalise=True):
    model = build_model(build, task, {}, seed=0, normalise=normalise)
    model.fit_to(samples_for(task, scale))
    return model


def loaded(task, normalise=True):
    build = opbench.declare(points="off-grid")(lambda _: Net(task.in_channels, 1, 1))
    model = fitted(build, task, 5, normalise).exported
    vars(model)[LOADED] = True
    return model


@pytest.mark.parametrize("normalise", [True, False])
@pytest.mark.parametrize("task", [GRID, ROLLOUT, POINTS], ids=["grid", "rollout", "points"])
@pytest.mark.parametrize("way", ["returned", "layer", "closure"])
def test_a_new_model_starts_with_the_loaded_ones_predictions(task, way, normalise):
    base, declared = loaded(task, normalise), opbench.declare(points="off-grid")
    build = {
        "returned": lambda _: base,
        "layer": declared(lambda _: Wrapper(base)),
        "closure": declared(lambda _: Wrapper(lambda *arguments: base(*arguments))),
    }[way]
    inputs = samples_for(task, 2)["inputs"]
    assert torch.equal(fitted(build, task, 2)(inputs), base(inputs))


def test_a_model_that_only_takes_the_layers_is_normalised():
    base = loaded(GRID)
    model = fitted(lambda _: Wrapper(lambda inputs: opbench.unwrap(base)(inputs)), GRID)
    assert model.input_scale.mean == pytest.approx(3, abs=0.5)


def test_a_loaded_model_of_other_fields_is_refused_with_the_way_out():
    with pytest.raises(opbench.InputError, match=r"2 output channels.*opbench\.unwrap"):
        fitted(lambda _: loaded(GRID), replace(GRID, out_channels=2))
