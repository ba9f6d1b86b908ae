"""What `write_tables` refuses, and what it imports."""

import subprocess
import sys
from pathlib import Path

import pytest

from opbench.core.errors import InputError
from opbench.report import write_tables
from tests.report.synthetic import folders_of, record, save


def test_bad_requests_are_refused(tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        write_tables(tmp_path / "absent")
    with pytest.raises(InputError, match="no records"):
        write_tables(tmp_path)
    with pytest.raises(InputError, match="rel_h1"):
        write_tables(save(tmp_path, [record()]), metric="absent")
    with pytest.raises(InputError, match="upgrade"):
        write_tables(save(tmp_path, [record(), record("fno", format=99)]))


def test_bad_sets_of_folders_are_refused(tmp_path):
    folders = folders_of(tmp_path, [record()], [record(seed=1)])
    for given_folders, options, phrase in [
        (folders, {}, "--out"),
        ([], {"out": tmp_path}, "at least one"),
        ([*folders, tmp_path / "absent"], {"out": tmp_path}, "not a folder"),
        (folders, {"out": tmp_path, "series": "train_size"}, "mapping"),
        ({"a": tmp_path / "absent"}, {"out": tmp_path}, "no records"),
    ]:
        with pytest.raises(InputError, match=phrase):
            write_tables(given_folders, **options)


def test_a_folder_that_cannot_be_written_asks_for_another(tmp_path, monkeypatch):
    source = save(tmp_path / "theirs", [record()])
    # Permissions do not bind root.
    monkeypatch.setattr("os.access", lambda path, mode: Path(path) != source)
    with pytest.raises(InputError, match="--out"):
        write_tables(source)
    write_tables(source, out=tmp_path / "mine")
    assert [path.name for path in source.iterdir()] == ["records"]
    with pytest.raises(InputError, match="not a folder"):
        write_tables(source, out=tmp_path / "mine/table.tex/below")


def test_tables_import_neither_torch_nor_matplotlib(tmp_path):
    script = (
        "import sys; from opbench.report import write_tables; write_tables(sys.argv[1]); "
        "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, save(tmp_path, [record()])]).returncode == 0
    )
