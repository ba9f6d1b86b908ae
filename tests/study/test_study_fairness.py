"""Tuning on validation rows, and sizing rows alike."""

import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import opbench
from opbench.config.models import Row
from opbench.config.names import registered
from opbench.core.contract import declaration_of
from opbench.jobs.describe import search_of
from opbench.plugins.registry import find_plugin
from opbench.study.local import Local
from opbench.study.sizing import nearest_size
from opbench.training.model import build_model
from tests.studies import TINY, built_in, only_record, records, table, wait_for, waves

pytestmark = pytest.mark.usefixtures("project", "hurried")

SEARCHED = """
import opbench, torch

@opbench.declare(search={"reach": (1, 3, 9), "width": (2, 4)}, size_option="width")
def build(task, *, reach: int = 1, width: int = 3):
    if reach == 3 and width == 2:
        raise opbench.InputError("those do not go together")
    wide = torch.nn.Conv1d(1, width, reach, padding="same", padding_mode="circular")
    return torch.nn.Sequential(wide, torch.nn.GELU(), torch.nn.Conv1d(width, 1, 1))
"""
TUNED = {
    **TINY,
    "epochs": 20,
    "learning_rate": 0.01,
    "tune": 9,
    "models": "mine.py:build",
    "transfer": "none",
}


@pytest.fixture(autouse=True)
def searched(project):
    Path("mine.py").write_text(SEARCHED)


def trials(out="out"):
    return pd.read_csv(Path(out, "tuning/trials.csv"))


def test_every_trained_row_gets_its_trials_and_the_winner_trains_on_all_rows(monkeypatch):
    opbench.run(
        **{**TUNED, "models": "mine.py:build,narrow=mine.py:build,linear"},
        set="narrow.reach=1",
        seeds="0,1",
    )
    tried, found = trials(), records()
    assert tried.groupby("model").size().to_dict() == {"mine.py:build": 9, "narrow": 9, "linear": 1}
    assert found["linear", 16, 0].operator.tuning is None
    mine, narrow = found["mine.py:build", 16, 1], found["narrow", 16, 1]
    tuning, own = mine.operator.tuning, tried[tried.model == "mine.py:build"]
    assert own.settings.iloc[0] == '{"reach": 1, "width": 3, "learning_rate": 0.01}'
    assert (tuning.default_error, tuning.error) == pytest.approx(
        (own.validation_rel_l2.iloc[0], own.validation_rel_l2.min())
    )
    assert tuning.winner["reach"] == mine.operator.options["reach"] == 9
    assert mine.operator.recipe.learning_rate == tuning.winner["learning_rate"]
    assert (mine.protocol.train_size, tuning.validation_rows) == (50, 5)
    assert tuning.pruned == (own.epochs_trained.between(1, 19)).sum() > 0
    assert (narrow.operator.options["reach"], "reach" in narrow.operator.tuning.choices) == (
        1,
        False,
    )
    assert "reach" in Path("out/table-tuning.tex").read_text()

    # Nothing trains again: not for the same command, nor for the folder's own file.
    monkeypatch.setattr(Local, "train", None)
    opbench.run(out="out")
    assert {cell: each.scores for cell, each in records().items()} == {
        cell: each.scores for cell, each in found.items()
    }


def test_neither_the_test_rows_nor_jobs_nor_interruptions_change_the_choice(capsys):
    opbench.run(**TUNED)
    other = waves()
    other["output"][-10:] = -other["output"][-10:]
    np.savez("other.npz", **other)
    again = {**TUNED, "data": "other.npz", "out": "other", "jobs": 2}

    def interrupt(epoch):
        if "trial 5" in epoch["model"]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opbench.run(**again, on_epoch=interrupt)
    capsys.readouterr()
    opbench.run(**again, dry_run=True)
    printed = capsys.readouterr().out
    assert "Trials done, of 9: mine.py:build " in printed and "to tune, and then" in printed
    opbench.run(**again)
    assert "trial 2 " not in capsys.readouterr().out
    pd.testing.assert_frame_equal(trials("other"), trials())
    assert only_record("other").train_curve == only_record().train_curve
    assert only_record("other").scores.mean() > 2 * only_record().scores.mean()


def test_a_trial_that_cannot_be_built_is_spent():
    Path("mine.py").write_text(SEARCHED.replace("reach == 3 and width == 2", "reach > 1"))
    opbench.run(**{**TUNED, "epochs": 1, "tune": 5})
    assert only_record().operator.tuning.failed == trials().reason.notna().sum() > 0


def test_tuning_does_not_go_with_validate():
    with pytest.raises(opbench.InputError, match="--validate"):
        opbench.run(**TUNED, validate=True)


def test_rows_are_sized_alike_or_say_that_they_cannot_be(capsys):
    options = {
        **TINY,
        "epochs": 1,
        "models": "mine.py:build,fixed=mine.py:build,net.py:build,linear",
    }
    frame = opbench.run(**options, match_parameters=400, set="fixed.width=2")
    counts = frame.set_index("model").parameters
    assert (counts["mine.py:build"], counts["fixed"]) == (400, 7)
    printed = capsys.readouterr().out
    assert "mine.py:build has 400 parameters\n" in printed
    assert printed.count("cannot be sized to 400") >= 2
    assert "cannot be sized to 400" in table()


