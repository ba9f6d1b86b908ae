"""The built-in metrics against closed forms and plain NumPy, and their registry."""

import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from opbench import InputError, Task
from opbench.core.contract import ScatteredTask
from opbench.core.domain import Points
from opbench.core.errors import Failure
from opbench.core.metric import reduced
from opbench.data.batches import samples_on
from opbench.data.dataset import Pairs
from opbench.data.holding import Ragged
from opbench.objectives.direct import Direct
from opbench.scoring import predict
from opbench.scoring.evaluate import figure_of, mean_error, score_test_set
from opbench.scoring.metrics import METRICS, find_metrics, leading, with_stored
from opbench.scoring.statistics import resamples
from opbench.training.model import Model
from tests.objectives.travelling_waves import POINTS, model_of, rollout, waves
from tests.scoring.replay import data_with, fields, figures, replayed

ANGLES = torch.arange(512, dtype=torch.float64) * 2 * torch.pi / 512
TARGETS = torch.sin(ANGLES).expand(2, 1, -1)
# The model returns its inputs, so these are its predictions.
SAMPLES = {"inputs": TARGETS + 0.1 * torch.sin(4 * ANGLES), "targets": TARGETS}
MODEL = Model(nn.Identity(), Task((512,)), normalise=False)
EVERY = list(METRICS.values())
# The replay gives the first frame for any single step, so it does not suit the one-step metric.
REPLAYED = [metric for metric in EVERY if not metric.one_step]


def failures_of(outcome):
    scores = outcome.test_set.metrics
    return {name: score.failure.kind for name, score in scores.items() if score.failure}


@pytest.mark.parametrize("length", [1, 10])
def test_metrics_and_the_spectrum_have_their_exact_values_on_waves(length):
    model = Model(nn.Identity(), Task((512,), lengths=(length,)), normalise=False)
    outcome = score_test_set(model, Direct(), SAMPLES, EVERY, diagnose=True)
    h1 = 0.1 * ((length**2 + (8 * torch.pi) ** 2) / (length**2 + (2 * torch.pi) ** 2)) ** 0.5
    expected = {"rel_l2": 0.1, "rel_h1": h1, "max_error": 0.1, "rel_l1": 0.1, "mse": 0.005}
    for name, value in (expected | {"rmse": 0.005**0.5, "mae": 0.2 / math.pi}).items():
        assert outcome.scores[name] == pytest.approx([value] * 2, rel=1e-3)
    assert outcome.diagnostics.error_spectrum[:6] == pytest.approx([0, 0, 0, 0, 0.05, 0], abs=1e-9)
    assert set(failures_of(outcome).values()) == {"needs_rollout", "needs_ensemble"}


def test_only_the_plain_relative_errors_weigh_the_channels():
    found, true = fields(5, 3, 2, 8)
    errors, targets = (found.double() - true).numpy(), true.double().numpy()
    weights = np.array([[1], [1 / 4]])
    ratios = abs(errors * weights).sum((1, 2, 3)) / abs(targets * weights).sum((1, 2, 3))
    expected = {"rel_l1": ratios.mean(), "median_rel_l1": np.median(ratios)}
    expected |= {"mse": (errors**2).mean(), "rmse": (errors**2).mean() ** 0.5}
    assert figures(found, true, expected, scales=(1.0, 4.0)) == pytest.approx(expected)


def test_the_metrics_that_say_so_are_those_that_weigh_the_channels():
    plain, weighed = (figures(*fields(2, 2, 2, 8), EVERY, scales=one) for one in ((), (1.0, 4.0)))
    changed = {name for name in plain if plain[name] != weighed[name]}
    assert changed == {metric.name for metric in EVERY if metric.weighs_channels}


def test_no_metric_depends_on_the_batch_or_on_the_others(monkeypatch):
    found, true = fields(5, 30, 2, 32)
    together = figures(found, true, REPLAYED)
    monkeypatch.setattr(predict, "POINTS_AT_ONCE", 64)
    for metric in REPLAYED:
        assert figures(found, true, [metric]) == pytest.approx({metric.name: together[metric.name]})


def test_a_figure_follows_from_its_samples_or_comes_with_its_bootstrap_draws():
    found, true = fields(6, 13, 2, 32)
    outcome, drawn = replayed(found, true, REPLAYED), torch.from_numpy(resamples(6)[3]).long()
    of_draw = figures(found[drawn], true[drawn], REPLAYED)
    for name, score in outcome.test_set.metrics.items():
        if name in outcome.scores:
            assert (score.value, score.resampled) == (
                reduced(outcome.scores[name], score.reduce),
                [],
            )
        elif not score.failure:
            assert score.resampled[3] == pytest.approx(of_draw[name], rel=1e-5)
    assert {"pdebench_max", "pdebench_crmse", "apebench_nrmse"}.isdisjoint(outcome.scores)


