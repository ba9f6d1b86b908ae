"""What is submitted, and runs on a real SLURM cluster, which `scripts/with-slurm` provides."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import opbench
from opbench.core.errors import InputError
from opbench.jobs.calls import LAST_WORD
from tests.jobs.test_ranks import STEADY
from tests.studies import (
    CHECKPOINT_EVERY_STEP,
    LONGER,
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


@pytest.mark.external
def test_a_run_across_two_nodes_outlives_a_requeue_and_a_dead_rank():
    def state():
        return subprocess.check_output(["squeue", "-h", "-o", "%i %T %D"], text=True).split()

    def paused():
        return [pid for pid in paused_processes() if psutil.pid_exists(pid)]

    waits = STEADY.replace("self.steps > 6 and len(inputs) == 6", "self.steps > 6 and waits()")
    waits += "def waits(): return os.getenv('SLURM_NODEID') == '1' and not os.path.exists('go')\n"
    Path("net.py").write_text(waits + CHECKPOINT_EVERY_STEP)
    words = [*LONGER_WORDS, "--models", "net.py:build"]
    opbench.run(**LONGER | {"out": "straight"}, timing=False)
    words += ["--slurm", "--nodes", "2", "--cpus", "1", "--constraint", "loopback"]
    assert "1 submitted" in command(*words).stdout
    wait_for(paused)
    job, _, nodes = state()
    assert nodes == "2"

    subprocess.run(["scancel", "--signal=USR2", job], check=True)
    wait_for(lambda: not paused() and "PENDING" in state())
    time.sleep(2)
    release = ["scontrol", "update", f"JobId={job}", "StartTime=now"]
    (rank,) = wait_for(lambda: subprocess.run(release, capture_output=True) and paused(), 300)
    psutil.Process(rank).kill()
    wait_for(lambda: not state(), seconds=60)
    assert command(*words).returncode == 1 and "lost contact" in reason(only_record())

    Path("go").touch()
    assert "1 submitted" in command(*words, "--ranks", "4").stdout
    wait_for(lambda: not state())
    assert command(*words).returncode == 0
    record, straight = only_record(), only_record("straight")
    assert record.resumed_from_epoch and record.environment["ranks"] == "4"
    assert record.score() == pytest.approx(straight.score(), rel=1e-4)


@pytest.fixture
def mock_slurm(project, monkeypatch):
    """Programs that stand in for SLURM's. sbatch keeps its script and its environment."""
    pytest.importorskip("submitit")
    (programs := project / "bin").mkdir()
    bodies = {"sbatch": 'cp "$1" script; env >variables; echo Submitted batch job 7'}
    for name in ("sbatch", "squeue", "srun", "scontrol"):
        (programs / name).write_text(f"#!/bin/sh\n{bodies.get(name, '')}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    return programs


def test_a_job_asks_for_all_its_options_and_inherits_no_allocation(mock_slurm, monkeypatch):
    inherited = ["SLURM_CPU_BIND", "SLURM_JOB_ID", "SBATCH_PARTITION", "MASTER_PORT"]
    for name in (*inherited, "SLURM_CONF", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "1")
    cluster = {"nodes": 2, "gpus": 4, "gpu_type": "h100", "cpus": 3, "time_limit": 2}
    cluster |= {"partition": "gpu", "constraint": "[a|b]&$(c)"}
    opbench.run(**LONGER | {"models": "fno"}, slurm=True, **cluster)
    lines = Path("script").read_text().splitlines()
    flags = "nodes=2 ntasks-per-node=1 gpus-per-node=h100:4 cpus-per-task=12 signal=USR2@30"
    flags += " partition=gpu constraint='[a|b]&$(c)'"
    assert {f"#SBATCH --{flag}" for flag in flags.split()} <= set(lines)
    assert any(line.startswith("srun") and "--cpus-per-task=12" in line for line in lines)
    assert not any("--wckey" in line for line in lines)
    names = {line.partition("=")[0] for line in Path("variables").read_text().splitlines()}
    assert names >= {"SLURM_CONF", "SBATCH_ACCOUNT"} and not names & set(inherited)
    assert all(name in os.environ for name in inherited)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gpus": 2, "nodes": 2, "ranks": 3}, "makes 4 and not 3"),
        ({"nodes": 2, "ranks": 3}, "cannot be shared equally"),
        ({"gpu_type": "h100"}, "needs --gpus"),
        ({"time_limit": 1}, "2 minutes or more"),
        ({"account": "lab\necho"}, "one line"),
    ],
)
def test_options_that_cannot_go_together_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        opbench.run(**LONGER, slurm=True, **options)


def test_a_cluster_without_scontrol_is_refused(mock_slurm, monkeypatch):
    (mock_slurm / "scontrol").unlink()
    monkeypatch.setenv("PATH", str(mock_slurm))
    with pytest.raises(InputError, match="needs scontrol"):
        opbench.run(**LONGER, slurm=True)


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
