"""The tables of one protocol."""

import re

import pandas as pd
import pytest

from opbench.report import write_report, write_tables
from tests.report.shapes import meshed, on_mesh, plate
from tests.report.synthetic import (
    EDITED,
    caption_in,
    cells,
    flags_in,
    raised,
    record,
    save,
    swept,
    table_of,
    timing,
    tuned,
)


def test_main_table_has_times_at_the_ends_and_means_with_deviations(tmp_path):
    records = [
        record(name, s, seed, error + seed * 0.002, timing=timing(s / 1000 + seed**2))
        for name, error in (("mcno", 0.007), ("fno", 0.02))
        for s in (256, 512, 1024)
        for seed in (0, 1, 2)
    ]
    rows, text = table_of(tmp_path, records)
    assert rows["MCNO"] == ["1.26 s", "2.02 s"] + ["**0.0090** ± 0.0020"] * 3
    assert rows["FNO"][2:] == ["<ins>0.0220</ins> ± 0.0020"] * 3
    for phrase in (
        "100 test samples",
        "500 epochs",
        "Test CPU, 2 threads",
        "counts both the seeds and the test samples",
    ):
        assert phrase in text
    assert r"\textbf{0.0090}" in (tmp_path / "table.tex").read_text()
    assert r"\underline{0.0220}" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize(("metric", "text"), [("rel_h1", "0.0300"), ("max_error", "0.0200")])
def test_the_metric_changes_the_table_and_not_the_csv(tmp_path, metric, text):
    rows, _ = table_of(tmp_path, [record(error=0.01)], metric=metric)
    assert rows["MCNO"][-1] == text
    assert write_tables(tmp_path, metric=metric).frame["test_rel_l2"][0] == 0.01


def test_one_transfer_table_holds_every_model(tmp_path):
    records = [
        record("wno", 256, transfer={512: 0.05, 1024: raised("tied to its grid")}),
        record("wno", 512, error=0.02, transfer={256: 0.07}),
        record("fno", 256, transfer={512: 0.03}),
    ]
    rows, text = table_of(tmp_path, records, "table-transfer")
    assert rows == {
        "WNO, s=256": ["0.0100", "0.0500", "n/a<sup>a</sup>"],
        "WNO, s=512": ["0.0700", "0.0200", "–"],
        "FNO, s=256": ["0.0100", "0.0300", "–"],
    }
    assert (tmp_path / "table-transfer.tex").read_text().count(r"\caption") == 1
    assert "tied to its grid" in text


@pytest.mark.parametrize(
    ("option", "values", "title", "order"),
    [
        ("samples", [100, 25, 50], "N", ["25", "50", "100"]),
        ("sampling", ["uniform", "importance"], "sampling", ["importance", "uniform"]),
        ("periodic", [True, False], "periodic", ["false", "true"]),
    ],
)
def test_a_sweeps_table_has_a_row_for_each_value_in_order(tmp_path, option, values, title, order):
    rows, _ = table_of(tmp_path, [swept(value, option) for value in values], "table-sweep")
    assert list(rows) == order
    assert list(cells(tmp_path / "table.md")) == [f"MCNO ({title}={value})" for value in order]
    text = write_tables(tmp_path).full_text
    assert f"MCNO against {title}" in text
    assert "Model" not in text


def test_the_tuning_table_has_spaces_budgets_and_winners(tmp_path):
    control = record("linear", train_curve=[])
    write_report(save(tmp_path, [tuned("fno"), control]))
    assert cells(tmp_path / "table-tuning.md") == {
        "FNO": [r"learning_rate", "0.0001 to 0.01", "0.00316", "20", "0.0456", "0.0123"],
        "": ["width", "32, 64, 128", "128", "", "", ""],
    }
    assert "the trained models were tuned, with 20 trials each" in caption_in(
        tmp_path / "table.tex"
    )
    assert flags_in((tmp_path / "table.tex").read_text()) == {"FNO": set(), "LINEAR": set()}
    assert "6 stopped early, 1 failed" in (tmp_path / "setup.tex").read_text()
    assert "table-tuning.tex" in (tmp_path / "preview.tex").read_text()
    assert "0.0001 to 0.01" in (tmp_path / "report.html").read_text("utf-8")


def test_the_tuning_table_marks_a_model_that_is_out_of_date(tmp_path):
    write_report(save(tmp_path, [tuned("fno"), tuned("mwt", outdated=EDITED)]))
    assert "Out of date: net.py changed" in (tmp_path / "table-tuning.md").read_text()
    marked = re.findall(r"0\.0123(.*)\\\\", (tmp_path / "table-tuning.tex").read_text())
    assert [bool(mark.strip()) for mark in marked] == [False, True]
    assert "Out of date" in (tmp_path / "table-tuning.tex").read_text()


def test_a_metric_that_needs_a_grid_is_absent_everywhere(tmp_path):
    nodes = plate(12)
    shared = on_mesh(nodes, counts={12: 170, 24: 600})
    transfer = {24: 0.2}
    mesh = save(
        tmp_path / "mesh",
        [meshed(n, shared, nodes, len(n) / 50, 12, transfer=transfer) for n in ("a", "bb")],
    )
    assert not write_report(mesh, "rel_h1").problems
    for name in ("table", "table-transfer"):
        assert cells(mesh / f"{name}.md")["A"][-1] == "n/a<sup>a</sup>"
        assert "n/a: needs a uniform grid" in (mesh / f"{name}.tex").read_text()
    assert set(pd.read_csv(mesh / "results.csv", keep_default_na=False).test_rel_h1) == {"n/a"}
    assert list(pd.read_csv(mesh / "results.csv").points) == [170, 170]
    figures = {path.stem for path in mesh.glob("figures/*.png")}
    assert figures == {
        "error-inference",
        "error-training-time",
        "learning-curves",
        "predictions",
        "sample",
    }
    assert "about 170 points at s=12, about 600 points at s=24" in caption_in(
        mesh / "table-transfer.tex"
    )
    assert "grid of" not in (mesh / "setup.tex").read_text()

    grid = save(tmp_path / "grid", [record("a", error=0.2), record("bb", error=0.1)])
    write_tables({"mesh": mesh, "grid": grid}, "rel_h1", out=tmp_path)
    assert cells(tmp_path / "table.md")["BB"][-1] == "**1.00**"
