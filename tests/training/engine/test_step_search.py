"""The search for a run's step plan, with a scripted clock."""

import copy

import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.io import store_choice
from opbench.core.recipe import Recipe
from opbench.core.record import StepPlan
from opbench.objectives.direct import Direct
from opbench.training.devices import device_name
from opbench.training.engine import step_search
from opbench.training.engine.step_plan import has_exact_onednn
from opbench.training.fit import Position, first_step, fit
from opbench.training.model import build_model
from opbench.training.randomness import random_state
from opbench.training.traits import Traits

LONG, LAST = 25_000, "channels_last"


def step_of(layer=None, counted=1):
    layers = nn.Conv1d(1, 4, 1), layer or nn.Tanh(), nn.Conv1d(4, 1, 1)

    def build(task):
        built = nn.Sequential(*copy.deepcopy(layers))
        for part in built[0], built[2]:
            part.reset_parameters()
        return built

    inputs = torch.randn(30, 1, 16, generator=torch.Generator().manual_seed(0))
    model = build_model(build, Task((16,)), {}, seed=0, normalise=False)
    samples, traits = {"inputs": inputs, "targets": inputs**2}, Traits(micro_batch=counted)
    return first_step(model, Direct(), samples, Recipe(epochs=2), "tuned", traits), traits


@pytest.fixture
def settled(monkeypatch, tmp_path):
    """The step, once its plan is settled by a clock that reads `seconds(plan)`."""
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(step_search, "FEWEST_BYTES", 0)
    monkeypatch.setattr(step_search, "in_callers_process", lambda: False)

    def settle(seconds, key=None, steps=LONG, hurried=False, **options):
        step, traits = step_of(**options)
        monkeypatch.setattr(
            step_search, "own_seconds", lambda action: action() or seconds(step.step_plan)
        )
        step_search.choose_step_plan(step, traits, steps, key, hurried=hurried)
        return step

    return settle


def best_at(size):
    return lambda plan: 1e-3 * (1 + abs((plan.micro_batch or 20) - size))


def compiling_pays(plan):
    return 0.5 if plan.compiled else 1.0


def trained_weights(step):
    list(fit(step, Position(), seed=0))
    return step.model.state_dict()


@pytest.mark.parametrize("size", [1, 2, 5, 10, 20])
def test_the_fastest_micro_batch_size_is_found(settled, size):
    assert settled(best_at(size)).step_plan == StepPlan(micro_batch=size if size < 20 else None)


@pytest.mark.parametrize("size", [1, 5, 20])
def test_a_hurried_search_finds_the_same_plan_for_a_slow_model_in_fewer_steps(settled, size):
    steps = {False: 0, True: 0}
    for hurried in steps:

        def seconds(plan, hurried=hurried):
            steps[hurried] += 1
            return 500 * best_at(size)(plan)

        plan = settled(seconds, hurried=hurried).step_plan
        assert plan == StepPlan(micro_batch=size if size < 20 else None)
    assert steps[True] < 0.7 * steps[False]


def test_a_repeated_run_follows_the_first_choice_whatever_the_clock_now_says(settled):
    first, again = settled(best_at(2), "a"), settled(best_at(20), "a")
    assert first.step_plan == again.step_plan == StepPlan(micro_batch=2)
    torch.testing.assert_close(trained_weights(first), trained_weights(again), rtol=0, atol=0)
    assert settled(best_at(20), "b").step_plan == StepPlan()


def test_a_stored_plan_cannot_split_a_batch_that_must_stay_whole(settled):
    assert settled(best_at(2), "a").step_plan == StepPlan(micro_batch=2)
    assert settled(best_at(2), "a", counted=20).step_plan == StepPlan()


def test_a_choice_that_an_earlier_release_cached_in_another_form_is_ignored(settled):
    name = ["pace", "a", device_name(torch.device("cpu")), torch.__version__]
    store_choice(name, {"micro_batch": 20, "convolutions": "channels last"})
    assert settled(best_at(2), "a").step_plan == StepPlan(micro_batch=2)


def test_no_clock_decides_for_a_short_run_or_where_the_choice_cannot_be_kept(
    settled, monkeypatch, tmp_path
):
    assert settled(best_at(1), steps=50).step_plan == StepPlan(micro_batch=5)
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path / "file"))
    assert settled(best_at(1), "a").step_plan == StepPlan(micro_batch=5)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.Dropout(0.5)])
def test_measuring_leaves_no_trace_and_splits_no_batch_that_must_stay_whole(settled, layer):
    measured = settled(best_at(1), layer=layer, counted=20)
    generators, weights = random_state(), trained_weights(measured)
    unmeasured, _ = step_of(layer, 20)
    assert (measured.step_plan, random_state()) == (StepPlan(), generators)
    torch.testing.assert_close(weights, trained_weights(unmeasured), rtol=0, atol=0)


class Planar(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.layer, self.flatten = nn.Conv2d(4, 4, 3, padding=1), flatten

    def forward(self, hidden):
        planes = self.layer(hidden.unflatten(2, (4, 4)))
        return self.flatten(planes, (len(hidden), -1)).view_as(hidden)


@pytest.mark.parametrize(("flatten", "used"), [(torch.reshape, True), (torch.Tensor.view, False)])
def test_channels_go_last_only_in_a_model_that_takes_it(settled, flatten, used):
    step = settled(lambda plan: 1e-3 / (1 + (plan.convolutions == LAST)), layer=Planar(flatten))
    assert (step.step_plan.convolutions == LAST) == used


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
    monkeypatch.setattr(step_search, "compiled", spoilt(fault))
    monkeypatch.setattr(step_search, "ignore_compiler_errors", lambda: None)
    assert settled(compiling_pays).step_plan.compiled == used


def test_nothing_is_compiled_for_a_run_that_would_not_repay_it(settled, monkeypatch):
    monkeypatch.setattr(step_search, "compiled", spoilt(lambda outputs: outputs))
    assert not settled(compiling_pays, steps=300).step_plan.compiled


@pytest.mark.external
def test_a_really_compiled_run_is_the_eager_one_to_rounding(settled):
    options = {"layer": nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.2)), "counted": 20}
    step = settled(compiling_pays, **options)
    assert step.step_plan.compiled
    weights = trained_weights(step)
    expected = trained_weights(step_of(**options)[0])
    # Batch norm cancels the first bias, whose gradient is then noise that Adam follows.
    for name in ("operator.0.weight", "operator.2.weight"):
        torch.testing.assert_close(weights[name], expected[name], rtol=1e-3, atol=1e-5)


def test_onednn_is_refused_where_it_would_round(settled, monkeypatch):
    def it_pays(plan):
        return 1e-3 / (1 + plan.onednn)

    assert settled(it_pays).step_plan.onednn == has_exact_onednn()
    assert torch.get_float32_matmul_precision() == "highest"
    monkeypatch.setattr(torch.Tensor, "__matmul__", rounding_product)
    assert not settled(it_pays).step_plan.onednn


def rounding_product(left, right):
    product = torch.matmul(left, right)
    return product.bfloat16().float() if product.dtype == torch.float32 else product
