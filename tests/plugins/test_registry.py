"""Users' files and packages are found, and kept apart from each other and from libraries."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import opbench
from tests.studies import NET, TINY, TINY_WORDS, USES_HELPER, command, edit, only_record, records

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_two_folders_keep_their_own_modules_of_one_name(trained):
    for folder, slope in [("a", 0.1), ("b", 0.9)]:
        Path(folder).mkdir()
        Path(folder, "helper.py").write_text(f"SLOPE = {slope}")
        Path(folder, "mine.py").write_text(
            USES_HELPER.format(top="", inside="from helper import SLOPE")
        )
    trained("a=a/mine.py:build,b=b/mine.py:build")
    assert [opbench.load("out", name)[1].negative_slope for name in "ab"] == [0.1, 0.9]
    assert records()["a", 16, 0].scores != records()["b", 16, 0].scores


def test_two_modules_of_a_package_that_reach_the_same_files_are_two_operators(trained):
    Path("family").mkdir()
    Path("family/__init__.py").write_text("from . import one, two")
    for name, slope in [("one", 0.1), ("two", 0.9)]:
        Path(f"family/{name}.py").write_text(USES_HELPER.format(top=f"SLOPE = {slope}", inside=""))
    assert len(trained("family.one:build,family.two:build")) == 2
    assert len({record.mean() for record in records().values()}) == 2


def test_a_file_inside_a_package_may_use_relative_imports(trained):
    Path("outer/inner").mkdir(parents=True)
    Path("outer/__init__.py").touch()
    Path("outer/slope.py").write_text("SLOPE = 0.1")
    Path("outer/inner/mine.py").write_text(
        USES_HELPER.format(top="from ..slope import SLOPE", inside="")
    )
    trained("outer/inner/mine.py:build")
    edit("outer/slope.py", "0.1", "0.9")
    assert trained("outer/inner/mine.py:build")
    assert opbench.load("out")[1].negative_slope == 0.9


def test_libraries_on_the_python_path_are_no_part_of_the_model():
    Path("libraries/tiny-1.0.dist-info").mkdir(parents=True)
    Path("libraries/tiny-1.0.dist-info/RECORD").write_text("tiny.py,,\n")
    Path("libraries/tiny.py").write_text("")
    Path("libraries/mine.py").write_text("")
    for name in Path(np.__file__).parents[1].glob("numpy*"):
        Path("libraries", name.name).symlink_to(name)
    Path("net.py").write_text(f"{NET}\nimport tiny, mine")
    words = ["run", *TINY_WORDS, "--epochs", "1", "--models", "net.py:build"]
    result = command(
        *words, PYTHONPATH=os.pathsep.join([str(Path("libraries").resolve()), *sys.path[1:]])
    )
    assert result.returncode == 0, result.stderr
    assert sorted(only_record().fingerprint.sources) == ["mine", "net"]


def test_a_users_own_copy_of_a_library_is_the_one_that_their_model_gets():
    Path("neuralop").mkdir()
    Path("neuralop/__init__.py").write_text("from net import build")
    Path("mine.py").write_text("from neuralop import build")
    found = opbench.run(models="mine.py:build,fno", set="fno.width=2", **TINY)
    assert list(found.status) == ["ok", "ok"]
