"""The comparisons with one model, and the gains from pretraining."""

import math

import pandas as pd
import pytest
from scipy import stats

from opbench.core.errors import InputError
from opbench.report import View, write_report, write_tables
from opbench.report.gains import samples_to_reach
from tests.report.synthetic import cells, fine_tuning, raised, record, reviewed_study, save, scored


def compared(directory, records, against="fno", **view):
    write_tables(save(directory, records), view=View(against=against, **view))
    return pd.read_csv(directory / "comparisons.csv")


def test_each_difference_has_an_interval_and_a_p_corrected_for_the_models(tmp_path):
    errors = {"fno": [0.10, 0.11, 0.12], "mcno": [0.11, 0.10, 0.14], "unet": [0.5, 0.52, 0.51]}
    records = [record(n, seed=s, error=e) for n, own in errors.items() for s, e in enumerate(own)]
    frame = compared(tmp_path, records)
    assert " ".join(frame) == "model against resolution test metric difference low high p"
    assert list(frame.model) == ["mcno", "unet"]
    for row in frame.itertuples():
        expected = stats.ttest_rel(errors[row.model], errors["fno"])
        assert row.p == pytest.approx(min(2 * expected.pvalue, 1))
        assert (row.low, row.high) == pytest.approx(tuple(expected.confidence_interval(0.975)))
    rows = cells(tmp_path / "table-comparisons.md")
    assert (rows["MCNO"][2], rows["UNET"][2], rows["UNET"][-1]) == (
        "0.00667",
        "0.4000",
        r"**\< 0.001**",
    )
    assert ["†" in row[-1] for row in cells(tmp_path / "table.md").values()] == [False, True, False]


def test_every_metric_and_test_set_is_compared_and_a_control_needs_one_run(tmp_path):
    frame = compared(tmp_path, reviewed_study(), metrics=["rel_l2", "drag"], models=["linear"])
    assert len(frame) == 6 and set(frame.against) == {"fno"}
    assert (frame.p < 0.05).all()
    assert frame.query("metric == 'drag'").high.item() < 0
    assert "Counts the seeds alone" in (tmp_path / "table-comparisons.md").read_text("utf-8")


def test_one_seed_makes_no_claim(tmp_path):
    samples = {"fno": [0.1, 0.11], "mcno": [0.9, 0.91], "unet": [0.101, 0.11]}
    frame = compared(tmp_path, [scored(record(n), "rel_l2", own) for n, own in samples.items()])
    assert frame.difference[0] == pytest.approx(0.8)
    assert frame[["low", "high", "p"]].isna().all(axis=None)
    assert "too few seeds" in (tmp_path / "table-comparisons.tex").read_text()
    assert "†" not in (tmp_path / "table.md").read_text("utf-8")


def test_a_model_without_a_figure_is_said_to_give_no_comparison(tmp_path):
    save(tmp_path, [record(), record("fno", failure=raised("KeyError"))])
    assert (
        "Nothing is compared with fno" in write_tables(tmp_path, view=View(against="fno")).full_text
    )
    assert pd.read_csv(tmp_path / "comparisons.csv").empty


def test_a_study_compares_within_each_problem_that_has_the_model(tmp_path):
    names = {"a": ("fno", "mcno"), "b": ("mcno", "unet")}
    folders = {key: save(tmp_path / key, map(record, own)) for key, own in names.items()}
    write_tables(folders, out=tmp_path, view=View(against="fno"))
    frame = pd.read_csv(tmp_path / "comparisons.csv")
    assert list(zip(frame.problem, frame.model, strict=True)) == [("a", "mcno")]
    with pytest.raises(InputError, match="choose from fno, mcno, unet"):
        write_report(folders, out=tmp_path, view=View(against="fnoo"))


def test_gains_are_poseidons_and_a_bound_is_never_given_as_a_gain(tmp_path):
    text = write_tables(fine_tuning(tmp_path), out=tmp_path, series="train_size").full_text
    frame = pd.read_csv(tmp_path / "gains.csv").set_index("train_size")
    assert set(zip(frame.model, frame.against, strict=True)) == {("tuned", "fno")}
    assert list(frame.accuracy_gain) == pytest.approx([4, 4, 4])
    # A quarter of the error is a sixteenth of the samples.
    assert list(frame.efficiency_gain) == pytest.approx([math.nan, math.nan, 16], nan_ok=True)
    assert list(frame.efficiency_at_least) == pytest.approx([1, 8, math.nan], nan_ok=True)
    assert "≥ 8.00" in text and "16.0" in text
    assert "Pretrained on Darcy flow." in (tmp_path / "table.tex").read_text()
    assert set(pd.read_csv(tmp_path / "scores.csv").swept_value) == {8, 64, 512}


def test_against_chooses_the_baseline_of_the_gains(tmp_path):
    view = View(against="mcno")
    write_tables(fine_tuning(tmp_path), out=tmp_path, series="train_size", view=view)
    frame = pd.read_csv(tmp_path / "gains.csv")
    assert (set(frame.model), set(frame.against)) == ({"fno", "tuned"}, {"mcno"})


@pytest.mark.parametrize(
    ("error", "size", "bound"),
    [(0.9, 1, "at least"), (0.8, 1, ""), (0.2, 8, ""), (0.1, 16, ""), (0.05, 16, "less than")],
)
def test_a_curve_must_stay_under_the_error_that_it_matches(error, size, bound):
    found = samples_to_reach({1: 0.8, 2: 0.1, 4: 0.4, 16: 0.1}, error)
    assert found == (pytest.approx(size), bound)
