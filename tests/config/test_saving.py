"""The study.toml that every results folder keeps, and from which a later command goes on."""

import shutil
import tomllib
from pathlib import Path

import pytest

import opbench
from tests.config.studies import PAPER, recorded_queues, write_paper
from tests.studies import CHECKOUT, TINY, command, records, table

pytestmark = pytest.mark.usefixtures("project", "hurried")


@pytest.fixture
def queues(monkeypatch):
    return recorded_queues(monkeypatch)


def test_a_folder_gains_a_model_without_retyping_and_keeps_its_labels(queues):
    first = {"models": "net.py:build", "set": "net.width=2", "label": "net=Mine", "seeds": "0,1"}
    opbench.run(**TINY, **first, schedule="cosine")
    assert command("run", "--out", "out", "--models", "linear").returncode == 0
    assert set(records()) == {
        (name, 16, seed) for name in ("net.py:build", "linear") for seed in (0, 1)
    }
    opbench.run(**TINY, models="net.py:build", set="net.width=2", schedule="cosine")
    opbench.run(out="out", models="net.py:build")
    assert (len(queues), "Mine" in table()) == (1, True)
    opbench.run(out="out", seeds=2)
    assert queues[-1] == ["linear s=16 seed 2", "net.py:build s=16 seed 2"]

    shutil.copytree(".", "../moved")
    assert "Plan: 0 of 6" in command("run", "../moved/out/study.toml", "--dry-run").stdout


def test_a_folders_study_repeats_ragged_and_swept_models_exactly(queues):
    opbench.run(**{**TINY, "resolutions": "16,32"}, models="linear")
    opbench.run(**TINY, models="net.py:build", seeds="0,1")
    opbench.sweep(**TINY, models="net.py:build", param="net.width=2,3")
    opbench.run("out/study.toml", out="again")
    assert {cell: record.scores for cell, record in records("again").items()} == {
        cell: record.scores for cell, record in records().items()
    }


def test_a_folder_of_the_first_release_gains_a_model_without_retyping(queues):
    shutil.copytree(CHECKOUT / "tests/released/format1", ".", dirs_exist_ok=True)
    opbench.run(out="out", models="deeponet")
    assert queues == [["deeponet s=16 seed 0"]]
    assert tomllib.loads(Path("out/study.toml").read_text())["models"]["mcno"]["set"]["width"] == 2


def test_a_folders_study_may_highlight_a_model_that_it_does_not_have_yet(queues):
    study = write_paper(PAPER.replace("seeds = [0, 1]", 'highlight = "ours"'))
    opbench.run(study, out="out", models="linear")
    opbench.run(out="out")
    opbench.run(out="out/waves")
    assert len(queues) == 1
