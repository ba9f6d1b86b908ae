"""--reference borrows the baselines' errors where they match exactly, and only when it is asked."""

import math
from pathlib import Path

import pytest

import opbench
from opbench.core.scores import resolution_test
from opbench.study import runner
from tests.config.studies import recorded_queues
from tests.studies import CHECKOUT, records, table

pytestmark = pytest.mark.usefixtures("project", "hurried")

# It has no weights, so its 500 epochs take no time.
OWN = "import torch\ndef build(task):\n    return torch.nn.Identity()\n"
KDV = {"suite": "kdv", "resolutions": [128], "transfer": "none", "out": "out"}
REFERENCE = records(CHECKOUT / "results/reference/kdv")


@pytest.fixture
def untrained(monkeypatch):
    """The names of the runs that commands would train, none of which is then trained."""
    names = []
    monkeypatch.setattr(runner.Plan, "prepare_data", lambda _: None)
    monkeypatch.setattr(
        runner.Runner, "_train", lambda _, queue: names.extend(str(one.run) for _, one in queue)
    )
    return names


def test_only_the_users_model_is_trained_and_the_folder_goes_on_borrowing(untrained, monkeypatch):
    Path("own.py").write_text(OWN)
    timed = []
    monkeypatch.setattr(runner, "time_runs", lambda _, runs, *rest: timed.extend(runs))
    options = {**KDV, "resolutions": [128, 256, 512], "seeds": [0, 1]}
    opbench.run(**options, models="own.py:build", reference=True, metric=["rel_l2", "mae"])
    assert {name.split()[0] for name in untrained} == {"own.py:build"}
    assert {run.resolution for run, _ in timed} == {128, 512}
    assert {name for name, _, _ in records()} >= {"mcno", "fno", "wno", "mwt", "gno", "lno", "mgno"}
    for cell, record in records().items():
        assert record.is_reference and not record.timing
        assert record.scores["test"]["rel_l2"] == REFERENCE[cell].scores["test"]["rel_l2"]
        assert math.isnan(record.score("mae"))
    assert "reference results" in table()
    assert "--no-reference" in Path("out/table-metrics.md").read_text()
    with pytest.raises(opbench.InputError, match="reference result"):
        opbench.load("out", "fno", 128, 0)

    untrained.clear()
    opbench.run(out="out", reference=False, models="fno", resolutions=[128], seeds=[0])
    assert untrained == ["fno s=128 seed 0"]
    untrained.clear()
    opbench.run(out="out", models="mwt")
    assert not untrained


def test_what_does_not_match_exactly_is_not_borrowed(untrained):
    opbench.run(**KDV, models="fno", set={"fno.width": 8}, seeds=[7], reference=True)
    assert untrained == ["fno s=128 seed 7"]
    assert {record.failure.kind for record in records().values()} == {"no_reference"}
    assert "n/a" in table()
    with pytest.raises(opbench.InputError, match="no reference results for"):
        opbench.run(**{**KDV, "out": "short"}, epochs=499, reference=True)


def test_without_the_flag_all_is_trained_and_a_long_plan_names_it(monkeypatch, capsys):
    monkeypatch.setattr("opbench.study.console.WORTH_BORROWING_SECONDS", 1)
    queues = recorded_queues(monkeypatch)
    opbench.run(**KDV, models="fno", dry_run=True)
    printed = capsys.readouterr().out
    assert "1 of 1 runs to train" in printed and "--reference would borrow" in printed
    assert not queues


def test_a_new_metric_takes_nothing_from_the_borrowed_errors_at_other_resolutions(capsys):
    opbench.run(**{**KDV, "transfer": [256]}, models="fno", reference=True, timing=False)
    opbench.run(out="out", metric=["rel_l2", "mae"])
    other = resolution_test(256)
    assert records()["fno", 128, 0].score(test=other) == REFERENCE["fno", 128, 0].score(test=other)
    assert "to score from the weights" not in capsys.readouterr().out
