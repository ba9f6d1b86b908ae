"""docs/fast.md quotes the committed records, which are those of today's preset and study."""

import re
import shutil
import tomllib
from statistics import geometric_mean

import pandas as pd
import pytest

import opbench
from opbench.core.recipe import Recipe
from opbench.report.tables.published import PAPER
from opbench.store.records import read_records
from opbench.study.reports import write_folder
from tests.studies import CHECKOUT
from tests.test_reference import REFERENCE, tables_in

PAGE = (CHECKOUT / "docs/fast.md").read_text("utf-8")
RESOLUTIONS = {"burgers": 256, "kdv-nonlinear": 128}
TUNED = ["burgers"]
FOLDERS = [
    "burgers-fastest",
    *(f"fast-{suite}" for suite in RESOLUTIONS),
    *(f"tuned-{suite}" for suite in TUNED),
]


def records_in(name):
    return read_records(REFERENCE / name / "records")[0].values()


@pytest.mark.parametrize("name", FOLDERS)
def test_the_tables_are_those_of_the_records(name, tmp_path):
    shutil.copytree(REFERENCE / name / "records", tmp_path / name / "records")
    shutil.copy(REFERENCE / name / "study.toml", tmp_path / name)
    assert write_folder(tmp_path / name, figures=False).problems == []
    assert tables_in(tmp_path / name) == tables_in(REFERENCE / name)


@pytest.mark.parametrize("suite", RESOLUTIONS)
def test_the_records_can_still_stand_for_the_presets_runs(suite, tmp_path, capsys):
    folder = shutil.copytree(REFERENCE / f"fast-{suite}", tmp_path / suite)
    models = [record.model.name for record in records_in(f"fast-{suite}")]
    options = {"models": models, "resolutions": RESOLUTIONS[suite], "dry_run": True}
    opbench.run(suite, preset="fast", out=folder, **options)
    printed = capsys.readouterr().out
    assert "Plan: 0 of" in printed and "out of date" not in printed


@pytest.mark.parametrize(("suite", "resolution"), RESOLUTIONS.items())
def test_the_manual_compares_the_preset_with_the_full_protocol(suite, resolution):
    header, full, fast = re.search(
        rf"^\| `{suite}`, s={resolution} (.*)\n.*\n(.*)\n(.*)", PAGE, re.MULTILINE
    ).groups()
    models = re.findall(r"`(\w+)`", header)
    for line, folder in ((full, suite), (fast, f"fast-{suite}")):
        found = {(one.model.name, one.resolution, one.seed): one for one in records_in(folder)}
        errors = [found[model, resolution, 0].mean() for model in models]
        figures = [f"{error:.4f}" for error in (*errors, geometric_mean(errors))]
        assert re.findall(r"0\.\d+", line) == figures


@pytest.mark.parametrize("suite", TUNED)
def test_the_manual_ranks_the_winners_of_five_trials_each(suite):
    header, line = re.search(rf"^\| Tuned on `{suite}`(.*)\n.*\n(.*)", PAGE, re.MULTILINE).groups()
    records = sorted(records_in(f"tuned-{suite}"), key=lambda record: record.mean())
    assert re.findall(r"`([\w-]+)`", header) == [record.model.name for record in records]
    assert re.findall(r"0\.\d+", line) == [f"{record.mean():.4f}" for record in records]
    trials = pd.read_csv(REFERENCE / f"tuned-{suite}/tuning/trials.csv").groupby("model")
    for record in records:
        errors = trials.get_group(record.model.name).validation_rel_l2
        assert len(errors) == 5 and record.model.tuning.error == pytest.approx(errors.min())


def test_the_manual_gives_the_papers_ranks_beside_the_tuned_errors():
    header, line = re.search(r"Tuned on `burgers`(.*)\n.*\n.*\n(.*)", PAGE).groups()
    cells = dict(zip(re.findall(r"`([\w-]+)`", header), line.split("|")[2:-1], strict=True))
    published = PAPER["suites"]["burgers"]["operators"]
    ranked = sorted(published, key=lambda name: float(published[name]["errors"]["256"]))
    assert [int(cells[name]) for name in ranked] == list(range(1, 8))


def test_a_tuned_result_that_is_lent_to_an_untuned_run_is_not_called_tuned(tmp_path):
    (winner,) = (one for one in records_in("tuned-burgers") if one.model.name == "fno")
    settings = [f"fno.{name}={value}" for name, value in winner.model.tuning.winner.items()]
    options = {"models": "fno", "resolutions": 256, "set": settings, "timing": False}
    opbench.run("burgers", preset="fast", reference=True, out=tmp_path, **options)
    (lent,) = (one for one in records_in(tmp_path) if one.model.name == "fno")
    assert lent.is_reference and lent.mean() == winner.mean() and not lent.model.tuning


def test_the_fastest_study_passes_the_papers_best_error_on_every_seed():
    study = tomllib.loads((CHECKOUT / "studies/burgers-fastest.toml").read_text())
    records = sorted(records_in("burgers-fastest"), key=lambda record: record.seed)
    assert [record.seed for record in records] == study["seeds"]
    for record in records:
        assert (record.protocol.train_size, record.protocol.validation) == (1000, False)
        assert record.model.recipe == Recipe(**study["recipe"])
        assert record.model.options.items() >= study["models"]["fno"]["set"].items()
        assert record.mean() < 0.0027
    assert f"| Test error | {' | '.join(f'{one.mean():.4f}' for one in records)} |" in PAGE
