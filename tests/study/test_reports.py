"""`opbench report`: choosing models, and joining folders."""

import pandas as pd
import pytest

import opbench
from tests.studies import TINY, command, table

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_report_chooses_models_and_joins_folders():
    for out, seeds in {"mine": "0", "theirs": "1,2"}.items():
        opbench.run(**{**TINY, "out": out}, models="linear,net.py:build", seeds=seeds)
    before = table("mine")
    words = "--models net --label net=Ours --digits 2 --columns error,parameters"
    words += " --highlight net --out both"
    result = command("report", "mine", "theirs", *words.split())
    assert result.returncode == 0, result.stderr
    assert ("Ours" in table("both"), "Linear" in table("both"), table("mine")) == (
        True,
        False,
        before,
    )
    assert sorted(pd.read_csv("both/results.csv").query("model != 'linear'").seed) == [0, 1, 2]
    for bad in (["mine", "theirs"], ["mine", "--columns", "size"], ["mine", "--models", "other"]):
        assert command("report", *bad).returncode == 2
