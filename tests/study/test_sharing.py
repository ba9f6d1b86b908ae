"""A co-author can do each task of docs/sharing.md with only the files that its table names."""

import math
import shutil
from pathlib import Path

import pytest

import opbench
from opbench.study.reports import write_folder
from tests.studies import TINY, error_of, only_record, records, table

pytestmark = pytest.mark.slow

ALWAYS = ["out/records", "out/study.toml", "out/.report.json"]
WEIGHTS, CODE, DATA = "out/weights", "net.py", "waves.npz"


@pytest.fixture
def send(patient, project, tmp_path_factory, monkeypatch):
    """Trains a model, and gives a function that moves to a co-author who has only some files."""
    opbench.run(models="net.py:build", timing=False, **TINY)

    def sent(*further):
        theirs = tmp_path_factory.mktemp("theirs")
        (theirs / "out").mkdir()
        for name in (*ALWAYS, *further):
            shutil.move(name, theirs / name)
        monkeypatch.chdir(theirs)
        monkeypatch.setenv("OPBENCH_CACHE", str(theirs / "cache"))
        shutil.rmtree(project)

    return sent


def test_the_tables_need_only_the_records(send):
    mine = table()
    send()
    assert write_folder(Path("out"), figures=False).problems == []
    assert table() == mine


def test_times_need_the_code(send):
    send(CODE)
    opbench.retime("out")
    assert only_record().timing.epoch_seconds > 0


def test_more_seeds_need_the_code_and_the_data(send):
    mine = only_record()
    send(CODE, DATA)
    opbench.run(out="out", seeds=[0, 1], timing=False)
    first, second = records().values()
    assert first == mine and (second.seed, second.status) == (1, "ok")


def test_a_trained_model_needs_the_weights_and_the_code(send):
    send(WEIGHTS, CODE)
    assert error_of(opbench.load("out")) == pytest.approx(only_record().mean(), rel=1e-4)


def test_a_new_metric_needs_all_three(send):
    send(WEIGHTS, CODE, DATA)
    opbench.run(out="out", metric="mae")
    assert math.isfinite(only_record().score("mae"))
