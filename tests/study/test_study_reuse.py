"""A finished run is reused exactly when nothing that decides it has changed."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import opbench
from opbench.config.resolve import request_of
from opbench.plugins.sources import syntax_digest
from opbench.processes.workers import Job
from opbench.study.local import Local
from opbench.study.runner import Runner
from tests.studies import NET, TINY, edit, error_of, only_record, records, table, waves, weights

pytestmark = pytest.mark.usefixtures("hurried")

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


def outdated():
    return {cell: each.outdated for cell, each in records().items() if each.outdated}


def test_comments_layout_and_docstrings_neither_retrain_nor_mark(trained):
    trained("net.py:build")
    before = only_record()
    restyled = NET.replace("nn.Module):", 'nn.Module):  # mine\n    """A net."""').replace(
        ", ", " ,  "
    )
    script = "if __name__ == '__main__':\n    print(build)\n"
    Path("net.py").write_bytes(f"# A comment\n{restyled}{script}".replace("\n", "\r\n").encode())
    assert trained("linear") == [("linear", 16, 0)]
    assert trained("net.py:build") == []
    assert (records()["net.py:build", 16, 0], outdated()) == (before, {})
    assert not opbench.load("out", "net").training


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x = 1", "x = 1.0"),
        ("x = 0", "x = False"),
        ("f(None)", "f()"),
        ("a[:1]", "a[1:]"),
        ("{**a}", "{a}"),
    ],
)
def test_the_least_change_of_meaning_changes_the_syntax(one, other):
    assert syntax_digest(one.encode()) != syntax_digest(other.encode())


def test_cells_and_rows_of_edited_code_stay_in_the_table_and_are_marked(trained):
    trained("net.py:build", resolutions="16,32")
    edit("net.py", "tanh", "sinh")
    trained("net.py:build")
    assert outdated() == {("net.py:build", 32, 0): "net.py changed"}
    edit("net.py", "sinh", "atan")
    trained("linear")
    assert (len(records()), len(outdated())) == (3, 2)
    assert "Out of date: net.py changed." in table()
    assert pd.read_csv("out/results.csv").outdated.count() == 2
    edit("net.py", "atan", "tanh")
    trained("linear")
    assert list(outdated()) == [("net.py:build", 16, 0)]
    assert (trained("net.py:build"), outdated()) == ([], {})


def test_no_mean_is_taken_over_two_versions_of_a_row(trained):
    trained("net.py:build", seeds="0,1,2")
    trained("net.py:build", set="net.width=5")
    assert f"| {records()['net.py:build', 16, 0].scores.mean():.4f}<sup>" in " ".join(
        table().split()
    )
    assert "Left out as out of date: seeds 1, 2." in table()


@pytest.mark.parametrize("fault", ["raise KeyboardInterrupt", "raise OSError", "import absent"])
def test_an_old_cell_stays_until_its_replacement_has_finished(trained, fault):
    trained("net.py:build")
    before = only_record()
    edit("net.py", 'if self.fault == "raise":', f"if self.calls > 2: {fault}\n        if False:")
    if "Interrupt" in fault:
        with pytest.raises(KeyboardInterrupt):
            trained("net.py:build")
    else:
        trained("net.py:build")
        assert list(pd.read_csv("out/results.csv").status) == ["failed"]
        assert "Training it again failed" in table()
    assert (only_record().scores, only_record().outdated) == (before.scores, "net.py changed")
    assert f"{before.scores.mean():.4f}<sup>" in table()


def test_a_row_whose_file_is_broken_or_gone_keeps_its_results(trained):
    trained("net.py:build")
    Path("net.py").write_text("def build(task:")
    trained("net.py:build,linear")
    assert outdated() == {("net.py:build", 16, 0): "net.py changed"}
    Path("net.py").write_text(NET)
    trained("linear")
    Path("net.py").unlink()
    trained("linear")
    assert (len(records()), outdated()) == (2, {})


LATE_GAIN = """
import os, torch
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
        self.calls = 0
    def forward(self, inputs):
        self.calls += self.training
        if self.calls > 7 and "STOP" in os.environ:
            raise KeyboardInterrupt
        return super().forward(inputs) * (float(os.environ["GAIN"]) if self.calls == 8 else 1)
