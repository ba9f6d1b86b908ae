"""A timer notices other programs on the processor or the GPU."""

import os
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from opbench.training.timing import timer
from opbench.training.timing.timer import Reading, lost_seconds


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
    assert not timer.shares_gpu("absent")
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda name: name)
    found = []
    for others in ([], [psutil.Process().ppid()], [2**22 + 1]):
        users = [SimpleNamespace(pid=pid) for pid in (os.getpid(), *others)]
        monkeypatch.setattr(
            pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _, users=users: users
        )
        found.append(timer.shares_gpu("present"))
    assert found == [False, False, True]
