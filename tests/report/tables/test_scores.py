"""The tables of metrics, test sets and channels, and the tidy files behind them."""

import re

import pandas as pd
import pytest

from opbench.core.errors import Failure
from opbench.core.recipe import Recipe
from opbench.core.scores import TestSet
from opbench.report import View, write_report, write_tables
from tests.report.synthetic import (
    EDITED,
    REVIEWED,
    cells,
    protocol,
    record,
    reviewed_study,
    save,
    scored,
    table_of,
    with_test,
    written,
)


def means(row):
    return [re.split(" ±|<sup>|†", cell)[0] for cell in row]


def test_the_first_metric_leads_and_the_others_have_a_table(tmp_path):
    metrics = ["physics.py:drag", "mass", "rel_l2"]
    summary = write_tables(save(tmp_path, reviewed_study()), metrics)
    main, rows = cells(tmp_path / "table.md"), cells(tmp_path / "table-metrics.md")
    assert means(rows["FNO"]) == ["**0.9587**", "-0.0103", "**0.0103**"]
    assert means(rows["LINEAR"]) == ["-0.6000", "**-0.4000**", "0.4000"]
    assert means(rows["UNET"])[1] == "n/a"
    assert means(main["FNO"])[-1] == "**0.9587**"
    for phrase in ("Drag R² ↑", "higher is better", "the metric failed: KeyError: 3"):
        assert phrase in summary.full_text
    assert "$-$0.6000" in (tmp_path / "table-metrics.tex").read_text()


def test_the_default_metrics_are_the_views_or_else_the_published_ones(tmp_path):
    shared = protocol(data={"published_metrics": ("cno_l1",)})
    run = scored(record(protocol=shared), "cno_l1", [1.0, 9.0], value=3.0, reduce="median")
    assert table_of(tmp_path, [run], "table-metrics")[0] == {"MCNO": ["3.000", "0.0100"]}
    assert "the median over the samples" in (tmp_path / "setup.tex").read_text()
    write_tables(tmp_path, view=View(metrics=["rel_h1"]))
    assert cells(tmp_path / "table.md")["MCNO"][-1] == "0.0300"
    assert not (tmp_path / "table-metrics.md").exists()


def test_a_metric_with_an_ideal_is_ranked_by_its_distance(tmp_path):
    shares = {"fno": 0.5, "mcno": 0.88, "wno": 1.0}
    records = [scored(record(name), "coverage", one, ideal=0.9) for name, one in shares.items()]
    rows, _ = table_of(tmp_path, records, metric="coverage")
    assert [row[-1] for row in rows.values()] == ["<ins>1.000</ins>", "0.5000", "**0.8800**"]


def test_the_mean_rank_follows_a_metric_where_higher_is_better(tmp_path):
    folders = {name: save(tmp_path / name, reviewed_study()) for name in "ab"}
    write_tables(folders, ["drag", "mass"], out=tmp_path)
    ranks = [row[-1] for row in cells(tmp_path / "table.md").values()]
    assert ranks == ["**1.00**", "<ins>2.00</ins>", "3.00", "4.00"]
    assert (tmp_path / "table-metrics.tex").read_text().count(r"\caption") == 2
    assert set(pd.read_csv(tmp_path / "scores.csv").problem) == {"a", "b"}


def test_a_model_that_waits_for_its_score_does_not_rank_last(tmp_path):
    done = [scored(record("fno"), "mass", 0.1), scored(record("mcno"), "mass", 0.2)]
    folders = {"a": save(tmp_path / "a", done), "b": save(tmp_path / "b", [record("fno"), done[1]])}
    write_tables(folders, "mass", out=tmp_path)
    assert cells(tmp_path / "table.md")["FNO"] == ["**0.1000**", "–", "**1.00**"]


def test_further_test_sets_have_a_table(tmp_path):
    rows, text = table_of(tmp_path, reviewed_study(), "table-tests")
    assert means(rows["LINEAR"]) == ["0.4000", "0.4017", "0.4050", "0.4167", "1.2000"]
    assert means(rows["UNET"])[-1] == "n/a"
    for phrase in ("Noise: 0.01", "thin: viscosity=0.02", "predictions are not finite"):
        assert phrase in text


