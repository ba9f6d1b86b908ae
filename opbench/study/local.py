"""Runs jobs on this machine: each in a fresh worker or, under --debug, in this very process."""

import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from ..core.errors import InputError
from ..core.host import in_callers_process
from ..processes import fork_server
from ..processes.workers import Job, Worker, WorkerDied
from ..store.run import Run, Update

# Each run as it ends, with how its worker died, if it did.
Ended = Generator[tuple[Run, str | None], None, None]


@dataclass(frozen=True)
class Local:
    debug: bool = False

    def __post_init__(self) -> None:
        if not in_callers_process():
            raise RuntimeError(
                "an operator's code starts opbench when it runs; put that call under "
                "`if __name__ == '__main__':`"
            )
        if not self.debug:
            fork_server.start()

    def call(self, job: Job, **options: Any) -> Any:
        """Raises what the job raised, or `WorkerDied`."""
        if not self.debug:
            return Worker(job, **options).result()
        from ..training.devices import callers_state_kept

        with callers_state_kept():
            return job(**options)

    def devices(self, names: Sequence[str]) -> tuple[dict[str, str], int]:
        """Each chosen device with its full name, and the threads that one run would use."""
        try:
            return self.call(Job("training.devices:describe_devices", names))
        except WorkerDied as death:
            raise InputError(f"torch could not be started: {death}") from death

    def train(
        self,
        runs: Sequence[Run],
        devices: Sequence[str],
        jobs: int,
        threads: int | None,
        on_progress: Callable[[Run, Update], None],
    ) -> Ended:
        """Yield each run once its record waits to be collected, or it has died or stopped.

        Each has so many `threads`, or else all.
        """
        if self.debug:
            for run in (each for each in runs if time.time() < each.deadline):
                job = Job("study.execution:execute", run, devices[0], alone=())
                self.call(job, on_progress=partial(on_progress, run))
                yield run, None
            return
        slots = [devices[index % len(devices)] for index in range(min(jobs, len(runs)))]
        waiting, active = deque(runs), dict[int, tuple[Run, Worker]]()
        try:
            while waiting or active:
                if waiting and time.time() >= waiting[0].deadline:
                    waiting.clear()
                    continue
                for slot, device in enumerate(slots):
                    if slot not in active and waiting:
                        # With only some of the cores, a CPU's times are not the machine's.
                        alone = ["cpu"] * (threads is None) + ["cuda"] * (slots.count(device) == 1)
                        on_progress(run := waiting.popleft(), Update(0))
                        job = Job(
                            "study.execution:execute", run, device, alone=alone, jobs=len(slots)
                        )
                        worker = Worker(job, threads=threads, on_progress=partial(on_progress, run))
                        active[slot] = run, worker
                wait([each for _, worker in active.values() for each in worker.connections])
                for slot, (run, worker) in list(active.items()):
                    worker.receive()
                    if worker.done:
                        del active[slot]
                        yield run, _death_of(worker)
        finally:
            for _, worker in active.values():
                worker.stop()


def _death_of(worker: Worker) -> str | None:
    try:
        worker.result()
    except WorkerDied as death:
        return str(death)
    return None
