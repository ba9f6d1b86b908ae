"""A file or a setting that a user's operator reads decides its results as its source does."""

import functools
import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import safetensors.torch
import torch

import opbench
from opbench.core.record import TOLERANCE
from opbench.store.reuse import probe_changes
from opbench.study.local import Machine
from tests.studies import (
    TINY,
    edit,
    error_of,
    only_record,
    outdated,
    reason,
    records,
    why_outdated,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hurried")]

CONFIGURED = """
import functools, json
from pathlib import Path
import numpy as np
import torch

@functools.cache
def gain():
    return {read}

{at_import}

class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
        {in_build}
    def forward(self, inputs):
        return super().forward(inputs) * {in_forward}
"""


def write_model(read="json.load(open('gain.txt'))", at_import="", in_build="", in_forward="gain()"):
    parts = {"at_import": at_import, "in_build": in_build, "in_forward": in_forward}
    Path("mine.py").write_text(CONFIGURED.format(read=read, **parts))
    Path("gain.txt").write_text("1")


@pytest.mark.parametrize(
    "how",
    [
        {"at_import": "gain()"},
        {"in_build": "gain()"},
        {},
        {"in_forward": "(1 if self.training else gain())"},
        {"read": "float(np.loadtxt(Path(__file__).with_name('gain.txt')))"},
    ],
    ids=["on import", "in build", "in forward", "in evaluation", "by a library"],
)
def test_editing_a_file_that_the_model_reads_retrains_it(trained, how):
    write_model(**how)
    assert trained("mine.py:Net")
    before = only_record().mean()
    assert trained("mine.py:Net") == []
    edit("gain.txt", "1", "3")
    with pytest.raises(opbench.InputError, match="does not reproduce the trained model"):
        opbench.load("out")
    assert trained("mine.py:Net")
    assert only_record().mean() != before
    edit("gain.txt", "3", "1")
    assert trained("mine.py:Net") == []
    assert only_record().mean() == before


def write_hdf5(value):
    with h5py.File("gain.h5", "w") as file:
        file["gain"] = value


@pytest.mark.parametrize(
    ("read", "write"),
    [
        (
            "float(__import__('os').environ['GAIN'])",
            lambda value: os.environ.update(GAIN=str(value)),
        ),
        ("float(__import__('h5py').File('gain.h5')['gain'][()])", write_hdf5),
        (
            "float(__import__('safetensors.torch').torch.load_file('gain.st')['gain'])",
            lambda value: safetensors.torch.save_file({"gain": torch.tensor(value)}, "gain.st"),
        ),
        (
            "float(np.loadtxt('../gain.txt'))",
            lambda value: Path("../gain.txt").write_text(str(value)),
        ),
    ],
    ids=["environment", "HDF5", "safetensors", "outside the folder"],
)
def test_a_setting_retrains_however_it_is_read(trained, monkeypatch, read, write):
    monkeypatch.setenv("GAIN", "")
    Path("inside").mkdir()
    monkeypatch.chdir("inside")
    write_model(read=read)
    counts = []
    for value in (1.0, 1.0, 1.01):
        write(value)
        counts.append(len(trained("mine.py:Net", data="../waves.npz")))
    assert counts == [1, 0, 1]


HIDDEN = """
import json, os, torch
from torch import nn

def setting():
    return json.load(open("setting.json"))

class Fitted(nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def fit_training_rows(self, inputs, targets):
        self.scale = setting() * targets.std()
    def forward(self, inputs):
        return super().forward(inputs) * self.scale

class NeedsManySamples(Fitted):
    def fit_training_rows(self, inputs, targets):
        self.scale = setting() * targets[45].std()

class Gated(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.main, self.gate = nn.Conv1d(1, 1, 1), nn.Parameter(torch.zeros(()))
    def forward(self, inputs):
        return self.main(inputs) + self.gate * torch.sin(setting() * inputs)

class Dropping(nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        return super().forward(nn.functional.dropout(inputs, setting() / 10, self.training))

class WarmingUp(nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
        self.warm_up_steps = 100 * setting()

def wide(task):
    return nn.Sequential(nn.Conv1d(1, setting(), 1), nn.Conv1d(setting(), 1, 1))
"""


@pytest.mark.parametrize(
    "name", ["Fitted", "NeedsManySamples", "Gated", "Dropping", "WarmingUp", "wide"]
)
def test_a_setting_retrains_wherever_it_acts(trained, name):
    Path("hidden.py").write_text(HIDDEN)
    counts = []
    for value in (1, 1, 3):
        Path("setting.json").write_text(str(value))
        counts.append(len(trained(f"hidden.py:{name}")))
    assert (counts, only_record().status) == ([1, 0, 1], "ok")


def test_a_model_that_the_seed_does_not_decide_is_never_reused_and_still_loads(trained, capsys):
    write_model(
        in_build="self.noise = np.random.default_rng().random(1)", in_forward="self.noise[0]"
    )
    assert [len(trained("mine.py:Net")) for _ in range(2)] == [1, 1]
    assert "cannot be reused, because it gave different numbers" in capsys.readouterr().out
    assert error_of(opbench.load("out")) == pytest.approx(only_record().mean())


def test_a_probe_survives_another_processors_rounding(project):
    Path("wrapped.py").write_text(
        "from opbench_baselines.fno_modern import build as fno\n"
        "from opbench_baselines.galerkin import build as galerkin\n"
        "from opbench_baselines.unet import build as unet\n"
    )
    models = "net.py:build,wrapped.py:fno,wrapped.py:galerkin,wrapped.py:unet"
    options = {**TINY, "models": models, "epochs": 1}
    opbench.run(**options)
    older = {
        "ATEN_CPU_CAPABILITY": "default",
        "MKL_CBWR": "COMPATIBLE",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
    }
    script = f"import opbench; opbench.run(**{options | {'out': 'other'}})"
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | older, check=True, capture_output=True
    )
    distances = []
    for cell, record in records().items():
        here, there = record.fingerprint.probe, records("other")[cell].fingerprint.probe
        assert (here.settings, probe_changes(here, there)) == (there.settings, ())
        distances += [
            math.dist(checksum, there.numbers[name]) / checksum[0]
            for name, checksum in here.numbers.items()
            if checksum[0]
        ]
    assert 0 < max(distances) < TOLERANCE / 10