def test_a_pasted_table_of_test_sets_says_what_they_depart_from(tmp_path):
    run = record(protocol=protocol(data={"generator": {"equation": {"viscosity": 0.1}}}))
    for family, key in (("a", "suite.viscosity"), ("b", "noise"), ("c", "noise")):
        run = with_test(run, f"{family}[x]", 0.2, settings={key: 0.02}, varied=key)
    source = written(tmp_path, [run], "table-tests.tex")
    for phrase in (
        "{Viscosity}",
        "{b: noise}",
        "{c: noise}",
        "has viscosity=0.1.",
        "is relative to",
    ):
        assert phrase in source


def test_an_ensemble_of_the_seeds_is_one_figure_and_is_not_tested(tmp_path):
    records = [record(n, seed=seed, error=0.1 + seed) for n in ("fno", "mcno") for seed in (0, 1)]
    for number, error in ((0, 0.03), (2, 0.031)):
        records[number] = with_test(
            records[number], "ensemble", error, ensemble=2, fingerprint=str(number)
        )
    view = View(against="fno", metrics=["rel_l2", "rel_h1"])
    rows, _ = table_of(tmp_path, records, "table-tests", view=view)
    assert [row[-1] for row in rows.values()] == ["**0.0300**", "<ins>0.0310</ins>"]
    assert pd.read_csv(tmp_path / "comparisons.csv").query("test == 'ensemble'").p.isna().all()
    assert cells(tmp_path / "table-metrics.md")["FNO"] == ["**0.0300**", "**0.0900**"]


def test_each_channel_has_its_figures(tmp_path):
    rows, _ = table_of(tmp_path, reviewed_study(), "table-channels")
    assert means(rows["LINEAR"]) == ["0.4000", "0.2000", "0.8000"]
    frame = pd.read_csv(tmp_path / "channels.csv").query("model == 'linear'")
    assert list(zip(frame.channel, frame.value, strict=True)) == [(0, 0.2), (1, 0.8)]


def test_scores_csv_has_every_figure_once(tmp_path):
    records = reviewed_study()
    write_tables(save(tmp_path, records), view=View(models=["fno"]))
    frame = pd.read_csv(tmp_path / "scores.csv")
    assert list(frame) == ["model", "resolution", "seed", "test", "metric", "value"]
    values = frame.set_index(["model", "seed", "test", "metric"]).value
    assert values.index.is_unique
    assert set(frame.metric) == {*REVIEWED, "max_error"}
    for run in records:
        for test in run.test_sets:
            for metric in REVIEWED if test == "test" else ["rel_l2"]:
                expected = pytest.approx(run.score(metric, test), nan_ok=True)
                assert values[run.model.name, run.seed, test, metric] == expected


def test_scores_csv_says_what_is_out_of_date(tmp_path):
    write_tables(save(tmp_path, [record("fno", outdated=EDITED), record()]))
    frame = pd.read_csv(tmp_path / "scores.csv").fillna("")
    assert dict(zip(frame.model, frame.outdated, strict=True)) == {
        "fno": "net.py changed",
        "mcno": "",
    }


@pytest.mark.parametrize("edited", ["metric", "test set", "ensemble"])
def test_two_versions_are_never_ranked_together_or_averaged(tmp_path, edited):
    def run(name, seed, error, version):
        facts = {"test set": {"fingerprint": version}, "ensemble": {"ensemble": ord(version)}}
        one = with_test(record(name, seed=seed), "thin", error, **facts.get(edited, {}))
        for test in ("test", "thin"):
            one = scored(one, "mass", error, test, version=version if edited == "metric" else "")
        return one

    versions = {"gno": "aa", "wno": "ab", "fno": "bb", "mcno": "bb"}
    records = [
        run(name, seed, (1 + number) / 10, version)
        for number, (name, own) in enumerate(versions.items())
        for seed, version in enumerate(own)
    ]
    view = View(metrics=["mass"], against="fno")
    rows, text = table_of(tmp_path, records, "table-tests", view=view)
    assert [row[-1] for row in rows.values()] == [
        "0.1000<sup>a</sup>",
        "n/a<sup>a</sup>",
        "**0.3000**",
        "<ins>0.4000</ins>",
    ]
    assert "Scored with another version" in text
    assert "Scored differently." in (tmp_path / "table-tests.tex").read_text()
    assert list(pd.read_csv(tmp_path / "comparisons.csv").query("test == 'thin'").model) == ["mcno"]
    assert set(pd.read_csv(tmp_path / "scores.csv").dropna().model) == {"gno", "wno"}


