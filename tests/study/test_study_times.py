"""A time that other programs have spoilt never reaches a table."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pynvml
import pytest

import opbench
from opbench.report import write_tables
from opbench.training.timing import contention
from opbench.training.timing.contention import Reading, lost_seconds
from tests.studies import NET, TINY, only_record, table

pytestmark = pytest.mark.usefixtures("project")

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
timers = []
def disturbance(*_):
    timers.append(1)
    if str(len(timers)) in os.environ["DISTURBED"].split():
        return "other programs were using the processor"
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
    always = "\nif os.environ['DISTURBED']: timer.disturbance = lambda *_: 'busy'"
    patience = "\nimport opbench.training.timing.measure as timing; timing.PATIENCE_SECONDS = 0"
    Path("net.py").write_text(NET + SCRIPTED + always + patience)
    states = []
    for disturbed in ("all", "", "all"):
        monkeypatch.setenv("DISTURBED", disturbed)
        opbench.run(models="net.py:build", **TINY) if len(states) < 2 else opbench.retime("out")
        states.append((only_record().timing, only_record().untimed))
    assert (states[0], states[1][1], states[2]) == ((None, "busy"), None, states[1])


@pytest.mark.parametrize(
    ("waited", "others", "stolen", "cores", "lost"),
    [
        (0.0, 0.0, 0.0, 2, 0.0),
        (5.0, 12.0, 0.0, 2, 5.0),
        (5.0, 0.0, 0.0, 2, 0.03),
        (0.0, 100.0, 0.0, 16, 0.0),
        (0.0, 20.03, 0.0, 2, 5.0),
        (0.0, 0.0, 1.0, 2, 2.0),
    ],
    ids=["quiet", "crowded", "its own threads", "spare cores", "shared cores", "stolen"],
)
def test_the_time_lost_in_ten_seconds_on_two_threads(waited, others, stolen, cores, lost):
    before, after = Reading(0, {"1": 1.0}, 0, 0), Reading(10, {"1": 1 + waited}, others, stolen)
    assert lost_seconds(before, after, 2, cores) == pytest.approx(lost)


def test_another_process_on_the_gpu_is_noticed_where_the_driver_tells(monkeypatch):
    assert not contention.shares_gpu("absent")
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda name: name)
    found = []
    for others in ([], [psutil.Process().ppid()], [2**22 + 1]):
        users = [SimpleNamespace(pid=pid) for pid in (os.getpid(), *others)]
        monkeypatch.setattr(
            pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _, users=users: users
        )
        found.append(contention.shares_gpu("present"))
    assert found == [False, False, True]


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