@pytest.mark.parametrize(
    ("name", "read"),
    [("gain.txt", "gain()"), ("late.py", "__import__('la' + 'te').GAIN")],
    ids=["file", "module"],
)
def test_what_only_a_finer_grid_reads_is_tracked(trained, name, read):
    write_model(in_forward=f"({read} if inputs.shape[-1] == 32 else 1)")
    Path("late.py").write_text("GAIN = 1")
    trained("mine.py:Net", resolutions=[16, 32])
    before = records()["mine.py:Net", 32, 0].mean()
    assert trained("mine.py:Net", resolutions=[16, 32]) == []
    edit(name, "1", "3")
    trained("mine.py:Net", resolutions=[16, 32])
    assert records()["mine.py:Net", 32, 0].mean() != before


def test_a_file_outside_the_project_is_tracked_and_may_move_with_it(trained, monkeypatch):
    Path("first/code").mkdir(parents=True)
    monkeypatch.chdir("first/code")
    write_model(read="float(Path('../gain.txt').read_text())")
    Path("gain.txt").rename("../gain.txt")
    options = {"data": Path("../..", TINY["data"]).resolve()}
    trained("mine.py:Net", **options)
    monkeypatch.chdir("../..")
    shutil.move("first", "second")
    monkeypatch.chdir("second/code")
    assert trained("mine.py:Net", **options) == []
    edit("../gain.txt", "1", "3")
    assert trained("mine.py:Net", **options)


@pytest.mark.parametrize(
    "in_build",
    [
        "Path('log.txt').open('a').write('built'); Path('log.txt').read_text()",
        "np.load('cache.npy') if Path('cache.npy').exists() else np.save('cache.npy', [1])",
        "Path('/proc/uptime').exists() and Path('/proc/uptime').read_text()",
        "self.process, self.place = __import__('os').getpid(), str(Path.cwd())",
    ],
    ids=["log", "cache", "kernel", "process"],
)
def test_what_the_model_writes_or_the_system_changes_does_not_retrain_it(trained, in_build):
    write_model(in_build=in_build)
    assert trained("mine.py:Net")
    assert only_record().status == "ok"
    assert trained("mine.py:Net") == []


def test_a_model_that_was_not_asked_for_is_marked_when_its_file_changes(trained):
    write_model()
    trained("mine.py:Net,linear")
    trained("linear")
    assert len(records()) == 2
    edit("gain.txt", "1", "3")
    trained("linear")
    assert why_outdated(records()["mine.py:Net", 16, 0]) == "its output changed"


