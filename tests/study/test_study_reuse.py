"""A finished run is reused exactly when nothing that decides it has changed."""

import functools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from studies import TINY, edit, only_record, records, waves

import opbench
from opbench.api import run_request
from opbench.operators.registry import Operator
from opbench.study import plan
from opbench.study.executors import local
from opbench.study.runner import Study
from opbench.training import run as runs

USES_HELPER = """
from torch import nn
{top}

def build(task):
    {inside}
    return nn.Sequential(nn.Conv1d(1, 2, 1), nn.LeakyReLU(SLOPE), nn.Conv1d(2, 1, 1))
"""


def test_order_labels_names_and_spelled_out_defaults_do_not_retrain(trained):
    assert len(trained("net.py:build,linear")) == 2
    assert trained("linear,./net.py:build", set="net.width=4", label="linear=Control") == []
    assert records()["linear", 16, 0].operator.label == "Control"
    assert trained("again=linear") == []


def test_adding_a_seed_trains_only_that_seed(trained):
    trained("net.py:build")
    assert trained("net.py:build", seeds="0,1") == [("net.py:build", 16, 1)]
    first, second = (each.scores.mean() for each in records().values())
    assert first != second


def test_a_changed_option_retrains_says_why_and_keeps_the_older_record(trained, capsys):
    trained("net.py:build")
    older = only_record()
    assert trained("net.py:build", set="net.width=5")
    assert "width was 4, now 5" in capsys.readouterr().out
    assert only_record().operator.options["width"] == 5
    assert trained("net.py:build") == []
    assert only_record().scores == older.scores


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("from parts.slope import SLOPE", "pass"),
        ("", "from parts.slope import SLOPE"),
        ("import importlib", "SLOPE = importlib.import_module('parts.' + 'slope').SLOPE"),
        ("import importlib", "SLOPE = importlib.import_module('parts.slope').SLOPE"),
        (
            "import sys; sys.path.insert(0, 'parts'); from slope import SLOPE; sys.path.pop(0)",
            "pass",
        ),
    ],
)
@pytest.mark.parametrize("given", ["mine.py:build", "mine:build"])
def test_editing_an_imported_module_retrains_its_runs_and_no_others(
    trained, monkeypatch, given, top, inside
):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("parts").mkdir()
    Path("parts/slope.py").write_text("SLOPE = 0.1\n")
    Path("mine.py").write_text(USES_HELPER.format(top=top, inside=inside))
    trained([given, "net.py:build"])
    assert trained([given, "net.py:build"]) == []
    edit("parts/slope.py", "0.1", "0.9")
    assert trained([given, "net.py:build"]) == [(given, 16, 0)]
    assert opbench.load("out", given)[1].negative_slope == 0.9


def test_cells_and_rows_of_edited_code_leave_the_table_even_if_not_asked_for(trained):
    trained("net.py:build", resolutions="16,32")
    edit("net.py", "tanh", "sinh")
    trained("net.py:build")
    assert list(records()) == [("net.py:build", 16, 0)]
    edit("net.py", "sinh", "atan")
    trained("linear")
    assert list(records()) == [("linear", 16, 0)]
    assert len(list(Path("out/records/superseded").glob("*.json"))) == 3


def test_two_folders_keep_their_own_modules_of_one_name(trained):
    for folder, slope in [("a", 0.1), ("b", 0.9)]:
        Path(folder).mkdir()
        Path(folder, "helper.py").write_text(f"SLOPE = {slope}")
        Path(folder, "mine.py").write_text(
            USES_HELPER.format(top="", inside="from helper import SLOPE")
        )
    trained("a=a/mine.py:build,b=b/mine.py:build")
    assert [opbench.load("out", name)[1].negative_slope for name in "ab"] == [0.1, 0.9]
    assert records()["a", 16, 0].scores != records()["b", 16, 0].scores


def test_a_change_to_the_harness_retrains(trained, monkeypatch, capsys):
    trained("linear")
    for module in (runs, plan):
        monkeypatch.setattr(module, "HARNESS", "another")
    assert trained("linear")
    assert "training code changed" in capsys.readouterr().out


def test_a_built_ins_fingerprint_covers_what_it_imports_and_no_other_operator():
    code = Operator("fno").code
    assert {"opbench_baselines.layers.fourier.py"} <= code.keys()
    assert code["neuraloperator"] == "2.0.0"
    assert "opbench_baselines.mcno.py" not in code


def in_a_notebook(slope, activation="LeakyReLU"):
    cell = f"""
import torch
class Net(torch.nn.Sequential):
    def __init__(self, task):
        super().__init__(torch.nn.Conv1d(1, 1, 1), torch.nn.{activation}(SETTINGS["slope"]))
def build(task):
    return Net(task)
"""
    namespace = {"__name__": "__main__", "SETTINGS": {"slope": slope}}
    exec(cell, namespace)
    return namespace["build"]


def test_a_callable_is_retrained_when_its_code_or_the_values_that_it_reads_change(trained):
    assert trained([in_a_notebook(0.1)])
    assert trained([in_a_notebook(0.1)]) == []
    assert trained([in_a_notebook(0.2)])
    assert trained([in_a_notebook(0.2, "ELU")])


