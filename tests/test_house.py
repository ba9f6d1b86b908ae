"""The layout's own rules."""

import tomllib
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbench.config.options import OPTIONS
from opbench.core.domain import Grid
from tests.studies import CHECKOUT

FILES = [path for top in ("opbench", "baselines") for path in (CHECKOUT / top).rglob("*.py")]


def test_each_file_name_is_used_once():
    counts = Counter(path.name for path in FILES if path.name != "__init__.py")
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_package_is_installed():
    listed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"][
        "packages"
    ]
    folders = {".".join(path.parent.relative_to(CHECKOUT).parts) for path in FILES}
    assert {name.removeprefix("opbench_") for name in listed} == folders


@pytest.mark.parametrize("option", OPTIONS.values(), ids=OPTIONS)
def test_every_option_is_in_the_manual(option):
    assert any(option.word in page.read_text("utf-8") for page in (CHECKOUT / "docs").glob("*.md"))


@given(st.lists(st.integers(4, 60), min_size=1, max_size=2), st.booleans(), st.integers(1, 5))
def test_striding_undoes_refining_and_keeps_the_ends(shape, periodic, factor):
    grid = Grid(tuple(shape), periodic)
    fine = grid.refined(factor)
    assert fine.at(shape[0]) == grid
    assert fine.shared_strides(grid) == (factor, 1)
    for size, stride in fine.strides().items():
        whole = tuple(stride * count for count in fine.at(size).cells) == fine.cells
        assert whole == fine.keeps_ends(size)
        assert whole or (not periodic and stride.bit_count() == 1)
