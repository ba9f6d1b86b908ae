"""A user's operator on rows that differ in their number of points, through the whole command."""

from pathlib import Path

import numpy as np
import pytest
import torch

import opbench
from tests.studies import CHECKPOINT_EVERY_STEP, only_record, weights

POOLING = """
import os
import torch
from torch import nn
import opbench

@opbench.declare(points=True)
class Pooling(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.calls = 0
        self.lift, self.head = nn.Conv1d(task.dimension, 4, 1), nn.Conv1d(4, 1, 1)

    def forward(self, inputs, points):
        self.calls += self.training
        if self.calls == int(os.environ.get("STOP_AT", -1)):
            raise KeyboardInterrupt
        local = self.lift(points).sin()
        return self.head(local * local.mean(2, keepdim=True))
"""
STUDY = {"data": "cases", "models": "pooling.py:Pooling", "test_size": 3, "epochs": 3}


def test_a_resumed_run_ends_bit_for_bit_and_loads_to_its_errors(project, hurried, monkeypatch):
    Path("pooling.py").write_text(POOLING + CHECKPOINT_EVERY_STEP)
    Path("cases").mkdir()
    generator = np.random.default_rng(0)
    for row in range(12):
        xy = 5 + 3 * generator.random((20 + row, 2))
        np.savez(f"cases/{row:02}.npz", xy=xy, u=xy.prod(1))

    opbench.run(out="straight", batch_size=4, **STUDY)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", "15")
        opbench.run(out="out", batch_size=4, **STUDY)
    opbench.run(out="out", batch_size=4, **STUDY)
    record, straight = only_record(), only_record("straight")
    assert record.resumed_from_epoch
    assert weights(record) == weights(straight, "straight")

    model, errors = opbench.load("out", "Pooling"), []
    for inputs, targets, points in zip(*opbench.test_rows("out"), strict=True):
        with torch.no_grad():
            errors.append(
                float((model(inputs[None], points[None]) - targets).norm() / targets.norm())
            )
    assert errors == pytest.approx(record.scores.rel_l2, rel=1e-4)
