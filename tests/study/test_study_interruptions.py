"""Nothing is lost to an interruption, a full disk, a dying worker or a second command."""

import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import opbench
from opbench.core import io as locks
from tests.studies import (
    CHECKPOINT_EVERY_STEP,
    NET,
    NEVER_DISTURBED,
    TINY,
    TINY_WORDS,
    command,
    only_record,
    paused_processes,
    records,
    started,
    wait_for,
    waves,
    weights,
)

pytestmark = pytest.mark.usefixtures("project")
LONGER = {**TINY, "epochs": 5, "models": "net.py:build"}
WORDS = ["run", *TINY_WORDS, "--epochs", "5"]


@pytest.fixture
def assert_ends_as_if_uninterrupted(project):
    Path("net.py").write_text(NET + CHECKPOINT_EVERY_STEP + NEVER_DISTURBED)
    opbench.run(**{**LONGER, "out": "straight"})

    def check(resumed=True):
        opbench.run(**LONGER)
        record, straight = only_record(), only_record("straight")
        assert bool(record.resumed_from_epoch) == resumed
        assert weights(record) == weights(straight, "straight")
        assert (record.scores, record.train_curve) == (straight.scores, straight.train_curve)
        assert not record.timing.includes_warm_up
        assert not list(Path("out/work").glob("*checkpoint*"))

    return check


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
    path.with_suffix(f".{kind}").write_text('{"format": 2, "ke')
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


def test_partly_zeroed_weights_are_refused_and_retraining_mends_them():
    opbench.run(**LONGER)
    (path,) = Path("out/weights").glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-16] + bytes(16))
    with pytest.raises(opbench.InputError, match="are damaged; --retrain"):
        opbench.load("out")
    opbench.run(**LONGER, retrain=True)
    assert not opbench.load("out").training


def test_an_edited_table_is_kept_and_said_to_be(capsys):
    for seed, text in enumerate(["first", "second", None]):
        opbench.run(models="linear", seeds=seed, **TINY)
        if text:
            Path("out/table.tex").write_text(text)
    kept = {path.name: path.read_text() for path in Path("out").glob("*edited*")}
    assert kept == {"table.edited.tex": "first", "table.edited-2.tex": "second"}
    assert "table.tex was edited, so it is kept as table.edited.tex" in capsys.readouterr().out
    assert "toprule" in Path("out/table.tex").read_text()


def test_without_flock_a_live_lock_is_waited_for_and_a_dead_hosts_is_taken(monkeypatch, capsys):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    path, order = Path("study.lock").resolve(), []

    def second():
        with locks.locked(path):
            order.append("second")

    with locks.locked(path):
        (lease,) = Path().glob("*.lease")
        marker = lease.read_text()
        (waiting := threading.Thread(target=second)).start()
        waiting.join(timeout=3.5)
        order.append("first")
    waiting.join()
    assert order == ["first", "second"]
    assert f"holds {path}" in capsys.readouterr().out

    assert os.uname().nodename in marker
    lease.write_text(marker.replace(os.uname().nodename, "a-node-that-died"))
    second()
    assert len(order) == 3


ON_ANOTHER_GRID = """
import os, shutil, torch
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        if inputs.shape[-1] == 8:
            {action}
        return super().forward(inputs)
"""


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("torch.empty(2**42)", "would not fit in memory"),
        ("os.abort()", "killed by signal 6 (Aborted)"),
    ],
)
def test_another_grid_that_is_too_much_costs_only_its_own_cell(action, reason):
    Path("mine.py").write_text(ON_ANOTHER_GRID.format(action=action))
    opbench.run(models="mine.py:Net", transfer="8,32", **TINY)
    record = only_record()
    assert reason in record.scores.transfer[8]
    assert record.scores.transfer[32]["rel_l2"] == pytest.approx(record.scores.mean(), rel=0.05)


def test_a_fault_in_reading_data_is_no_transfer_result_and_costs_no_training(trained):
    np.savez("other.npz", **waves(seed=1))
    shutil.copy("waves.npz", "sound.npz")
    swap = "os.path.exists('other.npz') and os.replace('other.npz', 'waves.npz')"
    unkept = "import opbench.data.files.dataset as pairs; pairs.KEPT_VALUES = 0\n"
    Path("mine.py").write_text(unkept + ON_ANOTHER_GRID.format(action=swap))
    with pytest.raises(opbench.InputError, match=r"waves\.npz has changed"):
        trained("mine.py:Net", transfer="8,32")
    shutil.copy("sound.npz", "waves.npz")
    assert trained("mine.py:Net", transfer="8,32") == []
    assert all(isinstance(each, dict) for each in only_record().scores.transfer.values())
    assert list(only_record().scores.transfer) == [8, 32]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_loses_nothing(assert_ends_as_if_uninterrupted, sent, status):
    process = started(*WORDS, "--models", "net.py:build", PAUSE_AT="12")
    wait_for(paused_processes)
    process.send_signal(sent)
    output, _ = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in output) == (status, False)
    assert ("interrupted" in output) == (sent == signal.SIGINT)
    assert_ends_as_if_uninterrupted()


