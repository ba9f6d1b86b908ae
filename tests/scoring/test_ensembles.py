"""Ensembles of draws and of models, against the closed forms of a normal distribution."""

import math
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn

from opbench import Task
from opbench.objectives.direct import Direct
from opbench.scoring import predict
from opbench.scoring.evaluate import score_test_set
from opbench.scoring.metrics import METRICS
from opbench.training.model import Model
from tests.objectives.travelling_waves import model_of, rollout, waves

CHOSEN = [METRICS[name] for name in ("mse", "mae", "crps", "coverage")]
POINTS = 4000
SAMPLES = {
    "inputs": torch.zeros(3, 1, POINTS),
    "targets": torch.randn(3, 1, POINTS, generator=torch.Generator().manual_seed(1)),
}


class Sampling(nn.Module):
    def __init__(self, source="torch"):
        super().__init__()
        self.source, self.generator = source, torch.Generator().manual_seed(5)

    def forward(self, inputs):
        if self.source == "numpy":
            return torch.from_numpy(np.random.randn(*inputs.shape)).float()
        return torch.randn(inputs.shape, generator=self.generator if self.source == "own" else None)


def figures(model, **options):
    scores = score_test_set(model, Direct(), SAMPLES, CHOSEN, **options).test_set.metrics
    return {name: score.value for name, score in scores.items()}


def sampler(source="torch"):
    return Model(Sampling(source), Task((POINTS,)), False)


@pytest.mark.parametrize(("source", "draws"), [("torch", 3), ("numpy", 19), ("own", 32)])
def test_a_calibrated_model_has_the_normal_distributions_scores(source, draws):
    found = figures(sampler(source), draws=draws)
    assert found["mse"] == pytest.approx(1 + 1 / draws, rel=0.04)
    assert found["crps"] == pytest.approx(1 / math.sqrt(math.pi), rel=0.03)
    assert found["coverage"] == pytest.approx(min(0.9, (draws - 1) / (draws + 1)), abs=0.015)


def test_draws_follow_from_the_seed_alone_and_leave_the_generators_as_they_were(monkeypatch):
    first = figures(sampler(), draws=2, seed=3)
    torch.manual_seed(77)
    state = torch.get_rng_state()
    monkeypatch.setattr(predict, "POINTS_AT_ONCE", 1)
    assert figures(sampler(), draws=2, seed=3) == pytest.approx(first, rel=1e-12)
    assert figures(sampler(), draws=2, seed=4)["crps"] != first["crps"]
    assert torch.equal(torch.get_rng_state(), state)


def test_several_models_are_an_ensemble_as_a_plain_loop_scores_it():
    levels = np.array([0.5, -1.0, 0.25])
    models = [model_of(lambda x, level=level: x + level) for level in levels]
    task, true = Task((POINTS,)), SAMPLES["targets"].double().numpy()
    found = figures([Model(model.operator, task, False) for model in models])
    pairs = [abs(one - other) for one in levels for other in levels if one != other]
    crps = np.mean([abs(level - true).mean() for level in levels]) - np.mean(pairs) / 2
    assert found["crps"] == pytest.approx(crps)
    assert found["mae"] == pytest.approx(abs(levels.mean() - true).mean())
    assert found["coverage"] == pytest.approx(((true >= -1) & (true <= 0.5)).mean())


def test_a_model_that_does_not_sample_has_its_absolute_error_as_crps():
    found = figures(Model(nn.Identity(), Task((POINTS,)), False), draws=4)
    assert (found["crps"], found["coverage"]) == (pytest.approx(found["mae"]), 0)


def test_one_member_that_blows_up_is_not_hidden_by_the_mean():
    objective = rollout(1, 1)
    models = [model_of(lambda x, factor=factor: factor * x) for factor in (1e4, -1e4)]
    outcome = score_test_set(models, objective, objective.scored_samples(waves(2)), CHOSEN)
    assert (outcome.test_set.failure.kind, outcome.test_set.ensemble) == ("blow_up", 2)


def test_all_metrics_share_one_pass_in_batches_of_the_size_that_is_allowed():
    model = Model(nn.Identity(), Task((POINTS,)), False, built_in=True)
    with patch.object(Direct, "predictions", autospec=True, side_effect=Direct.predictions) as spy:
        score_test_set(model, Direct(), SAMPLES, list(METRICS.values()), at_once=2, diagnose=True)
    assert [len(call.args[2]["inputs"]) for call in spy.call_args_list] == [2, 1]
