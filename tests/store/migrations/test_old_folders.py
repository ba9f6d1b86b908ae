"""Upgrading a folder: its study file, the copies that are kept, and a kill half way."""

import itertools
import json
import shutil
import tomllib
from pathlib import Path

import pytest

from opbench.store.migrations import upgrade, upgraded_study
from opbench.store.records import read_record
from tests.store.migrations.released import contents, copy_released, record_files

FOLDERS = [
    ("format1", "out"),
    ("format1", "files/bench"),
    ("format2", "notes"),
    ("format2", "matched"),
    ("format2", "paper/heat"),
    ("format2", "paper/heat/tuning"),
    ("format2", "stopped-net"),
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study_in(folder):
    return tomllib.loads(Path(folder, "study.toml").read_text())


def add_record(original, **fields):
    """Add a copy of an old record with other values."""
    content = json.loads(Path(original).read_bytes()) | fields
    name = f"copy-s{content['resolution']}-seed{content['seed']}.json"
    Path(original).with_name(name).write_text(json.dumps(content))


@pytest.mark.parametrize(("release", "name"), FOLDERS)
def test_an_upgrade_rewrites_the_records_and_keeps_what_it_replaces(release, name, capsys):
    copy_released(release)
    folder = Path(name)
    own = [path for path in record_files(folder) if "tuning" not in path.relative_to(folder).parts]
    records, before = {path: read_record(path) for path in own}, contents(folder)
    upgraded_study(folder)
    assert contents(folder) == before

    upgrade(folder)
    assert capsys.readouterr().out.count("\n") == 1
    assert {path: read_record(path) for path in own} == records
    assert {json.loads(path.read_bytes())["format"] for path in own} == {3}
    after = contents(folder)
    replaced = {path: content for path, content in before.items() if after[path] != content}
    assert replaced.keys() - {"study.toml"} == {path.relative_to(folder).as_posix() for path in own}
    assert contents(folder / "before-format-3") == replaced
    assert ("study.toml" in after) == (folder.name != "tuning")

    upgrade(folder)
    assert (contents(folder), capsys.readouterr().out) == (after, "")
    assert upgraded_study(folder) is None


@pytest.mark.parametrize(("release", "name"), FOLDERS)
def test_the_next_upgrade_finishes_one_that_was_killed_at_any_write(release, name, monkeypatch):
    copy_released(release)
    folder, replace = Path(name), Path.replace
    shutil.copytree(folder, "original")
    upgrade(folder)
    finished = contents(folder)

    for writes in itertools.count():
        shutil.rmtree(folder)
        shutil.copytree("original", folder)
        left = iter(range(writes))

        def replace_or_die(path, target, left=left):
            if next(left, None) is None:
                raise SystemExit
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_or_die)
            try:
                upgrade(folder)
                break
            except SystemExit:
                pass
        assert all(read_record(path) for path in record_files(folder))
        upgrade(folder)
        assert contents(folder) == finished
    assert writes >= 2


def test_an_upgrade_leaves_damaged_and_newer_files_alone(capsys):
    copy_released("format1")
    whole = Path("out/records/linear-s16-seed0.json").read_bytes()
    others = {
        "cut.json": whole[:200],
        "empty.json": b"",
        "list.json": b"[]",
        "thin.json": b'{"format":1}',
    }
    for name, content in others.items():
        Path("out/records", name).write_bytes(content)
    Path("out/work/newer.json").write_bytes(newer := b'{"format":4,"key":"a"}')
    upgrade(Path("out"))
    upgrade(Path("out"))
    assert contents("out/records").items() >= others.items()
    assert Path("out/work/newer.json").read_bytes() == newer
    assert capsys.readouterr().out.count("Upgraded") == 1
    assert list(study_in("out")["models"]) == ["linear", "mcno", "net.py:Net"]


def test_a_copy_is_never_overwritten():
    copy_released("format1")
    path = Path("out/records/linear-s16-seed0.json")
    first = path.read_bytes()
    upgrade(Path("out"))
    path.write_bytes(second := first + b"\n")
    upgrade(Path("out"))
    copies = contents("out/before-format-3/records")
    assert copies[path.name] == first
    assert second in copies.values()


def test_a_folder_without_a_study_file_gets_the_one_that_asks_for_its_records():
    copy_released("format1")
    add_record("out/records/linear-s16-seed0.json", resolution=32)
    add_record("out/records/mcno-s16-seed0.json", seed=4)
    assert upgraded_study(Path("out")) == {
        "suite": "kdv",
        "train_size": 25,
        "test_size": 3,
        "resolutions": [16, 32],
        "seeds": [0, 4],
        "order": [],
        "recipe": {"epochs": 3},
        "models": {
            "linear": {"seeds": [0]},
            "mcno": {"resolutions": [16], "set": {"head_width": 4, "samples": 4, "width": 2}},
            "net.py:Net": {"source": "../net.py:Net", "resolutions": [16], "seeds": [0]},
        },
    }
    study = upgraded_study(Path("files/vast"))
    assert (study["data"], study["recipe"]) == ("../vast.npz", {"epochs": 2, "normalise": True})


@pytest.mark.parametrize("name", ["grid", "points", "rollout", "matched", "sweep-option", "notes"])
def test_a_rebuilt_study_is_the_one_that_format_2_kept(name):
    copy_released("format2")
    kept = upgraded_study(Path(name)) or study_in(name)
    Path(name, "study.toml").unlink()
    assert upgraded_study(Path(name)) == kept


def test_a_study_is_not_rebuilt_from_a_command_that_names_a_file_or_from_todays_records():
    copy_released("format2")
    upgrade(Path("grid"))
    for name in ("paper/kdv", "grid"):
        Path(name, "study.toml").unlink()
        assert upgraded_study(Path(name)) is None


def test_a_study_gains_the_resolutions_at_which_its_models_were_tuned_and_sized():
    copy_released("format2")
    add_record("paper/heat/records/fno-s16-seed0.json", resolution=8)
    assert upgraded_study(Path("paper/heat")) == study_in("paper/heat") | {"tuned_at": [16, 8]}
    for resolution, parameters in ((8, 120), (32, 400)):
        add_record(
            "matched/records/fno-s16-seed0.json", resolution=resolution, parameters=parameters
        )
    assert upgraded_study(Path("matched")) == study_in("matched") | {"sized_at": [16, 8, 32]}
    assert all(upgraded_study(Path(name)) is None for name in ("paper", "paper/kdv", "absent"))


def test_a_users_own_study_file_is_never_replaced():
    copy_released("format2")
    path = Path("matched/study.toml")
    path.write_text(own := path.read_text().partition("\n")[2])
    upgrade(Path("matched"))
    assert [file.read_text() for file in Path("matched").glob("*.toml")] == [own]