def test_a_channels_figure_is_that_of_the_channel_alone():
    found, true = fields(4, 12, 2, 32)
    scores = replayed(found, true, REPLAYED, scales=(1.0, 3.0)).test_set.metrics
    for name, value in figures(found[:, :, 1:], true[:, :, 1:], REPLAYED).items():
        assert isinstance(value, str) or scores[name].channels[1] == pytest.approx(value)


def test_a_mask_gives_what_the_points_inside_it_give():
    found, true = fields(4, 12, 2, 16)
    mask = (torch.arange(16) < 10).expand(4, -1)
    metrics = [metric for metric in REPLAYED if metric.needs not in ("grid", "uniform grid")]
    inside = figures(found[..., :10], true[..., :10], metrics)
    assert figures(found, true, metrics, mask=mask) == pytest.approx(inside)


def test_masked_faces_and_differences_across_the_masks_edge_do_not_count():
    true, mask = torch.ones(1, 1, 1, 16), (torch.arange(16) < 10)[None]
    expected = {"pdebench_brmse": 0.5, "rel_h1": 0.5}
    assert figures(1.5 * true, true, expected, mask=mask) == pytest.approx(expected)
    true = torch.linspace(1, 2, 16).expand(1, 1, 1, -1)
    h1 = 0.5 * 10**0.5 / (true[..., :10].square().sum() + 9 * (16 / 15) ** 2).sqrt()
    assert figures(true + 0.5, true, ["rel_h1"], mask=mask)["rel_h1"] == pytest.approx(float(h1))


def test_a_collections_scaling_and_groups_reach_its_own_metric():
    found, true = fields(5, 2, 3, 8)
    scaling = ((1.0, 2.0), (3.0, 5.0), (-1.0, 0.5))
    shifts, scales = torch.tensor(scaling).double().T[..., None]
    names, groups = ["poseidon_l1", "cno_l1"], {"channel_groups": ((1, 2),)}
    scaled = [(side - shifts) / scales for side in (found, true)]
    expected = figures(*scaled, names, data=data_with(**groups))
    data = data_with(published_scaling=scaling, **groups)
    assert figures(found, true, names, data=data) == figures(
        found, true, names, data=data_with(**groups)
    )
    data = data.replaced(published_metrics=tuple(names))
    assert figures(found, true, names, data=data) == pytest.approx(expected)
    of_interest = figures(*(side[:, :, 1:] for side in scaled), ["poseidon_l1"])
    assert of_interest["poseidon_l1"] == pytest.approx(expected["poseidon_l1"])


def test_cnos_airfoil_counts_as_ones_in_the_denominator():
    true, mask = torch.full((1, 1, 1, 8), 2.0), (torch.arange(8) < 6)[None]
    data = data_with(published_metrics=("cno_l1",))
    assert figures(true + 1, true, ["cno_l1"], mask=mask) == {"cno_l1": 50}
    score = figures(true + 1, true, ["cno_l1"], mask=mask, data=data)["cno_l1"]
    assert score == pytest.approx(100 * 6 / 14)


def test_the_wells_windows_and_single_steps_take_their_own_frames():
    objective = rollout(1, 30)
    samples, model = objective.scored_samples(waves(31)), model_of(lambda x: x)
    outcome = score_test_set(model, objective, samples, EVERY)
    by_step = 2 * np.sin(np.pi * np.arange(1, 31) / POINTS) * math.sqrt(1 - 1 / POINTS)
    expected = {
        "": by_step,
        "_one_step": by_step[0],
        "_6_12": by_step[5:12],
        "_13_30": by_step[12:],
    }
    for name, errors in expected.items():
        values = outcome.scores[f"well_vrmse{name}"]
        assert values == pytest.approx([errors.mean()] * 3, rel=1e-5)
    short = replayed(*fields(2, 12, 1, 8), ["well_vrmse_6_12", "well_vrmse_13_30"]).test_set.metrics
    assert short["well_vrmse_6_12"].value
    assert short["well_vrmse_13_30"].failure == Failure(kind="needs_steps", step=30)


@pytest.mark.parametrize("lost", [math.nan, math.inf, 1e30])
def test_after_a_blow_up_only_the_metrics_that_end_before_it_have_figures(monkeypatch, lost):
    monkeypatch.setattr(predict, "POINTS_AT_ONCE", 1)
    found, true = fields(3, 30, 1, 32)
    sound = figures(found, true, EVERY)
    found[1, 19:], found[2, 12:] = lost, lost
    outcome = replayed(found, true, EVERY)
    assert outcome.test_set.failure == Failure(kind="blow_up", step=13)
    scores = outcome.test_set.metrics
    kept = {name: score.value for name, score in scores.items() if not score.failure}
    assert [kept.pop(f"correlation_time{end}") for end in ("", "_90")] == [12, 12]
    assert kept.pop("correlation_time_95") <= 12
    assert kept == {
        name: sound[name] for name in ("well_vrmse_one_step", "well_vrmse_6_12", "arena_mse")
    }
    assert scores["mse"].failure == scores["well_vrmse_13_30"].failure == outcome.test_set.failure