def test_a_row_that_skips_the_coarsest_grid_is_sized_on_the_next(capsys):
    options = {"models": "cno", "resolutions": "15,22", "dry_run": True}
    opbench.run("darcy", **options, match_parameters=500_000)
    printed = capsys.readouterr().out
    assert "cno at s=15: skipped" in printed
    count = re.search(r"cno has ([\d,]+) parameters\n", printed)[1]
    assert int(count.replace(",", "")) == pytest.approx(500_000, rel=0.1)


def test_a_row_that_skips_the_coarsest_grid_is_tuned_on_the_next(capsys):
    skips = (
        "    if task.grid[0] < 32:\n        raise opbench.Unsupported('too coarse')\n    if reach"
    )
    Path("mine.py").write_text(SEARCHED.replace("    if reach", skips))
    options = {**TUNED, "tune": 2, "epochs": 1}
    opbench.run(**{**options, "resolutions": [16, 32]})
    tuning = records()["mine.py:build", 32, 0].operator.tuning
    assert (tuning.trials, tuning.resolution, len(trials())) == (2, 32, 2)
    capsys.readouterr()
    opbench.run(**{**options, "resolutions": [32]}, dry_run=True)
    assert "Plan: 0 of 1" in capsys.readouterr().out


def test_trials_are_sized_too():
    opbench.run(**{**TUNED, "epochs": 1, "tune": 4}, match_parameters=600)
    assert trials().parameters.between(540, 660).all()
    assert "width" not in only_record().operator.tuning.choices


@pytest.mark.parametrize("name", sorted(set(registered()) - {"linear", "persistence", "solver"}))
def test_every_built_in_declares_a_space_that_builds_and_a_size_that_turns(name):
    build, task = built_in(name), opbench.Task((256,))
    declared = declaration_of(build)

    def count(**options):
        return build_model(build, task, options, seed=0, normalise=False).real_parameter_count()

    assert len(declared.search) == 3
    assert all(
        count(**{option: each}) for option, values in declared.search.items() for each in values
    )
    size = nearest_size(lambda size: count(**{declared.size_option: size}), 300_000)
    assert count(**{declared.size_option: size}) == pytest.approx(300_000, rel=0.1)


@pytest.mark.parametrize(
    ("name", "grid"),
    [(name, (64, 64)) for name in ("fno", "fno-modern", "mwt", "uno", "wno")]
    + [(name, (32, 32, 32)) for name in ("fno", "fno-modern", "uno")],
)
def test_the_largest_trial_fits_in_memory_beyond_one_dimension(name, grid):
    row = Row(name=name, operator=find_plugin(name))
    with row.operator.imported() as code, torch.device("meta"):
        largest = {option: max(each) for option, each in search_of(row, code, len(grid)).items()}
        model = build_model(code.build, opbench.Task(grid), largest, seed=0, normalise=False)
    # With its gradient and Adam's moments, 2.4 GB.
    assert model.real_parameter_count() < 150_000_000


@pytest.mark.external
def test_a_cluster_finds_the_same_winner_for_a_study_of_two_problems():
    options = (
        'models = ["mine.py:build"]\nresolutions = [16]\nepochs = 5\ntune = 2\ntransfer = "none"\n'
    )
    problems = (
        '[problems.a]\ndata = "waves.npz"\n[problems.b]\ndata = "waves.npz"\ntrain_size = 30\n'
    )
    Path("paper.toml").write_text(options + problems)

    def is_collected():
        opbench.run("paper.toml", slurm=True, cpus=1, out="out")
        return len(list(Path("out").glob("*/records/*.json"))) == 2

    wait_for(lambda: is_collected() or time.sleep(2), 300)
    opbench.run("paper.toml", out="local")
    for name in "ab":
        pd.testing.assert_frame_equal(trials(f"out/{name}"), trials(f"local/{name}"))
    assert len(pd.read_csv("out/results.csv")) == 2


def test_a_folder_remembers_which_rows_were_tuned_and_sized(monkeypatch, capsys):
    quick = {**TUNED, "epochs": 1, "tune": 3}
    opbench.run(**quick, match_parameters=300)
    opbench.run(**{**quick, "tune": None, "models": "plain=mine.py:build"})
    assert "Not tuned, unlike others" in table()
    before = records()
    with monkeypatch.context() as patch:
        patch.setattr(Local, "train", None)
        opbench.run(out="out")
    assert {cell: each.key for cell, each in records().items()} == {
        cell: each.key for cell, each in before.items()
    }
    opbench.run(out="out", models="new=mine.py:build")
    assert records()["new", 16, 0].operator.tuning.trials == 3
    assert trials().groupby("model").size().to_dict() == {"mine.py:build": 3, "new": 3}

    capsys.readouterr()
    opbench.run(out="out", tune=3, dry_run=True)
    printed = capsys.readouterr().out
    assert "new at s=16: done" in printed and "out of date" not in printed
