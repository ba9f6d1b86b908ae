"""Submits runs to SLURM. Jobs leave their records in the folder, for a later command to collect."""

import getpass
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..config.options import ClusterOptions, flag_word
from ..core.errors import Failure, InputError, require_extra
from ..core.host import become_worker
from ..core.io import write_file
from ..jobs.calls import LAST_WORD, Node, Score, Train
from ..processes.fork_server import absolute_path
from ..processes.workers import isolated
from ..store.layout import work_directory

# Each requeue goes on from the checkpoint, so a long run may pass many time limits.
MOST_REQUEUES = 100
# SLURM's default MaxArraySize is 1001.
ARRAY_SIZE = 1000
# A job is warned this long before its limit, or a quarter of a shorter limit, and then requeues.
WARNING_SECONDS = 90
# Once one node's task has ended, the others have this long to write what they know.
LINGER_SECONDS = 10
# The caller's variables that say how to reach SLURM, and that no allocation has set for itself.
_SITE_VARIABLES = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"),
    *("SBATCH_RESERVATION", "SBATCH_WCKEY", "SUBMITIT_PREEMPT_SIGNAL"),
)
# The options for which a variable such as SBATCH_ACCOUNT may hold the user's own default.
_DEFAULTED = ("account", "constraint", "partition", "qos")


class ClusterJob:
    """A job as submitit calls it on each node, with a device for each of its ranks there."""

    def __init__(self, job: Train | Score, *devices: str) -> None:
        self.path, self.on_gpu = absolute_path(), "cpu" not in devices
        self.job: Train | Score
        if isinstance(job, Train):
            self.job = replace(job, devices=devices)
        else:
            self.job = replace(job, device=devices[0])

    def __call__(self) -> None:
        sys.path += [entry for entry in self.path if entry not in sys.path]
        become_worker()
        job = self.job
        if isinstance(job, Train) and job.node.nodes > 1:
            job = replace(job, node=_this_node(job.node.nodes))
        # On the other nodes submitit ignores the warning, and the requeue ends them.
        if not (isinstance(job, Train) and job.node.number):
            _leave_at_once_when_requeued(job)
        if self.on_gpu:
            # A failed capture needs a new process, which one that has used the GPU cannot fork.
            isolated(job)
        else:
            job()

    def checkpoint(self) -> Any:
        """Called by submitit at a pre-emption or the time limit. The state is on disk already."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _this_node(nodes: int) -> Node:
    from submitit.helpers import TorchDistributedEnvironment

    task = TorchDistributedEnvironment()
    return Node(task.rank, nodes, task.master_addr, task.master_port)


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


def ranks_of(options: ClusterOptions, asked: int | None) -> int:
    """The ranks of each training job: one for each GPU or, without any, --ranks or one a node."""
    nodes, gpus = options.nodes, options.gpus
    if gpus and asked not in (None, nodes * gpus):
        raise InputError(
            f"a job with --nodes {nodes} and --gpus {gpus} has a rank for each GPU, which makes "
            f"{nodes * gpus} and not {asked}; leave out --ranks"
        )
    if (asked or nodes) % nodes:
        raise InputError(f"--ranks {asked} cannot be shared equally among --nodes {nodes}")
    return nodes * gpus or asked or nodes


def require_slurm(options: ClusterOptions, ranks: int | None) -> None:
    """Refuse --slurm unless its options go together, and submitit and SLURM's programs are here."""
    ranks_of(options, ranks)
    if options.gpu_type and not options.gpus:
        raise InputError("--gpu-type needs --gpus, the number of them on each node")
    if options.time_limit < 2:
        raise InputError(
            "--time-limit needs 2 minutes or more, since SLURM may warn a job of its end a minute "
            "early, and it would then be requeued before it had begun"
        )
    for name, text in options:
        # The line after a break would be a command of the job's script.
        if isinstance(text, str) and not text.isprintable():
            raise InputError(f"{flag_word(name)} {text!r} must be one line of plain text")
    require_extra("slurm", "--slurm")
    for program in ("sbatch", "squeue", "srun", "scontrol"):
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


def submit(
    queue: Sequence[Train | Score], options: ClusterOptions, ranks: int | None = None
) -> None:
    """Submit jobs as arrays, and note each one's number in its work area.

    A job has one task on each node, which forks that node's ranks. Scoring takes a single rank.
    """
    import submitit

    if isinstance(queue[0], Score):
        options, ranks = options.replaced(nodes=1, gpus=min(options.gpus, 1)), None
    each = ranks_of(options, ranks) // options.nodes
    devices = [f"cuda:{index}" for index in range(options.gpus)] or ["cpu"] * each
    logs = (work_directory(queue[0].folder) / "slurm").absolute()
    # SLURM and submitit would read these as patterns for the names of logs.
    if not str(logs).isprintable() or re.search(r"%\d*[%AaJjNnstux]|\\", str(logs)):
        raise InputError(f"SLURM cannot write logs to {str(logs)!r}; choose a path without % or \\")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_REQUEUES)
    executor.update_parameters(**_parameters(options, cpus=options.cpus * each))
    for start in range(0, len(queue), ARRAY_SIZE):
        batch = queue[start : start + ARRAY_SIZE]
        node = Node(nodes=options.nodes)
        jobs = (replace(job, node=node) if isinstance(job, Train) else job for job in batch)
        try:
            with _outside_any_job(options):
                submitted = executor.submit_array([ClusterJob(job, *devices) for job in jobs])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"SLURM refused the jobs: {' '.join(str(error).split())}") from error
        for job, theirs in zip(batch, submitted, strict=True):
            write_file(job.work("job"), theirs.job_id)


def _parameters(options: ClusterOptions, cpus: int) -> dict[str, Any]:
    """What submitit writes into the script of a job with so many `cpus` on each node."""
    gpus = f"{options.gpu_type}:{options.gpus}" if options.gpu_type else options.gpus
    return {
        "job_name": "opbench",
        "time": options.time_limit,
        "signal_delay_s": min(WARNING_SECONDS, 60 * options.time_limit // 4),
        "nodes": options.nodes,
        "ntasks_per_node": 1,
        "cpus_per_task": cpus,
        "gpus_per_node": gpus or None,
        "mem": options.memory and options.memory.upper(),
        **{name: getattr(options, name) for name in _DEFAULTED},
        # submitit's own would be refused by a site that lists its keys.
        "wckey": None,
        "setup": [f"export OMP_NUM_THREADS={cpus}", "export PYTHONHASHSEED=0"],
        # From SLURM 22.05 to 23.02, srun does not inherit the job's CPUs.
        "srun_args": [f"--cpus-per-task={cpus}", f"--wait={LINGER_SECONDS}"],
    }


@contextmanager
def _outside_any_job(options: ClusterOptions) -> Iterator[None]:
    """Hide the variables of an allocation that the command runs in, since jobs would obey them."""
    from submitit.helpers import clean_env

    # A variable would win over the script, so it stays only where no option is given.
    defaults = (f"SBATCH_{name.upper()}" for name in _DEFAULTED if not getattr(options, name))
    kept = {name: os.environ[name] for name in (*_SITE_VARIABLES, *defaults) if name in os.environ}
    with clean_env(["CUDA_VISIBLE_DEVICES"]):
        os.environ.update(kept)
        yield
