"""docs/fast.md quotes the committed records, which are those of today's preset and study."""

import re
import shutil
import tomllib
from statistics import geometric_mean

import pytest

import opbench
from opbench.core.recipe import Recipe
from opbench.store.records import read_records
from opbench.study.reports import write_folder
from tests.studies import CHECKOUT
from tests.test_reference import REFERENCE, tables_in

PAGE = (CHECKOUT / "docs/fast.md").read_text("utf-8")
RESOLUTIONS = {"burgers": 256, "kdv-nonlinear": 128}


def records_in(name):
    return read_records(REFERENCE / name / "records")[0].values()


@pytest.mark.parametrize("name", ["burgers-fastest", *(f"fast-{suite}" for suite in RESOLUTIONS)])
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
