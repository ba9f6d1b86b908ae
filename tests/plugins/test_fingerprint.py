"""A user's code is known by the syntax of every module that it imports."""

import sys
from pathlib import Path

import pytest

import opbench
from opbench.plugins.fingerprint import syntax_digest
from tests.studies import (
    CHOOSES_A_BLOCK,
    NET,
    USES_HELPER,
    edit,
    only_record,
    outdated,
    records,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hurried")]


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("from parts.slope import SLOPE", "pass"),
        ("", "from parts.slope import SLOPE"),
        ("import importlib", "SLOPE = importlib.import_module('parts.' + 'slope').SLOPE"),
        ("import importlib", "SLOPE = importlib.import_module('parts.slope').SLOPE"),
        (
            "import sys; sys.path.insert(0, 'parts'); from slope import SLOPE; sys.path.pop(0)",
            "pass",
        ),
    ],
)
@pytest.mark.parametrize("given", ["mine.py:build", "mine:build"])
def test_editing_an_imported_module_retrains_its_runs_and_no_others(
    trained, monkeypatch, given, top, inside
):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("parts").mkdir()
    Path("parts/slope.py").write_text("SLOPE = 0.1\n")
    Path("mine.py").write_text(USES_HELPER.format(top=top, inside=inside))
    trained([given, "net.py:build"])
    assert trained([given, "net.py:build"]) == []
    edit("parts/slope.py", "0.1", "0.9")
    assert trained([given, "net.py:build"]) == [(given, 16, 0)]
    assert opbench.load("out", given)[1].negative_slope == 0.9


def test_comments_layout_and_docstrings_neither_retrain_nor_mark(trained):
    trained("net.py:build")
    before = only_record()
    restyled = NET.replace("nn.Module):", 'nn.Module):  # mine\n    """A net."""').replace(
        ", ", " ,  "
    )
    script = "if __name__ == '__main__':\n    print(build)\n"
    Path("net.py").write_bytes(f"# A comment\n{restyled}{script}".replace("\n", "\r\n").encode())
    assert trained("linear") == [("linear", 16, 0)]
    assert trained("net.py:build") == []
    assert (records()["net.py:build", 16, 0], outdated()) == (before, {})
    assert not opbench.load("out", "net").training


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x = 1", "x = 1.0"),
        ("x = 0", "x = False"),
        ("f(None)", "f()"),
        ("a[:1]", "a[1:]"),
        ("{**a}", "{a}"),
    ],
)
def test_the_least_change_of_meaning_changes_the_syntax(one, other):
    assert syntax_digest(one.encode()) != syntax_digest(other.encode())


def test_a_module_that_forward_imports_by_a_computed_name_is_tracked_everywhere(trained):
    Path("mine.py").write_text(CHOOSES_A_BLOCK)
    Path("gain.py").write_text("GAIN = 1")
    trained("mine.py:Net", jobs=2)
    before = only_record().mean()
    assert trained("mine.py:Net") == []
    assert opbench.load("out", "mine").block == "gain"
    edit("gain.py", "1", "3")
    with pytest.raises(opbench.InputError, match=r"gain\.py changed"):
        opbench.load("out")
    assert trained("mine.py:Net")
    assert only_record().mean() != before
