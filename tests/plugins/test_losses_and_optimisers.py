"""A user's loss or optimiser trains models, and is part of what they are known by."""

from pathlib import Path

import pytest
import torch

import opbench
from tests.studies import TINY, edit, records, table, why_outdated

pytestmark = pytest.mark.usefixtures("project", "hurried")

PARTS = """
import os, torch
POWER = 1
def loss(predictions, targets):
    return (predictions - targets).abs().pow(POWER).mean((1, 2))
def optimiser(parameters, lr):
    return torch.optim.SGD(parameters, lr * float(os.environ.get("BOOST", 1)), momentum=0.9)
def other():
    return 1
"""


def test_a_users_loss_and_optimiser_are_part_of_every_models_identity(trained, monkeypatch):
    Path("parts").mkdir()
    Path("parts/own.py").write_text(PARTS)
    own = {
        "loss": "parts/own.py:loss",
        "optimiser": "parts/own.py:optimiser",
        "set": "deeponet.width=4",
    }
    assert trained("deeponet", **own)
    assert "does not take the recipe's weight decay" in table()
    edit("parts/own.py", "return 1", "return 2")
    assert not trained("deeponet", **own)
    assert opbench.retime("out").status[0] == "ok"
    edit("parts/own.py", "POWER = 1", "POWER = 2")
    trained("linear", **{**own, "set": None})
    assert why_outdated(records()["deeponet", 16, 0]) == "own.py changed"
    assert trained("deeponet", **own)
    monkeypatch.setenv("BOOST", "2")
    assert trained("deeponet", **own)
    assert len(opbench.run(out="out", dry_run=True)) == 2
    Path("parts/own.py").unlink()
    assert not opbench.load("out", "deeponet").training


def test_a_loss_or_optimiser_may_be_an_object_for_all_models_or_for_one():
    models = "a=net.py:build,b=net.py:build,c=net.py:build"
    own = {"b.loss": torch.nn.MSELoss(), "c.loss": "mse", "a.optimiser": "torch.optim:RMSprop"}
    frame = opbench.run(**TINY, models=models, optimiser=torch.optim.SGD, set=own)
    errors = frame.set_index("model").test_rel_l2
    assert errors["b"] == pytest.approx(errors["c"], rel=1e-5) != errors["a"]
    assert "Optimiser torch.optim:RMSprop" in table()
