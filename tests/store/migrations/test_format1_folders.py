"""Folders of release 0.1.0 (commit fbc52b0) report, load and gain seeds.

format1/out has seed 0 of three models. Of seed 1, linear's result was never collected, and the
other two stopped at a checkpoint. format1/files has folders of users' data, which that release read
by other rules. format1-built-ins/write.sh says how the others were written.
"""

import json
from pathlib import Path

import pytest
import safetensors.torch

import opbench
from opbench.core.record import Change
from tests.store.migrations.released import (
    RELEASED,
    assert_same_numbers,
    contents,
    copy_released,
    results,
    results_folders,
    status_of,
    trained_since,
)
from tests.studies import edit, only_record, records

MODELS, NET = "mcno,linear,net.py:Net", "net.py:Net"
KDV = {"suite": "kdv", "resolutions": 16, "epochs": 3, "train_size": 25, "test_size": 3}
SMALL = {"set": {"mcno.width": 2, "mcno.samples": 4, "mcno.head_width": 4}}


@pytest.fixture(autouse=True)
def released(project):
    copy_released("format1")
    copy_released("format1-built-ins")


def trained(models, **options):
    """Run on `out`, and return the (model, seed) of each result that is new."""
    before = results("out")
    opbench.run(models=models, out="out", **KDV, **options)
    return [(model, seed) for _, model, _, seed in trained_since(before, "out")]


def test_its_weights_give_their_models_back_and_no_file_changes(recwarn):
    before = contents(".")
    # Those under files/ were kept without their weights.
    for folder in map(Path, ("out", "wno", "darcy", "constant")):
        for record in records(folder).values():
            saved = safetensors.torch.load_file(folder / f"weights/{record.key}.safetensors")
            loaded = opbench.load(folder, record.model.name).state_dict()
            # neuraloperator adds this dictionary to a model's state.
            loaded.pop("_metadata", None)
            assert {name: tensor.tolist() for name, tensor in loaded.items()} == {
                name: tensor.tolist() for name, tensor in saved.items()
            }
    # Today a constant channel would be divided by its value, 7.
    assert opbench.load("constant").target_scale.deviation[1] == 1
    assert only_record("constant").protocol.data.reading.is_retired
    assert not recwarn.list
    assert contents(".") == before


def test_its_reports_have_the_same_numbers_and_no_file_changes(tmp_path_factory):
    before = contents(".")
    for folder in results_folders("."):
        report = tmp_path_factory.mktemp("report")
        assert status_of(f"opbench report {folder} --out {report}") == 0
        assert (report / "table.md").is_file()
        assert_same_numbers(folder, report)
    assert contents(".") == before


@pytest.mark.parametrize("folder", ["out", "wno", "darcy"])
def test_the_folder_alone_asks_for_what_it_holds(folder):
    before = results(folder)
    assert status_of(f"opbench run --out {folder}") == 0
    assert set(trained_since(before, folder)) <= {("out", "linear", 16, 1)}
    assert not any(record.outdated for record in records(folder).values())
    assert Path(folder, "before-format-3/records").is_dir()


def test_its_own_command_trains_nothing():
    assert set(trained(MODELS, **SMALL)) <= {("linear", 1)}


def test_it_gains_seeds_and_goes_on_from_its_checkpoints():
    before = results("out")
    uncollected = json.loads(next(Path("out/work").glob("*.json")).read_bytes())
    assert status_of("opbench run --out out --seeds 1,2") == 0
    assert trained_since(before, "out") == [
        ("out", model, 16, seed) for model in ("linear", "mcno", NET) for seed in (1, 2)
    ]
    after = records()
    assert after["linear", 16, 1].key == uncollected["key"]
    assert not any(record.outdated for record in after.values())
    assert not list(Path("out").glob("*edited*")) and not list(Path("out/work").glob("*.[cj]*"))

    opbench.run(models=MODELS, seeds=1, out="straight", **KDV, **SMALL)
    for cell, straight in records("straight").items():
        assert after[cell].resumed_from_epoch == (cell[0] != "linear")
        errors = straight.scores["test"]["rel_l2"]
        assert after[cell].scores["test"]["rel_l2"] == pytest.approx(errors, rel=1e-4)


