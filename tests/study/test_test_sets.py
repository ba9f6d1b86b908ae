"""Further test sets have the right samples, and a bad one is refused before anything trains."""

from pathlib import Path

import numpy as np
import pytest
import torch

import opbench
from opbench.suites import SUITES
from tests.studies import SMALL_SUITE, TINY, only_record, records, waves

pytestmark = pytest.mark.usefixtures("project", "hurried")

SMALL = {**SMALL_SUITE, "transfer": "none", "debug": True}
BURGERS = {"suite": "burgers", "resolutions": 128, **SMALL}
OWN = """
import numpy as np
import opbench

@opbench.suite(resolutions=(16,), periodic=True)
def scaled(rng, points, *, gain: float = 1.0, pool: int = 2, fields: int = 1):
    size = 1 + round(rng.random()) if rng.random() < 1 / pool else 3 + rng.random()
    wave = size * np.sin(2 * np.pi * np.arange(points) / points)
    return np.stack([wave] * fields), gain * wave

def gain(predictions, targets, task):
    return 0 * targets.flatten(1).sum(1) + task.parameters["gain"]
"""
OWN_SUITE = {**SMALL, "suite": "own.py:scaled", "models": "linear", "test_size": 12}


def samples_of(suite, resolution, **options):
    dataset = SUITES[suite].adjusted(options).dataset(train_size=0, test_size=4)
    return map(torch.from_numpy, dataset.read("test", resolution))


def relative(predictions, targets):
    return (
        (predictions - targets).flatten(1).norm(dim=1) / targets.flatten(1).norm(dim=1)
    ).tolist()


def test_a_trained_model_keeps_its_scaling_and_a_solver_gets_the_equation():
    opbench.run(models="linear", normalise=True, **BURGERS)
    opbench.run(models="solver", normalise=True, **BURGERS)
    words = ["thick.suite.viscosity=0.5", "shifted"]
    opbench.run(out="out", test=words, debug=True)
    linear, solver = (records()[name, 128, 0] for name in ("linear", "solver"))
    for name, options in (("thick", {"viscosity": 0.5}), ("shifted", {"amplitude": 2})):
        inputs, targets = samples_of("burgers", 128, **options)
        errors = relative(opbench.load("out", "linear")(inputs), targets)
        assert linear.scores[name]["rel_l2"] == pytest.approx(errors, 1e-4)
        assert not linear.test_sets[name].given_equation and solver.score(test=name) < 0.01
    assert solver.test_sets["thick"].given_equation
    assert not solver.test_sets["shifted"].given_equation

    inputs, targets = samples_of("burgers", 8192, viscosity=0.5)
    np.savez("thick.npz", input=inputs[:, 0], output=targets[:, 0])
    opbench.run(out="out", test="file.data=thick.npz", debug=True)
    linear, solver = (records()[name, 128, 0] for name in ("linear", "solver"))
    assert linear.scores["file"] == linear.scores["thick"]
    assert solver.test_sets["file"].failure.kind == "unsupported"


def test_a_longer_horizon_makes_the_frames_that_it_needs_and_combines_with_noise():
    options = {"set": {"suite.frames": 4}, "models": "persistence", "resolutions": 128}
    tests = {"long.horizon": 6, "both.horizon": 6, "both.noise": 0.01}
    opbench.run("kuramoto", test=tests, **options, **{**SMALL, "train_size": 2})
    _, frames = samples_of("kuramoto", 128, frames=7)
    record = only_record()
    assert record.scores["long"]["rel_l2"] == pytest.approx(relative(frames[:, :1], frames[:, 1:]))
    assert 0 < abs(record.score(test="both") - record.score(test="long")) < 0.01


def test_a_users_suite_leaves_out_inputs_that_were_trained_on_and_tells_metrics_its_options():
    Path("own.py").write_text(OWN)
    opbench.run(test="loud.suite.gain=2", metric="rel_l2,own.py:gain", **OWN_SUITE)
    record = only_record()
    left_out = record.test_sets["loud"].repeats_left_out
    assert left_out == record.protocol.data.repeats_left_out > 0
    assert record.scores["loud"]["rel_l2"] == pytest.approx([0.5] * (12 - left_out), 0.01)
    assert (record.score("gain"), record.score("gain", "loud")) == (1, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({**BURGERS, "test": "a.suite.viscocity=0.2"}, "--test a: .*did you mean viscosity"),
        ({**BURGERS, "test": "a.suite.viscosity=0.2,9"}, r"viscosity=9\]: .*less than or equal"),
        ({**BURGERS, "test": "a.horizon=5"}, "is for rollouts"),
        ({**BURGERS, "test": "a.data=absent.npz"}, r"absent\.npz"),
        ({**BURGERS, "test": "a.data=waves.npz"}, "--test a: .*128"),
        ({**BURGERS, "test": "shifted", "set": "suite.amplitude=2"}, "training data has too"),
        ({**BURGERS, "ensemble": "seeds"}, "two seeds or more"),
        ({**BURGERS, "against": "fnoo"}, "no such model; choose from linear"),
        ({**BURGERS, "metric": "own.py:gain"}, "the metric own.py:gain fails: KeyError"),
        ({**TINY, "test": "shifted"}, "read from files"),
        ({**TINY, "test": "a.suite.viscosity=0.2"}, "read from files"),
        ({**SMALL, "suite": "plate", "test": "a.noise=0.1"}, "get no noise"),
        ({**SMALL, "suite": "navier-stokes", "test": "a.horizon=90"}, "at most 40"),
        ({**OWN_SUITE, "test": "shifted"}, "no standard shift"),
        ({**OWN_SUITE, "test": "a.suite.fields=2"}, "2 input channels"),
        ({**OWN_SUITE, "test": "a.suite.pool=1"}, "none is left to score"),
    ],
)
def test_a_bad_request_is_refused_in_the_plan(options, message):
    Path("own.py").write_text(OWN)
    with pytest.raises(opbench.InputError, match=message):
        opbench.run(**{**options, "models": "linear", "debug": True})
    assert not Path("out").exists()


def test_a_file_that_the_starting_weights_were_trained_on_is_refused():
    np.savez("new.npz", **waves(seed=1))
    study = {**TINY, "models": "fno", "set": "fno.width=2", "epochs": 1, "debug": True}
    opbench.run(**{**study, "out": "first"})
    with pytest.raises(opbench.InputError, match="--test old: 50 of the 60 samples"):
        opbench.run(**{**study, "data": "new.npz"}, start_from="first", test="old.data=waves.npz")


def test_a_dry_run_says_what_will_be_scored_and_changes_nothing(capsys):
    opbench.run(models="linear", **BURGERS)
    before = only_record(), Path("out/study.toml").read_text()
    opbench.run(out="out", metric="mse", test="a.suite.viscosity=0.3", dry_run=True, debug=True)
    plan = capsys.readouterr().out
    assert "metrics: mse" in plan and "test set a: 4 samples, suite.viscosity=0.3" in plan
    assert "1 finished run to score from the weights; test sets: test, a" in plan
    assert (only_record(), Path("out/study.toml").read_text()) == before