def test_predictions_that_are_not_finite_have_no_scores():
    samples = SAMPLES | {"inputs": torch.nan * TARGETS}
    outcome = score_test_set(MODEL, Direct(), samples, EVERY, diagnose=True)
    assert outcome.test_set.failure.kind == "predictions_not_finite"
    assert (outcome.scores, len(failures_of(outcome))) == ({}, len(EVERY))
    assert mean_error(MODEL, Direct(), samples) is None


def test_a_zero_target_is_left_out_of_relative_errors_and_counted():
    found, true = fields(4, 2, 2, 32)
    true[2] = 0
    scores, others = replayed(found, true, REPLAYED).test_set.metrics, [0, 1, 3]
    without = figures(found[others], true[others], REPLAYED)
    left_out = {name for name, score in scores.items() if score.left_out == 1}
    assert left_out >= {
        "rel_l2",
        "rel_h1",
        "max_error",
        "pdebench_nrmse",
        "apebench_nrmse",
        "cno_l1",
    }
    assert all(scores[name].value == pytest.approx(without[name]) for name in left_out)
    assert scores["mse"].value == pytest.approx(float((found - true).square().mean()))
    for score in scores.values():
        assert type(score).model_validate_json(score.model_dump_json()) == score
    nothing = figures(found, 0 * true, ["rel_l2", "median_rel_l1", "apebench_nrmse", "cno_l1"])
    assert set(nothing.values()) == {"zero_target"}


def test_a_band_that_the_grid_lacks_has_no_figure():
    bands = [f"pdebench_frmse_{band}" for band in ("low", "mid", "high")]
    assert figures(*fields(2, 1, 1, 24), bands)[bands[2]] > 0
    assert figures(*fields(2, 1, 1, 24, 24), bands)[bands[2]] == "needs_finer_grid"
    assert set(figures(*fields(2, 1, 1, 24, 1), bands).values()) == {"needs_finer_grid"}


def test_unequal_meshes_count_each_sample_once_and_have_no_grid():
    class Doubling(nn.Module):
        def forward(self, inputs, points):
            return 2 * inputs

    pairs = Pairs(Ragged(2), Ragged(2))
    for place, (count, value) in enumerate([(5, 1), (9, 3)]):
        for side, channels in zip(pairs, (2, 1), strict=True):
            side[np.array([place])] = np.full((1, channels, count), value)
    task = ScatteredTask(in_channels=2, points=Points(((0, 1),), 7, "unequal"))
    model = Model(Doubling(), task, False, takes_points=True)
    outcome = score_test_set(model, Direct(), samples_on(pairs), EVERY, diagnose=True)
    assert (outcome.scores["mae"], outcome.scores["rel_l2"]) == ([1, 3], [1, 1])
    gridless = {name for name, kind in failures_of(outcome).items() if kind == "needs_grid"}
    assert gridless == {"rel_h1", "pdebench_brmse", *(name for name in METRICS if "frmse" in name)}


def test_one_figure_comes_with_its_direction():
    assert figure_of(MODEL, Direct(), SAMPLES, METRICS["mse"]) == pytest.approx(0.005)
    assert figure_of(MODEL, Direct(), SAMPLES, METRICS["crps"]) is None
    best_first = {"mse": [1, 2], "correlation_time": [9, 2], "coverage": [0.88, 1, 0.5]}
    for name, values in best_first.items():
        assert sorted([None, *values[::-1]], key=METRICS[name].badness) == [*values, None]
    assert leading(find_metrics(["crps"]), MODEL.task).name == "rel_l2"
    assert leading(find_metrics(["crps"]), MODEL.task, draws=4).name == "crps"


def test_a_collections_own_metric_leads_by_default():
    assert data_with(published_metrics=("well_vrmse",)).default_metrics == ("well_vrmse", "rel_l2")


def test_the_metrics_that_every_run_stores_follow_those_asked_for():
    chosen = with_stored(find_metrics(["mae", "rel_h1"]))
    assert [one.name for one in chosen] == ["mae", "rel_h1", "rel_l2", "max_error"]


def test_a_score_is_stale_once_a_fact_that_its_metric_uses_has_changed():
    data = data_with(lengths=(1.0, 0.5))
    for name, is_kept in ("rel_l2", True), ("rel_h1", False):
        metric = pickle.loads(pickle.dumps(METRICS[name]))
        assert metric.is_scored(metric.score(data_with(), value=1), data) == is_kept
        assert metric.is_scored(metric.score(data, value=1), data)


def test_an_unknown_metric_is_refused_with_the_known_ones():
    with pytest.raises(
        InputError, match=r"unknown metric 'rel2'; choose from rel_l2, .*mean rel_l2"
    ):
        find_metrics(["rel2"])


def test_the_list_and_the_manual_have_every_metric():
    from opbench.jobs.listing import listing

    manual, listed = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text(), listing()
    assert all(f"`{name}`" in manual and f"  {name}: " in listed for name in METRICS)


def test_the_registry_of_metrics_is_read_without_torch():
    code = "import sys, opbench.scoring.metrics; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
