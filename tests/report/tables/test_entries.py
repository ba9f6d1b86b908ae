"""A table's entries, with their standings and marks."""

import csv
import re

import pytest

from opbench.core.errors import Failure
from opbench.core.record import Change, Fallback
from opbench.report.results import load_results
from opbench.report.tables.entries import with_standings
from opbench.report.tables.table import Entry
from opbench.report.wording.phrases import error_text
from opbench.scoring.statistics import Outcome, Runs
from tests.report.synthetic import cells, raised, record, table_of, timing, written


@pytest.mark.parametrize(
    ("column", "marks"),
    [
        ([[0.02], [0.01], []], ["second", "best", ""]),
        ([[0.00201], [0.00204], [0.0021], [0.0022]], ["best", "best", "second", ""]),
        ([[0.0100, 0.0121], [0.0095, 0.0098], [0.0250, 0.0251]], ["second†", "best", ""]),
        # One seed of the best model shows nothing about it.
        ([[0.3776], [0.38, 0.58], [0.385, 0.6]], ["best", "second", ""]),
        ([[0.002, 0.0021], [0.9, 0.05]], ["best", "second†"]),
        ([[0.002, 0.0021], [0.5, 0.501], [0.6]], ["best", "second", ""]),
        ([[0.0], [0.0], [1e-7]], ["best", "best", "second"]),
        ([[0.01], []], ["", ""]),
        ([[1.07, 1.56], [1.1, 1.32], [0.84, 0.85]], ["†", "second†", "best"]),
    ],
)
def test_only_the_best_is_bold_and_a_tie_has_its_own_mark(column, marks):
    entries = [Entry(error_text(sum(errors) / len(errors)) if errors else "") for errors in column]
    runs = [Runs(dict(enumerate(map(Outcome, errors)))) if errors else None for errors in column]
    assert [entry.standing + "†" * entry.tied for entry in with_standings(entries, runs)] == marks


@pytest.mark.parametrize(
    ("errors", "digits", "text"),
    [
        ((0.25, 0.25), None, "0.2500"),
        ((0.25, 0.25 + 1e-9), None, "0.2500"),
        ((0.25, 0.25002), None, "0.2500 ± 0.00001"),
        ((0.25, 0.35), 2, "0.30 ± 0.07"),
        ((0.0021, 0.0023), 2, "0.002 ± 0.0001"),
        ((-0.25, -0.35), None, "-0.3000 ± 0.0707"),
        ((-0.25, -0.25), None, "-0.2500"),
        ((0.0, 0.0), None, "0"),
        ((-2e-9, -4e-9), None, "-3.0e-9 ± 1e-9"),
        ((-2e7, -4e7), 2, "-3.0e7 ± 1e7"),
        ((0.25, 0.35), 6, "0.300000 ± 0.070711"),
    ],
)
def test_digits_never_show_a_zero_that_is_not_one(tmp_path, errors, digits, text):
    written(tmp_path, [record(seed=n, error=e) for n, e in enumerate(errors)], digits=digits)
    assert cells(tmp_path / "table.md")["MCNO"][-1] == text


def test_unfinished_runs_are_shown_and_never_averaged_away(tmp_path):
    rows, text = table_of(
        tmp_path,
        [
            record("fno", seed=0, error=0.001),
            record("fno", seed=1, failure=Failure(kind="loss_not_finite", step=3, message="nan")),
            record("mcno", seed=0, error=0.02),
            record("gno", failure=Failure(kind="out_of_memory")),
            record("lno", failure=raised("KeyError: 3")),
            record(
                "mwt",
                resolution=100,
                failure=Failure(kind="unsupported", message="not a power of 2"),
            ),
        ],
    )
    assert {name: re.sub("<sup>.*", "", row[-1]) for name, row in rows.items()} == {
        "GNO": "OOM",
        "LNO": "failed",
        "FNO": "diverged (1 of 2)",
        "MCNO": "0.0200",
        "MWT": "–",
    }
    assert rows["MWT"][-2].startswith("skipped<sup>")
    assert (
        "Diverged (seed 1): the loss was nan in epoch 3. No mean is taken; seed 0 gave 0.0010."
        in text
    )
    for phrase in ("out of memory", "KeyError: 3", "not a power of 2"):
        assert phrase in text


