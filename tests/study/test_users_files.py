"""A user's file gives the right number under the defaults, whatever its units, shape and size."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import opbench
from opbench.core.host import free_memory
from opbench.data import holding
from opbench.report import write_report
from tests.studies import (
    CHECKPOINT_EVERY_STEP,
    OPBENCH,
    TINY,
    only_record,
    records,
    table,
    waves,
    weights,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project", "hurried")]


SMALL_FNO = {"fno.width": 8, "fno.modes": 4, "fno.head_width": 8, "fno.learning_rate": 0.02}


def run_on(arrays, out="out", **options):
    np.savez(f"{out}.npz", **arrays)
    return opbench.run(data=f"{out}.npz", out=out, transfer="none", **options)


def test_the_units_of_a_file_never_matter():
    pairs, errors = waves(), []
    for number, scales in enumerate([(1, 1), (1e-6, 1e-6), (1, 1e5), (1e19, 1e19), (1e9, 1e-22)]):
        arrays = {key: scale * pairs[key] for key, scale in zip(pairs, scales, strict=True)}
        run_on(arrays, f"out{number}", models="fno,linear", set=SMALL_FNO, epochs=15)
        found = records(f"out{number}")
        errors.append(
            [record.mean() for record in found.values()] + found["fno", 32, 0].train_curve[:1]
        )
    assert errors[0][0] < 0.3
    np.testing.assert_allclose(errors, [errors[0]] * 5, rtol=0.02)
    inputs = torch.tensor(arrays["input"][-12:, None]).float()
    with torch.no_grad():
        misses = opbench.load("out4", "fno")(inputs)[:, 0].double().numpy() - arrays["output"][-12:]
    by_sample = np.linalg.norm(misses, axis=1) / np.linalg.norm(arrays["output"][-12:], axis=1)
    assert by_sample.mean() == pytest.approx(errors[-1][0], rel=1e-4)


def test_each_output_channel_counts_alike():
    pairs = waves()
    easy, noise = 1e5 * pairs["input"], np.random.default_rng(0).standard_normal((60, 32))
    arrays = {"input": pairs["input"], "output": np.stack([easy, noise], 1)}
    frame = run_on(arrays, models="linear")
    large, small = json.loads(frame.channel_rel_l2[0])
    assert (large < 1e-4, small) == (True, pytest.approx(1, abs=0.05))
    assert frame.test_rel_l2[0] == pytest.approx(0.5**0.5, abs=0.15)
    assert "each output channel is divided" in table()
    assert run_on(arrays, "plain", models="linear", weigh_channels=False).test_rel_l2[0] < 1e-3

    # The loss too: the scale of one channel changes nothing in the training of another.
    for out, scale in {"one": 1, "many": 1e5}.items():
        outputs = np.stack([-scale * pairs["input"], pairs["output"], 0 * noise], 1)
        run_on({**arrays, "output": outputs}, out, models="fno", set=SMALL_FNO, epochs=15)
    one, many = (only_record(out).diagnostics.channel_rel_l2 for out in ("one", "many"))
    assert (many[:2], many[2]) == (pytest.approx(one[:2], rel=0.02), None)
    assert many[1] < 0.4


def test_an_antiderivative_is_not_taken_as_periodic():
    x, k = np.linspace(0, 1, 64), np.arange(1, 9)[:, None]
    sizes = np.random.default_rng(0).standard_normal((100, 8))
    arrays = {"a": sizes @ np.cos(k * x * 3), "u": sizes @ (np.sin(k * x * 3) / (3 * k))}
    assert run_on(arrays, models="linear", resolutions=64).test_rel_l2[0] < 1e-4
    assert "taken as not periodic" in table()


def test_repeated_samples_are_counted_in_the_caption_and_not_scored():
    a, u = np.random.default_rng(0).standard_normal((2, 40, 64))
    a[-5:], u[-5:] = a[:5], u[:5]
    frame = run_on({"a": a, "u": u}, models="linear", periodic=False, resolutions=64)
    assert (frame.test_size[0], frame.test_rel_l2[0] > 0.9) == (3, True)
    assert "on 3 test samples, without 5 more that repeat a training sample" in table()


def test_the_recorded_command_replays_keys_axes_and_shuffle():
    pairs = waves()
    arrays = {
        "a,b": pairs["input"],
        "nu": np.arange(60.0),
        "f": pairs["output"],
        "u": pairs["output"] ** 2,
    }
    run_on(
        arrays, models="linear", input_key=["a,b", "nu,f"], output_key="u", axes="nx,n", shuffle=3
    )
    _, *words = only_record().command
    subprocess.run([OPBENCH, *words, "--out", "again"], check=True, capture_output=True)
    assert only_record("again").scores == only_record().scores
    assert only_record().protocol.data.in_channels == 3


@pytest.mark.parametrize("grid", [(16, 32), (8, 8, 8), (16, 18, 20)])
def test_models_train_on_rectangles_and_in_three_dimensions(grid):
    places = np.meshgrid(*(np.arange(size) / size for size in grid), indexing="ij")
    phases = np.random.default_rng(0).random((len(grid), 25, *[1] * len(grid)))
    a = sum(np.sin(2 * np.pi * (x + phase)) for x, phase in zip(places, phases, strict=True))
    sizes = SMALL_FNO | {"unet.width": 4, "unet.max_width": 4, "unet.learning_rate": 0.005}
    frame = run_on(
        {"a": a, "u": np.roll(a, 1, -1)}, models="fno,unet,linear,lno", set=sizes, epochs=25
    )
    found = frame.set_index("model")
    assert found.status.to_dict() == {"fno": "ok", "unet": "ok", "linear": "ok", "lno": "skipped"}
    assert found.test_rel_l2["linear"] < 1e-4
    for name in ("fno", "unet"):
        curve = records()[name, grid[0], 0].train_curve
        assert curve[-1] < 0.8 * curve[0]
    write_report(Path("out"))
    assert all(Path(f"out/figures/{name}.pdf").exists() for name in ("predictions", "sample"))


def test_a_finer_test_file_is_also_scored_on_its_own_grid():
    np.savez("fine.npz", **waves(10, size=64, seed=1))
    opbench.run(data="waves.npz", test_data="fine.npz", models="linear", out="out")
    record = only_record()
    assert record.mean(test="s=64") == pytest.approx(record.mean(), rel=1e-3)


@pytest.mark.parametrize(
    "problem",
    [
        {**TINY, "shuffle": 1, "normalise": True},
        {"suite": "kdv", "resolutions": 16, "train_size": 70, "validate": True, "epochs": 3},
    ],
    ids=["file", "suite"],
)
def test_streamed_samples_give_the_same_result_bit_for_bit(monkeypatch, capsys, problem):
    options = {**problem, "models": "net.py:build,linear,deeponet", "debug": True, "transfer": 32}
    opbench.run(**{**options, "out": "held"})
    assert "stream" not in capsys.readouterr().out
    monkeypatch.setattr(holding, "BLOCK_VALUES", 1)
    monkeypatch.setattr(holding, "HELD_SHARE", 0)
    opbench.run(**{**options, "out": "streamed"})
    assert "each run will stream them" in capsys.readouterr().out
    for cell, held in records("held").items():
        streamed = records("streamed")[cell]
        assert (streamed.status, streamed.scores, streamed.train_curve) == (
            "ok",
            held.scores,
            held.train_curve,
        )
        assert weights(streamed, "streamed") == weights(held, "held")
    assert not [path for path in holding.cache_folder().iterdir() if path.is_file()]


def test_samples_larger_than_ulimits_cap_train():
    # torch's own share depends on its build.
    code = "import psutil, torch._dynamo; print(psutil.Process().memory_info().data)"
    samples, points, room = 2000, 2**16, 650 * 2**20
    cap = int(subprocess.check_output([sys.executable, "-c", code])) + room
    with h5py.File("large.h5", "w") as file:
        for key in "au":
            file.create_dataset(key, (samples, points), "f4", fillvalue=1, chunks=(1, 1024))
            file[key][:, 0] = np.random.default_rng(0).random(samples)
    Path("gain.py").write_text("import torch\ndef build(task): return torch.nn.PReLU()")
    words = ["--data", "large.h5", "--models", "gain.py:build", "--epochs", "1", "--test-size", "4"]
    finished = subprocess.run(
        [
            OPBENCH,
            "run",
            *words,
            "--resolutions",
            str(points),
            "--transfer",
            "none",
            "--periodic",
            "--out",
            "out",
        ],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
    )
    assert (finished.returncode, 8 * samples * points > room) == (0, True), finished.stderr
    assert "stream" in finished.stdout
    assert only_record().mean() < 0.01


def test_a_schedulers_cap_limits_the_free_memory(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1000")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert free_memory() < 2000 * 2**20


def test_a_title_names_the_data_in_captions_and_changes_no_result(trained):
    trained("linear")
    assert not trained("linear", title="Waves / 50% slower")
    assert len(trained("linear", seeds="0,1")) == 1
    assert table().startswith("Relative L² error on Waves / 50% slower at")
    assert "waves.npz" not in table()


POOLING = """
import os
import torch
from torch import nn
import opbench