@pytest.mark.parametrize(("name", "what"), [("gain.txt", "its output"), ("mine.py", "mine.py")])
def test_an_edit_during_the_command_fails_the_runs_that_would_see_it(
    trained, monkeypatch, capsys, name, what
):
    write_model()
    train = Machine.train

    def train_and_edit(*arguments):
        for ended in train(*arguments):
            edit(name, "1", "3")
            yield ended

    monkeypatch.setattr(Machine, "train", train_and_edit)
    trained("mine.py:Net", seeds=[0, 1])
    first, second = (records()["mine.py:Net", 16, seed] for seed in (0, 1))
    assert (first.status, second.status) == ("ok", "failed")
    assert reason(second).startswith(f"{what} changed after the command began")
    assert "Traceback" not in capsys.readouterr().err


def sloped(task, *, file: str):
    slope = json.loads(Path(file).read_text())
    return torch.nn.Sequential(torch.nn.LeakyReLU(slope), torch.nn.Conv1d(1, 1, 1))


@pytest.mark.parametrize("model", ["mine.py:Net", functools.partial(sloped, file="gain.txt")])
def test_workers_train_with_the_files_of_the_plan(trained, model):
    write_model()
    errors = []
    for _ in range(2):
        trained(model, jobs=2)
        errors.append(only_record().mean())
        assert trained(model) == []
        edit("gain.txt", "1", "3")
    assert errors[0] != errors[1]


@functools.cache
def cached_slope():
    return json.loads(Path("gain.txt").read_text())


def test_an_object_that_caches_its_file_reads_it_again(trained):
    def build(task):
        return torch.nn.Sequential(torch.nn.LeakyReLU(cached_slope()), torch.nn.Conv1d(1, 1, 1))

    Path("gain.txt").write_text("1")
    assert cached_slope() == 1
    trained(build)
    before = only_record().mean()
    assert trained(build) == []
    edit("gain.txt", "1", "3")
    assert trained(build)
    assert only_record().mean() != before


def test_a_model_with_a_file_for_each_resolution_keeps_the_columns_not_asked_for(trained, capsys):
    write_model(in_build="Path(f'basis{task.grid[0]}.txt').read_text()")
    for size in (8, 16, 32):
        Path(f"basis{size}.txt").write_text(str(size))
    trained("mine.py:Net", resolutions=[16, 32])
    assert trained("mine.py:Net", seeds=[0, 1]) == [("mine.py:Net", 16, 1)]
    assert len(records()) == 3
    trained("mine.py:Net", resolutions=[8], dry_run=True)
    assert "out of date" not in capsys.readouterr().out


@pytest.mark.parametrize("how", [{"at_import": "gain()"}, {}], ids=["on import", "in forward"])
def test_loading_from_another_folder_refuses_its_file_of_the_same_name(trained, monkeypatch, how):
    write_model(**how)
    trained("mine.py:Net")
    inputs = torch.ones(1, 1, 16)
    expected = opbench.load("out")(inputs)
    Path("other").mkdir()
    shutil.copy("gain.txt", "other")
    monkeypatch.chdir("other")
    assert torch.equal(opbench.load("../out", "../mine.py:Net")(inputs), expected)
    edit("gain.txt", "1", "3")
    with pytest.raises(opbench.InputError, match="does not reproduce the trained model"):
        opbench.load("../out")


LATE = """
import argparse, dataclasses, os, torch
GAIN = float(os.environ["GLOBAL_GAIN"])
MODE = os.environ.get("GLOBAL_MODE", "1")
DOUBLED = "DOUBLED" in os.environ

@dataclasses.dataclass
class Config:
    gain: float

class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
        self.calls, self.config = 0, {holder}(gain=float(os.environ["GAIN"]))
    def forward(self, inputs):
        self.calls += 1
        return super().forward(inputs) * (GAIN * {value} if self.calls > 100 else 1)
"""