def test_a_built_in_that_has_gained_an_option_goes_on_from_its_checkpoint():
    before = results("darcy")
    opbench.run(out="darcy", models="fno", seeds=1)
    assert trained_since(before, "darcy") == [("darcy", "fno", 15, 1)]
    resumed = records("darcy")["fno", 15, 1]
    assert (resumed.resumed_from_epoch, resumed.model.label) == (1, "Tiny")
    opbench.run("darcy/study.toml", models="fno", seeds=1, out="straight")
    assert resumed.mean() == pytest.approx(only_record("straight").mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("net.py", "0.1", "0.2"), ("slope.py", "0.1", "0.2"), ("gain.txt", "2", "3")],
)
def test_a_users_record_and_checkpoint_stand_only_while_its_files_are_unchanged(name, old, new):
    edit(name, old, new)
    with pytest.raises(opbench.InputError, match=f"{name} changed"):
        opbench.load("out", "net")
    trained("linear")
    assert records()[NET, 16, 0].outdated == (Change(kind="file", name=name),)
    assert trained(NET, seeds="0,1") == [(NET, 0), (NET, 1)]
    assert records()[NET, 16, 1].resumed_from_epoch == 0


def test_once_seen_unchanged_a_users_model_is_known_by_its_syntax_and_its_probe():
    trained("linear")
    Path("net.py").write_text("# A comment.\n" + Path("net.py").read_text())
    assert trained(NET) == []
    edit("gain.txt", "2", "3")
    assert trained(NET) == [(NET, 0)]


def test_a_script_that_slipped_into_a_record_does_not_keep_it_from_loading():
    (path,) = Path("out/records").glob("net*.json")
    stored = json.loads(path.read_bytes())
    stored["operator"]["code"]["__mp_main__.py"] = "0123456789abcdef"
    path.write_text(json.dumps(stored))
    assert not opbench.load("out", "net").training


def test_its_weights_have_no_checksum_but_its_drawn_sample_shows_damage():
    path = Path(f"out/weights/{records()[NET, 16, 0].key}.safetensors")
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.warns(UserWarning, match="does not reproduce"):
        opbench.load("out", "net")


def test_a_record_whose_weights_no_longer_give_its_error_is_trained_again():
    """As after a change to an environment variable, which its files do not show."""
    (path,) = Path("out/records").glob("net*.json")
    stored = json.loads(path.read_bytes())
    stored["scores"]["rel_l2"] = [1.02 * error for error in stored["scores"]["rel_l2"]]
    path.write_text(json.dumps(stored))
    trained("linear")
    assert records()[NET, 16, 0].outdated == (Change(kind="weights"),)
    assert trained(NET, seeds="0,1") == [(NET, 0), (NET, 1)]
    assert records()[NET, 16, 1].resumed_from_epoch == 0


@pytest.mark.parametrize("name", ["channels.npz", "bench.h5", "frames.npz", "vast.npz"])
def test_a_folder_of_a_users_file_takes_no_new_runs(name):
    folder = Path("files", name).with_suffix("")
    options = {"data": Path("files", name), "models": "mcno", "epochs": 2, "seeds": 1, **SMALL}
    for asked in (options, {"seeds": 1}):
        with pytest.raises(opbench.InputError, match=r"no new runs.*another --out"):
            opbench.run(**asked, out=folder)
    assert contents(folder / "records") == contents(RELEASED / "format1" / folder / "records")

    opbench.run(**options, out="new", output_axes="ntx" if "frames" in name else None)
    assert only_record("new").status == "ok"
    assert not only_record("new").protocol.data.reading.is_retired
