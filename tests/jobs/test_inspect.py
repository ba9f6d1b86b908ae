"""Inspecting a model builds it as seldom as it can, and finds the traits of a fresh one."""

from pathlib import Path

import pytest

import opbench
from tests.studies import NET, NEVER_DISTURBED, TINY, only_record

pytestmark = pytest.mark.usefixtures("project", "hurried")

COUNTS_BUILDS = """
def build(task):
    with open("builds", "a") as file:
        file.write("x")
    return Net(task, 4, "none")
"""


def test_a_first_run_builds_a_users_model_at_most_four_times_and_a_rerun_once():
    Path("net.py").write_text(NET + NEVER_DISTURBED + COUNTS_BUILDS)
    opbench.run(models="net.py:build", **TINY)
    assert only_record().timing
    assert len(Path("builds").read_text()) <= 4
    Path("builds").unlink()
    opbench.run(models="net.py:build", **TINY)
    assert len(Path("builds").read_text()) == 1


ODD_MODELS = """
import io, torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Late(nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
        self.late = None
    def forward(self, inputs):
        if self.late is None:
            self.late = nn.Conv1d(1, 1, 1)
        return self.late(super().forward(inputs))

class Checkpointed(Late):
    # A probe takes its gradients in a way that this refuses.
    def forward(self, inputs):
        return checkpoint(torch.tanh, super().forward(inputs), use_reentrant=True)

class WarmsUp(nn.Conv1d):
    # It counts its calls where no snapshot reaches, and is steady from the fifth on.
    def __init__(self, task):
        super().__init__(1, 1, 1)
        self.calls = io.StringIO()
    def forward(self, inputs):
        self.calls.write("x")
        return super().forward(inputs) * min(self.calls.tell(), 5)
"""


@pytest.mark.parametrize("name", ["Late", "Checkpointed"])
def test_a_layer_that_the_first_pass_makes_is_trained(name):
    Path("odd.py").write_text(ODD_MODELS)
    opbench.run(models=f"odd.py:{name}", **TINY)
    record = only_record()
    assert (record.status, record.parameters, record.untrained) == ("ok", 4, ())


def test_state_that_cannot_be_restored_is_found_though_a_probe_has_used_it_up():
    Path("odd.py").write_text(ODD_MODELS)
    opbench.run(models="odd.py:WarmsUp", **{**TINY, "epochs": 50})
    # Such a model is not scored while it trains.
    assert list(only_record().test_curve) == [50]


@pytest.mark.parametrize(("epochs", "guess"), [(1000, "Roughly 20 min"), (500, "Roughly 40 min")])
def test_a_long_runs_cost_is_guessed_from_warm_passes(epochs, guess, monkeypatch, capsys):
    seconds = iter([4.8, 2.4, 1.2, 1.5])
    monkeypatch.setattr("opbench.jobs.inspect.own_seconds", lambda step: next(seconds))
    monkeypatch.setattr("opbench.study.cores.SERIAL_SHARE", 1)
    options = {**TINY, "train_size": 20, "epochs": epochs}
    opbench.run(models="fno", dry_run=True, debug=True, **options)
    assert guess in capsys.readouterr().out
