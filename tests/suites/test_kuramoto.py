from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

import opbench
from opbench.study.runner import open_study
from opbench.suites import SUITES, kuramoto
from opbench.suites.numerics.integrators import refine
from tests.suites.helpers import distance, streams


def test_kuramoto_reproduces_the_published_solution(shared):
    truth = loadmat(shared / "samples" / "KS.mat")["uu"][:-1].T
    settings = {"time_step": 0.075, "frames": len(truth)}
    generator = SUITES["kuramoto"].adjusted(settings).data.generator
    generator = replace(generator, equation=replace(generator.equation, domain_extent=6 * np.pi))
    [frames] = generator.frames_from(truth[:1, ::2])
    assert max(map(distance, refine(frames, 512), truth)) < 1e-6


def test_kuramoto_starts_on_the_attractor():
    frames = replace(kuramoto.GENERATOR, frames=2, points=128).trajectories(streams(16))
    assert np.abs(frames.mean(-1)).max() < 1e-12
    assert frames[:, 0].std() == pytest.approx(1.31, rel=0.05)
    assert np.square(np.abs(np.fft.rfft(frames[:, 0]))).mean(0).argmax() in (6, 7, 8)
    assert distance(frames[:, 0], frames[:, 1]) == pytest.approx(0.19, rel=0.2)


@pytest.mark.parametrize(("frames", "horizon"), [(500, 100), (41, 40)])
def test_a_horizon_keeps_within_the_frames(frames, horizon):
    assert SUITES["kuramoto"].adjusted({"frames": frames}).rollout.horizon == horizon


@pytest.mark.parametrize(
    ("options", "leading"),
    [
        ({}, "correlation_time"),
        ({"preset": "quick", "horizon": 110}, "correlation_time"),
        ({"horizon": 20}, "rel_l2"),
        ({"set": {"suite.time_step": 0.1}}, "rel_l2"),
    ],
)
def test_the_correlation_time_leads_only_a_rollout_that_outlasts_prediction(options, leading):
    study, problems = open_study({"suite": "kuramoto", **options})
    (problem,) = problems.values()
    assert problem.protocol.data.default_metrics[0] == study.experiments[0].chosen_by == leading


@pytest.mark.usefixtures("project")
def test_the_main_table_counts_the_steps_that_stay_correlated():
    options = {"train_size": 2, "test_size": 2, "resolutions": 128, "transfer": "none"}
    frame = opbench.run("kuramoto", models="persistence,solver", out="out", timing=False, **options)
    steps = frame.set_index("model").test_correlation_time
    assert steps["persistence"] < 10 < steps["solver"] == 100
    table = Path("out/table.md").read_text("utf-8")
    assert table.startswith("Correlation time in steps") and "**100**" in table