def test_a_users_metric_of_two_versions_is_marked_across_problems(tmp_path):
    folders = {
        name: save(tmp_path / name, [scored(record(), "mass", 0.5, version=version)])
        for name, version in {"a": "new", "b": "new", "c": "old"}.items()
    }
    write_tables(folders, "mass", out=tmp_path)
    assert cells(tmp_path / "table.md")["MCNO"][:3] == ["0.5000", "0.5000", "0.5000<sup>a</sup>"]


def test_users_labels_stay_text_and_every_figure_takes_any_metric(tmp_path):
    text = "=<b>$x_1$ & co</b>"
    records = reviewed_study(label=text, family=text)[::3]
    records[0] = scored(records[0], "rel_l2", Failure(kind="zero_target"))
    write_report(save(tmp_path, records), ["mass", "drag"], view=View(against="fno"))
    assert "<b>" not in (tmp_path / "report.html").read_text("utf-8")
    assert r"\<b\>\$x_1\$" in (tmp_path / "table-metrics.md").read_text("utf-8")
    assert f",'{text}[noise=0.1]," in (tmp_path / "scores.csv").read_text("utf-8")
    assert (tmp_path / "figures/error-time.pdf").exists()


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((1.03e-9, 1.05e-9), "1.04e-9 ± 1e-11"),
        ((-0.00123, -0.00125), "-0.00124 ± 0.00001"),
        ((5.05e-4, 5.07e-4), "0.000506 ± 0.000001"),
        ((0.0, 0.0), "0"),
        ((-1.0, 1.0), "0 ± 1.4142"),
        ((0.99995, 0.99997), "0.999960 ± 0.000014"),
        ((25.0, 26.0), "25.50 ± 0.71"),
        ((1200.0, 1200.1), "1200 ± 0.07"),
        ((3e7, 5e7), "4.00e7 ± 1e7"),
    ],
)
def test_a_figure_of_any_sign_and_size_keeps_its_digits(tmp_path, figures, text):
    records = [scored(record(seed=seed), "mass", one) for seed, one in enumerate(figures)]
    assert table_of(tmp_path, records, metric="mass")[0]["MCNO"][-1] == text


def test_channels_are_said_to_be_weighed_only_in_the_metrics_that_weigh_them(tmp_path):
    run = scored(record(protocol=protocol(recipe=Recipe(weigh_channels=True))), "mse", 0.1)
    assert "divided by" not in table_of(tmp_path, [run], metric=["mse", "rel_l2"])[1]
    assert "Relative L² error: each output channel is divided" in (
        tmp_path / "table-metrics.md"
    ).read_text("utf-8")
    assert "divided by" in table_of(tmp_path, [run], metric="rel_l2")[1]


def test_a_metric_that_ends_before_a_blow_up_is_ranked_and_marked(tmp_path):
    failure = Failure(kind="blow_up", step=13)
    blown = record(
        "fno", failure=failure, test_sets={"test": TestSet(resolution=256, failure=failure)}
    )
    records = [
        scored(blown, "well_vrmse_one_step", 0.1),
        scored(record(), "well_vrmse_one_step", 0.2),
    ]
    rows, text = table_of(
        tmp_path, records, "table-metrics", metric=["well_vrmse_one_step", "rel_l2"]
    )
    assert rows["FNO"] == ["**0.1000**<sup>a</sup>", "diverged<sup>b</sup>"]
    assert "blew up at step 13, which this metric does not count" in text


def test_of_two_copies_of_a_run_the_one_with_more_scores_counts(tmp_path):
    runs = {"a": record(), "b": scored(record(timing=None), "mass", 0.5)}
    write_tables([save(tmp_path / name, [run]) for name, run in runs.items()], "mass", out=tmp_path)
    assert cells(tmp_path / "table.md")["MCNO"][-1] == "0.5000"
