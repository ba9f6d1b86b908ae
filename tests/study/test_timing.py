"""Runs are timed, and a time that other programs have spoilt never reaches a table."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import pytest

import opbench
from opbench.core.errors import Failure
from opbench.report import write_tables
from tests.studies import (
    LONGER,
    NET,
    NEVER_DISTURBED,
    TINY,
    only_record,
    reason,
    records,
    table,
)

pytestmark = pytest.mark.usefixtures("project")


def test_a_lone_epochs_time_is_given_and_marked(patient):
    opbench.run(models="net.py:build", **{**TINY, "epochs": 1})
    assert only_record().timing.includes_warm_up
    assert only_record().timing.epoch_seconds > 0


def test_without_timing_there_is_no_pass_and_no_note_but_the_costs_are_the_same(patient, capsys):
    found = opbench.run(models="net.py:build", timing=False, **TINY)
    before, shown = only_record(), capsys.readouterr().out + table()
    assert (before.timing, before.untimed) == (None, None)
    assert not any(words in shown for words in ("Timed", "No time", "opbench time"))
    opbench.run(models="net.py:build", **TINY)
    after = only_record()
    assert (after.scores, after.costs) == (before.scores, before.costs)
    assert (after.timing.flops, after.timing.sampled_steps) == (found.flops[0], None)


def test_time_measures_again_without_the_data_and_keeps_the_errors():
    Path("mine.py").write_text("from opbench_baselines.fno import build" + NEVER_DISTURBED)
    opbench.run(models="mine.py:build", set="mine.width=4", **TINY)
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


def test_a_fault_in_timing_does_not_cost_the_trained_run(patient, capsys):
    # Only a timing predicts on a whole batch of 20, since there are 10 test samples.
    broken = """
def fails(model, inputs):
    if not model.training and len(inputs[0]) == 20:
        raise ZeroDivisionError
def build(task):
    (model := torch.nn.Conv1d(1, 1, 1)).register_forward_pre_hook(fails)
    return model
"""
    Path("net.py").write_text(Path("net.py").read_text() + broken)
    opbench.run(models="net.py:build", **TINY)
    assert (only_record().status, only_record().timing) == ("ok", None)
    assert "has no time: ZeroDivisionError" in capsys.readouterr().out


def test_a_model_that_uses_torch_func_is_timed():
    Path("mine.py").write_text(f"""
import torch
{NEVER_DISTURBED}
class Derivative(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        _, slope = torch.func.jvp(lambda x: 2 * torch.tanh(x), (inputs,), (inputs,))
        return super().forward(slope)
""")
    opbench.run(models="mine.py:Derivative", **TINY)
    assert only_record().timing.peak_memory_bytes > 0


# It keeps to one processor, and works for 30 ms of that processor's time in each step.
LABORIOUS = """
import os, time, torch
import opbench.training.timing.measure
opbench.training.timing.measure.PATIENCE_SECONDS = 0
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        end = time.thread_time() + 0.03 * (self.training and len(inputs) > 4)
        while time.thread_time() < end:
            pass
        return super().forward(inputs)
"""


# The epochs listed in DISTURBED, counted in each process, take far longer and are seen to.
SCRIPTED = """
import opbench.training.timing.timer as timer
from opbench.core.errors import Failure
BUSY = Failure(kind="busy_processor")
timers = []
def disturbance(*_):
    timers.append(1)
    if str(len(timers)) in os.environ["DISTURBED"].split():
        return BUSY
timer.disturbance = disturbance
"""


@contextmanager
def busy_processes(count):
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", "while True: pass"])
            )
            stack.callback(process.kill)
            os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
        yield


def test_beside_busy_processes_the_cell_is_empty_and_says_why(capsys):
    Path("slow.py").write_text(LABORIOUS)
    with busy_processes(2):
        found = opbench.run(models="slow.py:Net", **TINY)
    assert (list(found.status), only_record().timing) == (["ok"], None)
    assert pd.isna(found.epoch_seconds[0])
    assert min(found.flops[0], found.peak_memory_bytes[0]) > 0
    assert "No time: other programs were using the processor." in table()
    assert "has no time: other programs" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("disturbed", "epochs_timed"),
    [("", 7), ("2 5", 5), ("2 3 4 5 6 7", 5)],
    ids=["none", "some are dropped", "timed again"],
)
def test_disturbed_epochs_are_dropped_and_too_few_are_timed_again(
    monkeypatch, capsys, disturbed, epochs_timed
):
    Path("net.py").write_text(NET + SCRIPTED)
    monkeypatch.setenv("DISTURBED", disturbed)
    opbench.run(models="net.py:build", **{**TINY, "epochs": 8})
    assert (only_record().timing.epochs_timed, only_record().untimed) == (epochs_timed, None)
    assert ("Timed net.py:build" in capsys.readouterr().out) == (len(disturbed) > 3)


def test_a_busy_machine_takes_no_true_time_away_and_a_quiet_one_fills_the_gap(monkeypatch):
    always = "\nif os.environ['DISTURBED']: timer.disturbance = lambda *_: BUSY"
    patience = "\nimport opbench.training.timing.measure as timing; timing.PATIENCE_SECONDS = 0"
    Path("net.py").write_text(NET + SCRIPTED + always + patience)
    states = []
    for disturbed in ("all", "", "all"):
        monkeypatch.setenv("DISTURBED", disturbed)
        opbench.run(models="net.py:build", **TINY) if len(states) < 2 else opbench.retime("out")
        states.append((only_record().timing, only_record().untimed))
    assert (states[0], states[1][1], states[2]) == (
        (None, Failure(kind="busy_processor")),
        None,
        states[1],
    )


def test_a_time_from_before_the_engine_changed_is_marked_until_it_is_taken_again(patient):
    opbench.run(models="old=net.py:build,new=net.py:build", **TINY)
    (path,) = Path("out/records").glob("old*.json")
    content = json.loads(path.read_bytes())
    del content["timing"]["speed_version"]
    path.write_text(json.dumps(content))
    write_tables(Path("out"))
    assert "of another version of opbench: not comparable" in table()
    opbench.retime("out")
    assert "not comparable" not in table()


def test_workers_give_the_same_numbers_are_timed_alone_and_die_alone():
    Path("net.py").write_text(NET + NEVER_DISTURBED)
    models = {"models": "sound=net.py:build,doomed=net.py:build", "set": "doomed.fault=die"}
    opbench.run(**{**LONGER, **models, "jobs": 2})
    opbench.run(**{**LONGER, "out": "straight"})
    sound, doomed = (records()[name, 16, 0] for name in ("sound", "doomed"))
    assert sound.scores == only_record("straight").scores
    # Training would have given four epochs, and a record of them would have been kept.
    assert (sound.timing.epochs_timed, sound.earlier_timings) == (5, ())
    assert (doomed.status, reason(doomed)) == (
        "failed",
        "its worker was killed by signal 9 (Killed)",
    )
