"""--tune: trials on validation samples, and the winner's training."""

import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opbench
from opbench.core.errors import Failure
from opbench.jobs.calls import call
from opbench.study import slurm
from opbench.study.attempts import ATTEMPTS
from opbench.study.local import Machine
from tests.config.studies import SEARCHED, recorded_queues
from tests.studies import TINY, only_record, records, table, wait_for, waves

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project", "hurried")]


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


def test_every_trained_model_gets_its_trials_and_the_winner_trains_on_all_samples(monkeypatch):
    opbench.run(
        **{**TUNED, "models": "mine.py:build,narrow=mine.py:build,linear"},
        set="narrow.reach=1",
        seeds="0,1",
    )
    tried, found = trials(), records()
    assert tried.groupby("model").size().to_dict() == {"mine.py:build": 9, "narrow": 9, "linear": 1}
    assert found["linear", 16, 0].model.tuning is None
    mine, narrow = found["mine.py:build", 16, 1], found["narrow", 16, 1]
    tuning, own = mine.model.tuning, tried[tried.model == "mine.py:build"]
    assert own.settings.iloc[0] == '{"reach": 1, "width": 3, "learning_rate": 0.01}'
    assert (tuning.default_error, tuning.error) == pytest.approx(
        (own.validation_rel_l2.iloc[0], own.validation_rel_l2.min())
    )
    assert tuning.winner["reach"] == mine.model.options["reach"] == 9
    assert mine.model.recipe.learning_rate == tuning.winner["learning_rate"]
    assert (mine.protocol.train_size, tuning.validation_samples) == (50, 5)
    assert tuning.pruned == (own.epochs_trained.between(1, 19)).sum() > 0
    assert (narrow.model.options["reach"], "reach" in narrow.model.tuning.choices) == (
        1,
        False,
    )
    assert "reach" in Path("out/table-tuning.tex").read_text()

    # Nothing trains again: not for the same command, nor for the folder's own file.
    monkeypatch.setattr(Machine, "train", None)
    opbench.run(out="out")
    assert {cell: record.scores for cell, record in records().items()} == {
        cell: record.scores for cell, record in found.items()
    }


def test_neither_the_test_samples_nor_jobs_nor_interruptions_change_the_winner(capsys):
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
    assert only_record("other").mean() > 2 * only_record().mean()


def test_a_trial_that_cannot_be_built_is_spent():
    Path("mine.py").write_text(SEARCHED.replace("reach == 3 and width == 2", "reach > 1"))
    opbench.run(**{**TUNED, "epochs": 1, "tune": 5})
    assert only_record().model.tuning.failed == trials().reason.notna().sum() > 0


def losing(monkeypatch, is_lost):
    """Have the worker of each training die for which `is_lost` holds."""
    train = Machine.train

    def lossy(machine, jobs, *arguments):
        lost = [job for job in jobs if is_lost(job)]
        yield from ((job, Failure(kind="died", message="its worker was killed")) for job in lost)
        yield from train(machine, [job for job in jobs if job not in lost], *arguments)

    monkeypatch.setattr(Machine, "train", lossy)


SHORT = {**TUNED, "epochs": 1, "tune": 2, "set": "mine.width=4", "debug": True}


def test_a_lost_trial_is_repeated_also_if_an_earlier_release_has_spent_it(monkeypatch):
    opbench.run(**{**SHORT, "out": "undisturbed"})
    with monkeypatch.context() as patch:
        once = iter([True])
        losing(patch, lambda job: next(once, False))
        opbench.run(**SHORT)
    assert only_record().model.tuning == only_record("undisturbed").model.tuning

    with monkeypatch.context() as patch:
        losing(patch, lambda job: "trial 1" in str(job))
        opbench.run(**{**SHORT, "out": "old"})
    # Release 0.2.0 counted no attempts.
    shutil.rmtree("old/tuning/attempts")
    opbench.run(out="old", debug=True)
    assert only_record("old").model.tuning == only_record("undisturbed").model.tuning
    pd.testing.assert_frame_equal(trials("old"), trials("undisturbed"))


def test_a_trial_that_always_kills_its_worker_is_spent_after_a_few_attempts(monkeypatch):
    losing(monkeypatch, lambda job: "trial 2" in str(job))
    queues = recorded_queues(monkeypatch)
    for _ in range(2):
        opbench.run(**SHORT)
        assert str(queues).count("trial 2") == ATTEMPTS
    tuning = only_record().model.tuning
    assert (tuning.trials, tuning.failed) == (2, 1)


@pytest.mark.parametrize("file", ["mine.py", "slope.txt"])
def test_an_edit_during_the_search_has_it_begin_again(file):
    Path("slope.txt").write_text("0.1")
    sloped = "LeakyReLU(1.0 * float(__import__('pathlib').Path('slope.txt').read_text()))"
    Path("mine.py").write_text(SEARCHED.replace("GELU()", sloped))
    edited = {"mine.py": Path("mine.py").read_text().replace("1.0 *", "7.0 *"), "slope.txt": "0.7"}

    def edit(epoch):
        Path(file).write_text(edited[file])

    opbench.run(**SHORT, on_epoch=edit)
    opbench.run(**{**SHORT, "out": "undisturbed"})
    assert only_record().model.tuning == only_record("undisturbed").model.tuning


