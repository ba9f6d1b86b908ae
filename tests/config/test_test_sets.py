"""How further test sets and metrics are asked for, and what a folder keeps of them."""

from pathlib import Path

import pytest

from opbench.config.options import parse_flags
from opbench.config.study_file import read_document, view_of


def sets(given):
    return {
        one.name: dict(one.settings) for one in parse_flags({"test": given}).scoring.test_sets()
    }


@pytest.mark.parametrize(
    "given",
    [
        ["noisy.noise=0.01,.1", "noisy.suite.viscosity=2e-2", "shifted"],
        {"noisy.noise": [0.01, 0.1], "noisy.suite.viscosity": 0.02, "shifted": True},
        {"noisy": {"noise": "0.01, 0.1, 1e-2", "suite": {"viscosity": 0.02}}, "shifted": {}},
    ],
)
def test_flags_tables_and_dictionaries_give_the_same_sets(given):
    assert sets(given) == {
        "noisy[noise=0.01]": {"noise": 0.01, "suite.viscosity": 0.02},
        "noisy[noise=0.1]": {"noise": 0.1, "suite.viscosity": 0.02},
        "shifted": {},
    }


def test_a_file_with_a_comma_in_its_name_is_one_set(tmp_path):
    (file := tmp_path / "a,b.npz").touch()
    assert sets(f"other.data={file}") == {"other": {"data": str(file)}}


def test_later_sets_add_to_earlier_ones_or_replace_them():
    earlier = parse_flags({"test": ["a.noise=1", "b.noise=2"], "metric": "mse"}).scoring

    def then(*texts):
        scoring = parse_flags({"test": texts}).scoring.over(earlier)
        assert scoring.metric == ("mse",)
        return {one.name: dict(one.settings) for one in scoring.test_sets()}

    assert then("b.horizon=3") == {"a": {"noise": 1}, "b": {"horizon": 3}}
    assert then("none") == {}
    assert then("none", "c.noise=3") == {"c": {"noise": 3}}


def test_a_study_files_paths_lead_from_that_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("paper").mkdir()
    Path("paper/physics.py").touch()
    Path("paper/study.toml").write_text(
        'metric = ["mse", "physics.py:mass"]\nstart_from = "old#fno"\n'
        'test = { far.data = "far.npz", "data.suite.data" = "kept" }\n'
    )
    document = read_document(Path("paper/study.toml"))
    assert document["metric"] == ["mse", "paper/physics.py:mass"]
    assert document["start_from"] == "paper/old#fno"
    assert document["test"] == {
        "far": {"data": ["paper/far.npz"]},
        "data": {"suite.data": ["kept"]},
    }
    assert view_of(document).metrics == ("mse", "mass")
