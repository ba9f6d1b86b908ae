"""A finished run is reused exactly when nothing that decides it has changed."""

import json
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from opbench.jobs.calls import call
from opbench.study.runner import run_study
from tests.studies import (
    NET,
    TINY,
    built_in,
    edit,
    only_record,
    outdated,
    records,
    table,
    weights,
    why_outdated,
)

pytestmark = pytest.mark.usefixtures("hurried")


def test_order_labels_names_and_spelled_out_defaults_do_not_retrain(trained):
    assert len(trained("net.py:build,linear")) == 2
    assert trained("linear,./net.py:build", set="net.width=4", label="linear=Control") == []
    assert records()["linear", 16, 0].model.label == "Control"
    assert trained("again=linear") == []


def test_adding_a_seed_trains_only_that_seed(trained):
    trained("net.py:build")
    assert trained("net.py:build", seeds="0,1") == [("net.py:build", 16, 1)]
    first, second = (record.mean() for record in records().values())
    assert first != second


def test_a_changed_option_retrains_says_why_and_keeps_the_older_record(trained, capsys):
    trained("net.py:build")
    older = only_record()
    assert trained("net.py:build", set="net.width=5")
    assert "width was 4, now 5" in capsys.readouterr().out
    assert only_record().model.options["width"] == 5
    assert trained("net.py:build") == []
    assert only_record().scores == older.scores


def test_cells_and_models_of_edited_code_stay_in_the_table_and_are_marked(trained):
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


def test_no_mean_is_taken_over_two_versions_of_a_model(trained):
    trained("net.py:build", seeds="0,1,2")
    trained("net.py:build", set="net.width=5")
    assert f"| {records()['net.py:build', 16, 0].mean():.4f}<sup>" in " ".join(table().split())
    assert "Left out as out of date: seeds 1, 2." in table()


@pytest.mark.parametrize("fault", ["raise KeyboardInterrupt", "raise OSError", "import absent"])
def test_an_old_cell_stays_until_its_replacement_has_finished(trained, fault):
    trained = partial(trained, epochs=2)
    trained("net.py:build")
    before = only_record()
    # The plan's probe takes fewer steps than this.
    edit("net.py", 'if self.fault == "raise":', f"if self.calls > 4: {fault}\n        if False:")
    if "Interrupt" in fault:
        with pytest.raises(KeyboardInterrupt):
            trained("net.py:build")
    else:
        trained("net.py:build")
        assert list(pd.read_csv("out/results.csv").status) == ["failed"]
        assert "Training it again failed" in table()
    assert (only_record().scores, why_outdated(only_record())) == (before.scores, "net.py changed")
    assert f"{before.mean():.4f}<sup>" in table()


def test_a_model_whose_file_is_broken_or_gone_keeps_its_results(trained):
    trained("net.py:build")
    Path("net.py").write_text("def build(task:")
    trained("net.py:build,linear")
    assert outdated() == {("net.py:build", 16, 0): "net.py changed"}
    Path("net.py").write_text(NET)
    trained("linear")
    Path("net.py").unlink()
    trained("linear")
    assert (len(records()), outdated()) == (2, {})


# Its gain is the size of a file that it never opens, so no fingerprint shows a change in that.
LATE_GAIN = """
import os, torch
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
        self.calls = 0
    def forward(self, inputs):
        self.calls += self.training
        if self.calls > 7 and os.path.exists("stop"):
            raise KeyboardInterrupt
        return super().forward(inputs) * (os.path.getsize("gain") if self.calls == 8 else 1)
"""


