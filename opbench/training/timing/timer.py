"""Times work on a device, and notes whether it had the device to itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from .contention import disturbance, reading


class Timer:
    """Adds up the seconds spent inside `running`: CUDA events on a GPU, the clock on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = 0.0
        # Why these seconds are not to be trusted.
        self.disturbance: str | None = None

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
