"""Rollouts in tables, captions and CSV files."""

import re

import numpy as np
import pandas as pd
import pytest

from opbench.core.errors import Failure
from opbench.core.recipe import Recipe
from opbench.report import write_tables
from tests.report.shapes import HORIZON, UNTRAINED, in_time, rolled, rollout_study
from tests.report.synthetic import caption_in, cells, record, said_in, save, with_test


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    directory = save(tmp_path_factory.mktemp("rollouts") / "out", rollout_study())
    assert not write_tables(directory).problems
    return directory


def test_every_caption_gives_the_frames_and_the_mode(folder):
    captions = {path.stem: said_in(path) for path in folder.glob("table*.tex")}
    assert set(captions) == {"table", "table-rollout", "table-costs"}
    for name, caption in captions.items():
        assert "2 given frames, not scored" in caption
        assert "8 predicted frames" in caption
        assert "single steps from true frames, unless marked otherwise" in caption
        assert (
            "unrolled through 4 steps with input noise 0.01" in (folder / f"{name}.tex").read_text()
        )
        assert "MCNO: Trained unrolled through 4 steps" in (folder / f"{name}.md").read_text(
            "utf-8"
        )
    assert "error of the whole predicted trajectory" in captions["table"]
    assert "epoch is a pass over every training window" in captions["table"]
    assert "whole horizon of 8 steps" in captions["table-costs"]
    setup = (folder / "setup.tex").read_text()
    assert "Input noise is Gaussian" in setup
    assert "ushforward" not in setup
    assert setup.count("VRMSE is") == 1


def test_a_fit_in_closed_form_is_not_said_to_be_unrolled(tmp_path):
    shared = in_time(recipe=Recipe(unroll=3, pushforward=1))
    records = [rolled("fno", shared), rolled("linear", shared, **UNTRAINED)]
    text = write_tables(
        save(tmp_path, [*records, rolled("persistence", shared, parameters=0, **UNTRAINED)])
    ).full_text
    assert "unrolled through 3 steps with pushforward of up to 1 step" in caption_in(
        tmp_path / "table.tex"
    )
    assert re.findall(r"(\w+): Trained (.*)", text) == [
        ("LINEAR", "on single steps from true frames.")
    ]


@pytest.mark.parametrize("parameters", [0, 136])
def test_only_a_model_with_parameters_can_be_trained_differently(tmp_path, parameters):
    shared = in_time(recipe=Recipe(normalise=True))
    control = rolled(
        "control", shared, parameters=parameters, model={"recipe": Recipe()}, **UNTRAINED
    )
    write_tables(save(tmp_path, [rolled("fno", shared), control]))
    assert ("Trained differently" in (tmp_path / "table.tex").read_text()) == bool(parameters)


def test_the_overview_gives_each_problems_mode_and_ranks_a_blow_up_last(tmp_path, folder):
    unrolled = in_time(recipe=Recipe(unroll=8))
    folders = {
        "waves": folder,
        "flow": save(tmp_path / "flow", [rolled("fno", unrolled)]),
        "steady": save(tmp_path / "steady", [record("fno")]),
    }
    write_tables(folders, out=tmp_path)
    caption = said_in(tmp_path / "table.tex")
    assert "unrolled through 8 steps (for flow)" in caption
    assert "in a rollout, of the whole predicted trajectory" in caption
    assert cells(tmp_path / "table.md")["UNET"][-1] == "–"
    assert set(pd.read_csv(tmp_path / "rollout.csv").problem) == {"waves", "flow"}


def test_the_rollout_table_has_each_score_with_its_spread(folder):
    table = cells(folder / "table-rollout.md")
    assert table["FNO"][:5] == [
        "**0.0550** ± 0.0071",
        "**0.0110** ± 0.0014",
        "≥ 2",
        "**0.0990** ± 0.0127",
        "**0.0330** ± 0.0042",
    ]
    # Above 0.8 for four steps of 0.25 in one seed, and for three in the other.
    assert table["MCNO"][2] == "0.875 ± 0.177"


def test_correlation_is_in_steps_without_a_time_step_and_bounded_if_any_seed_is(tmp_path):
    shared = in_time(data={"time_step": None})
    constant = rolled("flat", shared)
    undefined = constant.rollout.replaced(correlation=[None] * HORIZON)
    records = [rolled("fno", shared, rate, seed=seed) for seed, rate in enumerate((0.01, 0.045))]
    write_tables(save(tmp_path, [*records, constant.replaced(rollout=undefined)]))
    table = cells(tmp_path / "table-rollout.md")
    assert table["FNO"][2] == "≥ 6 ± 2.83"
    assert table["FLAT"][2].startswith("n/a")
    assert "(in steps)" in said_in(tmp_path / "table-rollout.tex")


def test_a_blow_up_is_named_with_its_step_and_neither_averaged_nor_ranked(folder):
    main, scores = cells(folder / "table.md"), cells(folder / "table-rollout.md")
    assert main["UNET"][1].startswith("blew up at step 5 (1 of 2)")
    assert main["WNO"][1].startswith("blew up at steps 1 to 3")
    # Its one-step error is the lowest, and its other seed's errors are too.
    assert scores["UNET"][1:] == ["0.0010", *["blew up"] * 5]
    assert "iverged" not in (folder / "table.md").read_text("utf-8")


def test_a_blow_up_on_another_grid_is_named_too(tmp_path):
    transfer = {32: Failure(kind="blow_up", step=6)}
    write_tables(save(tmp_path, [rolled("fno", in_time(), transfer=transfer)]))
    assert cells(tmp_path / "table-transfer.md")["FNO"][0].startswith("blew up at step 6")
    assert "its rollout blew up at step 6 of 8" in (tmp_path / "setup.tex").read_text()


def test_the_csv_files_hold_the_scores_and_the_steps(folder):
    runs = pd.read_csv(folder / "results.csv").set_index(["model", "seed"])
    fields = ["one_step_rel_l2", "correlation_steps", "correlation_time", "vrmse", "unroll"]
    assert list(runs.loc["mcno", 0][fields]) == pytest.approx([0.045, 4, 1, 0.405, 4])
    assert [runs.correlation_fell[name, 0] for name in ("fno", "mcno")] == [False, True]
    assert runs.blow_up_step["unet", 0] == 5
    assert runs.loc["unet", 0][["test_rel_l2", "vrmse", "correlation_time"]].isna().all()
    steps = pd.read_csv(folder / "rollout.csv").query("seed == 0").set_index("model")
    assert list(steps.rel_l2["fno"]) == pytest.approx(0.01 * np.arange(1, HORIZON + 1))
    assert list(steps.time["unet"]) == [0.25, 0.5, 0.75, 1]


def test_a_blow_up_is_not_claimed_for_a_test_set_that_was_never_scored(tmp_path):
    short = with_test(rolled("fno", in_time()), "short", 0.1, settings={"horizon": 2})
    write_tables(save(tmp_path, [short, rolled("unet", in_time(), blow_up=3)]))
    usual, other = cells(tmp_path / "table-tests.md")["UNET"]
    assert usual.startswith("blew up at step 3") and other.startswith("n/a")
    scores = pd.read_csv(tmp_path / "scores.csv").query("model == 'unet' and test == 'short'")
    assert len(scores) == 1 and scores.value.isna().all()
