"""What rows that do not fit in memory cost. `python -m benchmarks.streaming` prints it."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

CAP = 1_500_000_000
ROWS, POINTS = 61_100, 8192


class LargeFile:
    """One epoch on a file of 4 GB, with each process capped by `ulimit -d`."""

    # The FNO takes minutes, so it is left to this module's own command.
    params = ("linear",)
    param_names = ("operator",)
    timeout = 1200

    def track_gigabytes_of_heap(self, name: str) -> float:
        """The most anonymous memory that the command and all its processes hold together."""
        with tempfile.TemporaryDirectory() as folder:
            if shutil.disk_usage(folder).free < 10**10:
                raise NotImplementedError("no room on the disk")
            _write(Path(folder, "large.h5"))
            sizes = [f"--set=fno.{each}" for each in ("width=4", "layers=1", "head_width=4")]
            words = (
                f"--data large.h5 --models {name} --epochs 1 --resolutions {POINTS} --transfer none"
            )
            command = psutil.Popen(
                [sys.executable, "-m", "opbench", "run", *words.split(), *sizes * (name == "fno")],
                cwd=folder,
                env=os.environ | {"OPBENCH_CACHE": folder},
                stdout=subprocess.DEVNULL,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
            )
            peak = 0
            while command.poll() is None:
                with suppress(psutil.Error, OSError, StopIteration):
                    peak = max(peak, sum(map(_heap, [command, *command.children(recursive=True)])))
                time.sleep(0.1)
        if command.returncode:
            raise RuntimeError(f"opbench ended with status {command.returncode}")
        return peak / 1e9


def _heap(process: psutil.Process) -> int:
    """With a page that several share divided among them."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return 1024 * int(next(each for each in lines if each.startswith("Pss_Anon")).split()[1])


def _write(path: Path) -> None:
    import h5py
    import numpy as np

    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, POINTS, False, dtype="f4")
    with h5py.File(path, "w") as file:
        a, u = (file.create_dataset(key, (ROWS, POINTS), "f4") for key in "au")
        for start in range(0, ROWS, 100):
            waves = np.sin(angles + 7 * random.random((100, 1), np.float32))
            a[start : start + 100], u[start : start + 100] = waves, waves**3


class Streaming:
    """The default FNO, with its rows in memory and on the disk in turn."""

    params = (256, 8192)
    param_names = ("resolution",)
    timeout = 600

    def track_share_of_epoch(self, resolution: int) -> float:
        """The rows are put out of the system's cache before each streamed epoch."""
        import numpy as np

        from opbench.data.batches import CPU, Streamed, prefetched, take
        from opbench.data.dataset import Pairs
        from opbench.data.holding import Spilled
        from opbench.training.engine.step import Step
        from opbench.training.fit import batches_of

        from .workloads import workload

        step = workload("fno", resolution, rows=100 if resolution > 1024 else 500).step
        assert isinstance(step, Step)
        held = take(step.rows, slice(None))
        spilled = Pairs(*(Spilled(tuple(each.shape)) for each in held.values()))
        for rows, values in zip(spilled, held.values(), strict=True):
            rows[np.arange(len(values))] = values.numpy()

        def seconds(streamed: bool) -> float:
            step.rows = step.resident = Streamed(spilled, CPU) if streamed else held
            for rows in spilled:
                os.fsync(rows._file.fileno())
                os.posix_fadvise(rows._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            began = time.perf_counter()
            for batch in prefetched(step.rows, batches_of(step, seed=0, epoch=0)):
                step(batch)
            return time.perf_counter() - began

        seconds(False)
        return median(1 - seconds(False) / seconds(True) for _ in range(5))


if __name__ == "__main__":
    for name in ("linear", "fno"):
        print(f"4 GB file, {name}: {LargeFile().track_gigabytes_of_heap(name):.2f} GB of heap")
    for size in Streaming.params:
        print(f"s={size}: streaming takes {Streaming().track_share_of_epoch(size):.1%} of an epoch")
