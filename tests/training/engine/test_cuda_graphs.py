"""The logic of the captured step, with a recording in place of the CUDA graph."""

import random
import sys
import warnings
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.batches import CPU, Streamed
from opbench.data.dataset import Pairs
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.scoring.evaluate import mean_error
from opbench.training.checkpoint import load_checkpoint, save_checkpoint
from opbench.training.engine.cuda_graphs import GraphStep
from opbench.training.engine.step import Step
from opbench.training.fit import Position, fit
from opbench.training.model import build_model
from opbench.training.state.saving import weights_of
from tests.studies import built_in
from tests.training.recorded_graph import record

RECIPE = Recipe(epochs=5, batch_size=4)
CYCLED = {"epochs": 3, "batch_size": 4, "schedule": "one-cycle", "learning_rate": 0.01}


def steps_of(build, **options):
    """A captured step and an eager one, on ten samples: two full batches and a short one."""
    inputs = torch.randn(10, 1, 32, generator=torch.Generator().manual_seed(0))
    samples = {"inputs": inputs, "targets": inputs.roll(1, -1)}
    models = [build_model(build, Task((32,)), options, seed=0, normalise=True) for _ in range(2)]
    return GraphStep(models[0], Direct(), samples, RECIPE, record), Step(
        models[1], Direct(), samples, RECIPE, "eager"
    )


def finish(step, position=None, on_progress=print):
    position = position or Position()
    test_error = partial(mean_error, step.model, step.objective, step.samples)
    list(fit(step, position, seed=0, test_error=test_error, on_progress=on_progress))
    return position.train_curve


@pytest.mark.parametrize("name", ["fno", "fno-modern", "mcno", "wno", "mwt", "gno", "lno", "mgno"])
def test_replays_follow_eager_training_across_rate_drops(name):
    graph, eager = steps_of(built_in(name), **({} if name == "mwt" else {"width": 8}))
    curves = []
    for step in (graph, eager):
        torch.manual_seed(1)
        curves.append(finish(step))
    assert (graph.engine, graph.fallback) == ("graph", None)
    assert curves[0] == pytest.approx(curves[1], rel=1e-3)


@pytest.mark.parametrize("optimiser", ["adam", "adamw"])
def test_replays_follow_a_cycling_momentum(monkeypatch, optimiser):
    """With the arithmetic that Adam has on a GPU."""
    monkeypatch.setattr(sys.modules[__name__], "RECIPE", Recipe(**CYCLED, optimiser=optimiser))
    adam = sys.modules["torch.optim.adam"]
    monkeypatch.setattr(adam, "_get_capturable_supported_devices", lambda: ["cpu"])
    graph, eager = steps_of(built_in("fno"), width=4)
    graph.optimiser.inner.param_groups[0]["capturable"] = True
    assert finish(graph) == pytest.approx(finish(eager), rel=1e-4)
    assert (graph.engine, graph.fallback) == ("graph", None)


def test_adam_does_not_warn_of_the_steps_before_a_capture(monkeypatch):
    graph, _ = steps_of(built_in("fno"), width=4)
    graph.optimiser.inner.param_groups[0]["capturable"] = True
    stream = SimpleNamespace(is_capturing=lambda: False)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda: stream)
    with warnings.catch_warnings(action="error"):
        graph(torch.arange(4))


def test_capturing_after_a_resume_keeps_weights_and_moments(tmp_path):
    graph, eager = steps_of(built_in("fno"), width=4)
    position, path = Position(), tmp_path / "saved"

    def save_halfway(epoch):
        if epoch == 2:
            save_checkpoint(path, eager, position)

    finish(eager, position, save_halfway)
    finish(graph, load_checkpoint(path, graph))
    assert graph.engine == "graph"
    torch.testing.assert_close(weights_of(graph.model), weights_of(eager.model))


class Uncapturable(nn.Conv1d):
    def __init__(self, task, *, fault):
        super().__init__(1, 1, 1)
        self.fault, self.calls = fault, 0

    def forward(self, inputs):
        self.calls += 1
        factors = {
            "reads": lambda: inputs.max().item(),
            "draws": lambda: 1 + 1e-9 * random.random(),
            "counts": lambda: self.calls,
            "counts to a hundred": lambda: 1 + (self.calls > 100),
        }
        return super().forward(inputs) * factors[self.fault]()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("reads", "synchronizing"),
        ("draws", "random numbers on the host"),
        ("counts", "differs"),
        ("counts to a hundred", "changes values in Python"),
    ],
)
def test_a_step_that_a_graph_would_get_wrong_runs_eagerly_and_says_why(fault, reason):
    graph, _ = steps_of(Uncapturable, fault=fault)
    before = weights_of(graph.model)
    graph.prepare()
    assert graph.engine == "eager"
    assert graph.fallback.kind == "capture"
    assert reason in graph.fallback.message
    assert graph.model.operator.calls == 0
    torch.testing.assert_close(weights_of(graph.model), before, rtol=0, atol=0)
    graph(torch.arange(4))
    assert not torch.equal(graph.model.operator.weight, before["operator.weight"])


def test_a_mask_of_infinities_does_not_prevent_a_capture():
    def build(task):
        model = nn.Conv1d(1, 1, 1)
        model.register_buffer("mask", torch.tensor([0, -torch.inf]))
        return model

    graph, _ = steps_of(build)
    graph.prepare()
    assert graph.engine == "graph"


def test_streamed_samples_reach_a_graph_through_fixed_memory():
    held, _ = steps_of(built_in("fno"), width=4)
    model = steps_of(built_in("fno"), width=4)[0].model
    samples = Streamed(Pairs(*(values.numpy() for values in held.samples.values())), CPU)
    streamed = GraphStep(model, Direct(), samples, RECIPE, record)
    positions = Position(), Position()
    for step, position in zip((held, streamed), positions, strict=True):
        finish(step, position)
    assert (streamed.engine, positions[1].train_curve) == ("graph", positions[0].train_curve)


@pytest.mark.parametrize("mode", [{"unroll": 2}, {"pushforward": 2, "noise": 0.1}])
def test_a_rollout_is_captured_and_trains_as_it_does_eagerly(mode):
    recipe = RECIPE.replaced(epochs=2, **mode)
    objective = Rollout(Direct(), RolloutProtocol(history=2, horizon=3), recipe, 1)
    frames = torch.randn(3, 6, 32, generator=torch.Generator().manual_seed(0))
    samples = objective.training_samples({"inputs": frames[:, :1].abs(), "targets": frames})
    curves = []
    for kind, last in ((GraphStep, record), (Step, "eager")):
        task = Task((32,), 3, history=2)
        model = build_model(built_in("fno"), task, {"width": 4}, seed=0, normalise=True)
        curves.append(finish(step := kind(model, objective, samples, recipe, last)))
        assert step.fallback is None
    assert curves[0] == pytest.approx(curves[1], rel=1e-4)
