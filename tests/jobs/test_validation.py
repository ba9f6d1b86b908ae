"""Whole runs that validate, average their weights, count steps or split their batches."""

from pathlib import Path

import numpy as np
import pytest
import torch

import opbench
from tests.studies import (
    CHECKPOINT_EVERY_STEP,
    NET,
    NEVER_DISTURBED,
    TINY,
    only_record,
    waves,
    weights,
)

pytestmark = pytest.mark.usefixtures("project")
STUDY = {**TINY, "models": "net.py:build", "normalise": True, "learning_rate": 0.02}

# Higher is better, so the best epoch by this is the one with the largest error.
CONTRARY = """
import opbench

@opbench.metric(higher_is_better=True)
def contrary(predictions, targets):
    return (predictions - targets).square().flatten(1).mean(1)
"""

TOO_LARGE = """
import opbench, os
class Large(Net):
    def forward(self, inputs):
        if len(inputs) > 3:
            os._exit(1)
        return super().forward(inputs)
def large(task):
    return Large(task, 4, "none")
"""


def test_the_best_epoch_is_chosen_by_the_first_metric_and_by_no_test_sample(monkeypatch):
    Path("net.py").write_text(NET + CHECKPOINT_EVERY_STEP)
    Path("mine.py").write_text(CONTRARY)
    study = STUDY | {"epochs": 9, "select": "best", "patience": 2, "ema": 0.5}
    study["metric"] = "mine.py:contrary"
    opbench.run(**study)
    record, selection = only_record(), only_record().selection
    assert (selection.validation_samples, selection.held_out) == (5, True)
    assert (selection.metric, selection.epoch, selection.last_epoch) == ("contrary", 1, 3)
    assert (record.steps_taken, record.parameters) == (9, 45)
    assert record.test_curve[1] == pytest.approx(record.mean(), rel=1e-5)

    # What is stored is what was validated, on the last five of the 50 training samples.
    inputs, targets = (torch.tensor(one[45:50, None, ::2]).float() for one in waves().values())
    error = (opbench.load("out")(inputs) - targets).square().mean()
    assert float(error.detach()) == pytest.approx(max(selection.curve.values()), rel=1e-4)

    # Other test samples, and an interruption within the second epoch, change nothing.
    data = waves()
    for array in data.values():
        array[-10:] = 7 * array[-10:, ::-1]
    np.savez("waves.npz", **data)
    monkeypatch.setenv("STOP_AT", "5")
    with pytest.raises(KeyboardInterrupt):
        opbench.run(**study | {"out": "other"})
    monkeypatch.delenv("STOP_AT")
    opbench.run(**study | {"out": "other"})
    other = only_record("other")
    assert other.resumed_from_epoch == 1
    assert (weights(other, "other"), other.selection) == (weights(record), selection)
    assert other.scores != record.scores


def test_samples_that_are_held_out_are_neither_trained_on_nor_scaled_by():
    opbench.run(**STUDY | {"train_size": 20, "patience": 9})
    opbench.run(**STUDY | {"train_size": 18, "out": "fewer"})
    assert weights(only_record()) == weights(only_record("fewer"), "fewer")


def test_a_files_own_validation_samples_leave_all_the_training_samples_to_train_on():
    own = waves(7, seed=1)
    np.savez("waves.npz", **waves(), **{f"{name}_val": array for name, array in own.items()})
    opbench.run(**STUDY | {"select": "best"})
    record, selection = only_record(), only_record().selection
    assert (selection.validation_samples, selection.held_out, record.steps_taken) == (7, False, 9)
    inputs, targets = (torch.tensor(one[:, None, ::2]).float() for one in own.values())
    errors = (opbench.load("out")(inputs) - targets).norm(dim=2) / targets.norm(dim=2)
    assert float(errors.detach().mean()) == pytest.approx(min(selection.curve.values()), rel=1e-4)


def test_a_large_model_never_meets_a_whole_batch_and_a_short_epoch_is_not_timed():
    Path("net.py").write_text(NET + NEVER_DISTURBED + TOO_LARGE)
    study = {name: value for name, value in STUDY.items() if name != "epochs"}
    opbench.run(**study | {"models": "net.py:large", "micro_batch": 3, "steps": 10})
    record = only_record()
    assert (record.status, record.steps_taken, len(record.train_curve)) == ("ok", 10, 4)
    assert record.timing.epochs_timed == 2
    assert record.fingerprint.probe.repeatable


def test_no_epochs_score_the_model_as_it_was_built():
    Path("net.py").write_text(NET + NEVER_DISTURBED)
    opbench.run(**STUDY | {"epochs": 0, "select": "best", "ema": 0.9})
    record = only_record()
    assert (record.status, record.steps_taken, record.selection) == ("ok", 0, None)
    assert (record.train_curve, record.departures, record.untrained) == ([], (), ())
    assert record.timing.epoch_seconds is None
    assert record.timing.flops > 0
    assert opbench.unwrap(opbench.load("out")).norm.num_batches_tracked == 0
