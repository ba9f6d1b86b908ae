"""Each run has a process of its own: no run reaches another, or the caller."""

import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import opbench
from tests.studies import NET, TINY, TINY_WORDS, command, error_of, only_record, records, table

pytestmark = pytest.mark.usefixtures("project", "hurried")

BACKBONE = """
import torch
from torch import nn
BACKBONE = nn.Sequential(nn.Conv1d(1, 4, 1), nn.Linear(16, 16), nn.Conv1d(4, 1, 1))
def build(task):
    return BACKBONE
"""


def curves(folder="out"):
    return [each.train_curve for each in records(folder).values()]


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("kind", ["file", "object"])
def test_each_seed_of_an_existing_module_starts_untrained(kind, debug):
    Path("shared.py").write_text(BACKBONE)
    exec(BACKBONE, notebook := {"__name__": "__main__"})
    before = [each.clone() for each in notebook["BACKBONE"].parameters()]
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
    error = only_record().scores.mean()
    assert records("other")["features.py:Net", 16, 1].scores.mean() == error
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
def test_what_a_file_switches_on_reaches_neither_other_rows_nor_the_caller(debug, request):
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


def test_load_leaves_the_callers_module_of_the_same_name_alone(monkeypatch):
    opbench.run(models="net.py:build", **TINY)
    monkeypatch.setitem(sys.modules, "net", theirs := type(sys)("net"))
    assert error_of(opbench.load("out")) == pytest.approx(only_record().scores.mean())
    assert sys.modules["net"] is theirs


@pytest.mark.parametrize(
    ("where", "reason"),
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
def test_a_model_that_ends_its_process_fails_its_own_runs(where, reason):
    Path("fatal.py").write_text(NET + where)
    opbench.run(models="fatal.py:build,net.py:build", **TINY)
    assert [(each.status, each.reason) for each in records().values()] == [
        ("failed", reason),
        ("ok", None),
    ]


def test_libraries_on_the_python_path_are_no_part_of_the_model():
    Path("libraries/tiny-1.0.dist-info").mkdir(parents=True)
    Path("libraries/tiny-1.0.dist-info/RECORD").write_text("tiny.py,,\n")
    Path("libraries/tiny.py").write_text("")
    Path("libraries/mine.py").write_text("")
    for name in Path(np.__file__).parents[1].glob("numpy*"):
        Path("libraries", name.name).symlink_to(name)
    Path("net.py").write_text(f"{NET}\nimport tiny, mine")
    words = ["run", *TINY_WORDS, "--epochs", "1", "--models", "net.py:build"]
    result = command(
        *words, PYTHONPATH=os.pathsep.join([str(Path("libraries").resolve()), *sys.path[1:]])
    )
    assert result.returncode == 0, result.stderr
    assert sorted(only_record().fingerprint.sources) == ["mine", "net"]


def test_a_users_own_copy_of_a_library_is_the_one_that_their_model_gets():
    Path("neuralop").mkdir()
    Path("neuralop/__init__.py").write_text("from net import build")
    Path("mine.py").write_text("from neuralop import build")
    found = opbench.run(models="mine.py:build,fno", set="fno.width=2", **TINY)
    assert list(found.status) == ["ok", "ok"]


def test_a_file_that_starts_opbench_when_imported_is_told_so():
    Path("script.py").write_text(
        f"{NET}\nimport opbench\nopbench.run(models='script.py:build', **{TINY})"
    )
    opbench.run(models="script.py:build", **TINY)
    assert "if __name__ == '__main__'" in only_record().reason


def test_a_model_may_load_another_as_its_backbone():
    opbench.run(models="net.py:build", **{**TINY, "out": "first"})
    Path("tuned.py").write_text("import opbench\ndef build(task): return opbench.load('first')")
    opbench.run(models="tuned.py:build", **TINY)
    assert only_record().train_curve[0] < only_record("first").train_curve[0]


def test_an_object_that_cannot_travel_is_refused_and_runs_under_debug():
    lock = threading.Lock()

    def build(task):
        with lock:
            return torch.nn.Conv1d(1, 1, 1)

    with pytest.raises(opbench.InputError, match="cannot be sent to another process"):
        opbench.run(models=build, **TINY)
    assert list(opbench.run(models=build, debug=True, **TINY).status) == ["ok"]
    assert "No time: it was trained under --debug." in table()


def test_what_a_model_prints_reaches_the_callers_own_streams(capsys):
    def build(task):
        print("on", task.grid)
        print("careful", file=sys.stderr)
        return torch.nn.Conv1d(1, 1, 1)

    opbench.run(models=build, **TINY)
    printed = capsys.readouterr()
    assert ("on (16,)\n" in printed.out, "careful\n" in printed.err) == (True, True)
