"""The built-in metrics against closed forms, and their registry."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from opbench import InputError, Task
from opbench.core.errors import Diverged
from opbench.objectives.direct import Direct
from opbench.scoring.evaluate import evaluate, mean_error, scores_of
from opbench.scoring.metrics import METRICS, Metric, require_metric
from opbench.training.model import Model

ANGLES = torch.arange(512, dtype=torch.float64) * 2 * torch.pi / 512
TARGETS = torch.sin(ANGLES).expand(2, 1, -1)
# The model returns its inputs, so these are its predictions.
SAMPLES = {"inputs": TARGETS + 0.1 * torch.sin(4 * ANGLES), "targets": TARGETS}
MODEL = Model(nn.Identity(), Task((512,)), normalise=False)


def test_metrics_and_the_spectrum_have_their_exact_values_on_waves():
    scores, diagnostics = evaluate(MODEL, Direct(), SAMPLES)
    h1 = 0.1 * ((1 + (8 * torch.pi) ** 2) / (1 + (2 * torch.pi) ** 2)) ** 0.5
    for name, expected in {"rel_l2": 0.1, "rel_h1": h1, "max_error": 0.1}.items():
        assert scores[name] == pytest.approx([expected] * 2, rel=1e-3)
    assert diagnostics.error_spectrum[:6] == pytest.approx([0, 0, 0, 0, 0.05, 0], abs=1e-9)


def test_a_metric_that_joins_the_registry_is_scored_for_each_sample(monkeypatch):
    def mean_square(predictions, targets, grid):
        return (predictions - targets).flatten(1).square().mean(1)

    monkeypatch.setitem(METRICS, "new", Metric("new", "Mean square error", mean_square))
    scores = scores_of(MODEL, Direct(), SAMPLES)
    assert list(scores) == list(METRICS)
    assert scores["new"] == pytest.approx([0.005] * 2)


def test_predictions_that_are_not_finite_have_no_scores():
    samples = SAMPLES | {"inputs": torch.nan * TARGETS}
    with pytest.raises(Diverged) as caught:
        evaluate(MODEL, Direct(), samples)
    assert caught.value.failure.kind == "predictions_not_finite"
    assert mean_error(MODEL, Direct(), samples) is None


def test_an_unknown_metric_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match="unknown metric 'l2'; choose from rel_l2, rel_h1"):
        require_metric("l2")


def test_the_registry_of_metrics_is_read_without_torch():
    code = "import sys, opbench.scoring.metrics; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
