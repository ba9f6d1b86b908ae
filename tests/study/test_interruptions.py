"""Nothing is lost to an interruption, a full disk or a dying worker."""

import errno
import json
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

import opbench
from tests.studies import (
    LONGER,
    LONGER_WORDS,
    NET,
    TINY,
    paused_processes,
    records,
    started,
    wait_for,
    weights,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project")]


def interrupt(monkeypatch, call):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", str(call))
        opbench.run(**LONGER)


# Three calls make an epoch.
@pytest.mark.parametrize("call", [5, 7, 8, 15])
def test_resuming_anywhere_ends_bit_for_bit(assert_ends_as_if_uninterrupted, monkeypatch, call):
    interrupt(monkeypatch, call)
    assert_ends_as_if_uninterrupted()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-4] + b"\1\2\3\4",
        lambda content: content.replace(b'"checksum"', b'"chocksum"'),
        lambda content: content.replace(b"__metadata__", b"__metadatum_"),
        lambda content: bytes(64) + content[64:],
        lambda content: content[:200],
    ],
    ids=["values", "header's key", "header", "zeroed", "cut off"],
)
def test_a_damaged_checkpoint_is_not_trusted(
    assert_ends_as_if_uninterrupted, monkeypatch, capsys, damage
):
    interrupt(monkeypatch, 12)
    (path,) = Path("out/work").glob("*.checkpoint")
    path.write_bytes(damage(path.read_bytes()))
    assert_ends_as_if_uninterrupted(resumed=False)
    assert "starts again: its checkpoint is damaged" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["json", "run", "scored"])
def test_a_damaged_note_in_the_work_area_costs_nothing(
    assert_ends_as_if_uninterrupted, monkeypatch, kind
):
    interrupt(monkeypatch, 12)
    (path,) = Path("out/work").glob("*.checkpoint")
    path.with_suffix(f".{kind}").write_text('{"format": 3, "ke')
    assert_ends_as_if_uninterrupted()


def test_a_checkpoint_is_found_though_another_machine_rounds_the_probe_otherwise(
    assert_ends_as_if_uninterrupted, monkeypatch
):
    interrupt(monkeypatch, 12)
    (path,) = Path("out/work").glob("*.run")
    begun = json.loads(path.read_text()) | {"key": "elsewhere"}
    begun["fingerprint"]["probe"]["numbers"]["output"][0] *= 1 + 1e-6
    path.with_stem("elsewhere").write_text(json.dumps(begun))
    path.with_suffix(".checkpoint").rename(path.with_name("elsewhere.checkpoint"))
    path.unlink()
    assert_ends_as_if_uninterrupted()


FILLS_THE_DISK = """
import errno, pathlib
write_bytes, written = pathlib.Path.write_bytes, []
def filling(path, content):
    written.append(path)
    full = len(written) > 5 and "FULL" in os.environ
    write_bytes(path, content[: 10 if full else None])
    if full:
        raise OSError(errno.ENOSPC, "No space left on device")
pathlib.Path.write_bytes = filling
"""


def test_a_full_disk_stops_the_command_and_blames_no_run(
    assert_ends_as_if_uninterrupted, monkeypatch
):
    Path("net.py").write_text(Path("net.py").read_text() + FILLS_THE_DISK)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space") as raised:
        patch.setenv("FULL", "1")
        opbench.run(**LONGER)
    assert (raised.value.errno, records()) == (errno.ENOSPC, {})
    assert_ends_as_if_uninterrupted()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_loses_nothing(assert_ends_as_if_uninterrupted, sent, status):
    process = started(*LONGER_WORDS, "--models", "net.py:build", PAUSE_AT="12")
    wait_for(paused_processes)
    process.send_signal(sent)
    output, _ = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in output) == (status, False)
    assert ("interrupted" in output) == (sent == signal.SIGINT)
    assert_ends_as_if_uninterrupted()


CLOCK_JUMPS = """
def jump(self):
    if self.calls == {call} and os.path.exists("late"):
        time.time = lambda: 1e18
Net.misbehave = jump
"""


def test_stop_after_ends_at_a_checkpoint_and_the_same_command_goes_on(hurried, capsys, monkeypatch):
    options = {**TINY, "models": "net.py:build", "seeds": "0,1"}
    # The clock jumps in the second epoch of the first run.
    Path("net.py").write_text(NET + CLOCK_JUMPS.format(call=5))
    opbench.run(**{**options, "out": "straight"})
    Path("late").touch()
    with monkeypatch.context() as patch:
        opbench.run(
            **options, stop_after=600, on_epoch=lambda _: patch.setattr(time, "time", lambda: 1e18)
        )
    assert "with 2 runs to go" in capsys.readouterr().out
    assert (records(), len(list(Path("out/work").glob("*.checkpoint")))) == ({}, 1)
    Path("late").unlink()
    opbench.run(**options, stop_after=600)
    for cell, straight in records("straight").items():
        assert weights(records()[cell]) == weights(straight, "straight")
    assert [record.resumed_from_epoch for record in records().values()] == [1, 0]
    assert list(pd.read_csv(sorted(Path("out/curves").iterdir())[0]).epoch) == [1, 2, 3]


CHECKS_A_PLAN = """
from opbench.training.engine import step_search
step_search.FEWEST_STEPS = step_search.FEWEST_STEPS_FOR_ALL = step_search.FEWEST_BYTES = 0
step_search._Search.fastest = lambda *_: step_search.StepPlan(convolutions="products")
def agree(found, usual, floor):
    with open("checked", "a") as file:
        print(float(usual[0].norm()), file=file)
    return True
step_search.agree = agree
"""


def test_a_resumed_run_checks_its_step_plan_on_the_weights_that_it_first_did(hurried, monkeypatch):
    options = {**TINY, "models": "net.py:build", "stop_after": 600}
    late = CLOCK_JUMPS.format(call=15)
    Path("net.py").write_text(NET + CHECKS_A_PLAN + late, encoding="utf-8")
    options["epochs"] = 10
    Path("late").touch()
    with monkeypatch.context() as patch:
        opbench.run(**options, on_epoch=lambda _: patch.setattr(time, "time", lambda: 1e18))
    first = Path("checked").read_text()
    Path("late").unlink()
    opbench.run(**options)
    (record,) = records().values()
    assert record.resumed_from_epoch and record.step_plan.convolutions == "products"
    assert Path("checked").read_text() == 2 * first
