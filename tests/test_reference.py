"""The committed records: every version must open them, and make the committed tables from them."""

import json
import re
import shutil
import tomllib

import pandas as pd
import pytest

import opbench
from opbench.core.record import FORMAT
from opbench.report.tables.published import PAPER
from opbench.store.records import read_records
from opbench.study.reports import write_folder
from opbench.suites import SUITES
from tests.report.synthetic import caption_in, flags_in
from tests.store.migrations.released import assert_whole
from tests.studies import CHECKOUT

REFERENCE = CHECKOUT / "results/reference"
SUITES_RUN = ["burgers", "kdv", "kdv-nonlinear", "darcy"]
FOLDERS = [*SUITES_RUN, "burgers-sweep", "kdv-sweep"]
QUICK = ["quick/kuramoto", "quick/navier-stokes", "quick/plate"]


def tables_in(folder):
    paths = [folder / name for name in ("results.csv", "references.bib", "setup.tex")]
    paths += folder.glob("tab*")
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


@pytest.mark.parametrize("name", [*FOLDERS, *QUICK, "burgers-best"])
def test_the_tables_are_those_of_the_records(name, tmp_path):
    shutil.copytree(REFERENCE / name / "records", tmp_path / name / "records")
    shutil.copy(REFERENCE / name / "study.toml", tmp_path / name)
    assert write_folder(tmp_path / name, figures=False).problems == []
    assert tables_in(tmp_path / name) == tables_in(REFERENCE / name)


@pytest.mark.parametrize("suite", PAPER["suites"])
def test_tables_1_and_2_are_the_papers_and_say_what_differs(suite):
    source = (REFERENCE / suite / "table.tex").read_text()
    names = re.findall(r"^(\w+).* & .*\d", source.partition(r"\midrule")[2], re.MULTILINE)
    assert [name.lower() for name in names] == list(PAPER["suites"][suite]["operators"])
    assert r"\pm" not in source and r"\smallskip\fontsize{9}" in source
    for phrase in ("one seed", "data is generated", "specialised kernels"):
        assert phrase in caption_in(REFERENCE / suite / "table.tex")
    reduced = {name for name, flags in flags_in(source).items() if "Reduced size" in flags}
    assert reduced == {"GNO", "LNO", "MGNO"}


@pytest.mark.parametrize("name", FOLDERS)
def test_every_record_opens_whole_and_is_of_the_full_protocol(name):
    found, damaged = read_records(REFERENCE / name / "records")
    assert found and not damaged
    for path, record in found.items():
        # Those of an earlier format come from runs that were begun before the last release.
        if (stored := json.loads(path.read_bytes()))["format"] < FORMAT:
            assert_whole(path)
        else:
            assert record.model_dump(mode="json", by_alias=True, exclude_unset=True) == stored
        protocol = record.protocol
        assert (protocol.train_size, protocol.test_size, protocol.recipe.epochs) == (1000, 100, 500)
        assert (protocol.cuts, protocol.validation) == ((), False)


@pytest.mark.parametrize("name", FOLDERS)
def test_every_record_can_still_stand_for_its_run(name, tmp_path, capsys):
    folder, suite = shutil.copytree(REFERENCE / name, tmp_path / name), name.removesuffix("-sweep")
    cells = pd.read_csv(folder / "results.csv").groupby(["model", "resolution"]).seed.agg(tuple)
    for (model, seeds), runs in cells.reset_index().groupby(["model", "seed"]):
        options = {"resolutions": list(runs.resolution), "seeds": seeds, "dry_run": True}
        if "[" in model:
            opbench.sweep(suite, param=model.replace("[", ".")[:-1], out=folder, **options)
        elif model == "wno-8":
            opbench.run(suite, models="wno-8=wno", set="wno-8.level=8", out=folder, **options)
        else:
            opbench.run(suite, models=model, out=folder, **options)
        printed = capsys.readouterr().out
        assert "Plan: 0 of" in printed and "out of date" not in printed


@pytest.mark.parametrize("name", QUICK)
def test_the_quick_presets_records_can_still_stand_for_their_runs(name, tmp_path, capsys):
    folder = shutil.copytree(REFERENCE / name, tmp_path / name)
    opbench.run(folder.name, preset="quick", out=folder, dry_run=True)
    printed = capsys.readouterr().out
    assert "Plan: 0 of" in printed and "out of date" not in printed


@pytest.mark.parametrize("suite", SUITES_RUN)
def test_the_suites_still_make_the_data_of_the_records(suite):
    found, _ = read_records(REFERENCE / suite / "records")
    dataset = SUITES[suite].dataset(train_size=1000, test_size=100)
    assert {record.protocol.data.fingerprint for record in found.values()} == {
        dataset.info.fingerprint
    }


def test_the_manual_quotes_the_records():
    text, between = (CHECKOUT / "docs/reproduction.md").read_text(encoding="utf-8"), r"[^|]*\|"
    cell = r" ([\d.]+(?: ± [\d.]+)?) \|"
    lines = re.findall(rf"^\| `([\w-]+)`[^|]*\|{cell}{between}{cell}", text, re.MULTILINE)
    for column, (suite, resolution) in enumerate([("burgers", 256), ("kdv", 128)], start=1):
        frame = pd.read_csv(REFERENCE / suite / "results.csv").query("model != 'wno-8'")
        cells = frame[frame.resolution == resolution].groupby("model").test_rel_l2
        assert {line[0]: line[column] for line in lines} == {
            model: f"{errors.mean():.4f} ± {errors.std():.4f}".removesuffix(" ± nan")
            for model, errors in cells
        }


def test_the_lowest_error_on_burgers_is_that_of_its_study():
    study = tomllib.loads((CHECKOUT / "studies/burgers-best.toml").read_text())
    records = read_records(REFERENCE / "burgers-best/records")[0].values()
    assert sorted(record.seed for record in records) == study["seeds"]
    trials = pd.read_csv(REFERENCE / "burgers-best/tuning/trials.csv")
    assert len(trials) == study["tune"]
    for record in records:
        assert (record.protocol.train_size, record.protocol.validation) == (1000, False)
        assert record.model.options.items() >= study["models"]["fno"]["set"].items()
        assert record.model.tuning.error == pytest.approx(trials.validation_rel_l2.min())
    errors = pd.Series([record.mean() for record in records])
    for page in ("README.md", "docs/reproduction.md"):
        assert f"{errors.mean():.6f} ± {errors.std():.6f}" in (CHECKOUT / page).read_text("utf-8")
