"""Folders of release 0.2.0 (commit cb32b75) report, load and gain seeds.

format2/write.sh says how they were written, and expected.json what that release made of them.
"""

import math
from pathlib import Path

import pytest
import torch

import opbench
from tests.store.migrations.released import (
    EXPECTED,
    assert_same_numbers,
    contents,
    copy_released,
    results,
    results_folders,
    status_of,
    trained_since,
)
from tests.studies import only_record, records

pytestmark = pytest.mark.slow

FINISHED = sorted(EXPECTED["commands"].keys() - EXPECTED["checkpoints"].keys())
# Its file was edited after it was trained.
EDITED = {"notes": [("notes", "drift.py:build", 32, 1)]}
# These operators have a new version on points.
NEW_VERSIONS = {"points": [("points", "linear", 20, 0), ("points", "mcno", 20, 0)]}


@pytest.fixture(autouse=True)
def released(project):
    copy_released("format2")


def ramp(shape):
    return torch.arange(math.prod(shape), dtype=torch.float64).reshape(shape)


def loaded(entry):
    which = {"resolution": entry["resolution"], "seed": entry["seed"]}
    return opbench.load(entry["folder"], entry["model"], **which)


def assert_stored_outputs(folder=""):
    for entry in EXPECTED["outputs"]:
        if entry["folder"].startswith(folder):
            shape = entry.get("points_shape")
            points = {"points": (0.37 * ramp(shape) % 1).float()} if shape else {}
            with torch.no_grad():
                output = loaded(entry)(
                    torch.sin(0.7 * ramp(entry["input_shape"])).float(), **points
                )
            assert list(output.shape) == entry["output_shape"]
            values = output.flatten()[entry["indices"]].tolist()
            assert values == pytest.approx(entry["values"], rel=1e-4, abs=1e-5), entry["record"]


def test_every_model_gives_its_stored_outputs_and_no_file_changes(recwarn):
    before = contents(".")
    assert_stored_outputs()
    for entry in EXPECTED["not_loadable"]:
        with pytest.raises(opbench.InputError):
            loaded(entry)
    assert not recwarn.list
    assert contents(".") == before


def test_its_reports_have_the_same_numbers_and_no_file_changes(tmp_path_factory):
    before = contents(".")
    for folder in (*results_folders("."), "paper", "sweep-size"):
        report = tmp_path_factory.mktemp("report")
        assert status_of(f"opbench report {folder} --out {report}") == 0
        assert_same_numbers(folder, report)
    assert contents(".") == before


@pytest.mark.parametrize("folder", FINISHED)
def test_its_own_command_trains_nothing_that_is_current(folder):
    before, proposals = results(folder), contents("paper/heat/tuning/proposals")
    steps = EXPECTED["commands"][folder]
    # Those in between were made before drift.py was edited.
    for step in steps[:1] + steps[1:][-1:]:
        assert status_of(step["command"]) == step["status"]
    assert trained_since(before, folder) == NEW_VERSIONS.get(folder, [])
    assert contents("paper/heat/tuning/proposals") == proposals
    assert all((path / "before-format-3").is_dir() for path in results_folders(folder))
    assert not list(Path(folder).rglob("*edited*"))
    if folder not in NEW_VERSIONS:
        assert_stored_outputs(folder)


@pytest.mark.parametrize("folder", FINISHED)
def test_the_folder_alone_trains_nothing_current_and_then_only_a_new_seed(folder):
    before = results(folder)
    opbench.run(out=folder)
    assert trained_since(before, folder) == (EDITED | NEW_VERSIONS).get(folder, [])

    before = results(folder)
    opbench.run(out=folder, seeds=2)
    shown = {cell[:3] for cell in before if "tuning" not in cell[0]}
    assert trained_since(before, folder) == sorted((*cell, 2) for cell in shown)


@pytest.mark.parametrize("folder", ["matched", "paper/heat"])
def test_a_coarser_resolution_changes_no_sizes_and_no_search(folder):
    before = results(folder)
    for asked in ([8], [8, 16]):
        opbench.run(out=folder, resolutions=asked, models="fno")
        assert trained_since(before, folder) == [(folder, "fno", 8, 0)]
    coarse, fine = (records(folder)["fno", size, 0].model for size in (8, 16))
    assert (coarse.options, coarse.recipe) == (fine.options, fine.recipe)


@pytest.mark.parametrize("folder", EXPECTED["checkpoints"])
@pytest.mark.parametrize("alone", [False, True])
def test_a_checkpoint_goes_on_to_the_error_of_an_uninterrupted_run(folder, alone):
    expected = EXPECTED["checkpoints"][folder]
    assert status_of(f"opbench run --out {folder}" if alone else expected["resume"]) == 0
    record = only_record(folder)
    assert record.resumed_from_epoch == expected["resumed_from_epoch"]
    assert record.scores["test"]["rel_l2"] == pytest.approx(expected["final_rel_l2"], rel=1e-4)
    assert record.train_curve == pytest.approx(expected["train_curve"], rel=1e-4)
    assert not Path(expected["file"]).exists()


def test_a_superseded_record_returns_when_its_code_does():
    Path("drift.py").write_text(Path("drift.py").read_text().replace("0.3", "0.1"))
    (old,) = Path("notes/records/superseded").glob("*.json")
    before = results("notes")
    opbench.run(out="notes", models="drift.py:build")
    assert trained_since(before, "notes") == [("notes", "drift.py:build", 32, 0)]
    drift = [records("notes")["drift.py:build", 32, seed] for seed in (0, 1)]
    assert old.stem.endswith(drift[0].key)
    assert not any(record.outdated for record in drift)
    assert not Path("notes/curves").exists()