"""


def test_retrain_replaces_a_result_for_good_and_goes_on_after_an_interruption(trained, monkeypatch):
    Path("late.py").write_text(LATE_GAIN)
    monkeypatch.setenv("GAIN", "1")
    trained("late.py:Net,linear", epochs=3)
    before = records()["late.py:Net", 16, 0]
    held = weights(before)
    monkeypatch.setenv("GAIN", "-9")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP", "1")
        trained("late.py:Net", epochs=3, retrain=True)
    assert outdated() == {("late.py:Net", 16, 0): "--retrain was asked for"}
    assert trained("late.py:Net,linear", epochs=3) == [("late.py:Net", 16, 0)]
    after = records()["late.py:Net", 16, 0]
    assert (after.scores != before.scores, weights(before), outdated()) == (True, held, {})
    assert trained("again=late.py:Net", epochs=3) == []
    assert records()["again", 16, 0].scores == after.scores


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


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda stored: stored.update(training_version=0), "opbench's training changed"),
        (lambda stored: stored["operator"].update(version=0), "its version was 0, now 1"),
        (lambda stored: stored["environment"].update(torch="2.11.1"), None),
        (lambda stored: stored["operator"]["options"].pop("plain"), None),
    ],
    ids=["training", "operator", "library", "newer option"],
)
def test_a_built_in_is_known_by_its_version_and_that_of_the_training(trained, change, reason):
    trained("mcno", set="mcno.width=2")
    (path,) = Path("out/records").glob("*.json")
    change(stored := json.loads(path.read_text()))
    path.write_text(json.dumps(stored))
    trained("linear")
    assert outdated().get(("mcno", 16, 0)) == reason
    assert bool(trained("mcno", set="mcno.width=2")) == bool(reason)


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


def scaled(value, steps=0):
    class Net(torch.nn.Conv1d):
        calls = 0

        def forward(self, inputs):
            self.calls += 1
            return super().forward(inputs) * float(value[0] if self.calls > steps else 1)

    return lambda task: Net(1, 1, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda value: scaled(torch.tensor([value])),
        lambda value: scaled(np.array([value])),
        lambda value: scaled([value], steps=1000),
        lambda value: functools.partial(lambda task, *, n=0: scaled([n])(task), n=value),
    ],
    ids=["tensor", "array", "literal that acts late", "partial"],
)
def test_what_an_object_has_captured_decides_its_results(trained, make):
    assert [len(trained(make(value))) for value in (1, 1, 2)] == [1, 0, 1]


def test_two_objects_that_differ_only_in_a_tensor_do_not_share_a_run(trained):
    assert len(trained({name: scaled(torch.tensor([k])) for k, name in enumerate("ab", 1)})) == 2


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


def test_two_modules_of_a_package_that_reach_the_same_files_are_two_operators(trained):
    Path("family").mkdir()
    Path("family/__init__.py").write_text("from . import one, two")
    for name, slope in [("one", 0.1), ("two", 0.9)]:
        Path(f"family/{name}.py").write_text(USES_HELPER.format(top=f"SLOPE = {slope}", inside=""))
    assert len(trained("family.one:build,family.two:build")) == 2
    assert len({each.scores.mean() for each in records().values()}) == 2


def test_a_job_that_starts_after_its_run_was_collected_does_nothing(trained):
    trained("net.py:build")
    (planned,) = (
        Runner(request_of({**TINY, "epochs": 1, "models": "net.py:build"})).studies[0].plan.runs
    )
    Local().call(Job("study.execution:execute", planned.run, "cpu", alone=()))
    assert not planned.run.work("json").exists()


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


def test_load_takes_a_model_with_a_computed_import_that_a_script_beside_it_trained(project):
    Path("mine.py").write_text(CHOOSES_A_BLOCK)
    Path("gain.py").write_text("GAIN = 2")
    Path("train.py").write_text(f"import opbench\nopbench.run(models='mine.py:Net', **{TINY})")
    subprocess.run([sys.executable, "train.py"], check=True, capture_output=True)
    Path("train.py").write_text("# Another script now.")
    assert error_of(opbench.load("out")) == pytest.approx(only_record().scores.mean())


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
