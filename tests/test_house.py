"""The repository's own rules: what is installed, and what the manual must mention."""

import re
import tomllib

import pytest

from opbench.config.options import OPTIONS
from tests.studies import CHECKOUT

FILES = [path for top in ("opbench", "baselines") for path in (CHECKOUT / top).rglob("*.py")]


def test_every_package_is_installed():
    listed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"][
        "packages"
    ]
    folders = {".".join(path.parent.relative_to(CHECKOUT).parts) for path in FILES}
    assert {name.removeprefix("opbench_") for name in listed} == {*folders, "reference"}


@pytest.mark.parametrize("option", OPTIONS.values(), ids=OPTIONS)
def test_every_option_is_in_the_manual(option):
    word = re.compile(rf"(?<![\w-]){option.word}(?![\w-])")
    assert any(word.search(page.read_text("utf-8")) for page in (CHECKOUT / "docs").glob("*.md"))
