"""A trained model is scored at other resolutions, right away or from its weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import opbench
from opbench.report.wording.facts import failure_text
from opbench.scoring.metrics import STORED
from tests.studies import (
    SMALL_SUITE,
    TINY,
    only_record,
    records,
    waves,
)

pytestmark = pytest.mark.usefixtures("project", "hurried")

ON_ANOTHER_GRID = """
import os, shutil, torch
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        if inputs.shape[-1] == 8:
            {action}
        return super().forward(inputs)
"""


@pytest.mark.parametrize(
    ("action", "why"),
    [
        ("torch.empty(2**42)", "out of memory"),
        ("os.abort()", "killed by signal 6 (Aborted)"),
    ],
)
def test_another_grid_that_is_too_much_costs_only_its_own_cell(action, why):
    Path("mine.py").write_text(ON_ANOTHER_GRID.format(action=action))
    opbench.run(models="mine.py:Net", transfer="8,32", **TINY)
    record = only_record()
    assert why in failure_text(record.test_sets["s=8"].failure)
    assert record.mean(test="s=32") == pytest.approx(record.mean(), rel=0.05)


def test_a_fault_in_reading_data_is_no_transfer_result_and_costs_no_training(trained):
    np.savez("other.npz", **waves(seed=1))
    shutil.copy("waves.npz", "sound.npz")
    swap = "os.path.exists('other.npz') and os.replace('other.npz', 'waves.npz')"
    unkept = "import opbench.data.files.dataset as pairs; pairs.KEPT_VALUES = 0\n"
    Path("mine.py").write_text(unkept + ON_ANOTHER_GRID.format(action=swap))
    with pytest.raises(opbench.InputError, match=r"waves\.npz has changed"):
        trained("mine.py:Net", transfer="8,32")
    shutil.copy("sound.npz", "waves.npz")
    assert trained("mine.py:Net", transfer="8,32") == []
    assert list(only_record().scores) == list(only_record().test_sets) == ["test", "s=8", "s=32"]


def test_transfer_is_scored_without_retraining_or_says_why_not():
    opbench.run("kdv", models="linear,deeponet", resolutions=128, **SMALL_SUITE)
    linear, deeponet = (records()[name, 128, 0] for name in ("linear", "deeponet"))
    assert list(linear.scores) == ["test", "s=256", "s=512", "s=1024"]
    assert linear.mean(test="s=1024") == pytest.approx(linear.mean(), rel=0.2)
    assert list(deeponet.scores) == ["test"]
    assert all(deeponet.test_sets[f"s={size}"].failure for size in (256, 512, 1024))


def test_a_grid_that_is_asked_for_later_is_scored_from_the_weights(trained):
    trained("net.py:build", transfer="none")
    assert list(only_record().test_sets) == ["test"]
    assert trained("net.py:build", transfer=[8, 32]) == []
    trained("net.py:build", transfer=[8, 32], out="straight")
    assert only_record().scores == only_record("straight").scores


def test_a_record_has_each_samples_score_by_test_set_and_metric(trained):
    trained("net.py:build", transfer=[32])
    trained("net.py:build", transfer=[8, 32])
    (path,) = Path("out/records").glob("*.json")
    scores = json.loads(path.read_text())["scores"]
    assert list(scores) == ["test", "s=32", "s=8"]
    model = opbench.load("out")
    for name, resolution in zip(scores, (16, 32, 8), strict=True):
        counts = {metric: len(values) for metric, values in scores[name].items()}
        assert counts == dict.fromkeys(STORED, TINY["test_size"])
        inputs, targets = opbench.test_rows("out", resolution)
        errors = (model(inputs).detach() - targets).norm(dim=-1) / targets.norm(dim=-1)
        assert scores[name]["rel_l2"] == pytest.approx(errors[:, 0].tolist(), rel=1e-4)
