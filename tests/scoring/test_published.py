"""The published metrics against the outputs of their sources' own code."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from opbench.scoring import formulae, predict
from opbench.scoring.metrics import METRICS
from tests.scoring.replay import data_with, figures, replayed

FILE = Path(__file__).parents[3] / "shared" / "reference" / "metrics.npz"
pytestmark = pytest.mark.skipif(not FILE.exists(), reason="the golden vectors are not here")


def golden(grid):
    with np.load(FILE) as file:
        values = {name.removesuffix(f"_{grid}"): file[name] for name in file}
    return torch.from_numpy(values["pred"]), torch.from_numpy(values["true"]), values


@pytest.mark.parametrize("points", [1, 100, 2**14])
@pytest.mark.parametrize("grid", ["1d", "2d", "3d"])
def test_they_equal_the_golden_vectors_at_any_batch_size(monkeypatch, grid, points):
    monkeypatch.setattr(predict, "POINTS_AT_ONCE", points)
    found, true, values = golden(grid)
    names = [f"pdebench_{name}" for name in ("rmse", "nrmse", "max", "crmse", "brmse")]
    names += ["well_vrmse", "well_nrmse", "arena_mse", "dpot_l2re"]
    expected = {name: values[name].mean() for name in names}
    expected["apebench_nrmse"] = float(values["ape_gmean"])
    for name, threshold in ("", 0.8), ("_90", 0.9), ("_95", 0.95):
        expected[f"correlation_time{name}"] = (values["arena_corr"].mean(0) > threshold).sum()
    metrics = [METRICS[name] for name in expected]
    edges = (0, 1, 3, None) if grid == "3d" else (0, 4, 12, None)
    for place, band in enumerate(("low", "mid", "high")):
        metric = METRICS[f"pdebench_frmse_{band}"]
        if grid == "3d":
            # That grid is too coarse for the usual bands.
            formula = partial(formulae.pdebench_frmse, shells=slice(*edges[place : place + 2]))
            metric = replace(metric, formula=formula, lowest_frequency=0)
        metrics.append(metric)
        expected[metric.name] = values["pdebench_frmse"][place]
    # The loss's weights for the channels must not reach a published metric.
    scales = (1.0, 7.0, 0.1)[: true.shape[2]]
    assert figures(found, true, metrics, scales=scales) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("grid", ["1d", "2d", "3d"])
def test_a_rollouts_curves_and_channels_are_the_published_ones(grid):
    found, true, values = golden(grid)
    scales = (1.0, 7.0, 0.1)[: true.shape[2]]
    outcome = replayed(found, true, ["well_vrmse"], scales=scales, diagnose=True)
    assert outcome.rollout.vrmse == pytest.approx(values["well_vrmse"].mean((0, 2)), rel=1e-9)
    assert outcome.rollout.correlation == pytest.approx(values["arena_corr"].mean(0), rel=1e-9)
    channels = outcome.test_set.metrics["well_vrmse"].channels
    assert channels == pytest.approx(values["well_vrmse"].mean((0, 1)), rel=1e-9)


def test_the_medians_of_cno_and_poseidon_are_of_the_last_frame():
    found, true, values = golden("2d")
    outcome = replayed(found[:, :, :1], true[:, :, :1], ["cno_l1"])
    assert outcome.scores["cno_l1"] == pytest.approx(values["cno_rows"], rel=1e-9)
    assert outcome.test_set.metrics["cno_l1"].value == pytest.approx(np.median(values["cno_rows"]))
    data = data_with(channel_groups=((0,), (1, 2)))
    score = figures(found, true, ["poseidon_l1"], data=data)["poseidon_l1"]
    assert score == pytest.approx(values["poseidon_score"], rel=1e-9)
