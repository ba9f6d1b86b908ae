"""This machine: its devices, and the workers that run jobs on it."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import wait
from typing import TypeVar

from ..core.errors import Failure, InputError
from ..jobs.calls import ListDevices, Score, Train, Update, call
from ..processes.job import Job
from ..processes.workers import Worker, WorkerDied

Result = TypeVar("Result")
Queued = TypeVar("Queued", Train, Score)
# Each job as it ends, with how its worker died, if it did.
Ended = Generator[tuple[Queued, Failure | None], None, None]


@dataclass(frozen=True)
class Machine:
    """The devices that a command uses, and the time that it has."""

    # Each chosen device, with its full name.
    names: dict[str, str]
    # The threads that one run would use if it had the processor to itself.
    threads: int
    # Whether jobs run in this very process.
    debug: bool = False
    # When --stop-after ends the command, by `time.time`.
    deadline: float = math.inf

    @classmethod
    def of(
        cls, devices: Sequence[str], debug: bool = False, deadline: float = math.inf
    ) -> "Machine":
        """The machine with these devices. If none is named, it takes a GPU if one can be used."""
        try:
            return cls(*call(ListDevices(devices), debug=debug), debug, deadline)
        except WorkerDied as death:
            raise InputError(f"torch could not be started: {death}") from death

    @property
    def devices(self) -> list[str]:
        return list(self.names)

    @property
    def is_out_of_time(self) -> bool:
        return time.time() >= self.deadline

    def attempt(self, job: Job[Result]) -> Result | Failure:
        """A job's result, or how its worker died."""
        try:
            return call(job, debug=self.debug)
        except WorkerDied as death:
            return death.failure

    def train(
        self,
        queue: Sequence[Train],
        jobs: int,
        threads: int | None,
        on_progress: Callable[[Train, Update], None],
    ) -> Ended[Train]:
        """Train so many `jobs` at a time, each with so many `threads` or else with all.

        Each is yielded once its record waits to be collected, or it has died or stopped.
        """

        def placed(job: Train, device: str, slots: list[str]) -> Train:
            on_progress(job, Update(0))
            # With only some of the cores, a CPU's times are not the machine's.
            is_alone = {"cpu": threads is None, "cuda": slots.count(device) == 1}
            alone = [kind for kind, holds in is_alone.items() if holds and not self.debug]
            return replace(job, device=device, alone=alone, jobs=len(slots))

        return self._side_by_side(queue, jobs, threads, placed, on_progress)

    def score(self, queue: Sequence[Score], jobs: int, threads: int | None) -> Ended[Score]:
        """As `train`, for jobs that score finished runs."""

        def placed(job: Score, device: str, slots: list[str]) -> Score:
            return replace(job, device=device, jobs=len(slots))

        return self._side_by_side(queue, jobs, threads, placed, lambda *_: None)

    def _side_by_side(
        self,
        queue: Sequence[Queued],
        jobs: int,
        threads: int | None,
        placed: Callable[[Queued, str, list[str]], Queued],
        on_progress: Callable[[Queued, Update], None],
    ) -> Ended[Queued]:
        """Run a queue. `placed` fits a job to its device, given the devices of all the workers."""
        slots = [self.devices[index % len(self.names)] for index in range(min(jobs, len(queue)))]
        if self.debug:
            for job in queue:
                if not self.is_out_of_time:
                    here = placed(job, slots[0], slots[:1])
                    call(here, debug=True, on_progress=partial(on_progress, job))
                    yield job, None
            return
        waiting, active = deque(queue), dict[int, tuple[Queued, Worker[None]]]()
        try:
            while active or (waiting and not self.is_out_of_time):
                for slot, device in enumerate(slots):
                    if slot not in active and waiting and not self.is_out_of_time:
                        there = placed(job := waiting.popleft(), device, slots)
                        listener = partial(on_progress, job)
                        active[slot] = job, Worker(there, threads=threads, on_progress=listener)
                if active:
                    wait([end for _, worker in active.values() for end in worker.connections])
                for slot, (job, worker) in list(active.items()):
                    worker.receive()
                    if worker.done:
                        del active[slot]
                        yield job, _death_of(worker)
        finally:
            for _, worker in active.values():
                worker.stop()


def _death_of(worker: Worker[None]) -> Failure | None:
    try:
        worker.result()
    except WorkerDied as death:
        return death.failure
    return None
