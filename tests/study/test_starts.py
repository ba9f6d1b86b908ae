"""Fine-tuning, from a results folder, a file of weights and another problem of a study."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import opbench
from tests.config.studies import recorded_queues
from tests.studies import TINY, error_of, only_record, records, table, waves

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("with_model", "hurried")]

MODEL = """
from torch import nn

def build(task, *, width: int = 8):
    body = nn.Conv1d(width, width, 5, padding="same", padding_mode="circular")
    layers = dict(lift=nn.Conv1d(task.in_channels, width, 1), body=body, tanh=nn.Tanh())
    model = nn.Sequential()
    for name, layer in {**layers, "head": nn.Conv1d(width, task.out_channels, 1)}.items():
        model.add_module(name, layer)
    return model
"""
USUAL = {"resolutions": [16], "test_size": 10, "transfer": "none", "models": "model.py:build"}
STUDY = """
seeds = [0, 1]
resolutions = [16]
test_size = 10
transfer = "none"
epochs = 1

[problems.few]
data = "other.npz"
param = { train_size = [10, 20] }
set = { tuned.start_from = "many" }

[problems.many]
data = "waves.npz"
models = ["scratch"]

[models.scratch]
source = "model.py:build"

[models.tuned]
source = "model.py:build"
"""


@pytest.fixture
def with_model(project):
    Path("model.py").write_text(MODEL)
    np.savez("other.npz", **{name: 3 * values + 1 for name, values in waves(seed=1).items()})


def pretrain(**options):
    opbench.run(**{**USUAL, "data": "waves.npz", "epochs": 2, "out": "pre", **options})


def tune(**options):
    usual = {"data": "other.npz", "epochs": 1, "start_from": "pre", "out": "out"}
    opbench.run(**{**USUAL, **usual, **options})


def test_no_epochs_give_the_old_model_with_its_options_its_scaling_and_its_seed():
    pretrain(seeds=[0, 1], set={"model.width": 5})
    tune(epochs=0, seeds=[0, 1])
    inputs, targets = (
        torch.tensor(one[-10:, None, ::2]).float() for one in np.load("other.npz").values()
    )
    for (_, _, seed), record in records().items():
        predicted = opbench.load("pre", seed=seed)(inputs).detach()
        error = ((predicted - targets).norm(dim=-1) / targets.norm(dim=-1)).mean()
        assert record.mean() == pytest.approx(float(error), rel=1e-5)
        assert (record.pretraining.scaling, record.pretraining.leaks_checked) == (
            "pretrained",
            True,
        )
    assert "waves" in table() and "retrained" in table()
    with pytest.raises(opbench.InputError, match="seeds pair with seeds"):
        tune(epochs=0, seeds=[2])
    with pytest.raises(opbench.InputError, match="trained on scaled data"):
        tune(epochs=0, normalise=False, out="raw")

    tune(epochs=0, rescale=True, out="rescaled")
    scale = opbench.load("rescaled").input_scale
    assert float(scale.mean) == pytest.approx(
        np.load("other.npz")["input"][:50, ::2].mean(), rel=1e-4
    )
    assert only_record("rescaled").pretraining.scaling == "own"


def test_other_weights_train_it_again_and_missing_ones_do_not(monkeypatch):
    pretrain()
    tune(freeze=["lift", "body.w*"])
    before, after = (opbench.unwrap(opbench.load(one)).state_dict() for one in ("pre", "out"))
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"body.bias", "head.weight", "head.bias"}
    assert only_record().frozen == 16 + 8 * 8 * 5 and not only_record().untrained

    first = only_record().pretraining.checksum
    pretrain(set={"model.learning_rate": 0.01})
    queues = recorded_queues(monkeypatch)
    opbench.run(out="out")
    assert len(queues) == 1 and only_record().pretraining.checksum != first

    shutil.rmtree("pre")
    opbench.run(out="out")
    assert len(queues) == 1 and not only_record().outdated
    assert all(weights.requires_grad for weights in opbench.load("out").parameters())


def test_layers_of_other_shapes_start_afresh_and_trained_samples_are_refused(capsys):
    pretrain()
    other = dict(np.load("other.npz"))
    np.savez("two.npz", input=other["input"], output=other["output"], more=other["output"] ** 2)
    tune(data="two.npz", input_key="input", output_key=["output", "more"])
    assert only_record().pretraining.fresh == ("head.weight", "head.bias")
    assert "starts afresh in head.weight, head.bias" in capsys.readouterr().out

    seen = {name: values[::-1] for name, values in waves().items()}
    np.savez("seen.npz", **seen, wet=np.arange(32) > 3, more=seen["output"] ** 2)
    for outputs, mask in (["output"], None), (["more", "output"], None), (["output"], "wet"):
        with pytest.raises(
            opbench.InputError, match=r"10 of the 10 samples .* in .*pre was trained"
        ):
            tune(data="seen.npz", input_key="input", output_key=outputs, mask_key=mask, out="leaky")


def test_a_mask_is_never_scaled_as_the_field_that_had_its_place():
    np.savez("two.npz", **waves(), other=10 + waves(seed=2)["input"])
    pretrain(data="two.npz", input_key=["input", "other"], output_key="output", epochs=1)
    np.savez("wet.npz", **waves(seed=1), wet=np.arange(32) > 3)
    tune(data="wet.npz", mask_key="wet", epochs=0)
    scale = opbench.load("out").input_scale
    assert (scale.mean[1], scale.deviation[1]) == (0, 1)
    assert only_record().pretraining.scaling == "own"


def test_a_lead_time_keeps_its_meaning_on_longer_trajectories():
    start = waves()["input"]
    np.savez(
        "flow.npz", u=np.stack([np.roll(start, step, 1) for step in range(9)], 1), t=np.arange(9)
    )
    rollout = {"data": "flow.npz", "horizon": 3}
    pretrain(**rollout, times=[0, 3], lead_time=True)
    tune(**rollout, epochs=0)
    for test in ("test", "in steps"):
        assert only_record().mean(test=test) == pytest.approx(only_record("pre").mean(test=test))


def test_a_model_from_scratch_is_not_frozen_and_an_own_freeze_is_reused(monkeypatch):
    pretrain()
    models = dict.fromkeys(["tuned", "scratch", "own"], "model.py:build")
    settings = {"scratch.start_from": "none", "own.freeze": "lift,head"}
    tune(models=models, freeze="body", set=settings)
    frozen = {name: record.frozen for (name, _, _), record in records().items()}
    assert frozen == {"tuned": 328, "scratch": 0, "own": 25}

    queues = recorded_queues(monkeypatch)
    shutil.rmtree("pre")
    opbench.run(out="out")
    assert not queues and records()["own", 16, 0].pretraining.leaks_checked
    opbench.run(out="out", test="old.data=waves.npz")
    assert not records()["own", 16, 0].pretraining.leaks_checked


def test_a_file_of_weights_is_read_without_pickle_and_is_not_scaled():
    scope = {}
    exec(MODEL, scope)
    model = scope["build"](opbench.Task((16,)))
    weights = {f"module.{name}": value for name, value in model.state_dict().items()}
    torch.save({"model": weights, "epoch": 3}, "checkpoint.pt")
    tune(data="waves.npz", start_from=Path("checkpoint.pt"), epochs=0)
    assert only_record().mean() == pytest.approx(error_of(model), rel=1e-5)
    assert only_record().pretraining.scaling == "none"

    torch.save({"model": weights, "args": argparse.Namespace()}, "pickled.pt")
    torch.save({"model": weights, "ema": weights}, "twice.pt")
    safetensors.torch.save_file({"head.bias": torch.zeros(1)}, "few.safetensors")
    for options, message in [
        ({"start_from": "pickled.pt"}, "could run code"),
        ({"start_from": "twice.pt"}, "fits twice"),
        ({"start_from": "few.safetensors"}, "match only 1 of its 353 parameters"),
        ({"start_from": "twice.pt#ema", "freeze": "tail"}, "start with lift, body, head"),
    ]:
        with pytest.raises(opbench.InputError, match=message):
            tune(**options, out="refused")
    assert not Path("refused").exists()


def test_a_study_trains_the_problem_that_another_starts_from_first(monkeypatch):
    Path("paper.toml").write_text(STUDY)
    queues = recorded_queues(monkeypatch)
    assert len(opbench.run("paper.toml", dry_run=True)) == 10 and not queues
    opbench.run("paper.toml", out="out")
    assert [len(queue) for queue in queues] == [2, 8]
    sources = {seed: one.weights.checksum for (_, _, seed), one in records("out/many").items()}
    for (name, _, seed), record in records("out/few/train_size-10").items():
        assert (record.pretraining and record.pretraining.checksum) == (
            sources[seed] if name == "tuned" else None
        )
    assert Path("out/few/gains.csv").exists()
    assert table() == table("out/few")
    opbench.run(out="out")
    assert len(queues) == 2


def test_a_study_that_is_one_series_shows_that_series_and_can_gain_a_problem():
    pretrain(seeds=[0, 1], models="tuned=model.py:build")
    many = STUDY[STUDY.index("[problems.many]") : STUDY.index("[models.scratch]")]
    study = STUDY.replace('"many"', '"pre"').replace("[0, 1]", "[0]")
    Path("paper.toml").write_text(study.replace(many, ""))
    opbench.run("paper.toml", out="out")
    assert table() == table("out/few") and "train_size" in table()
    Path("paper.toml").write_text(study)
    opbench.run("paper.toml", out="out")
    assert records("out/many") and "train_size" not in table()


def test_the_table_tells_the_pretraining_from_the_same_suite_under_other_options():
    usual = {"suite": "burgers", "resolutions": [32], "test_size": 4, "transfer": "none"}
    usual |= {"models": "model.py:build", "timing": False}
    opbench.run(**usual, train_size=20, epochs=2, out="pre")
    thin = {"suite.viscosity": 0.05}
    opbench.run(**usual, train_size=8, epochs=1, set=thin, start_from="pre", out="out")
    assert "equation with viscosity=0.1, for 2 epochs on 20 samples." in table()
    assert "equation with viscosity=0.1." in Path("out/table.tex").read_text()


def test_a_problem_cannot_start_from_itself():
    with pytest.raises(opbench.InputError, match="its own results"):
        opbench.run(**TINY, models="model.py:build", start_from="out")
