"""Times work on a device, and notices when other programs take the processor or the GPU."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
import torch

from ...core.errors import Failure
from .crowding import others_seconds, seconds_given_way, waited_between, waiting_seconds
from .gpu_sharing import shares_gpu

# A time is dropped if more than this share of it was lost.
TOLERATED = 0.1
# The kernel counts other programs' time in ticks, so it is known only this well, in seconds.
TICKS = 0.03
# What a program costs this one by sharing a core's other hardware thread, as a share of its time.
SIBLING_COST = 0.25
# What threads lose at the most by sleeping between operations, as a share of that time.
SLEEPING_COST = 0.5
_CORES = psutil.cpu_count(logical=False) or os.cpu_count() or 1


class Timer:
    """Adds up the seconds spent inside `running`: CUDA events on a GPU, the clock on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = 0.0
        # Why these seconds are not to be trusted.
        self.disturbance: Failure | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        before = reading()
        if self.device.type == "cuda":
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda.synchronize(self.device)
            start.record()
            yield
            end.record()
            end.synchronize()
            self.seconds += start.elapsed_time(end) / 1000
        else:
            began = time.perf_counter()
            yield
            self.seconds += time.perf_counter() - began
        self.disturbance = self.disturbance or disturbance(before, reading(), self.device)


def own_seconds(action: Callable[[], object]) -> float:
    """An action's time on a CPU, for choices and estimates. One thread's waiting is left out."""
    wall, used = time.perf_counter(), time.process_time()
    action()
    return min(time.perf_counter() - wall, time.process_time() - used)


class Reading(NamedTuple):
    """The system's clocks at one moment, in seconds. Only differences mean anything."""

    wall: float
    # How long each of this process's threads has waited for a core. Only Linux tells.
    waiting: dict[str, float]
    # The time that the processors gave to other programs.
    others: float
    # The time that the host of a virtual machine withheld from each processor.
    stolen: float
    # The time for which the threads slept between operations, to give way to other programs.
    given_way: float = 0


def reading() -> Reading:
    stolen = getattr(psutil.cpu_times(), "steal", 0) / (os.cpu_count() or 1)
    others = others_seconds()
    return Reading(time.perf_counter(), waiting_seconds(), others, stolen, seconds_given_way())


def lost_seconds(before: Reading, after: Reading, threads: int, cores: int) -> float:
    """The time that this process lost to other programs between two readings."""
    waited = waited_between(before.waiting, after.waiting)
    others = after.others - before.others
    crowding = others - TICKS - max(cores - threads, 0) * (after.wall - before.wall)
    # Threads that wait only for each other are the model's own cost.
    taken = max(min(waited, others + TICKS), SIBLING_COST * crowding)
    slept = SLEEPING_COST * (after.given_way - before.given_way)
    return max(taken, slept) + threads * (after.stolen - before.stolen)


def disturbance(before: Reading, after: Reading, device: torch.device) -> Failure | None:
    """Why the time between two readings cannot be trusted, or None if it can."""
    if is_shared(device, after.wall - before.wall):
        return Failure(kind="busy_gpu")
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    lost = lost_seconds(before, after, threads, _CORES)
    return Failure(kind="busy_processor") if lost > TOLERATED * (after.wall - before.wall) else None


def is_shared(device: torch.device, seconds: float = 0) -> bool | None:
    """Whether a device is a GPU that others have just used. None if its driver does not tell."""
    if device.type != "cuda":
        return False
    return shares_gpu(str(torch.cuda.get_device_properties(device).uuid), seconds)
