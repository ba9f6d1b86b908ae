"""`opbench.load` gives the trained model back, or says why it cannot."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import opbench
from tests.studies import (
    CHOOSES_A_BLOCK,
    LONGER,
    TINY,
    error_of,
    only_record,
    waves,
)

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_load_takes_a_model_with_a_computed_import_that_a_script_beside_it_trained(project):
    Path("mine.py").write_text(CHOOSES_A_BLOCK)
    Path("gain.py").write_text("GAIN = 2")
    Path("train.py").write_text(f"import opbench\nopbench.run(models='mine.py:Net', **{TINY})")
    subprocess.run([sys.executable, "train.py"], check=True, capture_output=True)
    Path("train.py").write_text("# Another script now.")
    assert error_of(opbench.load("out")) == pytest.approx(only_record().mean())


def test_partly_zeroed_weights_are_refused_and_retraining_mends_them():
    opbench.run(**LONGER)
    (path,) = Path("out/weights").glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-16] + bytes(16))
    with pytest.raises(opbench.InputError, match="are damaged; --retrain"):
        opbench.load("out")
    opbench.run(**LONGER, retrain=True)
    assert not opbench.load("out").training


def test_load_leaves_the_callers_module_of_the_same_name_alone(monkeypatch):
    opbench.run(models="net.py:build", **TINY)
    monkeypatch.setitem(sys.modules, "net", theirs := type(sys)("net"))
    assert error_of(opbench.load("out")) == pytest.approx(only_record().mean())
    assert sys.modules["net"] is theirs


def test_a_model_may_load_another_as_its_backbone():
    normalised = {**TINY, "normalise": True}
    opbench.run(models="net.py:build", **{**normalised, "out": "first"})
    Path("tuned.py").write_text("import opbench\ndef build(task): return opbench.load('first')")
    opbench.run(models="tuned.py:build", **normalised)
    assert only_record().train_curve[0] < only_record("first").train_curve[0]
    assert error_of(opbench.load("out")) == pytest.approx(only_record().mean())
    assert "is given the data in its own units" in Path("out/table.md").read_text()


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("model", ["net.py:build", "mcno", "fno", "linear"])
def test_loaded_weights_give_the_tables_number(model, normalise):
    table = opbench.run(models=[model], **{**TINY, "normalise": normalise})
    inputs, targets = (torch.tensor(array[-10:, None, ::2]).float() for array in waves().values())
    with torch.no_grad():
        errors = (opbench.load("out")(inputs) - targets).norm(dim=-1) / targets.norm(dim=-1)
    assert only_record().scores["test"]["rel_l2"] == pytest.approx(errors[:, 0].tolist(), rel=1e-4)
    assert table.test_rel_l2[0] == pytest.approx(float(errors.mean()), rel=1e-4)
    assert pd.read_csv("out/results.csv").test_rel_l2[0] == pytest.approx(table.test_rel_l2[0])


def test_load_asks_for_what_is_ambiguous_and_refuses_edited_code():
    opbench.run(models="net.py:build", seeds=[0, 1], **TINY)
    with pytest.raises(opbench.InputError, match="choose a seed from 0, 1"):
        opbench.load("out")
    Path("net.py").write_text(Path("net.py").read_text().replace("tanh", "sin"))
    with pytest.raises(opbench.InputError, match=r"net\.py changed"):
        opbench.load("out", seed=1)
    with pytest.warns(UserWarning, match="does not reproduce the trained model"):
        assert not opbench.load("out", seed=1, build="net.py:build").training
