"""Finished runs are scored on new metrics and test sets from their weights."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import opbench
from opbench.data.noise import NoisyDataset
from opbench.study import slurm
from opbench.study.local import Machine
from opbench.study.runner import open_study
from tests.store.migrations.released import copy_released
from tests.studies import TINY, edit, only_record, records, waves

pytestmark = pytest.mark.usefixtures("project", "hurried")

METRICS = """
import os

def gap(predictions, targets):
    return 2 * (predictions - targets).abs().flatten(1).mean(1)

def crash(predictions, targets):
    # The plan's made-up predictions have the targets' signs, and a model's do not.
    if (predictions * targets < 0).any():
        os.abort()
    return gap(predictions, targets)
"""
SAMPLER = """
import torch

class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        return super().forward(inputs) + 3 * torch.randn_like(inputs)
"""
QUICK = {**TINY, "epochs": 1, "transfer": "none"}


@pytest.fixture
def rescored(monkeypatch):
    """Scores a folder, and returns the metrics that were scored on each test set."""
    log, score = {}, Machine.score

    def logged(machine, jobs, *arguments):
        for wanted in (lack.wanted for job in jobs for lack in job.lacks):
            log[wanted.test.name] = {metric.name for metric in wanted.metrics}
        return score(machine, jobs, *arguments)

    def run(out="out", **options):
        log.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Machine, "score", logged)
            patch.setattr(Machine, "train", lambda *_: pytest.fail("it trained"))
            opbench.run(out=out, **options)
        return dict(log)

    Path("mine.py").write_text(METRICS)
    return run


@torch.no_grad()
def error_on(inputs, targets, model):
    inputs, targets = (torch.as_tensor(side).float() for side in (inputs, targets))
    return float(((model(inputs) - targets).norm(dim=-1) / targets.norm(dim=-1)).mean())


def test_only_what_is_new_or_edited_is_scored_and_it_equals_a_plain_loop(rescored):
    np.savez("other.npz", **waves(7, seed=1))
    opbench.run(models="net.py:build", **QUICK)
    usual, model = only_record().scores["test"], opbench.load("out")
    asked = {"metric": "mine.py:gap", "test": ["other.data=other.npz", "noisy.noise=0.3"]}
    assert rescored(**asked).keys() == {"test", "other", "noisy"}
    record = only_record()
    assert record.scores["test"].items() > usual.items()
    inputs, targets = opbench.test_rows("out")
    gap = 2 * (model(inputs).detach() - targets).abs().mean()
    assert record.score("gap") == pytest.approx(float(gap), 1e-5)
    other = (side[:, None, ::2] for side in waves(7, seed=1).values())
    assert record.score(test="other") == pytest.approx(error_on(*other, model), 1e-5)
    (problem,) = open_study({"out": "out"})[1].values()
    noisy = NoisyDataset(problem.dataset, 0.3).read("test", 16)
    assert record.score(test="noisy") == pytest.approx(error_on(*noisy, model), 1e-5)

    assert rescored(**asked) == {}
    edit("mine.py", "2 *", "4 *")
    assert rescored(**asked) == dict.fromkeys(("test", "other", "noisy"), {"gap"})  # noqa: RUF024
    assert only_record().score("gap") == pytest.approx(2 * record.score("gap"))
    np.savez("other.npz", **waves(5, seed=2))
    assert rescored(**asked).keys() == {"other"}
    assert len(only_record().scores["other"]["gap"]) == 5


def test_scoring_later_gives_what_scoring_at_once_gives(rescored):
    asked = {"metric": "mse,mine.py:gap", "test": "noisy.noise=0.1,0.2"}
    opbench.run(models="net.py:build", **{**QUICK, "out": "straight"}, **asked)
    opbench.run(models="net.py:build", **QUICK)
    rescored(**asked)
    assert only_record().scores == only_record("straight").scores
    assert only_record().test_sets == only_record("straight").test_sets
    assert rescored(test="noisy.noise=0.1,0.3").keys() == {"noisy[noise=0.3]"}
    assert list(only_record().scores) == ["test", "noisy[noise=0.1]", "noisy[noise=0.3]"]


def test_without_weights_stale_scores_go_and_the_others_stay(rescored):
    opbench.run(models="linear", metric="rel_l2,mine.py:gap", **QUICK)
    before = only_record()
    shutil.move("out/weights", "kept")
    edit("mine.py", "2 *", "4 *")
    rescored(test="noisy.noise=0.1")
    record = only_record()
    assert record.test_sets["noisy"].failure.kind == "no_weights"
    assert np.isnan(record.score("gap")) and "gap" not in record.scores["test"]
    assert "weights are missing" in Path("out/table-metrics.md").read_text("utf-8")
    rescored(ensemble=2)
    assert np.isnan(only_record().score())
    rescored(ensemble=1)
    assert only_record().score() == pytest.approx(before.score(), 1e-12)
    shutil.move("kept", "out/weights")
    assert rescored(ensemble=1).keys() == {"test", "noisy"}
    assert only_record().score("gap") == pytest.approx(2 * before.score("gap"))


def test_a_metric_that_crashes_costs_its_own_cells_and_no_run(rescored):
    opbench.run(models="net.py:build", metric="mine.py:crash,mine.py:gap,mse", **QUICK)
    record = only_record()
    assert record.status == "ok" and record.score("gap") > 0 and record.score("mse") > 0
    assert record.test_sets["test"].metrics["crash"].failure.kind == "died"


def test_an_edited_model_is_neither_trained_nor_scored_by_a_command_that_only_scores(rescored):
    opbench.run(models="net.py:build", **QUICK)
    edit("net.py", "torch.tanh", "torch.relu")
    assert rescored(metric="mse") == {}
    assert only_record().test_sets["test"].metrics["mse"].failure.kind == "outdated"


def test_an_ensemble_of_draws_replaces_single_draws_and_gives_way_to_them(rescored):
    Path("sampler.py").write_text(SAMPLER)
    opbench.run(models="sampler.py:Net", **QUICK)
    single = only_record().score()
    rescored(ensemble=64, metric="rel_l2,crps")
    record = only_record()
    assert record.test_sets["test"].ensemble == 64 and record.score("crps") > 0
    assert record.score() < single / 2
    rescored(ensemble=1)
    assert only_record().score() == single and np.isnan(only_record().score("crps"))


def test_seeds_are_scored_together_once_and_again_when_one_is_added(rescored):
    def error_of_their_mean(seeds):
        models = [opbench.load("out", seed=seed) for seed in seeds]

        def mean(inputs):
            return sum(model(inputs) for model in models) / len(models)

        return error_on(*opbench.test_rows("out"), mean)

    study = {**QUICK, "models": "fno", "set": "fno.width=2", "debug": True}
    opbench.run(seeds="1,2", **study)
    assert rescored(ensemble="seeds", debug=True).keys() == {"ensemble"}
    found = records()["fno", 16, 1].score(test="ensemble")
    assert found == pytest.approx(error_of_their_mean([1, 2]), 1e-5)
    opbench.run(seeds=0, **study)
    (record,) = (one for one in records().values() if "ensemble" in one.test_sets)
    assert record.test_sets["ensemble"].ensemble == 3
    assert record.score(test="ensemble") == pytest.approx(error_of_their_mean([0, 1, 2]), 1e-5)


@pytest.mark.parametrize(("release", "folder"), [("format1", "out"), ("format2", "rollout")])
def test_the_folders_of_earlier_releases_are_scored(rescored, release, folder):
    copy_released(release)
    before = {cell: record.mean() for cell, record in records(folder).items() if record.scores}
    rescored(folder, metric="rel_l2,mse", test="noisy.noise=0")
    for cell, error in before.items():
        record = records(folder)[cell]
        assert record.score("mse") > 0 and (not record.rollout or record.rollout.as_published)
        assert [record.score(), record.score(test="noisy")] == pytest.approx([error] * 2, 1e-4)


def test_on_a_cluster_a_job_is_submitted_once_and_a_lost_one_costs_its_cells(rescored, monkeypatch):
    def submit(jobs, options, ranks=None):
        for job in jobs:
            job.directory.mkdir(parents=True)
            job.work("job").write_text(str(job))
            queue[str(job)] = job

    queue = {}
    monkeypatch.setattr(slurm, "require_slurm", lambda *_: None)
    monkeypatch.setattr(slurm, "queued_jobs", lambda: set(queue))
    monkeypatch.setattr(slurm, "submit", submit)
    opbench.run(models="linear,fno", set="fno.width=2", metric="mine.py:gap", **QUICK)
    before = records()["linear", 16, 0].score("gap")
    edit("mine.py", "2 *", "4 *")
    for _ in range(2):
        assert rescored(metric="mine.py:gap", slurm=True) == {} and len(queue) == 2
        assert pd.read_csv("out/scores.csv").query("metric == 'gap'").value.isna().all()
    Machine.of(["cpu"]).attempt(queue.pop("linear s=16"))
    del queue["fno s=16"]
    rescored(metric="mine.py:gap", slurm=True)
    assert not queue and not list(Path("out/work/scoring").iterdir())
    assert records()["linear", 16, 0].score("gap") == pytest.approx(2 * before)
    assert records()["fno", 16, 0].test_sets["test"].metrics["gap"].failure.kind == "died"
