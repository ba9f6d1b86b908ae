"""Runs on a real SLURM cluster. `scripts/with-slurm` provides one."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from opbench.jobs.calls import LAST_WORD
from tests.studies import (
    LONGER_WORDS,
    NET,
    command,
    edit,
    only_record,
    paused_processes,
    reason,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.external
@pytest.mark.parametrize(
    "interruption",
    # Pre-emption in SLURM's requeue mode is the first call, and the time limit's warning the other.
    [["scontrol", "requeue"], ["scancel", "--signal=USR2"]],
    ids=["pre-emption", "time limit"],
)
def test_slurm_submits_once_resumes_and_collects(
    assert_ends_as_if_uninterrupted, interruption, monkeypatch
):
    def queued(fields="%i"):
        listed = subprocess.run(
            ["squeue", "-h", "-r", "-o", fields], capture_output=True, check=True
        )
        return listed.stdout.decode().split()

    words = [
        *LONGER_WORDS,
        "--models",
        "net.py:build",
        "--slurm",
        "--partition",
        "main",
        "--cpus",
        "1",
    ]
    words += ["--account", "lab", "--qos", "normal", "--memory", "3g"]
    # The model also reads a variable that only the node has, which must not count as a change.
    edit("net.py", '"STOP_AT", -1)', '"STOP_AT", -len(os.getenv("SLURM_JOB_ID", "")))')
    monkeypatch.setenv("PAUSE_AT", "12")
    assert "1 submitted" in command(*words).stdout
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
    # Later than the plan's probe goes.
    Path("net.py").write_text(NET.replace("self.calls > 2", "self.calls > 5"))
    words = [*LONGER_WORDS, "--models", "net.py:build", "--set", "net.fault=die", "--slurm"]
    refused = command(*words, "--partition", "absent")
    assert (refused.returncode, "partition" in refused.stderr) == (2, True)
    wait_for(lambda: command(*words).returncode == 1)
    assert "ended without a result" in reason(only_record())


@pytest.mark.external
def test_slurm_scores_finished_runs_and_trains_nothing():
    Path("gap.py").write_text("def gap(a, b):\n    return (a - b).abs().flatten(1).mean(1)\n")
    asked = ["--metric", "gap.py:gap", "--test", "noisy.noise=0.1"]
    command(*LONGER_WORDS, "--models", "net.py:build")
    shutil.copytree("out", "here")
    before = only_record()
    words = ["run", "--out", "out", *asked, "--slurm", "--cpus", "1"]
    assert "to score from the weights: 1 submitted" in command(*words).stdout
    wait_for(lambda: "SLURM, to score" not in command(*words).stdout)
    command("run", "--out", "here", *asked)
    record = only_record()
    assert record.score("gap", "noisy") > 0 and record.scores == only_record("here").scores
    assert (record.key, record.timing) == (before.key, before.timing)


ENDED_BY_THE_LIMIT = """
import os, signal, types
from pathlib import Path
from opbench.study.slurm import _leave_at_once_when_requeued

signal.signal(signal.SIGUSR2, lambda *_: Path("requeued").touch())
_leave_at_once_when_requeued(types.SimpleNamespace(work=lambda kind: Path(f"run.{kind}")))
os.kill(os.getpid(), signal.SIGUSR2)
"""


def test_a_run_without_checkpoints_fails_at_the_limit_and_is_not_requeued():
    pytest.importorskip("submitit")
    Path(f"run.{LAST_WORD}").write_text("the failure")
    subprocess.run([sys.executable, "-c", ENDED_BY_THE_LIMIT], check=True)
    assert (Path("run.json").read_text(), Path("requeued").exists()) == ("the failure", False)
