"""Tiny studies, and ways to run the real command line."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from opbench.plugins.registry import find_plugin
from opbench.report.wording.facts import changes_text, failure_text
from opbench.store.records import read_records

CHECKOUT = Path(__file__).parents[1]
OPBENCH = str(Path(sys.executable).with_name("opbench"))

# It draws from every generator and keeps running statistics, so a resume has all to restore.
NET = """
import os, random, signal, time
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, task, width, fault):
        super().__init__()
        self.fault, self.calls = fault, 0
        self.lift = nn.Conv1d(task.in_channels, width, 1)
        self.norm = nn.BatchNorm1d(width)
        self.phase = nn.Parameter(torch.randn(width, 3, dtype=torch.cfloat))
        self.head = nn.Conv1d(width, task.out_channels, 1)

    def forward(self, inputs):
        hidden = self.norm(self.lift(inputs))
        spectrum = torch.fft.rfft(hidden)[..., :3] * self.phase
        hidden = torch.tanh(hidden + torch.fft.irfft(spectrum, n=inputs.shape[-1]))
        if self.training:
            hidden = hidden + 0.01 * (torch.randn_like(hidden) + random.random() + np.random.rand())
            self.calls += 1
            self.misbehave()
        return self.head(hidden) * (float("nan") if self.fault == "nan" else 1)

    def misbehave(self):
        if self.fault == "raise":
            raise ArithmeticError("planted")
        if self.fault == "memory":
            torch.empty(2**42)
        if self.fault == "die" and self.calls > 2:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.calls == int(os.environ.get("STOP_AT", -1)):
            raise KeyboardInterrupt
        if self.calls == int(os.environ.get("PAUSE_AT", -1)):
            open(f"paused-{os.getpid()}", "w").close()
            while not os.path.exists("go"):
                time.sleep(0.05)

def build(task, *, width: int = 4, fault: str = "none"):
    return Net(task, width, fault)
"""

# Appended to a model's file, since a run reads the interval in whichever process it lands.
CHECKPOINT_EVERY_STEP = """
import opbench.training.fit
opbench.training.fit.CHECKPOINT_SECONDS = 0
"""

NEVER_DISTURBED = """
import opbench.training.timing.timer
opbench.training.timing.timer.TOLERATED = float("inf")
"""

USES_HELPER = """
from torch import nn
{top}

def build(task):
    {inside}
    return nn.Sequential(nn.Conv1d(1, 2, 1), nn.LeakyReLU(SLOPE), nn.Conv1d(2, 1, 1))
"""

CHOOSES_A_BLOCK = """
import importlib, torch
class Net(torch.nn.Conv1d):
    def __init__(self, task, *, block: str = "gain"):
        super().__init__(1, 1, 1)
        self.block = block
    def forward(self, inputs):
        return super().forward(inputs) * importlib.import_module(self.block).GAIN
"""

# 50 training samples: two full batches and a short one.
TINY = {"data": "waves.npz", "resolutions": [16], "epochs": 3, "test_size": 10, "out": "out"}
# So that `load` gives the model's own module, and a plain loop gives the same numbers.
TINY["normalise"] = False
TINY_WORDS = ["--data", "waves.npz", "--resolutions", "16", "--test-size", "10", "--out", "out"]
TINY_WORDS.insert(0, "--no-normalise")
LONGER = {**TINY, "epochs": 5, "models": "net.py:build"}
LONGER_WORDS = ["run", *TINY_WORDS, "--epochs", "5"]
SMALL_SUITE = {"epochs": 1, "train_size": 20, "test_size": 4, "out": "out"}


def built_in(name):
    with find_plugin(name).imported() as code:
        return code.build


def waves(samples=60, size=32, seed=0):
    generator = np.random.default_rng(seed)
    angles = 2 * np.pi * (np.arange(size) / size + generator.random((samples, 1)))
    inputs = generator.uniform(0.5, 1.5, (samples, 1)) * np.sin(angles)
    return {"input": inputs, "output": np.roll(inputs, size // 8, axis=1) + 0.3 * inputs**2}


def records(folder="out"):
    found, damaged = read_records(Path(folder, "records"))
    assert not damaged
    return {(one.model.name, one.resolution, one.seed): one for one in found.values()}


def only_record(folder="out"):
    (record,) = records(folder).values()
    return record


def reason(record):
    """Why a run has no result, as the tables say it."""
    return record.failure and failure_text(record.failure)


def why_outdated(record):
    return changes_text(record.outdated)


def outdated():
    """Each cell that is out of date, with the reason."""
    return {cell: why_outdated(record) for cell, record in records().items() if record.outdated}


def weights(record, folder="out"):
    return Path(folder, "weights", f"{record.key}.safetensors").read_bytes()


def table(folder="out"):
    return Path(folder, "table.md").read_text(encoding="utf-8")


def error_of(model, samples=10):
    """On the test samples of `TINY`, computed without the harness."""
    import torch

    inputs, targets = (
        torch.tensor(array[-samples:, None, ::2]).float() for array in waves().values()
    )
    with torch.no_grad():
        return float(((model(inputs) - targets).norm(dim=-1) / targets.norm(dim=-1)).mean())


def edit(path, old, new):
    """As fast as a script can: the size and the modification time stay the same."""
    status = Path(path).stat()
    Path(path).write_text(Path(path).read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def command(*words, **environment):
    return subprocess.run(
        [OPBENCH, *words], capture_output=True, text=True, env=os.environ | environment, timeout=600
    )


def started(*words, **environment):
    return subprocess.Popen(
        [OPBENCH, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail("waited in vain")
        time.sleep(0.05)
    return result


def paused_processes():
    return [int(path.name.removeprefix("paused-")) for path in Path().glob("paused-*")]
