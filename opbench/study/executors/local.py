"""Performs runs on this machine: in this process, or side by side in workers."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial

import torch

from ...store.layout import work_path
from ...store.records import write_record
from ...training.perform import perform
from ...training.run import Run
from ..worker import Job

OnProgress = Callable[[Run, float], None]
Finished = Generator[Run, None, None]
POLL_SECONDS = 0.2


def in_turn(runs: Sequence[Run], device: torch.device, on_progress: OnProgress) -> Finished:
    """Yield each run once its record waits to be collected."""
    for run in runs:
        on_progress(run, 0)
        perform(run, device, alone={"cpu", "cuda"}, on_progress=partial(on_progress, run))
        yield run


def side_by_side(
    runs: Sequence[Run], devices: Sequence[torch.device], jobs: int, on_progress: OnProgress
) -> Finished:
    """The same, with a fresh process for each run, so that its death costs no other."""
    slots = [devices[index % len(devices)] for index in range(min(jobs, len(runs)))]
    # By `jobs` and not by the runs left, since a resumed run must round as it did before.
    threads = max(1, torch.get_num_threads() // jobs)
    waiting = list(runs)
    active: dict[int, tuple[Run, subprocess.Popen]] = {}
    try:
        while waiting or active:
            for slot, device in enumerate(slots):
                if slot not in active and waiting:
                    # A CPU worker has only some of the cores, so its times are not the machine's.
                    alone = {"cuda"} if slots.count(device) == 1 else set()
                    run = waiting.pop(0)
                    active[slot] = run, _start(Job(run, str(device), alone=alone), threads)
            time.sleep(POLL_SECONDS)
            for slot, (run, process) in list(active.items()):
                if process.poll() is None:
                    with suppress(FileNotFoundError, ValueError):  # not written yet, or just now
                        on_progress(
                            run, float(work_path(run.folder, run.key, "progress").read_text())
                        )
                    continue
                del active[slot]
                process.communicate()
                code = process.returncode
                ending = (
                    f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
                )
                record_loss(run, f"its worker {ending}")
                yield run
    finally:
        for _, process in active.values():
            process.kill()
            process.communicate()


def record_loss(run: Run, reason: str) -> None:
    """Record a failure for a run whose process is gone, unless it left a record."""
    finished = work_path(run.folder, run.key, "json")
    if not finished.exists():
        write_record(finished, run.record("failed", reason=reason))


def _start(job: Job, threads: int) -> subprocess.Popen:
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", "from opbench.study.worker import main; main()"],
        stdin=subprocess.PIPE,
        env={**os.environ, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)},
        # Ctrl-C then reaches the command alone, which ends its workers in good order.
        start_new_session=True,
    )
    assert process.stdin
    with suppress(BrokenPipeError):
        pickle.dump(job, process.stdin)
        process.stdin.flush()
    return process
