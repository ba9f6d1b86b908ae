"""What a command prints last."""

import pytest

from opbench.core.errors import Failure
from opbench.report import View, write_tables
from tests.report.shapes import rollout_study
from tests.report.synthetic import (
    EDITED,
    awkward_study,
    cut,
    marked_study,
    protocol,
    raised,
    record,
    reviewed_study,
    save,
)


def beside(text):
    """The lines that are not the table's: sentences without a gap between columns, and commands."""
    lines = text.splitlines()
    return [x for x in lines if (x.endswith((".", "…")) and "  " not in x) or "opbench run" in x]


@pytest.mark.parametrize("study", [awkward_study, marked_study, reviewed_study, rollout_study])
def test_one_table_has_at_most_five_lines_beside_it(tmp_path, study):
    text = write_tables(save(tmp_path, study()), view=View(metrics=["rel_l2", "max_error"])).text
    assert len(beside(text)) <= 5
    assert max(map(len, text.splitlines())) <= 110
    assert "Metrics" not in text and "more table" in text.splitlines()[-1]


def test_a_failure_is_given_with_its_reason(tmp_path):
    records = [
        record(),
        record("fno", failure=raised("KeyError: 3")),
        record("gno", outdated=EDITED),
    ]
    lines = write_tables(save(tmp_path, records)).text.splitlines()
    assert {"Failed: FNO (KeyError: 3).", "Out of date: GNO (net.py changed)."} < set(lines)


@pytest.mark.parametrize("count", [1, 12])
def test_no_kind_of_trouble_is_hidden_however_many_there_are(tmp_path, count):
    troubles = {
        "failed": {"failure": raised("x" * 200)},
        "diverged": {"failure": Failure(kind="loss_not_finite", step=1, message="nan")},
        "out of date": {"outdated": EDITED},
        "n/a": {"failure": Failure(kind="no_reference")},
    }
    records = [
        record(f"net{number}-{n}", **fields)
        for number, fields in enumerate(troubles.values())
        for n in range(count)
    ]
    save(tmp_path, records)
    (tmp_path / "records/broken.json").write_text("{")
    lines = beside(write_tables(tmp_path, view=View(columns=["parameters"])).text)
    assert len(lines) <= 5
    for kind in ("failed: ", "diverged: ", "out of date: ", "damaged: 1"):
        assert kind in " ".join(lines).lower()


def test_a_long_caveat_is_not_cut_off(tmp_path):
    cuts = [cut("epochs", 5, 500), cut("train_size", 16, 1000), cut("test_size", 10, 100)]
    shared = protocol(cuts=(*cuts, cut("suite.viscosity", 0.02, 0.1)))
    text = write_tables(save(tmp_path, [record(protocol=shared)])).text
    assert "viscosity 0.02 instead of 0.1." in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 110
