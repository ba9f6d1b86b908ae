"""Each run has a process of its own: no run reaches another, or the caller."""

import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import opbench
from tests.studies import (
    LONGER,
    LONGER_WORDS,
    NET,
    TINY,
    TINY_WORDS,
    command,
    error_of,
    only_record,
    paused_processes,
    reason,
    records,
    started,
    table,
    wait_for,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project", "hurried")]


def test_a_callable_reaches_a_worker():
    namespace = {"__name__": "__main__"}
    exec(NET, namespace)
    assert list(opbench.run(**{**LONGER, "models": [namespace["build"]], "jobs": 2}).status) == [
        "ok"
    ]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_command(sent):
    process = started(*LONGER_WORDS, "--models", "net.py:build", "--jobs", "2", PAUSE_AT="6")
    (worker,) = map(psutil.Process, wait_for(paused_processes))
    assert worker.pid != process.pid
    process.send_signal(sent)
    # A worker holds the output open for as long as it lives.
    process.communicate(timeout=60)
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


BACKBONE = """
import torch
from torch import nn
BACKBONE = nn.Sequential(nn.Conv1d(1, 4, 1), nn.Linear(16, 16), nn.Conv1d(4, 1, 1))
def build(task):
    return BACKBONE
"""


def curves(folder="out"):
    return [record.train_curve for record in records(folder).values()]


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("kind", ["file", "object"])
def test_each_seed_of_an_existing_module_starts_untrained(kind, debug):
    Path("shared.py").write_text(BACKBONE)
    exec(BACKBONE, notebook := {"__name__": "__main__"})
    before = [weights.clone() for weights in notebook["BACKBONE"].parameters()]
    options = {**TINY, "models": "shared.py:build" if kind == "file" else notebook["build"]}
    opbench.run(**options, seeds=[0, 1, 2], debug=debug)
    opbench.run(**options | {"out": "alone"}, seeds=2)
    assert curves()[2] == curves("alone")[0]
    assert all(map(torch.equal, before, notebook["BACKBONE"].parameters()))
    # A file is imported under each seed, but an object is there already.
    assert ("Seeds 0, 1, 2 gave the same initial weights" in table()) == (kind == "object")


RANDOM_FEATURES = """
import random, numpy as np, torch
B = torch.randn(16, 16) * (1 + np.random.rand() + random.random())
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        return super().forward(inputs @ B)
"""


def test_what_a_file_draws_on_import_gives_one_number_also_after_load(trained):
    Path("features.py").write_text(RANDOM_FEATURES)
    trained("features.py:Net", seeds=1)
    assert trained("features.py:Net", seeds=1) == []
    assert (
        command(
            "run",
            *TINY_WORDS[:-1],
            "other",
            "--models",
            "net.py:build,features.py:Net",
            "--seeds",
            "0,1",
            "--epochs",
            "1",
        ).returncode
        == 0
    )
    error = only_record().mean()
    assert records("other")["features.py:Net", 16, 1].mean() == error
    assert error_of(opbench.load("out")) == pytest.approx(error)


MEDDLES = """
import os, torch
torch.autograd.set_detect_anomaly(True)
torch.set_default_dtype(torch.float64)
torch.use_deterministic_algorithms(True)
torch.set_num_threads(3)
torch.manual_seed(5)
def build(task):
    return torch.nn.Conv1d(1, 1, 1)
"""


WATCHES = """
import torch
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        assert not (torch.is_anomaly_enabled() or torch.are_deterministic_algorithms_enabled())
        assert torch.get_num_threads() == 1
        return super().forward(inputs)
"""


def callers_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.is_anomaly_enabled(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_num_threads(),
        torch.get_float32_matmul_precision(),
        float(torch.tensor(1e-39) * 1),
        list(sys.path),
    )


@pytest.mark.parametrize("debug", [False, True])
def test_what_a_file_switches_on_reaches_neither_other_models_nor_the_caller(debug, request):
    Path("meddles.py").write_text(MEDDLES)
    Path("watches.py").write_text(WATCHES)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    before = callers_state()
    found = opbench.run(models="meddles.py:build,watches.py:Net", seeds="0,1", debug=debug, **TINY)
    assert list(found.status) == ["ok"] * 4
    opbench.load("out", "meddles", seed=0)
    opbench.check("meddles.py:build", debug=debug)
    assert callers_state() == before


def test_the_callers_allocator_is_not_tuned_and_it_needs_neither_a_guard_nor_torch():
    Path("script.py").write_text(f"""
import ctypes, sys, opbench
print("started")
ctypes.CDLL = None
assert list(opbench.run(models="net.py:build", jobs=2, seeds=[0, 1], **{TINY}).status) == ["ok"] * 2
assert "torch" not in sys.modules and "net" not in sys.modules
""")
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("started")) == (0, 1), result.stderr


@pytest.mark.parametrize(
    ("where", "why"),
    [
        ("os.abort()", "its worker was killed by signal 6 (Aborted)"),
        ("def build(task): os._exit(3)", "its worker ended with status 3"),
        ("Net.misbehave = lambda self: os.abort()", "its worker was killed by signal 6 (Aborted)"),
        (
            "Net.misbehave = lambda self: self.calls > 5 and os.abort()",
            "its worker was killed by signal 6 (Aborted)",
        ),
    ],
    ids=["import", "build", "first step", "later"],
)
def test_a_model_that_ends_its_process_fails_its_own_runs(where, why):
    Path("fatal.py").write_text(NET + where)
    opbench.run(models="fatal.py:build,net.py:build", **TINY)
    assert [(record.status, reason(record)) for record in records().values()] == [
        ("failed", why),
        ("ok", None),
    ]


def test_a_file_that_starts_opbench_when_imported_is_told_so():
    Path("script.py").write_text(
        f"{NET}\nimport opbench\nopbench.run(models='script.py:build', **{TINY})"
    )
    opbench.run(models="script.py:build", **TINY)
    assert "if __name__ == '__main__'" in reason(only_record())


def test_what_a_model_prints_reaches_the_callers_own_streams(capsys):
    def build(task):
        print("on", task.grid)
        print("careful", file=sys.stderr)
        return torch.nn.Conv1d(1, 1, 1)

    opbench.run(models=build, **TINY)
    printed = capsys.readouterr()
    assert ("on (16,)\n" in printed.out, "careful\n" in printed.err) == (True, True)


def test_workers_that_start_afresh_as_on_macos_give_the_same_result(project, hurried, monkeypatch):
    import opbench
    from opbench.processes import fork_server
    from tests.studies import TINY, only_record

    options = {**TINY, "epochs": 1, "models": "linear", "transfer": "none"}
    opbench.run(**options)
    monkeypatch.setattr(fork_server, "STARTS_AFRESH", True)
    monkeypatch.setattr(fork_server, "_server", None)
    opbench.run(**{**options, "out": "afresh"})
    assert only_record("afresh").scores == only_record().scores


@pytest.mark.parametrize(
    ("threads", "quota", "used"), [(None, 3, 3), (4, 3, 3), (2, 3, 2), (4, 0, 4)]
)
def test_a_worker_keeps_to_a_containers_quota(monkeypatch, threads, quota, used):
    import torch

    from opbench.processes import workers

    chosen = []
    monkeypatch.setattr(workers, "cpu_quota", lambda: quota)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 192)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    workers.use_threads(threads)
    assert chosen == [used]
