"""A results folder keeps one protocol, serves one command at a time, and loses nothing."""

from pathlib import Path

import numpy as np
import pytest

import opbench
from tests.studies import (
    LONGER_WORDS,
    TINY,
    only_record,
    paused_processes,
    records,
    started,
    wait_for,
    waves,
)

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_a_damaged_record_is_kept_aside_and_trained_again(trained):
    trained("linear")
    path = Path("out/records/linear-s16-seed0.json")
    path.write_bytes(path.read_bytes()[:100])
    assert trained("linear")
    assert only_record().status == "ok"
    assert len(list(Path("out/records/superseded").glob("*.damaged"))) == 1


@pytest.mark.parametrize(
    "change", [{"epochs": 2}, {"train_size": 40}, {"validate": True}, {"normalise": True}, {}]
)
def test_another_protocol_is_refused_by_a_used_folder_and_has_a_default_folder_of_its_own(
    trained, change
):
    trained("linear")
    trained("linear", out=None)
    before = only_record()
    if not change:
        np.savez("waves.npz", **waves(seed=1))
    with pytest.raises(opbench.InputError, match="holds another protocol"):
        trained("linear", **change)
    assert only_record() == before
    assert trained("linear", out=None, **change)
    assert len(list(Path("results").iterdir())) == 2


def test_a_folder_with_the_users_own_table_is_left_alone(trained):
    Path("table.tex").write_text("mine")
    with pytest.raises(opbench.InputError, match="would be overwritten"):
        trained("linear", out=".")
    assert Path("table.tex").read_text() == "mine"


def test_an_edited_table_is_kept_and_said_to_be(capsys):
    for seed, text in enumerate(["first", "second", None]):
        opbench.run(models="linear", seeds=seed, **TINY)
        if text:
            Path("out/table.tex").write_text(text)
    kept = {path.name: path.read_text() for path in Path("out").glob("*edited*")}
    assert kept == {"table.edited.tex": "first", "table.edited-2.tex": "second"}
    assert "table.tex was edited, so it is kept as table.edited.tex" in capsys.readouterr().out
    assert "toprule" in Path("out/table.tex").read_text()


def test_two_commands_on_one_folder_take_turns():
    first = started(*LONGER_WORDS, "--models", "net.py:build", PAUSE_AT="6")
    wait_for(paused_processes)
    second = started(*LONGER_WORDS, "--models", "net.py:build,linear", PAUSE_AT="6")
    assert "study.lock" in next(line for line in second.stdout if line.startswith("Waiting"))
    Path("go").touch()
    assert "[1/1] linear" in second.communicate()[0]
    assert (first.wait(), second.returncode) == (0, 0)
    assert [record.status for record in records().values()] == ["ok", "ok"]
