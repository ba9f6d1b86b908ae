"""A user's function serves as a suite."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import opbench
from opbench.data.values import all_close, made_from, same_values
from opbench.store.records import read_record
from opbench.study.runner import open_study
from tests.studies import command, edit, only_record, table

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
def test_a_suites_data_changes_exactly_when_the_code_that_it_needs_does(
    monkeypatch, old, new, same
):
    Path("heat.py").write_text(HEAT)
    opbench.run(**OWN, resolutions=32, transfer="none")
    edit("heat.py", old, new)
    monkeypatch.setenv("SPEED", "2" if old == "SPEED" else "1")
    if same:
        opbench.run(**OWN, resolutions=32, dry_run=True)
    else:
        with pytest.raises(opbench.InputError, match="another protocol"):
            opbench.run(**OWN, dry_run=True)


SHIFT = """
import os
import numpy as np
import opbench

@opbench.suite(resolutions=(16,), periodic=True, train_size=20, test_size=10)
def shift(rng, points):
    a = rng.standard_normal(points)
    return a, np.roll(a, int(os.environ["SHIFT"])) * float(os.environ.get("GAIN", 1))
"""


SHIFTS = {"suite": "shift.py:shift", "models": "persistence", "debug": True}


def test_a_suite_is_known_by_its_values_and_not_by_their_norms(monkeypatch):
    Path("shift.py").write_text(SHIFT)
    monkeypatch.setenv("SHIFT", "0")
    assert list(opbench.run(**SHIFTS).test_rel_l2) == [0]
    # As another machine's rounding would.
    monkeypatch.setenv("GAIN", "1.000001")
    assert list(opbench.run(**SHIFTS).test_rel_l2) == [0]
    monkeypatch.setenv("SHIFT", "3")
    with pytest.raises(opbench.InputError, match="another protocol: the suite shift gives other"):
        opbench.run(**SHIFTS, out="results/shift")
    assert opbench.run(**SHIFTS).test_rel_l2.item() > 1
    assert sorted(folder.name for folder in Path("results").iterdir()) == ["shift", "shift-2"]


def test_a_change_to_a_few_samples_of_one_small_channel_is_seen(monkeypatch):
    rare = "np.stack([1e6 * a, np.roll(a, int(os.environ['SHIFT']) * (a[0] > 1))]) #"
    Path("shift.py").write_text(SHIFT.replace("np.roll", rare))
    checksums = []
    for value in "01":
        monkeypatch.setenv("SHIFT", value)
        (problem,) = open_study({**SHIFTS, "dry_run": True})[1].values()
        checksums.append(problem.protocol.data.checksums)
    assert not all_close(*checksums)


def test_a_suite_that_differs_between_processes_is_refused():
    medium = "MEDIUM = np.random.default_rng().random(16)\n@opbench"
    Path("shift.py").write_text(
        SHIFT.replace("@opbench", medium).replace("np.roll", "MEDIUM * a #")
    )
    with pytest.raises(opbench.InputError, match="from the same seeds in another process"):
        opbench.run("shift.py:shift", models="linear")


@pytest.mark.parametrize("folder", ["paper/heat", "rollout"])
def test_a_record_without_checksums_is_known_by_its_examples(folder):
    released = Path(__file__).parents[1] / "released" / "format2"
    shutil.copy(released / "problems.py", ".")
    record = read_record(released / folder / "records" / "fno-s16-seed0.json")
    options = {"suite": f"problems.py:{record.protocol.suite}", "debug": True}
    (problem,) = open_study(options)[1].values()
    assert problem.protocol.data.fingerprint == record.protocol.data.fingerprint
    assert made_from(record, problem.dataset)
    first = record.diagnostics.first
    shifted = first.replaced(truth=first.truth[1:] + first.truth[:1])
    other = record.replaced(diagnostics=record.diagnostics.replaced(first=shifted))
    assert not made_from(other, problem.dataset)
    assert (same_values(record, record), same_values(record, other)) == (True, False)


@pytest.mark.parametrize("validate", [False, True])
def test_a_suites_samples_that_were_trained_on_are_not_scored(monkeypatch, validate):
    monkeypatch.setenv("SHIFT", "1")
    monkeypatch.setenv("OPBENCH_CACHE", str(Path("cache").resolve()))
    pool = "np.random.default_rng(rng.integers(60)).standard_normal"
    Path("shift.py").write_text(SHIFT.replace("rng.standard_normal", pool))
    options = {**SHIFTS, "train_size": 60, "validate": validate}
    opbench.run(**options, out="out")
    (problem,) = open_study({**options, "out": "out"})[1].values()
    trained = {sample.tobytes() for sample in problem.dataset.read("train", 16).inputs}
    asked = 6 if validate else 10
    every = replace(problem.dataset, left_out=(), test_size=asked).read("test", 16).inputs
    new = np.stack([sample for sample in every if sample.tobytes() not in trained])
    assert 0 < len(new) < asked
    assert np.array_equal(opbench.test_rows("out")[0], new)
    assert np.array_equal(problem.dataset.read("test", 16, 1).inputs, new[:1])
    assert only_record().protocol.data.repeats_left_out == asked - len(new)
    # As release 0.2.0 did, score them all.
    with monkeypatch.context() as patched:
        patched.setattr("opbench.study.problem._may_leak", lambda *given: False)
        opbench.run(**options, out="leaked")
    with pytest.raises(opbench.InputError, match=f"{asked - len(new)} of those were trained on"):
        opbench.run(**options, out="leaked")
    # A dry run does not wait for samples that are not cached.
    opbench.run(**{**options, "train_size": 600}, dry_run=True)
    with pytest.raises(opbench.InputError, match="the training samples over again"):
        opbench.run(**{**options, "train_size": 600})


def test_a_suite_object_may_have_channels_a_rectangle_and_a_global_generator():
    @opbench.suite(resolutions=(9,), periodic=False, title="Two fields")
    def fields(rng, points):
        a = np.random.rand(points, 5)
        return a, np.stack([1e-20 * a, 1e5 * np.random.rand(points, 5)])

    opbench.run(fields, models="linear", train_size=120, test_size=5, out="out")
    record = only_record()
    assert (record.protocol.data.grid, record.protocol.recipe.weigh_channels) == ((9, 5), True)
    small, large = record.diagnostics.channel_rel_l2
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
    words = ["--suite", "wave.py:wave", "--set", "suite.time_step=0.5", "--out", "samples.npz"]
    assert command("data", *words, "--train-size", "12", "--test-size", "3").returncode == 0
    opbench.run(data="samples.npz", history=2, **options, out="file")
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
        (
            "    k = np",
            "    rng = np.random.default_rng(0)\n    k = np",
            "one sample from every seed",
        ),
        (
            "    k = np",
            "    rng = np.random.default_rng()\n    k = np",
            "two samples from one seed",
        ),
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
