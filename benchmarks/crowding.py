"""FNO's step on all threads and on one, alone and beside one busy program.

`python -m benchmarks.crowding` prints it. Start it on a quiet machine.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

SECONDS = 2.0
# The last two settings turn opbench's own watching off. 300,000 is OpenMP's default.
SETTINGS = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    "a worker's threads": {},
    "threads that always spin": {"GOMP_SPINCOUNT": "300000"},
    "threads that always sleep": {"GOMP_SPINCOUNT": "100"},
}


def step_times() -> str:
    """The mean step in this process, first alone and then beside a busy program."""
    from .workloads import workload

    work, found = workload("fno", 256), []
    (batch,) = work.batches()
    for is_busy in (False, True):
        with ExitStack() as stack:
            if is_busy:
                other = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.enter_context(other)
                stack.callback(other.kill)
            work.step(batch)
            began, steps = time.perf_counter(), 0
            while (seconds := time.perf_counter() - began) < SECONDS * (1 + is_busy):
                work.step(batch)
                steps += 1
        found.append(f"{1000 * seconds / steps:.1f} ms")
    return "{} alone, {} beside a busy program".format(*found)


if __name__ == "__main__":
    for name, variables in SETTINGS.items():
        code = f"from benchmarks.crowding import step_times; print({name + ':'!r}, step_times())"
        subprocess.run([sys.executable, "-c", code], env=os.environ | variables, check=True)
