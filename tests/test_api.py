"""The Python functions: their signatures, and what they return."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import opbench
from opbench.config.options import OPTIONS
from tests.studies import TINY, error_of, records, waves

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_the_scored_samples_and_the_loaded_model_give_the_tables_number():
    opbench.run(**{**TINY, "normalise": True}, models="net.py:build")
    inputs, targets = opbench.test_rows("out")
    np.testing.assert_allclose(targets[:, 0], waves()["output"][-10:, ::2], rtol=1e-6)
    for name in ("net", "build", "net.py:build", "./net.py:build"):
        model = opbench.load("out", name)
    assert error_of(model) == pytest.approx(next(iter(records().values())).mean())
    assert (model(inputs).shape, type(opbench.unwrap(model)).__name__) == (targets.shape, "Net")
    assert opbench.unwrap(opbench.unwrap(model)) is opbench.unwrap(model)
    np.savez("waves.npz", **waves(seed=1))
    with pytest.raises(opbench.InputError, match="another protocol"):
        opbench.test_rows("out")


def test_a_dry_run_lists_the_runs_cheapest_first_and_writes_nothing():
    plan = opbench.run("kdv", models="fno,linear", resolutions="1024,128", dry_run=True)
    assert list(plan.model) == ["linear", "linear", "fno", "fno"]
    assert list(plan.resolution[2:]) == [128, 1024]
    assert not Path("results").exists()


def test_the_signature_of_run_has_every_option_and_no_other():
    parameters = inspect.signature(opbench.run).parameters
    assert set(parameters) == {*OPTIONS, "on_epoch"}
    assert {parameter.default for parameter in parameters.values()} == {None}


def test_sweep_shows_the_signature_of_run_under_its_own_name_and_docstring():
    assert inspect.signature(opbench.sweep) == inspect.signature(opbench.run)
    assert (opbench.run.__name__, opbench.sweep.__name__) == ("run", "sweep")
    assert "param=" in opbench.sweep.__doc__ and "param=" not in opbench.run.__doc__


@pytest.mark.parametrize("function", [opbench.run, opbench.sweep], ids=["run", "sweep"])
def test_an_unknown_option_is_bad_input(function):
    with pytest.raises(opbench.InputError, match="unknown option 'epoch'"):
        function("burgers", epoch=3)


@pytest.mark.parametrize("option", [{"engine": "fast"}, {"metric": "rel_l3"}], ids=min)
def test_retime_refuses_a_bad_option_before_it_times_anything(option):
    opbench.run(**TINY, models="linear")
    before = records()
    with pytest.raises(opbench.InputError, match=min(option)):
        opbench.retime("out", **option)
    assert records() == before
