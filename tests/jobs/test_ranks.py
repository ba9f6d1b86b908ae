"""Whole runs over several ranks on loopback: deaths, resuming, and what is recorded."""

import os
import signal
from pathlib import Path

import psutil
import pytest

import opbench
from opbench.core.errors import InputError
from opbench.study import local
from opbench.study.local import Machine
from tests.studies import (
    CHECKPOINT_EVERY_STEP,
    LONGER,
    LONGER_WORDS,
    NEVER_DISTURBED,
    only_record,
    paused_processes,
    reason,
    started,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("project")

# It draws nothing, but it has batch norm and counts its steps. A batch of 20 gives three ranks 7, 7
# and 6 samples, so only the last of them meets a FAULT.
STEADY = """
import os, time
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.lift, self.head = nn.Conv1d(1, 4, 1, bias=False), nn.Conv1d(4, 1, 1)
        self.norm, self.steps = nn.BatchNorm1d(4), 0
        self.phase = nn.Parameter(torch.randn(4, 9, dtype=torch.cfloat))

    def forward(self, inputs):
        self.steps += self.training
        if self.steps > 6 and len(inputs) == 6:
            if os.environ.get("FAULT") == "raise":
                raise ArithmeticError("planted")
            open(f"paused-{os.getpid()}", "w").close()
            time.sleep(600)
        hidden = torch.fft.irfft(torch.fft.rfft(self.lift(inputs)) * self.phase, inputs.shape[-1])
        return self.head(torch.tanh(self.norm(hidden))) * (1 + self.steps / 50)

build = Net
"""


def test_a_dead_rank_ends_all_and_the_run_goes_on_with_another_number():
    Path("net.py").write_text(STEADY + CHECKPOINT_EVERY_STEP + NEVER_DISTURBED)
    opbench.run(**LONGER | {"out": "straight"})
    with started(*LONGER_WORDS, "--models", "net.py:build", "--ranks", "3") as process:
        (last,) = wait_for(paused_processes)
        family = psutil.Process(process.pid).children(recursive=True)
        os.kill(last, signal.SIGKILL)
        assert "split over 3 ranks" in process.communicate(timeout=120)[0]
    assert process.returncode == 1 and "killed by signal 9" in reason(only_record())
    assert not psutil.wait_procs(family, timeout=10)[1]

    opbench.run(**LONGER, ranks=2)
    record, straight = only_record(), only_record("straight")
    assert (record.key, record.resumed_from_epoch) == (straight.key, 2)
    assert record.train_curve == pytest.approx(straight.train_curve, rel=1e-4)
    assert record.score() == pytest.approx(straight.score(), rel=1e-4)
    assert (record.timing.ranks, record.environment["ranks"], straight.timing.ranks) == (2, "2", 1)
    assert record.departures == straight.departures


def test_the_run_fails_with_the_exception_of_any_rank(monkeypatch):
    Path("net.py").write_text(STEADY)
    monkeypatch.setenv("FAULT", "raise")
    opbench.run(**LONGER, ranks=3)
    assert "ArithmeticError: planted" in reason(only_record())


def test_a_model_whose_samples_interact_trains_on_one_rank_and_says_so(capsys):
    centred = STEADY.replace("self.norm(hidden)", "hidden - hidden.mean(0)")
    Path("net.py").write_text(centred + NEVER_DISTURBED)
    opbench.run(**LONGER | {"out": "straight"})
    opbench.run(**LONGER, ranks=2)
    assert "trains on one rank, because its samples affect" in capsys.readouterr().out
    record = only_record()
    assert (record.scores, record.timing.ranks) == (only_record("straight").scores, 1)


@pytest.fixture
def four_gpus(monkeypatch):
    def listed(job, debug=False):
        names = [name.replace("cuda", "cuda:0") if name == "cuda" else name for name in job.names]
        if "cuda:4" in names:
            raise InputError("no such GPU: 'cuda:4'")
        return {name: "A100" if name == "cuda:3" else "H100" for name in names or ["cuda:0"]}, 8

    monkeypatch.setattr(local, "call", listed)


def test_each_rank_gets_a_gpu(four_gpus):
    assert Machine.of([], ranks=3).places == [("cuda:0", "cuda:1", "cuda:2")]
    assert Machine.of(["cuda:2", "cuda:0"], ranks=2).places == [("cuda:2", "cuda:0")]
    for devices, ranks, words in [
        (["cuda"], 5, "a GPU for each rank: no such GPU"),
        (["cuda:1"], 2, "must name 2 or a multiple"),
        ([], 4, "one kind, not H100 and A100"),
    ]:
        with pytest.raises(InputError, match=words):
            Machine.of(devices, ranks=ranks)


def test_debug_takes_no_ranks():
    with pytest.raises(InputError, match="--ranks"):
        opbench.run(**LONGER, ranks=2, debug=True)
