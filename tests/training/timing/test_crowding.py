"""Threads sleep between operations while their cores are crowded, and give the same numbers."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from opbench.training.timing import crowding

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="it needs two cores"
)

# Its two threads are pinned to one core, to which a busy program may well drive them.
CROWDED = """
import os, resource, time
cores = sorted(os.sched_getaffinity(0))[:2]
os.sched_setaffinity(0, cores)
import torch
from opbench.training.timing import crowding
torch.set_num_threads(2)
values = torch.rand(2**17)
before = values.sum()
crowding.give_way_when_crowded(2)
for task in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(task), cores[:1])
end = time.monotonic() + 60
while time.monotonic() < end:
    sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    assert all(values.sum() == before for _ in range(50))
    # Spinning threads never sleep.
    if resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - sleeps >= 50:
        assert crowding.seconds_given_way() > 0
        break
else:
    raise SystemExit("the threads went on spinning")
"""


def test_crowded_threads_sleep_and_round_as_before(monkeypatch):
    for name in (*crowding.USERS_SETTINGS, "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            subprocess.run([sys.executable, "-c", CROWDED], check=True)
        finally:
            busy.kill()


@pytest.mark.parametrize(
    ("threads", "setting", "watched"),
    [(2, None, True), (1, None, False), *((2, name, False) for name in crowding.USERS_SETTINGS)],
)
def test_one_thread_and_a_users_own_setting_are_left_alone(monkeypatch, threads, setting, watched):
    started = []
    monkeypatch.setattr(crowding, "_start_watching", lambda *_: started.append(True))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(os, "environ", {setting: "1"})
    crowding.give_way_when_crowded(threads)
    assert bool(started) == watched


@pytest.mark.parametrize(
    ("waited", "others", "crowded"), [(0, 100, False), (100, 0, False), (100, 100, True)]
)
def test_it_takes_both_waiting_and_other_programs(monkeypatch, waited, others, crowded):
    monkeypatch.setattr(crowding, "WATCH_SECONDS", 0.001)
    monkeypatch.setattr(crowding, "waiting_seconds", iter([{"a": 7}, {"a": 7 + waited}]).__next__)
    monkeypatch.setattr(crowding, "others_seconds", iter([5, 5 + others]).__next__)
    assert crowding._is_crowded() == crowded


def test_a_fellow_ranks_work_is_not_another_programs(monkeypatch):
    before = crowding.others_seconds()
    monkeypatch.setattr(crowding, "fellow_ranks", [SimpleNamespace(cpu_times=lambda: (1e9, 1e9))])
    assert before - crowding.others_seconds() == pytest.approx(2e9)
