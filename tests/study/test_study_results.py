"""What a study trains, records and returns."""

from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import opbench
from opbench.api import carry_out
from opbench.data.cache import GeneratedDataset
from opbench.report.results import load_results
from tests.studies import TINY, only_record, records, waves, weights

pytestmark = pytest.mark.usefixtures("project")
SMALL_SUITE = {"epochs": 1, "train_size": 20, "test_size": 4, "out": "out"}


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("model", ["net.py:build", "mcno", "fno", "linear"])
def test_loaded_weights_give_the_tables_number(model, normalise):
    table = opbench.run(models=[model], **{**TINY, "normalise": normalise})
    inputs, targets = (torch.tensor(each[-10:, None, ::2]).float() for each in waves().values())
    with torch.no_grad():
        errors = (opbench.load("out")(inputs) - targets).norm(dim=-1) / targets.norm(dim=-1)
    assert only_record().scores.rel_l2 == pytest.approx(errors[:, 0].tolist(), rel=1e-4)
    assert table.test_rel_l2[0] == pytest.approx(float(errors.mean()), rel=1e-4)
    assert pd.read_csv("out/results.csv").test_rel_l2[0] == pytest.approx(table.test_rel_l2[0])


def test_the_record_holds_the_curve_times_and_real_parameter_count(patient):
    opbench.run(models="net.py:build", **TINY)
    record = only_record()
    assert len(record.train_curve) == 3
    assert record.test_curve == {3: pytest.approx(record.scores.mean(), rel=1e-5)}
    assert record.parameters == 8 + 8 + 2 * 12 + 5
    assert (record.timing.epochs_timed, record.timing.includes_warm_up) == (2, False)
    assert record.timing.peak_memory_bytes > 20 * 4 * 16 * 4
    # PyPI's builds have a suffix such as "+cu130" in `torch.__version__` alone.
    assert record.environment["torch"] == metadata.version("torch")


def test_a_lone_epochs_time_is_given_and_marked(patient):
    opbench.run(models="net.py:build", **{**TINY, "epochs": 1})
    assert only_record().timing.includes_warm_up
    assert only_record().timing.epoch_seconds > 0


def test_the_test_rows_decide_nothing_about_training():
    opbench.run(models="net.py:build", **{**TINY, "normalise": True})
    data = waves()
    for array in data.values():
        array[-10:] *= 7
    np.savez("waves.npz", **data)
    opbench.run(models="net.py:build", **{**TINY, "normalise": True, "out": "other"})
    assert weights(only_record()) == weights(only_record("other"), "other")
    assert only_record().scores != only_record("other").scores


def test_validation_scores_the_last_tenth_of_the_training_rows_and_trains_without_them():
    opbench.run(models="net.py:build", validate=True, **TINY)
    np.savez("first.npz", **{name: array[:50] for name, array in waves().items()})
    opbench.run(models="net.py:build", **{**TINY, "data": "first.npz", "test_size": 5, "out": "b"})
    assert only_record().scores.rel_l2 == only_record("b").scores.rel_l2


def test_validation_never_touches_a_suites_test_rows(monkeypatch):
    parts, chunk = set(), GeneratedDataset._source
    monkeypatch.setattr(
        GeneratedDataset, "_source", lambda s, part, *r: parts.add(part) or chunk(s, part, *r)
    )
    opbench.run("kdv", models="linear", resolutions=128, validate=True, debug=True, **SMALL_SUITE)
    assert parts == {"train"}
    assert len(only_record().scores.rel_l2) == 2


def test_transfer_is_scored_without_retraining_or_says_why_not():
    opbench.run("kdv", models="linear,deeponet", resolutions=128, **SMALL_SUITE)
    linear, deeponet = (records()[name, 128, 0].scores for name in ("linear", "deeponet"))
    assert list(linear.transfer) == [256, 512, 1024]
    assert linear.transfer[1024]["rel_l2"] == pytest.approx(linear.mean(), rel=0.2)
    assert all(isinstance(reason, str) for reason in deeponet.transfer.values())


def test_a_grid_that_is_asked_for_later_is_scored_from_the_weights(trained):
    trained("net.py:build", transfer="none")
    assert only_record().scores.transfer == {}
    assert trained("net.py:build", transfer=[8, 32]) == []
    trained("net.py:build", transfer=[8, 32], out="straight")
    assert only_record().scores == only_record("straight").scores


def test_two_sweeps_with_other_settings_are_two_curves():
    options = {**TINY, "models": "net.py:build"}
    for rate, widths in [(0.01, [2, 3]), (0.02, [4, 5])]:
        opbench.sweep(param={"net.width": widths}, set={"net.learning_rate": rate}, **options)
    curves = {sweep.label: len(sweep.rows) for sweep in load_results(Path("out")).sweeps}
    assert curves == {"net (learning_rate=0.01)": 2, "net (learning_rate=0.02)": 2}
    assert Path("out/table-sweep.tex").read_text().count("\\caption") == 2


def test_each_kind_of_failure_is_recorded_and_the_others_go_on(capsys):
    faults = ["nan", "raise", "memory", "none"]
    options = {
        "models": [f"{fault}=net.py:build" for fault in faults],
        "set": {f"{fault}.fault": fault for fault in faults},
    }
    _, succeeded = carry_out(options | TINY)
    found = {name: (each.status, each.reason) for (name, _, _), each in records().items()}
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
    ("source", "reason"),
    [
        ("def build(task:\n", "SyntaxError"),
        ("import not_installed\n", "ModuleNotFoundError"),
        ("import sys\ndef build(task): sys.exit(3)", "SystemExit"),
        ("def build(task): return None", "not a torch.nn.Module"),
        ("import torch\ndef build(task): return torch.nn.Linear(16, 1)", "returned (20, 1, 1)"),
    ],
)
def test_a_broken_file_fails_its_own_runs_alone(source, reason):
    Path("broken.py").write_text(source)
    opbench.run(models="broken.py:build,linear", **TINY)
    assert reason in records()["broken.py:build", 16, 0].reason
    assert records()["linear", 16, 0].status == "ok"


