"""Submits runs to SLURM. Jobs leave their records in the folder, for a later command to collect."""

import getpass
import importlib.util
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

from ...config import Request
from ...errors import InputError
from ...store.layout import work_directory, work_path
from ...store.storage import write_file
from ...training.run import Run
from ..worker import Job

# Each requeue goes on from the checkpoint, so a long run may pass many time limits.
MOST_REQUEUES = 100
# SLURM's default MaxArraySize is 1001.
ARRAY_SIZE = 1000


class RequeuedJob(Job):
    def checkpoint(self) -> Any:
        """Called by submitit at a pre-emption or the time limit. The state is on disk already."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def require_slurm() -> None:
    if not importlib.util.find_spec("submitit"):
        raise InputError("--slurm needs submitit: install opbench with its extra [slurm]")
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise InputError(f"--slurm needs {program}, which is not on the PATH")


def queued_jobs() -> set[str]:
    """From squeue, since sacct knows nothing on a cluster without accounting."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise InputError(f"squeue failed: {' '.join(answer.stderr.split())}")
    return set(answer.stdout.split())


def job_of(run: Run) -> str | None:
    """The number of the job that a run was last submitted as."""
    path = work_path(run.folder, run.key, "job")
    return path.read_text() if path.exists() else None


def submit(runs: Sequence[Run], request: Request) -> None:
    import submitit

    executor = submitit.SlurmExecutor(
        work_directory(runs[0].folder) / "slurm", max_num_timeout=MOST_REQUEUES
    )
    executor.update_parameters(
        job_name="opbench",
        time=request.time_limit,
        cpus_per_task=request.cpus,
        partition=request.partition,
        gpus_per_node=request.gpus or None,
        setup=[f"export OMP_NUM_THREADS={request.cpus}"],
    )
    # SLURM gives a job its GPU to itself, but its cores share caches and memory with other jobs.
    device, alone = "cuda:0" if request.gpus else "cpu", {"cuda"}
    for start in range(0, len(runs), ARRAY_SIZE):
        batch = runs[start : start + ARRAY_SIZE]
        try:
            jobs = executor.submit_array([RequeuedJob(run, device, alone=alone) for run in batch])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {' '.join(str(error).split())}") from error
        for run, job in zip(batch, jobs, strict=True):
            write_file(work_path(run.folder, run.key, "job"), job.job_id)