def test_the_estimate_counts_the_trials_that_are_left_and_comes_first(monkeypatch, capsys):
    monkeypatch.setattr("opbench.study.console.LONG_SECONDS", 0)
    options = {**SHORT, "models": "mine.py:build,linear"}
    opbench.run(**options, dry_run=True)
    printed = capsys.readouterr().out
    assert "with 2 trials of --tune" in printed and "linear at s=16: to train" in printed
    opbench.run(**options)
    capsys.readouterr()
    opbench.run(**{**options, "tune": 3})
    printed = capsys.readouterr().out
    assert printed.index("with 1 trial of --tune") < printed.index("trial 3")


ABLATIONS = """
data = "waves.npz"
resolutions = [16]
transfer = "none"
epochs = 1
tune = 3
match_parameters = 200

[models.thin]
like = "short"
set = { width = 2 }

[models.short]
like = "ours"
set = { reach = 5 }

[models.ours]
source = "mine.py:build"
"""


def test_a_model_that_is_like_another_takes_its_winner_and_its_size(monkeypatch, capsys):
    Path("paper.toml").write_text(ABLATIONS)
    opbench.run("paper.toml", models="thin", out="out", debug=True)
    assert set(trials().model) == {"ours"}
    with monkeypatch.context() as patch:
        patch.setattr(Machine, "train", None)
        opbench.run(out="out", debug=True)
    alone = only_record()

    opbench.run(out="out", models="ours,short", debug=True)
    ours, short, thin = (records()[name, 16, 0].model for name in ("ours", "short", "thin"))
    assert short.options == {"reach": 5, "width": ours.options["width"]}
    assert thin == alone.model and thin.options == {"reach": 5, "width": 2}
    assert ours.tuning == short.tuning == thin.tuning and ours.recipe == short.recipe == thin.recipe
    assert (ours.like, short.like, thin.like) == (None, "ours", "short")

    opbench.run(out="out", models="ours", set="ours.weight_decay=0.1", debug=True)
    assert {name for (name, *_), one in records().items() if one.outdated} == {"short", "thin"}


def test_a_lost_job_is_submitted_again_and_the_ablation_waits_for_it(monkeypatch):
    submitted = []

    def submit(queue, options, ranks=None):
        for job in queue:
            submitted.append(job.run.model.name)
            job.work("job").write_text(str(len(submitted)))
            if len(submitted) > 1:
                call(job, debug=True)

    monkeypatch.setattr(slurm, "require_slurm", lambda *_: None)
    monkeypatch.setattr(slurm, "queued_jobs", set)
    monkeypatch.setattr(slurm, "submit", submit)
    Path("paper.toml").write_text(
        'data = "waves.npz"\nresolutions = [16]\nepochs = 1\ntune = 1\n'
        '[models]\nthin = { like = "fno", set = { width = 2 } }\nfno = { set = { width = 4 } }'
    )
    for _ in range(4):
        opbench.run("paper.toml", models="thin", slurm=True, out="out")
    assert submitted == ["fno trial 1", "fno trial 1", "thin"]
    assert only_record().model.tuning.failed == 0


def test_tuning_does_not_go_with_validate():
    with pytest.raises(opbench.InputError, match="--validate"):
        opbench.run(**TUNED, validate=True)


def test_a_model_that_skips_the_coarsest_grid_is_tuned_on_the_next(capsys):
    skips = (
        "    if task.grid[0] < 32:\n        raise opbench.Unsupported('too coarse')\n    if reach"
    )
    Path("mine.py").write_text(SEARCHED.replace("    if reach", skips))
    options = {**TUNED, "tune": 2, "epochs": 1}
    opbench.run(**{**options, "resolutions": [16, 32]})
    tuning = records()["mine.py:build", 32, 0].model.tuning
    assert (tuning.trials, tuning.resolution, len(trials())) == (2, 32, 2)
    capsys.readouterr()
    opbench.run(**{**options, "resolutions": [32]}, dry_run=True)
    assert "Plan: 0 of 1" in capsys.readouterr().out


def test_trials_are_sized_by_match_parameters():
    opbench.run(**{**TUNED, "epochs": 1, "tune": 4}, match_parameters=600)
    assert trials().parameters.between(540, 660).all()
    assert "width" not in only_record().model.tuning.choices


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


def test_a_folder_remembers_which_models_were_tuned_and_sized(monkeypatch, capsys):
    quick = {**TUNED, "epochs": 1, "tune": 3}
    opbench.run(**quick, match_parameters=300)
    opbench.run(**{**quick, "tune": None, "models": "plain=mine.py:build"})
    assert "Not tuned, unlike others" in table()
    before = records()
    with monkeypatch.context() as patch:
        patch.setattr(Machine, "train", None)
        opbench.run(out="out")
    assert {cell: record.key for cell, record in records().items()} == {
        cell: record.key for cell, record in before.items()
    }
    opbench.run(out="out", models="new=mine.py:build")
    assert records()["new", 16, 0].model.tuning.trials == 3
    assert trials().groupby("model").size().to_dict() == {"mine.py:build": 3, "new": 3}

    capsys.readouterr()
    opbench.run(out="out", tune=3, dry_run=True)
    printed = capsys.readouterr().out
    assert "new at s=16: done" in printed and "out of date" not in printed


def test_a_model_with_its_own_loss_term_is_still_marked_after_tuning():
    Path("penalised.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Conv1d):\n"
        "    def __init__(self, task):\n"
        "        super().__init__(1, 1, 3, padding=1)\n"
        "    def extra_loss(self):\n"
        "        return 1e-3 * self.weight.square().sum()\n"
    )
    options = {"models": "penalised.py:Net", "tune": 4, "epochs": 3, "learning_rate": 1e-3}
    opbench.run(**{**TUNED, **options})
    assert only_record().model.recipe.learning_rate != 1e-3
    assert "Trained differently" in Path("out/table.tex").read_text()