def test_a_grid_that_an_operator_cannot_take_is_skipped_before_training(capsys):
    np.savez("odd.npz", **waves(size=24))
    options = {**TINY, "data": "odd.npz", "resolutions": 24}
    _, succeeded = carry_out({"models": "mwt,mgno,linear"} | options)
    assert succeeded
    for name in ("mwt", "mgno"):
        assert records()[name, 24, 0].status == "skipped"
        assert "power of two" in records()[name, 24, 0].reason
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
    norm = "Batch norm's statistics are recomputed on the training rows."
    assert (wide.operator.label, wide.parameters, wide.departures) == ("Wide & 100%", 45, (norm,))
    assert (narrow.parameters, narrow.departures) == (23, (norm, "Learning rate 0.01."))


def test_the_default_sweep_is_the_papers_and_each_value_reaches_the_model():
    opbench.sweep("kdv", set="mcno.width=2", **SMALL_SUITE)
    counts = {each.operator.swept["samples"]: each.parameters for each in records().values()}
    assert sorted(counts) == [25, 50, 75, 100, 150, 200]
    assert all(count - counts[25] == 16 * (samples - 25) for samples, count in counts.items())
    assert {resolution for _, resolution, _ in records()} == {128}


def test_mcno_takes_the_papers_sample_count_for_each_suite():
    for suite, samples in [("burgers", 100), ("kdv", 75)]:
        options = {**SMALL_SUITE, "out": suite}
        opbench.run(suite, models="mcno", resolutions=256, set="mcno.width=2", **options)
        operator = only_record(suite).operator
        assert (operator.options["samples"], operator.changed_options) == (samples, {"width": 2})


def test_the_solver_is_scored_and_timed_at_several_step_sizes():
    opbench.run("kdv", models="solver", resolutions=128, **SMALL_SUITE)
    record = only_record()
    assert len(record.scores.variants) > 1
    assert record.scores.variants.keys() == record.timing.variant_seconds.keys()


def test_planar_operators_run_on_the_real_darcy_files_and_the_others_are_skipped(shared):
    table = opbench.run(
        data=shared / "samples/darcy_train_16.pt",
        test_data=shared / "samples/darcy_test_16.pt",
        models="fno,mcno,linear,deeponet,unet,mgno",
        **{**SMALL_SUITE, "train_size": 60},
    ).set_index("model")
    assert list(table.index[table.status != "ok"]) == ["mgno"]
    assert records()["mgno", 16, 0].reason == "1-D only"
    assert records()["fno", 16, 0].operator.recipe.normalise
    assert table.test_rel_l2["linear"] < 0.4


def test_time_measures_again_without_the_data_and_keeps_the_errors():
    opbench.run(models="fno", set="fno.width=4", **TINY)
    before = only_record()
    Path("waves.npz").unlink()
    opbench.retime("out", engine="eager", plain=True)
    after = only_record()
    assert (after.timing.engine, after.timing.fast_form) == ("eager", None)
    assert after.earlier_timings == (before.timing,)
    assert after.scores == before.scores


def test_asking_for_the_other_engine_times_again_without_training(patient):
    opbench.run(models="net.py:build", **TINY)
    before = only_record()
    opbench.run(models="net.py:build", engine="eager", **TINY)
    assert (before.timing.engine, only_record().timing.engine) == ("tuned", "eager")
    assert only_record().scores == before.scores


def test_load_asks_for_what_is_ambiguous_and_refuses_edited_code():
    opbench.run(models="net.py:build", seeds=[0, 1], **TINY)
    with pytest.raises(opbench.InputError, match="choose a seed from 0, 1"):
        opbench.load("out")
    Path("net.py").write_text(Path("net.py").read_text().replace("tanh", "sin"))
    with pytest.raises(opbench.InputError, match=r"net\.py changed"):
        opbench.load("out", seed=1)
    with pytest.warns(UserWarning, match="does not reproduce the trained model"):
        assert not opbench.load("out", seed=1, build="net.py:build").training


@pytest.mark.parametrize(
    "switch",
    ["torch.set_float32_matmul_precision('high')", "torch.backends.fp32_precision = 'tf32'"],
)
def test_an_operator_cannot_give_itself_tf32(switch):
    Path("quick.py").write_text(f"""
import torch
{switch}
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        {switch}
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        backends = torch.backends
        assert backends.cuda.matmul.fp32_precision != "tf32"
        assert backends.cudnn.conv.fp32_precision != "tf32"
        return super().forward(inputs)
""")
    assert list(opbench.run(models="quick.py:Net", **TINY).status) == ["ok"]


def test_a_fault_in_timing_does_not_cost_the_trained_run(patient, capsys):
    broken = (
        "import opbench.training.timing.measure as timing; timing._peak_memory = lambda *_: 1 / 0"
    )
    Path("net.py").write_text(Path("net.py").read_text() + broken)
    opbench.run(models="net.py:build", **TINY)
    assert (only_record().status, only_record().timing) == ("ok", None)
    assert "has no time: ZeroDivisionError" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_model_that_uses_torch_func_is_timed():
    class Derivative(torch.nn.Conv1d):
        def forward(self, inputs):
            _, slope = torch.func.jvp(lambda x: 2 * torch.tanh(x), (inputs,), (inputs,))
            return super().forward(slope)

    opbench.run(models=lambda task: Derivative(1, 1, 1), **TINY)
    assert only_record().timing.peak_memory_bytes > 0
