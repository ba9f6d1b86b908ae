"""The notes and flags on models."""

import re

import pytest

from opbench.core.recipe import Recipe
from opbench.core.record import Departure, UntrainedWeights
from tests.report.synthetic import (
    cut,
    flags_in,
    marked_study,
    protocol,
    record,
    table_of,
    timing,
    tuned,
    written,
)


def test_notes_are_grouped_and_say_where_they_hold(tmp_path):
    shared = protocol(data={"notes": ("Almost linear.",)}, cuts=(cut("epochs", 20, 500),))
    fast = timing(fast_form="dense DFT")
    faster = {"recipe": Recipe(learning_rate=0.01), "changed_options": {"width": 8}}
    records = [
        record("fno", protocol=shared, timing=fast),
        record("mcno", protocol=shared, timing=fast),
        record("wno", 256, protocol=shared, notes=("Three levels.",)),
        record("wno", 512, protocol=shared, notes=("Four levels.",)),
        record("gno", protocol=shared, departures=(Departure(field="forward_subset", value=True),)),
        record("lno", protocol=shared, model=faster),
    ]
    _, text = table_of(tmp_path, records)
    for phrase in (
        "- Almost linear.",
        "Not the full protocol: 20 epochs instead of 500.",
        "FNO, MCNO: Timed with a specialised kernel (dense DFT).",
        "WNO at s=512: Four levels.",
        "GNO: Trained on subsets of the points, and scored on the whole grid.",
        "LNO: Run with width=8. Learning rate 0.01.",
    ):
        assert phrase in text


def test_each_doubtful_model_or_cell_is_marked_in_the_pasted_table(tmp_path):
    source = written(tmp_path, marked_study())
    assert flags_in(source) == {
        "GNO": {"Out of date", "Fewer seeds", "Not tuned"},
        "LNO": set(),
        "WNO": {
            "Trained differently",
            "Not tuned",
            "Other size",
            "Time not comparable",
            "Fewer seeds",
        },
        "FNO": set(),
        "MCNO": {"Fewer trials", "Same start"},
        "LINEAR": {"Fewer seeds"},
        "UNET": {"FFT differs", "Fewer seeds", "Not tuned"},
    }
    assert "& OOM" in source
    assert "nly some trained models were tuned, with unequal budgets of 10 to 20 trials" in source
    assert "sized to about 1,600,000 parameters" in source


@pytest.mark.parametrize("method", ["extra_loss", "forward_subset"])
@pytest.mark.parametrize("chosen_by", ["tuning", "sweep"])
def test_a_tuned_or_swept_rate_does_not_hide_that_a_model_is_trained_differently(
    tmp_path, method, chosen_by
):
    def run(name, **fields):
        if chosen_by == "tuning":
            return tuned(name, **fields)
        rate = {"learning_rate": 0.01}
        model = {"swept_from": name, "swept": rate, "recipe": Recipe(**rate)}
        return record(name, model=model, **fields)

    records = [run("fno"), run("gno", departures=(Departure(field=method, value=True),))]
    source = written(tmp_path, records)
    assert [name for name in ("FNO", "GNO") if re.search(f"{name}.*superscript", source)] == ["GNO"]
    assert "Trained differently" in source


def test_weights_that_were_never_trained_are_noted(tmp_path):
    untrained = (
        UntrainedWeights(kind="unregistered", count=1200),
        UntrainedWeights(kind="no_gradient", count=8, names=("a", "b"), has_more=True),
        UntrainedWeights(kind="made_late", count=3, names=("c",)),
    )
    _, text = table_of(tmp_path, [record(untrained=untrained)])
    for phrase in (
        "MCNO: It uses 1,200 weights that are not among its parameters",
        "8 of its parameters never got a gradient (a, b and more).",
        "3 of its parameters were made during training, and never trained (c).",
    ):
        assert phrase in text
