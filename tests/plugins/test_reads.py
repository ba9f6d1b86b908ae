"""A file or a variable that a model reads only late in training still decides its reuse."""

from pathlib import Path

import h5py
import pytest
import torch
from safetensors.torch import save_file

import opbench
from tests.studies import TINY, only_record

LATE = """
import json, os, pathlib
import h5py, numpy as np
from safetensors.torch import load_file
from torch import nn

class Net(nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
        self.steps = 0

    def forward(self, inputs):
        self.steps += self.training
        if self.training and self.steps == int(os.environ.get("STOP_AT", -1)):
            raise KeyboardInterrupt
        return super().forward(inputs) * ({late} if self.steps > 14 else 1)
"""
OPTIONS = {"epochs": 6, "transfer": "none"}


def write_gain(kind, value, monkeypatch):
    if kind == "variable":
        monkeypatch.setenv("GAIN", value)
    else:
        Path("gain.txt").write_text(value)
        save_file({"gain": torch.tensor(float(value))}, "gain.safetensors")
        with h5py.File("gain.h5", "w") as file:
            file["gain"] = float(value)


@pytest.mark.parametrize(
    ("kind", "late"),
    [
        ("variable", "float(os.getenv('GAIN', 1))"),
        ("file", "float(np.loadtxt('gain.txt'))"),
        ("file", "json.loads(pathlib.Path(__file__).with_name('gain.txt').read_text())"),
        ("file", "float(h5py.File('gain.h5')['gain'][()])"),
        ("file", "load_file('gain.safetensors')['gain']"),
    ],
)
def test_a_setting_that_is_read_late_retrains_the_model(kind, late, trained, hurried, monkeypatch):
    Path("late.py").write_text(LATE.format(late=late))
    write_gain(kind, "1", monkeypatch)
    assert trained("late.py:Net", **OPTIONS)
    first = only_record().mean()
    assert not trained("late.py:Net", **OPTIONS)

    write_gain(kind, "3", monkeypatch)
    assert trained("late.py:Net", **OPTIONS)
    assert only_record().mean() != pytest.approx(first, rel=0.01)


def test_a_log_that_the_model_writes_is_no_setting(trained, hurried):
    late = "open('log.txt', 'a').write('x') * bool(open('log.txt').read() + '.')"
    Path("late.py").write_text(LATE.format(late=late))
    assert trained("late.py:Net", **OPTIONS)
    Path("log.txt").unlink()
    assert not trained("late.py:Net", **OPTIONS)


def test_a_run_starts_again_if_a_late_setting_changed_while_it_was_stopped(
    project, hurried, monkeypatch
):
    every_step = "\nimport opbench.training.fit as fit; fit.CHECKPOINT_SECONDS = 0"
    Path("late.py").write_text(LATE.format(late="float(os.environ['GAIN'])") + every_step)
    options = {**TINY, **OPTIONS, "models": "late.py:Net"}
    monkeypatch.setenv("GAIN", "3")
    monkeypatch.setenv("STOP_AT", "17")
    with pytest.raises(KeyboardInterrupt):
        opbench.run(**options)

    monkeypatch.delenv("STOP_AT")
    monkeypatch.setenv("GAIN", "1")
    opbench.run(**options)
    opbench.run(**options | {"out": "fresh"})
    assert only_record().mean() == only_record("fresh").mean()