def test_workers_give_the_same_numbers_are_timed_alone_and_die_alone():
    Path("net.py").write_text(NET + NEVER_DISTURBED)
    models = {"models": "sound=net.py:build,doomed=net.py:build", "set": "doomed.fault=die"}
    opbench.run(**{**LONGER, **models, "jobs": 2})
    opbench.run(**{**LONGER, "out": "straight"})
    sound, doomed = (records()[name, 16, 0] for name in ("sound", "doomed"))
    assert sound.scores == only_record("straight").scores
    # Training would have given four epochs, and a record of them would have been kept.
    assert (sound.timing.epochs_timed, sound.earlier_timings) == (5, ())
    assert (doomed.status, doomed.reason) == (
        "failed",
        "its worker was killed by signal 9 (Killed)",
    )


def test_a_callable_reaches_a_worker():
    namespace = {"__name__": "__main__"}
    exec(NET, namespace)
    assert list(opbench.run(**{**LONGER, "models": [namespace["build"]], "jobs": 2}).status) == [
        "ok"
    ]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_command(sent):
    process = started(*WORDS, "--models", "net.py:build", "--jobs", "2", PAUSE_AT="6")
    (worker,) = map(psutil.Process, wait_for(paused_processes))
    assert worker.pid != process.pid
    process.send_signal(sent)
    # A worker holds the output open for as long as it lives.
    process.communicate(timeout=60)
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_two_commands_on_one_folder_take_turns():
    first = started(*WORDS, "--models", "net.py:build", PAUSE_AT="6")
    wait_for(paused_processes)
    second = started(*WORDS, "--models", "net.py:build,linear")
    assert "study.lock" in next(line for line in second.stdout if line.startswith("Waiting"))
    Path("go").touch()
    assert "[1/1] linear" in second.communicate()[0]
    assert (first.wait(), second.returncode) == (0, 0)
    assert [each.status for each in records().values()] == ["ok", "ok"]


@pytest.mark.external
@pytest.mark.parametrize(
    "interruption",
    # Pre-emption in SLURM's requeue mode is the first call, and the time limit's warning the other.
    [["scontrol", "requeue"], ["scancel", "--signal=USR2"]],
    ids=["pre-emption", "time limit"],
)
def test_slurm_submits_once_resumes_and_collects(assert_ends_as_if_uninterrupted, interruption):
    def queued(fields="%i"):
        listed = subprocess.run(
            ["squeue", "-h", "-r", "-o", fields], capture_output=True, check=True
        )
        return listed.stdout.decode().split()

    words = [*WORDS, "--models", "net.py:build", "--slurm", "--partition", "main", "--cpus", "1"]
    words += ["--account", "lab", "--qos", "normal", "--memory", "3g"]
    assert "1 submitted" in command(*words, PAUSE_AT="12").stdout
    wait_for(paused_processes)
    (job,) = queued()
    assert "0 submitted, 1 already" in command(*words).stdout
    assert queued() == [job]

    assert queued("%a %m") == ["lab", "3G"]
    assert "--qos=normal" in next(Path("out/work/slurm").glob("*.sh")).read_text()

    subprocess.run([*interruption, job], check=True)
    (paused,) = paused_processes()
    wait_for(lambda: not psutil.pid_exists(paused))
    Path("go").touch()
    # SLURM revokes a job that starts again in the second in which it ended.
    wait_for(lambda: queued("%T") == ["PENDING"])
    time.sleep(2)
    # A requeued job otherwise waits two minutes.
    release = ["scontrol", "update", f"JobId={job}", "StartTime=now"]
    wait_for(lambda: subprocess.run(release, capture_output=True) and not queued(), seconds=300)
    collected = command(*words)
    assert (collected.returncode, "submitted" in collected.stdout) == (0, False)
    assert only_record().timing is None
    assert_ends_as_if_uninterrupted()


@pytest.mark.external
def test_slurm_reports_a_job_that_died_and_a_partition_that_is_wrong():
    words = [*WORDS, "--models", "net.py:build", "--set", "net.fault=die", "--slurm"]
    refused = command(*words, "--partition", "absent")
    assert (refused.returncode, "partition" in refused.stderr) == (2, True)
    wait_for(lambda: command(*words).returncode == 1)
    assert "ended without a result" in only_record().reason