def test_retrain_replaces_a_result_for_good_and_goes_on_after_an_interruption(trained):
    Path("late.py").write_text(LATE_GAIN)
    Path("gain").write_text("x")
    trained("late.py:Net,linear", epochs=3)
    before = records()["late.py:Net", 16, 0]
    held = weights(before)
    Path("gain").write_text("x" * 9)
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        trained("late.py:Net", epochs=3, retrain=True)
    Path("stop").unlink()
    assert outdated() == {("late.py:Net", 16, 0): "--retrain was asked for"}
    assert trained("late.py:Net,linear", epochs=3) == [("late.py:Net", 16, 0)]
    after = records()["late.py:Net", 16, 0]
    assert (after.scores != before.scores, weights(before), outdated()) == (True, held, {})
    assert trained("again=late.py:Net", epochs=3) == []
    assert records()["again", 16, 0].scores == after.scores


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda stored: stored.update(training_version=0), "opbench's training changed"),
        (lambda stored: stored["operator"].update(version=0), "its version was 0, now 1"),
        (lambda stored: stored["environment"].update(torch="2.11.1"), None),
    ],
    ids=["training", "operator", "library"],
)
def test_a_built_in_is_known_by_its_version_and_that_of_the_training(trained, change, reason):
    trained("mcno", set="mcno.width=2")
    (path,) = Path("out/records").glob("*.json")
    change(stored := json.loads(path.read_text()))
    path.write_text(json.dumps(stored))
    trained("linear")
    assert outdated().get(("mcno", 16, 0)) == reason
    assert bool(trained("mcno", set="mcno.width=2")) == bool(reason)


def test_a_failed_run_is_tried_again_and_a_diverged_one_is_not(trained):
    options = {"set": ["a.fault=raise", "b.fault=nan"]}
    assert len(trained("a=net.py:build,b=net.py:build", **options)) == 2
    assert trained("a=net.py:build,b=net.py:build", **options) == [("a", 16, 0)]


def test_a_job_that_starts_after_its_run_was_collected_does_nothing(trained):
    trained("net.py:build")
    (plan,) = run_study({**TINY, "epochs": 1, "models": "net.py:build", "dry_run": True}).plans
    (planned,) = plan.runs
    call(planned.job)
    assert not planned.job.work("json").exists()


def test_a_built_in_that_has_gained_an_option_is_retrained_and_says_why(trained, capsys):
    trained("mcno", set="mcno.width=2")
    (path,) = Path("out/records").glob("*.json")
    del (stored := json.loads(path.read_text()))["operator"]["options"]["plain"]
    path.write_text(json.dumps(stored))
    assert trained("mcno", set="mcno.width=2")
    assert "plain was None, now False" in capsys.readouterr().out


def test_a_built_ins_new_default_retrains_and_its_old_one_spelled_out_does_not(
    trained, monkeypatch, capsys
):
    # Under --debug, the built-in is the one that this process holds.
    options, defaults = {"debug": True}, built_in("deeponet").__kwdefaults__
    monkeypatch.setitem(defaults, "width", 4)
    assert trained("deeponet", **options)
    assert trained("deeponet", set="deeponet.width=4", **options) == []
    before = only_record()
    monkeypatch.setitem(defaults, "width", 5)
    assert trained("deeponet", **options)
    assert "width was 4, now 5" in capsys.readouterr().out
    assert only_record().parameters > before.parameters
    assert trained("deeponet", set="deeponet.width=4", **options) == []
    assert only_record().scores == before.scores


def test_a_broken_file_marks_the_cells_that_were_not_asked_for_too(trained):
    trained("net.py:build", resolutions="16,32")
    Path("net.py").write_text("def build(task:")
    trained("net.py:build")
    assert outdated() == {("net.py:build", size, 0): "net.py changed" for size in (16, 32)}


def test_an_edit_that_kills_the_worker_marks_every_cell(trained):
    trained("net.py:build", resolutions="16,32")
    Path("net.py").write_text(NET + "Net.misbehave = lambda self: os.abort()")
    trained("net.py:build")
    assert outdated() == {("net.py:build", size, 0): "net.py changed" for size in (16, 32)}


@pytest.mark.parametrize("name", ["linear", "persistence"])
def test_a_broken_loss_never_gets_the_result_of_the_usual_one(trained, name):
    trained(name)
    Path("broken.py").write_text("def loss(:")
    trained(f"other={name}", set="other.loss=broken.py:loss")
    assert records()["other", 16, 0].status == "failed"
