"""Nothing is lost to an interruption, a full disk, a dying worker or a second command."""

import errno
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from studies import (
    CHECKPOINT_EVERY_STEP,
    NET,
    TINY,
    TINY_WORDS,
    command,
    only_record,
    paused_processes,
    records,
    started,
    wait_for,
    weights,
)

import opbench
from opbench.training import checkpoint
from opbench.training import fit as loop

pytestmark = pytest.mark.usefixtures("project")
LONGER = {**TINY, "epochs": 5, "models": "net.py:build"}
WORDS = ["run", *TINY_WORDS, "--epochs", "5"]


@pytest.fixture
def assert_ends_as_if_uninterrupted(project, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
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


# The first four calls are the probe's; then three make an epoch.
@pytest.mark.parametrize("call", [6, 11, 12, 19])
def test_resuming_anywhere_ends_bit_for_bit(assert_ends_as_if_uninterrupted, monkeypatch, call):
    interrupt(monkeypatch, call)
    assert_ends_as_if_uninterrupted()


def test_a_corrupted_checkpoint_is_not_trusted(assert_ends_as_if_uninterrupted, monkeypatch):
    interrupt(monkeypatch, 12)
    (path,) = Path("out/work").glob("*.checkpoint")
    path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4")
    assert_ends_as_if_uninterrupted(resumed=False)


def test_a_full_disk_stops_the_command_and_blames_no_run(
    assert_ends_as_if_uninterrupted, monkeypatch
):
    written, write_bytes = [], Path.write_bytes

    def filling(path, content):
        written.append(path)
        write_bytes(path, content[: 10 if len(written) > 5 else None])
        if len(written) > 5:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(checkpoint.Path, "write_bytes", filling)
        opbench.run(**LONGER)
    assert not records()
    assert_ends_as_if_uninterrupted()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_signal_loses_nothing(request, sent, status):
    Path("net.py").write_text(NET + CHECKPOINT_EVERY_STEP)
    assert_ends_as_if_uninterrupted = request.getfixturevalue("assert_ends_as_if_uninterrupted")
    process = started(*WORDS, "--models", "net.py:build", PAUSE_AT="12")
    wait_for(paused_processes)
    process.send_signal(sent)
    output, _ = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in output) == (status, False)
    assert ("interrupted" in output) == (sent == signal.SIGINT)
    assert_ends_as_if_uninterrupted()


def test_workers_give_the_same_numbers_are_timed_alone_and_die_alone():
    models = {"models": "sound=net.py:build,doomed=net.py:build", "set": "doomed.fault=die"}
    opbench.run(**{**LONGER, **models, "jobs": 2})
    opbench.run(**{**LONGER, "out": "straight"})
    sound, doomed = (records()[name, 16, 0] for name in ("sound", "doomed"))
    assert sound.scores == only_record("straight").scores
    # Training would have given four epochs, and a record of them would have been kept.
    assert (sound.timing.epochs_timed, sound.earlier_timings) == (5, ())
    assert (doomed.status, doomed.reason) == ("failed", "its worker was killed by signal 9")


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
    next(line for line in second.stdout if line.startswith("Waiting"))
    Path("go").touch()
    assert "[1/1] linear" in second.communicate()[0]
    assert (first.wait(), second.returncode) == (0, 0)
    assert [each.status for each in records().values()] == ["ok", "ok"]


@pytest.mark.external
def test_slurm_submits_once_resumes_after_preemption_and_collects(request):
    def queued():
        listed = subprocess.run(["squeue", "-h", "-r", "-o", "%i"], capture_output=True, check=True)
        return listed.stdout.decode().split()

    Path("net.py").write_text(NET + CHECKPOINT_EVERY_STEP)
    assert_ends_as_if_uninterrupted = request.getfixturevalue("assert_ends_as_if_uninterrupted")
    words = [*WORDS, "--models", "net.py:build", "--slurm", "--partition", "main", "--cpus", "1"]
    assert "1 submitted" in command(*words, PAUSE_AT="12").stdout
    wait_for(paused_processes)
    (job,) = queued()
    assert "0 submitted, 1 already" in command(*words).stdout
    assert queued() == [job]

    # Pre-emption in SLURM's requeue mode is this very call.
    subprocess.run(["scontrol", "requeue", job], check=True)
    (paused,) = paused_processes()
    wait_for(lambda: not psutil.pid_exists(paused))
    Path("go").touch()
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