def test_closures_partials_and_tensors_are_part_of_a_callables_fingerprint():
    def closure(value):
        return lambda task: value

    def codes(make, *values):
        return [Operator(make(value)).code for value in values]

    for first, same, other in [
        codes(closure, 1, 1, 2),
        codes(closure, torch.ones(2), torch.ones(2), torch.zeros(2)),
        codes(closure, np.ones(2), np.ones(2), np.zeros(2)),
        codes(lambda value: functools.partial(lambda task, *, n=0: n, n=value), 1, 1, 2),
    ]:
        assert first == same != other


def test_a_failed_run_is_tried_again_and_a_diverged_one_is_not(trained):
    options = {"set": ["a.fault=raise", "b.fault=nan"]}
    assert len(trained("a=net.py:build,b=net.py:build", **options)) == 2
    assert trained("a=net.py:build,b=net.py:build", **options) == [("a", 16, 0)]


def test_a_damaged_record_is_kept_aside_and_trained_again(trained):
    trained("linear")
    path = Path("out/records/linear-s16-seed0.json")
    path.write_bytes(path.read_bytes()[:100])
    assert trained("linear")
    assert only_record().status == "ok"
    assert len(list(Path("out/records/superseded").glob("*.damaged"))) == 1


@pytest.mark.parametrize(
    "change", [{"epochs": 2}, {"train_size": 40}, {"validate": True}, {"normalise": True}, {}]
)
def test_another_protocol_is_refused_by_a_used_folder_and_has_a_default_folder_of_its_own(
    trained, change
):
    trained("linear")
    trained("linear", out=None)
    before = only_record()
    if not change:
        np.savez("waves.npz", **waves(seed=1))
    with pytest.raises(opbench.InputError, match="holds another protocol"):
        trained("linear", **change)
    assert only_record() == before
    assert trained("linear", out=None, **change)
    assert len(list(Path("results").iterdir())) == 2


def test_a_folder_with_the_users_own_table_is_left_alone(trained):
    Path("table.tex").write_text("mine")
    with pytest.raises(opbench.InputError, match="would be overwritten"):
        trained("linear", out=".")
    assert Path("table.tex").read_text() == "mine"


def test_a_settings_file_that_resizes_the_model_takes_its_whole_row_out(trained):
    Path("sized.py").write_text(
        "import net\ndef build(task): return net.build(task, width=int(open('width').read()))"
    )
    Path("width").write_text("3")
    trained("sized.py:build", resolutions="16,32")
    Path("width").write_text("4")
    assert trained("sized.py:build")
    assert list(records()) == [("sized.py:build", 16, 0)]


def test_two_modules_of_a_package_that_reach_the_same_files_are_two_operators(trained):
    Path("family").mkdir()
    Path("family/__init__.py").write_text("from . import one, two")
    for name, slope in [("one", 0.1), ("two", 0.9)]:
        Path(f"family/{name}.py").write_text(USES_HELPER.format(top=f"SLOPE = {slope}", inside=""))
    assert len(trained("family.one:build,family.two:build")) == 2
    assert len({each.scores.mean() for each in records().values()}) == 2


def test_a_job_that_starts_after_its_run_was_collected_does_nothing(trained):
    trained("net.py:build")
    (planned,) = Study(run_request({**TINY, "epochs": 1, "models": "net.py:build"})).plan
    (weights,) = Path("out/weights").iterdir()
    weights.write_bytes(b"as collected")
    local.perform(planned.run, torch.device("cpu"), alone=(), on_progress=print)
    assert weights.read_bytes() == b"as collected"


CHOOSES_A_BLOCK = """
import importlib, torch
class Net(torch.nn.Conv1d):
    def __init__(self, task, *, block: str = "gain"):
        super().__init__(1, 1, 1)
        self.block = block
    def forward(self, inputs):
        return super().forward(inputs) * importlib.import_module(self.block).GAIN
"""


def test_a_module_that_forward_imports_by_a_computed_name_is_tracked_everywhere(trained):
    Path("mine.py").write_text(CHOOSES_A_BLOCK)
    Path("gain.py").write_text("GAIN = 1")
    trained("mine.py:Net", jobs=2)
    before = only_record().scores.mean()
    assert trained("mine.py:Net") == []
    assert opbench.load("out", "mine").block == "gain"
    edit("gain.py", "1", "3")
    with pytest.raises(opbench.InputError, match=r"gain\.py changed"):
        opbench.load("out")
    assert trained("mine.py:Net")
    assert only_record().scores.mean() != before


def test_a_file_inside_a_package_may_use_relative_imports(trained):
    Path("outer/inner").mkdir(parents=True)
    Path("outer/__init__.py").touch()
    Path("outer/slope.py").write_text("SLOPE = 0.1")
    Path("outer/inner/mine.py").write_text(
        USES_HELPER.format(top="from ..slope import SLOPE", inside="")
    )
    trained("outer/inner/mine.py:build")
    edit("outer/slope.py", "0.1", "0.9")
    assert trained("outer/inner/mine.py:build")
    assert opbench.load("out")[1].negative_slope == 0.9
