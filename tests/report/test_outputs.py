"""What becomes of the files that a folder already holds."""

import shutil

import pytest

from opbench.report import write_tables
from tests.report.synthetic import record, save


@pytest.mark.parametrize("how", ["whole", "without hidden files", "with Windows line ends"])
def test_a_copied_folders_untouched_files_are_not_called_edited(tmp_path, capsys, how):
    write_tables(save(tmp_path / "theirs", [record()]))
    hidden = shutil.ignore_patterns(".*") if how == "without hidden files" else None
    copy = shutil.copytree(tmp_path / "theirs", tmp_path / "mine", ignore=hidden)
    for path in copy.glob("*.tex") if how == "with Windows line ends" else ():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    write_tables(save(copy, [record(), record("fno")]))
    assert "was edited" not in capsys.readouterr().out
    assert not list(copy.rglob("*edited*"))
    assert "FNO" in (copy / "table.tex").read_text()


def test_a_file_of_unknown_origin_is_kept(tmp_path, capsys):
    (tmp_path / "table.tex").write_text("mine")
    write_tables(save(tmp_path, [record()]))
    assert (tmp_path / "replaced-files/table.old.tex").read_text() == "mine"
    assert "replaced-files" in capsys.readouterr().out
