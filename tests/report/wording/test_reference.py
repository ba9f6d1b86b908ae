"""Tables of folders that borrow from the reference results."""

import re
import shlex

import pandas as pd
import pytest

from opbench.core.errors import Failure
from opbench.report import write_tables
from tests.report.synthetic import caption_in, cells, record, save, scored, swept, written

NO_REFERENCE = Failure(kind="no_reference")


def commands_in(text):
    (note,) = re.findall(r"run: (opbench .*)", text)
    return [shlex.split(command) for command in note.split(" && ")]


@pytest.mark.parametrize(
    ("own", "phrase"),
    [
        (set(), "Errors are opbench's reference results;"),
        ({"c1", "c2"}, "Errors are opbench's reference results, except for C;"),
        ({"c2"}, "Errors are opbench's reference results, except for C at s=2;"),
        ({"b1", "b2", "c1", "c2"}, "Errors of A are opbench's reference results;"),
    ],
)
def test_the_caption_says_which_errors_are_borrowed(tmp_path, own, phrase):
    written(
        tmp_path, [record(n, s, is_reference=f"{n}{s}" not in own) for n in "abc" for s in (1, 2)]
    )
    assert phrase in caption_in(tmp_path / "table.tex")
    assert pd.read_csv(tmp_path / "results.csv").reference.count() == 6 - len(own)


def test_cells_that_the_reference_lacks_have_one_note_that_trains_just_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lacking = [("lno", 512), ("wno", 512), ("mgno", 512), ("mgno", 256)]
    records = [record(name, s, failure=NO_REFERENCE) for name, s in lacking]
    records += [record("fno", s, is_reference=True) for s in (256, 512)]
    folder = save(tmp_path / "it's mine", records)
    summary = write_tables(folder)
    assert cells(folder / "table.md")["MGNO"][-2:] == ["n/a", "n/a"]
    start = ["opbench", "run", "--out", "it's mine", "--no-reference", "--models"]
    assert commands_in(summary.full_text) == [
        [*start, "lno,wno", "--resolutions", "512"],
        [*start, "mgno", "--resolutions", "256,512"],
    ]
    assert shlex.join([*start, "lno,wno"]) in summary.text
    in_markdown = (folder / "table.md").read_text("utf-8").replace("`", "")
    assert commands_in(in_markdown) == commands_in(summary.full_text)
    assert "kipped" not in summary.text
    assert "n/a: not among the reference results" in (folder / "table.tex").read_text()


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_metric_that_the_reference_lacks_is_absent_and_costs_no_rank(tmp_path, is_stored):
    borrowed = record("fno", is_reference=True)
    if is_stored:
        borrowed = scored(borrowed, "mass", Failure(kind="no_weights"))
    mine, trained = scored(record("mine"), "mass", 0.2), scored(record("fno"), "mass", 0.1)
    folders = {
        "a": save(tmp_path / "a", [borrowed, mine]),
        "b": save(tmp_path / "b", [trained, mine]),
    }
    text = write_tables(folders, "mass", out=tmp_path).full_text
    assert cells(tmp_path / "table.md")["FNO"] == ["n/a", "**0.1000**", "**1.00**"]
    assert commands_in(text)[0][3:] == [
        *(str(folders["a"]), "--no-reference", "--models", "fno", "--resolutions", "256")
    ]


def test_a_point_of_a_sweep_is_trained_by_a_sweep(tmp_path):
    text = write_tables(save(tmp_path, [swept(25), swept(75, failure=NO_REFERENCE)])).full_text
    (command,) = commands_in(text)
    assert command[1] == "sweep" and command[5:7] == ["--param", "mcno.samples=75"]
