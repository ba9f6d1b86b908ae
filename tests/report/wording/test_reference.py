"""Tables of folders that borrow from the reference results."""

import re
import shlex

import pandas as pd
import pytest

from opbench.core.errors import Failure
from opbench.report import write_tables
from opbench.report.tables.table import DASH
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
        [*start, "lno,wno", "--resolutions", "512", "--seeds", "0"],
        [*start, "mgno", "--resolutions", "256,512", "--seeds", "0"],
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
        *(str(folders["a"]), "--no-reference", "--models", "fno"),
        *("--resolutions", "256", "--seeds", "0"),
    ]


def test_a_point_of_a_sweep_is_trained_by_a_sweep(tmp_path):
    text = write_tables(save(tmp_path, [swept(25), swept(75, failure=NO_REFERENCE)])).full_text
    (command,) = commands_in(text)
    assert command[1] == "sweep" and command[5:7] == ["--param", "mcno.samples=75"]


def test_a_seed_that_was_trained_here_fills_a_cell_whose_other_seeds_are_borrowed(tmp_path):
    records = [scored(record("mine", seed=seed), "mass", 0.2) for seed in range(3)]
    records += [record("fno", seed=seed, is_reference=True) for seed in (1, 2)]
    write_tables(save(tmp_path, [*records, scored(record("fno"), "mass", 0.1)]), "mass")
    assert cells(tmp_path / "table.md")["FNO"][-1].startswith("**0.1000**")
    assert "Only seed 0." in (tmp_path / "table.md").read_text("utf-8")
    assert "Fewer seeds." in (tmp_path / "table.tex").read_text()


def test_nobody_is_best_where_a_borrowed_result_lacks_the_figure(tmp_path):
    own = [scored(record(name), "mass", error) for name, error in (("a", 0.2), ("b", 0.3))]
    write_tables(save(tmp_path, [*own, record("fno", is_reference=True)]), "mass")
    found = {name: row[-1] for name, row in cells(tmp_path / "table.md").items()}
    assert [found[name] for name in ("A", "B", "FNO")] == ["0.2000", "0.3000", "n/a"]


def test_nobody_has_a_mean_rank_where_a_borrowed_result_lacks_the_figure(tmp_path):
    own = [scored(record(name), "mass", error) for name, error in (("a", 0.2), ("b", 0.3))]
    records = [*own, record("fno", is_reference=True)]
    write_tables({name: save(tmp_path / name, records) for name in "xy"}, "mass", out=tmp_path)
    assert cells(tmp_path / "table.md")["A"] == ["0.2000", "0.2000", DASH]
    assert "no mean rank" in caption_in(tmp_path / "table.tex")


def test_a_table_of_one_resolution_names_only_its_own_exceptions(tmp_path):
    records = [record(n, s, is_reference=f"{n}{s}" != "c2") for n in "abc" for s in (1, 2)]
    write_tables(save(tmp_path, records), ["rel_l2", "rel_h1"])
    source = (tmp_path / "table-metrics.tex").read_text()
    assert re.findall(r"reference results(,[^;]*)?;", source) == ["", ", except for C"]


def test_the_appendix_does_not_give_the_references_device_as_the_users(tmp_path):
    borrowed = record("fno", is_reference=True).replaced(environment={"device": "H100"})
    mine = record("mine").replaced(environment={"device": "Laptop"})
    write_tables(save(tmp_path, [one.replaced(timing=None) for one in (borrowed, mine)]))
    source = (tmp_path / "setup.tex").read_text()
    assert source.count("Run on Laptop; not timed.") == 1 and "H100" not in source
