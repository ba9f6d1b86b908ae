import json

import pytest

from benchmarks.gate import read_figures, regressions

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


def test_it_reads_asvs_results(tmp_path):
    results = {
        "steady.Steady.track_flops": [[1, 2], [["'fno'", "'mcno'"]]],
        "steady.Steady.track_error": [None, [["'fno'", "'mcno'"]]],
        "speed.StartUp.time_help": [[0.1], []],
    }
    path = tmp_path / "results.json"
    path.write_text(json.dumps({"result_columns": ["result", "params"], "results": results}))
    assert read_figures(path) == {"fno flops": 1, "mcno flops": 2}
