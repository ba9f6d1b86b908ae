"""Submits runs to SLURM. Jobs leave their records in the folder, for a later command to collect."""

import getpass
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..config.options import ClusterOptions
from ..core.errors import Failure, InputError, require_extra
from ..core.host import become_worker
from ..core.io import write_file
from ..jobs.calls import LAST_WORD, Score, Train
from ..processes.fork_server import absolute_path
from ..processes.workers import isolated
from ..store.layout import work_directory

# Each requeue goes on from the checkpoint, so a long run may pass many time limits.
MOST_REQUEUES = 100
# SLURM's default MaxArraySize is 1001.
ARRAY_SIZE = 1000


class ClusterJob:
    """A job as submitit calls it on a node, in a process as fresh as a worker."""

    def __init__(self, job: Train | Score, device: str) -> None:
        self.path, self.on_gpu = absolute_path(), device != "cpu"
        self.job = replace(job, device=device)

    def __call__(self) -> None:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        become_worker()
        _leave_at_once_when_requeued(self.job)
        if self.on_gpu:
            # A failed capture needs a new process, which one that has used the GPU cannot fork.
            isolated(self.job)
        else:
            self.job()

    def checkpoint(self) -> Any:
        """Called by submitit at a pre-emption or the time limit. The state is on disk already."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _leave_at_once_when_requeued(job: Train | Score) -> None:
    """Replace submitit's handler, whose `sys.exit` inside a model would pass for its failure."""
    from submitit import JobEnvironment

    warning = JobEnvironment._usr_sig()
    requeue = signal.getsignal(warning)

    def requeue_and_leave(*arguments: Any) -> None:
        if job.work(LAST_WORD).exists():
            # It has no checkpoint, so every further start would end here too.
            job.work(LAST_WORD).replace(job.work("json"))
            os._exit(0)
        try:
            requeue(*arguments)  # type: ignore[misc, operator]
        except SystemExit:
            pass
        except Exception as error:
            print(f"The job could not be requeued: {error}", file=sys.stderr, flush=True)
        # Every file is whole at every moment, and the next start goes on from the checkpoint.
        os._exit(255)

    signal.signal(warning, requeue_and_leave)


def require_slurm() -> None:
    """Refuse --slurm unless submitit and SLURM's programs are there."""
    require_extra("slurm", "--slurm")
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise InputError(f"--slurm needs {program}, which is not on the PATH")


def queued_jobs() -> set[str]:
    """The user's queued and running jobs. sacct would know none without accounting."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise InputError(f"squeue failed: {' '.join(answer.stderr.split())}")
    return set(answer.stdout.split())


def job_of(job: Train | Score) -> str | None:
    """The number of the SLURM job that a job was last submitted as."""
    path = job.work("job")
    return path.read_text() if path.exists() else None


def loss_of(number: str) -> Failure:
    """The failure of a job that has left the queue, for whatever it has not done."""
    return Failure(kind="died", message=f"SLURM job {number} ended without a result")


def submit(queue: Sequence[Train | Score], options: ClusterOptions) -> None:
    """Submit jobs as arrays, and note each one's number in its work area."""
    import submitit

    executor = submitit.SlurmExecutor(
        work_directory(queue[0].folder) / "slurm", max_num_timeout=MOST_REQUEUES
    )
    executor.update_parameters(
        job_name="opbench",
        time=options.time_limit,
        cpus_per_task=options.cpus,
        partition=options.partition,
        account=options.account,
        qos=options.qos,
        mem=options.memory and options.memory.upper(),
        gpus_per_node=options.gpus or None,
        setup=[f"export OMP_NUM_THREADS={options.cpus}", "export PYTHONHASHSEED=0"],
    )
    device = "cuda:0" if options.gpus else "cpu"
    for start in range(0, len(queue), ARRAY_SIZE):
        batch = queue[start : start + ARRAY_SIZE]
        try:
            submitted = executor.submit_array([ClusterJob(job, device) for job in batch])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {' '.join(str(error).split())}") from error
        for job, theirs in zip(batch, submitted, strict=True):
            write_file(job.work("job"), theirs.job_id)
