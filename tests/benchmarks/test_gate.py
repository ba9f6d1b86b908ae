import json
import subprocess
from pathlib import Path

import pytest

from benchmarks.gate import read_figures, regressions
from benchmarks.history import export

COMMITTED = {"fno flops": 100, "fno error": 0.5}


@pytest.mark.parametrize(
    ("change", "caught"),
    [
        ({"fno flops": 101.9, "fno error": 0.524}, []),
        ({"fno flops": 50}, []),
        ({"fno flops": 102.1}, ["fno flops: 102.1, was 100"]),
        ({"fno error": 0.526}, ["fno error: 0.526, was 0.5"]),
        ({"fno error": float("nan")}, ["fno error: not measured"]),
        ({"fno flops": None}, ["fno flops: not measured"]),
        ({"new flops": 1}, ["new flops: not in steady.json"]),
    ],
)
def test_the_gate_catches_what_is_worse_or_missing(change, caught):
    assert regressions(COMMITTED, COMMITTED | change) == caught


def test_the_gate_reads_asvs_results(tmp_path):
    results = {
        "steady.Steady.track_flops": [[1, 2], [["'fno'", "'mcno'"]]],
        "steady.Steady.track_error": [None, [["'fno'", "'mcno'"]]],
        "speed.StartUp.time_help": [[0.1], []],
    }
    path = tmp_path / "results.json"
    path.write_text(json.dumps({"result_columns": ["result", "params"], "results": results}))
    assert read_figures(path) == {"fno flops": 1, "mcno flops": 2}


def test_each_commit_of_the_figures_is_a_result_of_asvs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def git(*words):
        author = "-c", "user.name=test", "-c", "user.email=test@example.org"
        return subprocess.check_output(["git", *author, *words], text=True).strip()

    git("init")
    Path("benchmarks").mkdir()
    committed = {}
    for figures in (COMMITTED, COMMITTED | {"fno flops": 90, "fno on 32x32 flops": 7}):
        Path("benchmarks/steady.json").write_text(json.dumps({"torch": "2", "figures": figures}))
        git("add", ".")
        git("commit", "-m", "Accept figures")
        committed[git("rev-parse", "HEAD")] = figures
    git("commit", "--allow-empty", "-m", "Change nothing")
    export(Path("results"))
    found = {
        json.loads(path.read_text())["commit_hash"]: read_figures(path)
        for path in Path("results").glob("*/*-steady.json")
    }
    assert found == committed