def test_times_that_cannot_be_compared_are_marked_and_never_mixed(tmp_path):
    rows, text = table_of(
        tmp_path,
        [
            record("fno", seed=0, timing=timing(1.0)),
            record("fno", seed=1, timing=timing(0.01, device="H100")),
            record("gno", timing=timing(2.0, device="H100")),
            record(
                "lno",
                timing=timing(
                    3.0,
                    engine="eager",
                    fallback=Fallback(kind="capture", message="it reads a scalar"),
                ),
            ),
            record("mcno", timing=timing(4.0, includes_warm_up=True)),
            record("mwt", timing=timing(5.0)),
            record("wno", timing=None),
            record("linear", timing=timing(None)),
        ],
    )
    notes = dict(re.findall(r"- <sup>(\w+)</sup> (.*)", text))

    def note(name):
        return notes[re.search("<sup>(.*)</sup>", rows[name][0])[1]]

    assert [rows[name][0] for name in ("FNO", "WNO", "LINEAR")] == ["1.00 s", "–", "–"]
    assert "H100" in note("GNO")
    assert "eager" in note("LNO")
    assert "warming up" in note("MCNO")
    assert "LNO: Ran eagerly, not as a CUDA graph (it reads a scalar)." in text


def test_inference_is_eager_whether_or_not_training_was_captured(tmp_path):
    graph = timing(device="H100", engine="graph")
    eager = timing(
        device="H100",
        engine="eager",
        fallback=Fallback(kind="capture", message="it reads a scalar"),
    )
    records = [record("fno", timing=graph), record(timing=eager)]
    _, costs = table_of(tmp_path, records, "table-costs")
    assert "on H100 with a plain eager loop; only training steps run as a CUDA graph." in costs
    assert "not comparable" not in costs
    errors = (tmp_path / "table.md").read_text("utf-8")
    assert "on H100 with a CUDA graph." in errors
    assert "not comparable" in errors


def test_an_error_that_a_gpus_fft_changed_is_marked_on_that_grid_alone(tmp_path):
    records = [
        record("fno", 256, transfer={8192: 0.5}, fft={8192: 0.25}),
        record("fno", 8192, transfer={256: 0.5}, fft={8192: 0.25}),
    ]
    rows, text = table_of(tmp_path, records, "table-transfer")
    assert [["<sup>" in entry for entry in row] for row in rows.values()][-2:] == [
        [False, True]
    ] * 2
    assert "FFT changed a prediction by 0.25 of its norm" in text
    assert ["<sup>" in entry for entry in cells(tmp_path / "table.md")["FNO"][-2:]] == [False, True]
    assert "FFT differs." in (tmp_path / "table.tex").read_text("utf-8")
    with (tmp_path / "results.csv").open() as file:
        assert [line["fft_difference"] for line in csv.DictReader(file)] == ["", "0.25"]


def test_results_of_an_older_training_or_model_are_marked_and_never_bold(tmp_path):
    newer = {"training_version": 2}
    rows, text = table_of(
        tmp_path,
        [
            record("fno", error=0.001),
            record(
                "gno", error=0.002, outdated=(Change(kind="version", before=1, after=2),), **newer
            ),
            record("mcno", error=0.01, **newer),
            record("mwt", error=0.02, **newer),
        ],
    )
    assert [row[-1] for row in rows.values()] == [
        "0.0020<sup>a</sup>",
        "0.0010<sup>b</sup>",
        "**0.0100**",
        "<ins>0.0200</ins>",
    ]
    assert rows["FNO"][0].endswith("<sup>b</sup>")
    assert "<sup>b</sup> Out of date: opbench's training changed." in text
    assert [model.label for model in load_results(tmp_path).up_to_date().models] == ["MCNO", "MWT"]
