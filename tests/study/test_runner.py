"""A study trains each of its models with its own options, whatever becomes of the others."""

from pathlib import Path

import numpy as np
import pytest

import opbench
from opbench.api import carry_out
from opbench.core.record import Departure
from opbench.report.results import load_results
from tests.studies import SMALL_SUITE, TINY, only_record, reason, records, table, waves

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_two_sweeps_with_other_settings_are_two_curves():
    options = {**TINY, "models": "net.py:build"}
    for rate, widths in [(0.01, [2, 3]), (0.02, [4, 5])]:
        opbench.sweep(param={"net.width": widths}, set={"net.learning_rate": rate}, **options)
    curves = {sweep.label: len(sweep.models) for sweep in load_results(Path("out")).sweeps}
    assert curves == {"net (learning_rate=0.01)": 2, "net (learning_rate=0.02)": 2}
    assert Path("out/table-sweep.tex").read_text().count("\\caption") == 2


def test_each_kind_of_failure_is_recorded_and_the_others_go_on(capsys):
    faults = ["nan", "raise", "memory", "none"]
    options = {
        "models": [f"{fault}=net.py:build" for fault in faults],
        "set": {f"{fault}.fault": fault for fault in faults},
    }
    _, succeeded = carry_out(options | TINY)
    found = {name: (record.status, reason(record)) for (name, _, _), record in records().items()}
    assert found == {
        "nan": ("diverged", "the loss was nan in epoch 1"),
        "raise": ("failed", "ArithmeticError: planted"),
        "memory": ("failed", "out of memory"),
        "none": ("ok", None),
    }
    assert not succeeded
    assert 'raise ArithmeticError("planted")' in capsys.readouterr().err
    assert "diverged" in Path("out/table.md").read_text()


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("def build(task:\n", "SyntaxError"),
        ("import not_installed\n", "ModuleNotFoundError"),
        ("import sys\ndef build(task): sys.exit(3)", "SystemExit"),
        ("def build(task): return None", "not a torch.nn.Module"),
        ("import torch\ndef build(task): return torch.nn.Linear(16, 1)", "returned (20, 1, 1)"),
    ],
)
def test_a_broken_file_fails_its_own_runs_alone(source, why):
    Path("broken.py").write_text(source)
    opbench.run(models="broken.py:build,linear", **TINY)
    assert why in reason(records()["broken.py:build", 16, 0])
    assert records()["linear", 16, 0].status == "ok"


def test_a_grid_that_an_operator_cannot_take_is_skipped_before_training(capsys):
    np.savez("odd.npz", **waves(size=24))
    options = {**TINY, "data": "odd.npz", "resolutions": 24}
    _, succeeded = carry_out({"models": "mwt,mgno,linear"} | options)
    assert succeeded
    for name in ("mwt", "mgno"):
        assert records()[name, 24, 0].status == "skipped"
        assert "power of two" in reason(records()[name, 24, 0])
    printed = capsys.readouterr().out
    assert printed.index("power of two") < printed.index("[1/1]")


def test_one_operator_stands_twice_with_its_own_options_and_labels():
    opbench.run(
        models="a=net.py:build,b=net.py:build",
        set=["b.width=2", "b.learning_rate=0.01"],
        label={"a": "Wide & 100%"},
        **TINY,
    )
    wide, narrow = records().values()
    norm = Departure(field="batch_norm", value=True)
    assert (wide.model.label, wide.parameters, wide.departures) == ("Wide & 100%", 45, (norm,))
    assert (narrow.parameters, narrow.departures) == (23, (norm,))
    assert "Learning rate 0.01." in table()
    assert "recomputed on the training samples." in table()


def test_the_default_sweep_is_the_papers_and_each_value_reaches_the_model():
    opbench.sweep("kdv", set="mcno.width=2", **SMALL_SUITE)
    counts = {record.model.swept["samples"]: record.parameters for record in records().values()}
    assert sorted(counts) == [25, 50, 75, 100, 150, 200]
    assert all(count - counts[25] == 16 * (samples - 25) for samples, count in counts.items())
    assert {resolution for _, resolution, _ in records()} == {128}


def test_mcno_takes_the_papers_sample_count_for_each_suite():
    for suite, samples in [("burgers", 100), ("kdv", 75)]:
        options = {**SMALL_SUITE, "out": suite}
        opbench.run(suite, models="mcno", resolutions=256, set="mcno.width=2", **options)
        operator = only_record(suite).model
        assert (operator.options["samples"], operator.changed_options) == (samples, {"width": 2})


def test_planar_operators_run_on_the_real_darcy_files_and_the_others_are_skipped(shared):
    frame = opbench.run(
        data=shared / "samples/darcy_train_16.pt",
        test_data=shared / "samples/darcy_test_16.pt",
        models="fno,mcno,linear,deeponet,unet,mgno",
        **{**SMALL_SUITE, "train_size": 60},
    ).set_index("model")
    assert list(frame.index[frame.status != "ok"]) == ["mgno"]
    assert reason(records()["mgno", 16, 0]) == "1-D only"
    assert records()["fno", 16, 0].model.recipe.normalise
    assert frame.test_rel_l2["linear"] < 0.4
