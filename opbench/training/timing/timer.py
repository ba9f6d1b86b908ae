"""Notices when other programs take the processor or the GPU from work that is being timed."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pynvml
import torch

from ...core.errors import Failure

# A time is dropped if more than this share of it was lost.
TOLERATED = 0.1
# The kernel counts other programs' time in ticks, so it is known only this well, in seconds.
TICKS = 0.03
# What a program costs this one by sharing a core's other hardware thread, as a share of its time.
SIBLING_COST = 0.25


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
    """For choices and estimates on a CPU. One thread's wait for a busy core is left out."""
    wall, used = time.perf_counter(), time.process_time()
    action()
    return min(time.perf_counter() - wall, time.process_time() - used)


class Reading(NamedTuple):
    """Seconds since some start."""

    wall: float
    # That each of this process's threads was ready to run and had no core. Only Linux tells.
    waiting: dict[str, float]
    # That the processors gave to other programs.
    others: float
    # That the host of a virtual machine withheld from each of them.
    stolen: float


def reading() -> Reading:
    waiting = {}
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # the thread has just ended
            waiting[task.name] = int((task / "schedstat").read_bytes().split()[1]) / 1e9
    system = psutil.cpu_times()
    others = system.user + system.nice + system.system - time.process_time()
    stolen = getattr(system, "steal", 0) / (os.cpu_count() or 1)
    return Reading(time.perf_counter(), waiting, others, stolen)


def lost_seconds(before: Reading, after: Reading, threads: int, cores: int) -> float:
    waited = sum(value - before.waiting.get(task, 0) for task, value in after.waiting.items())
    others = after.others - before.others
    crowding = others - TICKS - max(cores - threads, 0) * (after.wall - before.wall)
    # Threads that wait only for each other are the model's own cost.
    taken = max(min(waited, others + TICKS), SIBLING_COST * crowding)
    return taken + threads * (after.stolen - before.stolen)


def disturbance(before: Reading, after: Reading, device: torch.device) -> Failure | None:
    """What makes the time between two readings untrue, if anything does."""
    if device.type == "cuda" and shares_gpu(str(torch.cuda.get_device_properties(device).uuid)):
        return Failure(kind="busy_gpu")
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    lost = lost_seconds(before, after, threads, _CORES)
    return Failure(kind="busy_processor") if lost > TOLERATED * (after.wall - before.wall) else None


_CORES = psutil.cpu_count(logical=False) or os.cpu_count() or 1


def shares_gpu(identifier: str) -> bool:
    """Whether the driver lists another process on it, other than a notebook waiting for this."""
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{identifier}")
        users = [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]
    except pynvml.NVMLError:
        return False
    callers = {each.pid for each in psutil.Process().parents()}
    # By count, since inside a container this process has another number than the driver gives.
    return len([pid for pid in users if pid not in callers]) > 1