@pytest.mark.parametrize(
    ("holder", "value", "variable"),
    [
        ("Config", "self.config.gain", "GAIN"),
        ("argparse.Namespace", "self.config.gain", "GAIN"),
        ("dict", "self.config['gain']", "GAIN"),
        ("dict", "1", "GLOBAL_GAIN"),
        ("dict", "int(MODE)", "GLOBAL_MODE"),
        ("dict", "(1 + DOUBLED)", "DOUBLED"),
    ],
)
def test_a_value_that_acts_only_late_retrains(trained, monkeypatch, holder, value, variable):
    Path("mine.py").write_text(LATE.format(holder=holder, value=value))
    monkeypatch.setenv("GAIN", "1")
    monkeypatch.setenv("GLOBAL_GAIN", "1")
    assert trained("mine.py:Net")
    assert not trained("mine.py:Net")
    monkeypatch.setenv(variable, "2")
    assert trained("mine.py:Net")


NAMES_A_GLOBAL = """
import os, torch
{definition}

class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        assert TEXT
        return super().forward(inputs)
"""


def test_a_global_that_tells_of_the_gpus_does_not_retrain(trained, monkeypatch):
    definition = (
        'torch.cuda.device_count = lambda: int(os.environ["GPUS"])\n'
        'TEXT = "cuda" if torch.cuda.device_count() else "cpu"'
    )
    Path("mine.py").write_text(NAMES_A_GLOBAL.format(definition=definition))
    monkeypatch.setenv("GPUS", "0")
    assert trained("mine.py:Net", device="cpu")
    monkeypatch.setenv("GPUS", "1")
    assert not trained("mine.py:Net", device="cpu")


def test_a_global_time_stamp_fails_no_run(project, hurried):
    # Like a time stamp, it is the same in both probes and another in the run.
    definition = 'TEXT = str(os.path.isdir("out/records"))'
    Path("mine.py").write_text(NAMES_A_GLOBAL.format(definition=definition))
    assert list(opbench.run(models="mine.py:Net", **TINY).status) == ["ok"]


CACHES_A_DRAW = """
import functools, os, torch

@functools.cache
def features():
    return torch.randn(1) * float(os.environ["GAIN"])

def build(task):
    if "SECOND_BUILD" in os.environ:
        # As if a model had been built before, and the generator then seeded for this one.
        with torch.random.fork_rng([]):
            features()
    scale, net = features(), torch.nn.Conv1d(1, 1, 1)
    net.register_buffer("scale", scale)
    return net
"""


@pytest.mark.parametrize(("gain", "is_reused"), [("1", True), ("2", False)])
def test_a_stored_probe_of_the_second_model_in_a_process_still_matches(
    trained, monkeypatch, gain, is_reused
):
    Path("mine.py").write_text(CACHES_A_DRAW)
    with monkeypatch.context() as patch:
        patch.setenv("GAIN", "1")
        patch.setenv("SECOND_BUILD", "1")
        trained("mine.py:build")
    before = only_record()
    monkeypatch.setenv("GAIN", gain)
    assert (trained("mine.py:build") == []) == is_reused
    assert only_record().fingerprint.probe != before.fingerprint.probe
    assert (trained("mine.py:build"), outdated()) == ([], {})


@pytest.mark.parametrize("has_weights", [True, False])
@pytest.mark.parametrize("width", [1, 3])
def test_a_record_without_a_probe_is_reused_only_with_its_own_shapes(trained, has_weights, width):
    Path("hidden.py").write_text(HIDDEN)
    Path("setting.json").write_text("1")
    trained("hidden.py:wide")
    (path,) = Path("out/records").glob("*.json")
    (stored := json.loads(path.read_text()))["fingerprint"]["probe"] = None
    path.write_text(json.dumps(stored))
    if not has_weights:
        shutil.rmtree("out/weights")
    Path("setting.json").write_text(str(width))
    assert bool(trained("hidden.py:wide")) == (width == 3)
    assert only_record().fingerprint.probe.repeatable


COUNTING_LOSS = """
def loss(predictions, targets, calls=[]):
    {counts}
    return (predictions - targets).square().mean((1, 2)) * (1 + len(calls))
"""


@pytest.mark.parametrize("counts", ["pass", "calls.append(1)"])
def test_a_released_record_is_reused_unless_trial_steps_advanced_its_loss(trained, counts):
    Path("own.py").write_text(COUNTING_LOSS.format(counts=counts))
    trained("net.py:build", loss="own.py:loss")
    (path,) = Path("out/records").glob("*.json")
    (stored := json.loads(path.read_text()))["fingerprint"]["probe"]["state"] = None
    path.write_text(json.dumps(stored))
    assert bool(trained("net.py:build", loss="own.py:loss")) == (counts != "pass")
