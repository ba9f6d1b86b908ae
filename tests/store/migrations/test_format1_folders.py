"""tests/released was written by commit fbc52b0, in format 1.

It has seed 0 of three rows. Of seed 1, linear's result was never collected, and the other two
stopped at a checkpoint. Under files/ are folders of users' data, which it read by other defaults.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

import opbench
from opbench.store.records import read_record
from tests.studies import CHECKOUT, assert_whole, edit, only_record, records, table

RELEASED = CHECKOUT / "tests/released"
ROWS = "mcno,linear,net.py:Net"
OPTIONS = {"suite": "kdv", "data": None, "epochs": 3, "train_size": 25, "test_size": 3}
SMALL = {"set": {"mcno.width": 2, "mcno.samples": 4, "mcno.head_width": 4}}


@pytest.fixture(autouse=True)
def released(project):
    shutil.copytree(RELEASED, project, dirs_exist_ok=True)


def test_its_records_open_whole_and_its_weights_give_their_models_back(recwarn):
    for path in Path("out/records").glob("*.json"):
        assert_whole(record := read_record(path), path)
        saved = safetensors.torch.load_file(f"out/weights/{record.key}.safetensors")
        loaded = opbench.load("out", record.operator.name).state_dict()
        assert {name: each.tolist() for name, each in loaded.items()} == {
            name: each.tolist() for name, each in saved.items()
        }
    assert not recwarn.list
    assert "Choutri" in records()["mcno", 16, 0].operator.citation


def test_it_gains_seeds_without_training_again_what_it_holds(trained):
    before = records()
    expected = [("linear", 16, 2)] + [
        (name, 16, seed) for name in ("mcno", "net.py:Net") for seed in (1, 2)
    ]
    assert trained(ROWS, seeds="0,1,2", **OPTIONS, **SMALL) == expected
    after = records()
    assert all(
        (each.key, each.scores, each.timing)
        == (after[cell].key, after[cell].scores, after[cell].timing)
        for cell, each in before.items()
    )
    assert not any(each.outdated for each in after.values())
    assert not list(Path("out").glob("*edited*")) and not list(Path("out/work").glob("*.[cj]*"))

    trained(ROWS, seeds=1, out="straight", **OPTIONS, **SMALL)
    for cell, straight in records("straight").items():
        assert after[cell].resumed_from_epoch == (cell[0] != "linear")
        assert after[cell].scores.rel_l2 == pytest.approx(straight.scores.rel_l2, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("net.py", "0.1", "0.2"), ("slope.py", "0.1", "0.2"), ("gain.txt", "2", "3")],
)
def test_a_users_record_and_checkpoint_stand_only_while_its_files_are_unchanged(
    trained, name, old, new
):
    edit(name, old, new)
    with pytest.raises(opbench.InputError, match=f"{name} changed"):
        opbench.load("out", "net")
    trained("linear", **OPTIONS)
    assert records()["net.py:Net", 16, 0].outdated == f"{name} changed"
    assert len(trained("net.py:Net", seeds="0,1", **OPTIONS)) == 2
    assert records()["net.py:Net", 16, 1].resumed_from_epoch == 0


def test_once_seen_unchanged_it_is_known_by_its_syntax_and_its_probe(trained):
    trained("linear", **OPTIONS)
    Path("net.py").write_text("# A comment.\n" + Path("net.py").read_text())
    assert trained("net.py:Net", **OPTIONS) == []
    edit("gain.txt", "2", "3")
    assert trained("net.py:Net", **OPTIONS)


def test_a_script_that_slipped_into_a_record_does_not_keep_it_from_loading():
    (path,) = Path("out/records").glob("net*.json")
    stored = json.loads(path.read_bytes())
    stored["operator"]["code"]["__mp_main__.py"] = "0123456789abcdef"
    path.write_text(json.dumps(stored))
    assert not opbench.load("out", "net").training


def test_its_weights_have_no_checksum_but_its_drawn_row_shows_damage():
    path = Path(f"out/weights/{records()['net.py:Net', 16, 0].key}.safetensors")
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.warns(UserWarning, match="does not reproduce"):
        opbench.load("out", "net")


def test_a_record_whose_weights_no_longer_give_its_error_is_trained_again(trained):
    """As after a change to an environment variable, which its files do not show."""
    (path,) = Path("out/records").glob("net*.json")
    stored = json.loads(path.read_bytes())
    stored["scores"]["rel_l2"] = [1.02 * each for each in stored["scores"]["rel_l2"]]
    path.write_text(json.dumps(stored))
    trained("linear", **OPTIONS)
    assert "no longer give its error" in records()["net.py:Net", 16, 0].outdated
    assert len(trained("net.py:Net", seeds="0,1", **OPTIONS)) == 2
    assert records()["net.py:Net", 16, 1].resumed_from_epoch == 0


FILES = {"epochs": 2, "test_size": None, "resolutions": None, "normalise": None, **SMALL}


@pytest.mark.parametrize("name", ["channels.npz", "bench.h5", "frames.npz"])
def test_a_folder_of_a_users_file_keeps_its_protocol(trained, name):
    folder = Path("files", name).with_suffix("")
    options = {"data": Path("files", name), "out": folder, **FILES}
    before = only_record(folder)
    assert trained("mcno", seeds="0,1", **options) == [("mcno", 8, 1)]
    assert trained("mcno", seeds="1,2", **options) == [("mcno", 8, 2)]
    assert records(folder)["mcno", 8, 2].protocol.identity() == before.protocol.identity()
    assert ("repeat training rows" in table(folder)) == (name == "channels.npz")

    trained("mcno", **{**options, "out": "new", "output_axes": "ntx" if "frames" in name else None})
    assert only_record("new").protocol.identity() != before.protocol.identity()


def test_a_folder_whose_loss_overflowed_stands_for_no_run(trained):
    options = {"data": "files/vast.npz", **FILES}
    with pytest.raises(opbench.InputError, match="rescaled for float32"):
        trained("mcno", **options, out="files/vast")
    trained("mcno", **options, out="new")
    assert (only_record("files/vast").status, only_record("new").status) == ("diverged", "ok")


def test_the_plan_names_the_default_folder_that_the_same_command_once_had(capsys):
    shutil.copytree("files/channels", "results/channels-2epochs-16rows-abcdef")
    opbench.run(data="files/channels.npz", models="linear", dry_run=True)
    assert "results/channels-2epochs-16rows-abcdef has this file" in capsys.readouterr().out


def test_its_folders_go_on_standardising_a_constant_channel_as_it_did(trained):
    arrays = dict(np.load("files/channels.npz"))
    arrays["u"][:, 1] = 7
    np.savez("constant.npz", **arrays)
    options = {"data": "constant.npz", **FILES, "normalise": True, "out": "mine"}
    trained("mcno", **options)
    # As 0.1.0 would have written it.
    (path,) = Path("mine/records").glob("*.json")
    stored = json.loads(path.read_bytes())
    del stored["protocol"]["data"]["recipe"]["plain_split"]
    stored["protocol"]["test_size"] = 4
    path.write_text(json.dumps(stored))
    trained("mcno", **options, seeds=1)
    deviations = [opbench.load("mine", seed=seed).target_scale.deviation[1] for seed in (0, 1)]
    assert deviations == [7, 1]
