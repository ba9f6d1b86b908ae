"""A clock chooses how a long run steps. These tests script the clock."""

import copy
from typing import get_args

import pytest
import torch
from torch import nn
from torch.nn import functional

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.training.engine import step_plan as paces
from opbench.training.engine import step_search as pacing
from opbench.training.engine.convolutions import Convolutions, convolutions_as
from opbench.training.engine.step_plan import StepPlan
from opbench.training.fit import Position, first_step, fit
from opbench.training.model import build_model
from opbench.training.randomness import random_state
from opbench.training.traits import Traits

LONG, LAST = 25_000, "channels last"


def step_of(layer=None, counted=1):
    layers = nn.Conv1d(1, 4, 1), layer or nn.Tanh(), nn.Conv1d(4, 1, 1)

    def build(task):
        built = nn.Sequential(*copy.deepcopy(layers))
        for each in built[0], built[2]:
            each.reset_parameters()
        return built

    inputs = torch.randn(30, 1, 16, generator=torch.Generator().manual_seed(0))
    model = build_model(build, Task((16,)), {}, seed=0, normalise=False)
    rows, traits = {"inputs": inputs, "targets": inputs**2}, Traits(micro_batch=counted)
    return first_step(model, Direct(), rows, Recipe(epochs=2), "tuned", traits), traits


@pytest.fixture
def settled(monkeypatch, tmp_path):
    """The step, once its pace is settled by a clock that reads `seconds(pace)`."""
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(pacing, "FEWEST_BYTES", 0)
    monkeypatch.setattr(pacing, "in_callers_process", lambda: False)

    def settle(seconds, key=None, steps=LONG, **options):
        step, traits = step_of(**options)
        monkeypatch.setattr(pacing, "own_seconds", lambda action: action() or seconds(step.pace))
        pacing.choose_step_plan(step, traits, steps, key)
        return step

    return settle


def best_at(size):
    return lambda pace: 1e-3 * (1 + abs(pace.micro_batch - size))


def compiling_pays(pace):
    return 0.5 if pace.compiled else 1.0


def trained_weights(step):
    list(fit(step, Position(), seed=0))
    return step.model.state_dict()


@pytest.mark.parametrize("size", [1, 2, 5, 10, 20])
def test_the_fastest_size_is_found(settled, size):
    assert settled(best_at(size)).pace == StepPlan(size)


def test_a_repeated_run_follows_the_first_choice_whatever_the_clock_now_says(settled):
    first, again = settled(best_at(2), "a"), settled(best_at(20), "a")
    assert first.pace == again.pace == StepPlan(2)
    torch.testing.assert_close(trained_weights(first), trained_weights(again), rtol=0, atol=0)
    assert settled(best_at(20), "b").pace == StepPlan(20)


def test_no_clock_decides_for_a_short_run_or_where_the_choice_cannot_be_kept(
    settled, monkeypatch, tmp_path
):
    assert settled(best_at(1), steps=50).pace == StepPlan(5)
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path / "file"))
    assert settled(best_at(1), "a").pace == StepPlan(5)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.Dropout(0.5)])
def test_measuring_leaves_no_trace_and_splits_no_batch_that_must_stay_whole(settled, layer):
    measured = settled(best_at(1), layer=layer, counted=20)
    generators, weights = random_state(), trained_weights(measured)
    unmeasured, _ = step_of(layer, 20)
    assert (measured.pace, random_state()) == (StepPlan(20), generators)
    torch.testing.assert_close(weights, trained_weights(unmeasured), rtol=0, atol=0)


@pytest.mark.parametrize("way", get_args(Convolutions))
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False}, {"stride": 2}, {"padding": 1}, {"groups": 2}, {"kernel_size": 3}],
)
def test_every_way_to_convolve_gives_the_layers_own_result(way, axes, options):
    layer = getattr(nn, f"Conv{axes}d")(4, 6, **{"kernel_size": 1, **options})
    inputs, usual = torch.randn(3, 4, *[5, 4, 6][:axes]), functional.conv2d
    with convolutions_as(way):
        found = layer(inputs), layer(inputs[0])
    torch.testing.assert_close(found, (layer(inputs), layer(inputs[0])))
    assert functional.conv2d is usual


class Planar(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.layer, self.flatten = nn.Conv2d(4, 4, 3, padding=1), flatten

    def forward(self, hidden):
        planes = self.layer(hidden.unflatten(2, (4, 4)))
        return self.flatten(planes, (len(hidden), -1)).view_as(hidden)


@pytest.mark.parametrize(("flatten", "used"), [(torch.reshape, True), (torch.Tensor.view, False)])
def test_channels_go_last_only_in_a_model_that_takes_it(settled, flatten, used):
    step = settled(lambda pace: 1e-3 / (1 + (pace.convolutions == LAST)), layer=Planar(flatten))
    assert (step.pace.convolutions == LAST) == used


def spoilt(fault):
    def compiled(model):
        twin = copy.copy(model)
        twin.forward = lambda *inputs: fault(model(*inputs))
        return twin

    return compiled


def no_compiler(outputs):
    raise RuntimeError("No working C++ compiler found")


@pytest.mark.parametrize(
    ("fault", "used"),
    [
        (lambda outputs: outputs, True),
        (lambda outputs: 1.05 * outputs, False),
        (no_compiler, False),
    ],
)
def test_a_compiled_step_is_used_only_if_it_runs_and_agrees(settled, monkeypatch, fault, used):
    monkeypatch.setattr(pacing, "compiled", spoilt(fault))
    monkeypatch.setattr(pacing, "forgive_compiler", lambda: None)
    assert settled(compiling_pays).pace.compiled == used


def test_nothing_is_compiled_for_a_run_that_would_not_repay_it(settled, monkeypatch):
    monkeypatch.setattr(pacing, "compiled", spoilt(lambda outputs: outputs))
    assert not settled(compiling_pays, steps=300).pace.compiled


@pytest.mark.external
def test_a_really_compiled_run_is_the_eager_one_to_rounding(settled):
    options = {"layer": nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.2)), "counted": 20}
    step = settled(compiling_pays, **options)
    assert step.pace.compiled
    weights = trained_weights(step)
    expected = trained_weights(step_of(**options)[0])
    # Batch norm cancels the first bias, whose gradient is then noise that Adam follows.
    for name in ("operator.0.weight", "operator.2.weight"):
        torch.testing.assert_close(weights[name], expected[name], rtol=1e-3, atol=1e-5)


def test_onednn_is_refused_where_it_would_round(settled, monkeypatch):
    def it_pays(pace):
        return 1e-3 / (1 + pace.onednn)

    assert settled(it_pays).pace.onednn == paces.has_exact_onednn()
    assert torch.get_float32_matmul_precision() == "highest"
    monkeypatch.setattr(torch.Tensor, "__matmul__", rounding_product)
    assert not settled(it_pays).pace.onednn


def rounding_product(left, right):
    product = torch.matmul(left, right)
    return product.bfloat16().float() if product.dtype == torch.float32 else product
