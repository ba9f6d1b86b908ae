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
# The devices of one job.
Place = tuple[str, ...]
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
    # The processes that share each batch of a run.
    ranks: int = 1

    @classmethod
    def of(
        cls, devices: Sequence[str], debug: bool = False, deadline: float = math.inf, ranks: int = 1
    ) -> "Machine":
        """The machine with these devices. If none is named, it takes a GPU for each rank if any."""
        try:
            names, threads = call(ListDevices(devices), debug=debug)
            if ranks > 1 and set(devices) <= {"cuda"} and "cpu" not in names:
                names, threads = _first_gpus(ranks)
        except WorkerDied as death:
            raise InputError(f"torch could not be started: {death}") from death
        if ranks > 1 and len(set(names.values())) > 1:
            kinds = " and ".join(dict.fromkeys(names.values()))
            raise InputError(
                f"--ranks needs devices of one kind, not {kinds}; name them in --device"
            )
        if "cpu" not in names and len(names) % ranks:
            raise InputError(
                f"--ranks {ranks} needs a GPU for each rank, so --device must name {ranks} or a "
                f"multiple of that, not {len(names)}"
            )
        return cls(names, threads, debug, deadline, ranks)

    @property
    def devices(self) -> list[str]:
        return list(self.names)

    @property
    def places(self) -> list[Place]:
        """Where runs train. Each place has a device for each rank."""
        if self.devices == ["cpu"]:
            return [("cpu",) * self.ranks]
        starts = range(0, len(self.names), self.ranks)
        return [tuple(self.devices[start : start + self.ranks]) for start in starts]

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

        def placed(job: Train, place: Place, slots: list[Place]) -> Train:
            on_progress(job, Update(0))
            # With only some of the cores, a CPU's times are not the machine's.
            is_alone = {"cpu": threads is None, "cuda": slots.count(place) == 1}
            alone = [kind for kind, holds in is_alone.items() if holds and not self.debug]
            return replace(job, devices=place, alone=alone, jobs=len(slots))

        return self._side_by_side(queue, self.places, jobs, threads, placed, on_progress)

    def score(self, queue: Sequence[Score], jobs: int, threads: int | None) -> Ended[Score]:
        """As `train`, for jobs that score finished runs."""

        def placed(job: Score, place: Place, slots: list[Place]) -> Score:
            return replace(job, device=place[0], jobs=len(slots))

        places = [(device,) for device in self.devices]
        return self._side_by_side(queue, places, jobs, threads, placed, lambda *_: None)

    def _side_by_side(
        self,
        queue: Sequence[Queued],
        places: Sequence[Place],
        jobs: int,
        threads: int | None,
        placed: Callable[[Queued, Place, list[Place]], Queued],
        on_progress: Callable[[Queued, Update], None],
    ) -> Ended[Queued]:
        """Run a queue. `placed` fits a job to its place, given the places of all the workers."""
        slots = [places[index % len(places)] for index in range(min(jobs, len(queue)))]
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
                for slot, place in enumerate(slots):
                    if slot not in active and waiting and not self.is_out_of_time:
                        there = placed(job := waiting.popleft(), place, slots)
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


def _first_gpus(ranks: int) -> tuple[dict[str, str], int]:
    try:
        return call(ListDevices([f"cuda:{index}" for index in range(ranks)]))
    except InputError as error:
        raise InputError(f"--ranks {ranks} needs a GPU for each rank: {error}") from error


def _death_of(worker: Worker[None]) -> Failure | None:
    try:
        worker.result()
    except WorkerDied as death:
        return death.failure
    return None