@opbench.declare(points=True)
class Pooling(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.calls = 0
        self.lift, self.head = nn.Conv1d(task.dimension, 4, 1), nn.Conv1d(4, 1, 1)

    def forward(self, inputs, points):
        self.calls += self.training
        if self.calls == int(os.environ.get("STOP_AT", -1)):
            raise KeyboardInterrupt
        local = self.lift(points).sin()
        return self.head(local * local.mean(2, keepdim=True))
"""


UNEQUAL = {"data": "cases", "models": "pooling.py:Pooling", "test_size": 3, "epochs": 3}


def test_a_run_on_unequal_points_resumes_bit_for_bit_and_loads_to_its_errors(monkeypatch):
    Path("pooling.py").write_text(POOLING + CHECKPOINT_EVERY_STEP)
    Path("cases").mkdir()
    generator = np.random.default_rng(0)
    for number in range(12):
        xy = 5 + 3 * generator.random((20 + number, 2))
        np.savez(f"cases/{number:02}.npz", xy=xy, u=xy.prod(1))

    opbench.run(out="straight", batch_size=4, **UNEQUAL)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", "15")
        opbench.run(out="out", batch_size=4, **UNEQUAL)
    opbench.run(out="out", batch_size=4, **UNEQUAL)
    record, straight = only_record(), only_record("straight")
    assert record.resumed_from_epoch
    assert weights(record) == weights(straight, "straight")

    model, errors = opbench.load("out", "Pooling"), []
    for inputs, targets, points in zip(*opbench.test_rows("out"), strict=True):
        with torch.no_grad():
            errors.append(
                float((model(inputs[None], points[None]) - targets).norm() / targets.norm())
            )
    assert errors == pytest.approx(record.scores["test"]["rel_l2"], rel=1e-4)
