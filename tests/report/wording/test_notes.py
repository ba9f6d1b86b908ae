"""The notes and flags on models."""

import re

import pytest

from opbench.core.recipe import Recipe
from opbench.core.record import Departure, Pretraining, UntrainedWeights
from tests.report.synthetic import (
    caption_in,
    cells,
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
    two = r"2 seeds, $\pm$ SD"
    assert flags_in(source) == {
        "GNO": {"Out of date", "Not tuned"},
        "LNO": set(),
        "WNO": {
            "Trained for 900 epochs",
            "Not tuned",
            "Other size",
            "Time not comparable",
        },
        "FNO": {two},
        "MCNO": {"Fewer trials", "Same start", two},
        "LINEAR": set(),
        "UNET": {"FFT differs", "Not tuned"},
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


def ablation(name, width, parameters, **model):
    """A model of one user's operator, whose search chose this width."""
    run = tuned(name, parameters=parameters, model={"source": "net.py:build"} | model)
    tuning = run.model.tuning.replaced(winner=run.model.tuning.winner | {"width": width})
    options = {"width": width} | model.get("options", {})
    return run.replaced(model=run.model.replaced(tuning=tuning, options=options))


@pytest.mark.parametrize(
    ("other", "is_marked"),
    [
        (ablation("less", 128, 2000), True),
        (ablation("less", 32, 500), True),
        (ablation("less", 128, 1090), False),
        (ablation("less", 64, 500), False),
        (ablation("less", 128, 2000, source="other.py:build"), False),
        (ablation("less", 64, 500, like="ours", options={"width": 8}), False),
        # The other model has been tuned again since.
        (ablation("less", 128, 2000, like="ours"), True),
    ],
)
def test_one_operator_tuned_to_two_sizes_is_marked(tmp_path, other, is_marked):
    flags = flags_in(written(tmp_path, [ablation("ours", 64, 1000), other]))
    assert flags["OURS"] == flags["LESS"] == ({"Other size"} if is_marked else set())
    note = f"to {other.parameters:,} parameters against its 1,000."
    assert (note in (tmp_path / "setup.tex").read_text()) == is_marked


def test_a_model_like_another_is_neither_searched_nor_untuned(tmp_path):
    narrow = {"options": {"width": 8}, "changed_options": {"width": 8}}
    records = [ablation("ours", 64, 1000), ablation("less", 64, 500, like="ours", **narrow)]
    _, text = table_of(tmp_path, records)
    assert cells(tmp_path / "table-tuning.md")["LESS"] == ["–", "–", "as OURS", "0", "–", "–"]
    assert "LESS takes the settings tuned for OURS" in caption_in(tmp_path / "table.tex")
    assert "Not searched itself. It takes the settings of OURS but for width, tuned with 20" in text
    assert "Run with width=8." in text
    assert "Not tuned" not in text


def test_a_model_like_a_sized_one_is_not_said_to_have_missed_that_size(tmp_path):
    sized = {"matched_parameters": 1000}
    less = record("less", parameters=400, model=sized | {"like": "ours"})
    _, text = table_of(tmp_path, [record("ours", parameters=1000, model=sized), less])
    assert "LESS: Not sized itself. It starts from OURS, which was sized to about 1,000" in text
    assert flags_in((tmp_path / "table.tex").read_text())["LESS"] == {"Other size"}


@pytest.mark.parametrize(
    ("others", "phrase"),
    [([], "a trial of every setting"), ([tuned("fno")], "20 trials each or until all settings")],
)
def test_a_search_that_tried_every_setting_had_no_smaller_budget(tmp_path, others, phrase):
    run = tuned("mcno", 3)
    run = run.replaced(model=run.model.replaced(tuning=run.model.tuning.replaced(exhausted=True)))
    source = written(tmp_path, [run, *others])
    assert not any(flags_in(source).values())
    assert phrase in source
    assert "3 trials, which tried all its settings" in (tmp_path / "table-tuning.md").read_text()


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


def test_a_pasted_table_gives_a_baselines_changed_options_and_any_models_own_budget(tmp_path):
    narrow = {"options": {"width": 8}, "changed_options": {"width": 8}}
    many = dict.fromkeys("abcdefghij", 1)
    records = [
        record("fno", model=narrow),
        record("mine", model=narrow | {"source": "net.py:build"}),
        record("sized", model=narrow | {"sized_option": "width"}),
        record("wno", model={"options": many, "changed_options": many}),
        record("brief", model={"recipe": Recipe(epochs=10)}),
        record("long", model={"recipe": Recipe(steps=900, learning_rate=0.1)}),
    ]
    assert flags_in(written(tmp_path, records, columns=["error"])) == {
        "FNO": {"Run with width=8"},
        "MINE": set(),
        "SIZED": set(),
        "WNO": {"Run with other options"},
        "BRIEF": {"Trained for 10 epochs"},
        "LONG": {"Trained for 900 updates", "Trained differently"},
    }


@pytest.mark.parametrize(("width", "is_flagged"), [(8, False), (12, True)])
def test_a_fine_tuned_model_is_marked_where_its_scratch_baseline_differs(
    tmp_path, width, is_flagged
):
    shared = protocol(recipe=Recipe(start_from="pre"), cuts=(cut("start_from", "pre", None),))
    mine = {"source": "net.py:build", "options": {"width": 8}}
    start = Pretraining(checksum="c", origin="Darcy flow")
    records = [
        record("scratch", protocol=shared, model=mine | {"recipe": Recipe()}),
        record(
            "tuned", protocol=shared, model=mine | {"options": {"width": width}}, pretraining=start
        ),
    ]
    source = written(tmp_path / "both", records)
    assert ("Run with width=12, unlike SCRATCH" in flags_in(source)["TUNED"]) == is_flagged
    assert "pretrained weights" not in source + (tmp_path / "both/setup.tex").read_text()
    assert "pretrained weights" in written(tmp_path / "alone", records[1:])
