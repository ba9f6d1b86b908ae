"""Users' suites, losses and optimisers, and following a run as it trains."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import opbench
from opbench.config.options import parse_config
from opbench.study.export import export_suite
from opbench.study.problem import suite_of
from tests.studies import NET, TINY, edit, only_record, records, table, weights

pytestmark = pytest.mark.usefixtures("project", "hurried")

HEAT = """
import os
import numpy as np
import opbench

TIME = 1.0

def unused():
    return 1

@opbench.suite(resolutions=(16, 32), periodic=True)
def heat(rng, points, *, diffusivity: float = 0.01):
    k = np.arange(points // 2 + 1)
    spectrum = (rng.standard_normal(len(k)) + 1j * rng.standard_normal(len(k))) * (k < 6)
    decay = np.exp(-diffusivity * k**2 * TIME * float(os.environ.get("SPEED", 1)))
    initial, final = np.fft.irfft(spectrum), np.fft.irfft(spectrum * decay)
    return initial, final
"""
OWN = {"suite": "heat.py:heat", "train_size": 60, "test_size": 5, "models": "linear", "out": "out"}


def test_a_users_suite_is_cached_strided_and_split():
    Path("heat.py").write_text(HEAT)
    frame = opbench.run(**OWN, set="suite.diffusivity=0.1")
    assert (list(frame.resolution), frame.test_rel_l2.max() < 1e-4) == ([16, 32], True)
    assert "diffusivity 0.1 instead of 0.01" in table()
    inputs, targets = opbench.test_rows("out", 32)
    factors = (torch.fft.rfft(targets) / torch.fft.rfft(inputs))[..., 1:6].real
    torch.testing.assert_close(
        factors, torch.exp(-0.1 * torch.arange(1, 6) ** 2).expand(5, 1, 5), atol=1e-4, rtol=0
    )
    assert torch.equal(opbench.test_rows("out", 16)[0], inputs[..., ::2])
    opbench.run(**{**OWN, "train_size": 7, "out": "few"}, set="suite.diffusivity=0.1")
    assert torch.equal(opbench.test_rows("few", 32)[0], inputs)


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("return 1", "return 2  # not the suite's", True),
        ("(16, 32)", "(8, 32) ", True),
        ("TIME = 1.0", "TIME = 2.0", False),
        ("return initial, final", "return initial, final * (1 + (rng.random() < 1e-3))", False),
        ("SPEED", "SPEED", False),
    ],
)
def test_its_data_changes_exactly_when_what_it_needs_does(monkeypatch, old, new, same):
    Path("heat.py").write_text(HEAT)
    opbench.run(**OWN, resolutions=32, transfer="none")
    edit("heat.py", old, new)
    monkeypatch.setenv("SPEED", "2" if old == "SPEED" else "1")
    if same:
        opbench.run(**OWN, resolutions=32, dry_run=True)
    else:
        with pytest.raises(opbench.InputError, match="another protocol"):
            opbench.run(**OWN, dry_run=True)


def test_an_object_with_channels_on_a_rectangle_and_a_global_generator():
    @opbench.suite(resolutions=(9,), periodic=False, title="Two fields")
    def fields(rng, points):
        a = np.random.rand(points, 5)
        return a, np.stack([1e-20 * a, 1e5 * np.random.rand(points, 5)])

    opbench.run(fields, models="linear", train_size=120, test_size=5, out="out")
    record = only_record()
    assert (record.protocol.data.grid, record.protocol.recipe.weigh_channels) == ((9, 5), True)
    small, large = record.scores.channel_rel_l2
    assert large > 0.3 > small


WAVE = """
import numpy as np
import opbench

@opbench.suite(resolutions=(16, 32), periodic=True, history=2)
def wave(rng, points, *, time_step: float = 0.25):
    x = 2 * np.pi * (np.arange(points) / points + rng.random())
    frames = np.sin(x - time_step * np.arange(7)[:, None])
    return frames
"""
WAVES = {"train_size": 12, "test_size": 3, "resolutions": 32, "transfer": "none", "debug": True}


@pytest.mark.parametrize(
    ("returned", "channels"),
    [("frames", (0, 1)), ("np.cos(x), np.stack([frames, 9 * frames], 1)", (1, 2))],
)
def test_a_suite_of_trajectories_rolls_out_and_so_does_its_export(returned, channels):
    Path("wave.py").write_text(WAVE.replace("return frames", f"return {returned}"))
    options = {**WAVES, "models": "persistence"}
    [error] = opbench.run(
        "wave.py:wave", **options, set="suite.time_step=0.5", out="out"
    ).test_rel_l2
    assert error == pytest.approx(np.sqrt(np.mean(2 - 2 * np.cos(0.5 * np.arange(1, 6)))))
    data = only_record().protocol.data
    assert (data.in_channels, data.out_channels, data.time_step) == (*channels, 0.5)
    suite = suite_of(parse_config({"suite": "wave.py:wave", "set": "suite.time_step=0.5"}))
    export_suite(suite, Path("rows.npz"), train_size=12, test_size=3)
    opbench.run(data="rows.npz", history=2, **options, out="file")
    assert all(map(torch.equal, opbench.test_rows("out"), opbench.test_rows("file")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", history=2", "", "give @opbench.suite a history"),
        ("history=2", "history=0", "history of 1 or more"),
        ("history=2", "history=7", "history of 7, and returned 7"),
        ("history=2", "horizon=7", "need 8, and the scored trajectories have 7"),
        ("return frames", "return frames.T", r"returned \(32, 7\)"),
        ("return frames", "return x[1:], frames", r"returned \(31,\) and \(7, 32\)"),
    ],
)
def test_a_fault_in_a_suite_of_trajectories_is_named(old, new, message):
    Path("wave.py").write_text(WAVE.replace(old, new))
    with pytest.raises(opbench.InputError, match=message):
        opbench.run("wave.py:wave", **WAVES)


def test_an_entry_point_names_a_suite(monkeypatch):
    Path("site/heats-1.dist-info").mkdir(parents=True)
    Path("site/heats-1.dist-info/METADATA").write_text("Name: heats\nVersion: 1\n")
    Path("site/heats-1.dist-info/entry_points.txt").write_text(
        "[opbench.suites]\nwarm = heats:heat\n"
    )
    Path("site/heats.py").write_text(HEAT)
    monkeypatch.syspath_prepend("site")
    assert set(opbench.run(**{**OWN, "suite": "warm"}).suite) == {"warm"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@opbench.suite(resolutions=(16, 32), periodic=True)", "", "needs @opbench.suite"),
        ("(16, 32)", "(12, 32)", "resolution 12"),
        ("    k = np", "    rng = np.random.default_rng(0)\n    k = np", "one row from every seed"),
        ("    k = np", "    rng = np.random.default_rng()\n    k = np", "two rows from one seed"),
        ("initial, final\n", "initial, final[1:]\n", r"shapes \(32,\) and \(31,\)"),
        ("initial, final\n", "initial, final / (rng.random() < 0.9)\n", "not finite"),
        ("initial, final\n", "initial, 1 / 0\n", "raised ZeroDivisionError"),
        ("initial, final\n", "os.abort()\n", "signal 6"),
    ],
)
def test_a_fault_in_a_suite_is_named(old, new, message):
    Path("heat.py").write_text(HEAT.replace(old, new))
    with pytest.raises(opbench.InputError, match=message):
        opbench.run(**OWN)
    assert not Path("out/records").exists()


PARTS = """
import os, torch
POWER = 1
def loss(predictions, targets):
    return (predictions - targets).abs().pow(POWER).mean((1, 2))
def optimiser(parameters, lr):
    return torch.optim.SGD(parameters, lr * float(os.environ.get("BOOST", 1)), momentum=0.9)
def other():
    return 1
"""


def test_a_users_loss_and_optimiser_are_part_of_every_rows_identity(trained, monkeypatch):
    Path("parts").mkdir()
    Path("parts/own.py").write_text(PARTS)
    own = {
        "loss": "parts/own.py:loss",
        "optimiser": "parts/own.py:optimiser",
        "set": "deeponet.width=4",
    }
    assert trained("deeponet", **own)
    assert "does not take the recipe's weight decay" in table()
    edit("parts/own.py", "return 1", "return 2")
    assert not trained("deeponet", **own)
    assert opbench.retime("out").status[0] == "ok"
    edit("parts/own.py", "POWER = 1", "POWER = 2")
    trained("linear", **{**own, "set": None})
    assert records()["deeponet", 16, 0].outdated == "own.py changed"
    assert trained("deeponet", **own)
    monkeypatch.setenv("BOOST", "2")
    assert trained("deeponet", **own)
    assert len(opbench.run(out="out", dry_run=True)) == 2
    Path("parts/own.py").unlink()
    assert not opbench.load("out", "deeponet").training


def test_objects_serve_too_for_all_rows_or_for_one():
    models = "a=net.py:build,b=net.py:build,c=net.py:build"
    own = {"b.loss": torch.nn.MSELoss(), "c.loss": "mse", "a.optimiser": "torch.optim:RMSprop"}
    frame = opbench.run(**TINY, models=models, optimiser=torch.optim.SGD, set=own)
    errors = frame.set_index("model").test_rel_l2
    assert errors["b"] == pytest.approx(errors["c"], rel=1e-5) != errors["a"]
    assert "Optimiser torch.optim:RMSprop" in table()


def test_a_run_can_be_followed():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    seen = []
    opbench.run(
        **{**TINY, "epochs": 7}, models="net.py:build", tensorboard=True, on_epoch=seen.append
    )
    record, (path,) = only_record(), Path("out/curves").iterdir()
    assert (
        [each["train_loss"] for each in seen]
        == record.train_curve
        == list(pd.read_csv(path).train_loss)
    )
    assert (seen[-1]["epoch"], seen[-1]["model"]) == (7, "net.py:build")
    assert seen[-1]["test_error"] == pytest.approx(record.scores.mean(), rel=1e-5)
    events = EventAccumulator(f"out/tensorboard/{path.stem}").Reload().Scalars("train_loss")
    assert [each.value for each in events] == pytest.approx(record.train_curve)


def test_stop_after_ends_at_a_checkpoint_and_the_same_command_goes_on(capsys, monkeypatch):
    options = {**TINY, "models": "net.py:build", "seeds": "0,1"}
    # The clock jumps in the second epoch of the first run.
    jump = "lambda self: self.calls == 5 and setattr(time, 'time', lambda: 1e18)"
    late = f"if os.environ.get('LATE'): Net.misbehave = {jump}"
    Path("net.py").write_text(NET + late)
    opbench.run(**{**options, "out": "straight"})
    monkeypatch.setenv("LATE", "1")
    with monkeypatch.context() as patch:
        opbench.run(
            **options, stop_after=600, on_epoch=lambda _: patch.setattr(time, "time", lambda: 1e18)
        )
    assert "with 2 runs to go" in capsys.readouterr().out
    assert (records(), len(list(Path("out/work").glob("*.checkpoint")))) == ({}, 1)
    monkeypatch.delenv("LATE")
    opbench.run(**options, stop_after=600)
    for cell, straight in records("straight").items():
        assert weights(records()[cell]) == weights(straight, "straight")
    assert [each.resumed_from_epoch for each in records().values()] == [1, 0]
    assert list(pd.read_csv(sorted(Path("out/curves").iterdir())[0]).epoch) == [1, 2, 3]


PACED = """
from opbench.training.engine import pacing
pacing.FEWEST_STEPS = pacing.FEWEST_STEPS_FOR_ALL = pacing.FEWEST_BYTES = 0
pacing._Trials.fastest = lambda *_: pacing.StepPlan(20, convolutions="1×1 convolutions as products")
def agree(found, usual, floor):
    with open("checked", "a") as file:
        print(float(usual[0].norm()), file=file)
    return True
pacing.agree = agree
"""


def test_a_resumed_run_checks_its_pace_on_the_weights_that_it_first_did(monkeypatch):
    options = {**TINY, "models": "net.py:build", "stop_after": 600}
    jump = "lambda self: self.calls == 15 and setattr(time, 'time', lambda: 1e18)"
    late = f"if os.environ.get('LATE'): Net.misbehave = {jump}"
    Path("net.py").write_text(NET + PACED + late, encoding="utf-8")
    options["epochs"] = 10
    with monkeypatch.context() as patch:
        patch.setenv("LATE", "1")
        opbench.run(**options, on_epoch=lambda _: patch.setattr(time, "time", lambda: 1e18))
    first = Path("checked").read_text()
    opbench.run(**options)
    (record,) = records().values()
    assert record.resumed_from_epoch and "1×1" in record.environment["pace"]
    assert Path("checked").read_text() == 2 * first
