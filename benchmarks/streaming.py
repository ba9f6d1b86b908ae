"""What samples that do not fit in memory cost. `python -m benchmarks.streaming` prints it."""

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
SAMPLES, POINTS = 61_100, 8192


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
            small = ("width=4", "layers=1", "head_width=4") if name == "fno" else ()
            sizes = [f"--set=fno.{setting}" for setting in small]
            words = (
                f"--data large.h5 --models {name} --epochs 1 --resolutions {POINTS} --transfer none"
            )
            command = psutil.Popen(
                [sys.executable, "-m", "opbench", "run", *words.split(), *sizes],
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
    """A process's anonymous memory in bytes. A shared page is divided among its processes."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("Pss_Anon")).split()[1])


def _write(path: Path) -> None:
    import h5py
    import numpy as np

    random, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, POINTS, False, dtype="f4")
    with h5py.File(path, "w") as file:
        a, u = (file.create_dataset(key, (SAMPLES, POINTS), "f4") for key in "au")
        for start in range(0, SAMPLES, 100):
            waves = np.sin(angles + 7 * random.random((100, 1), np.float32))
            a[start : start + 100], u[start : start + 100] = waves, waves**3


class Streaming:
    """The default FNO, with its samples in memory and on the disk in turn."""

    params = (256, 8192)
    param_names = ("resolution",)
    timeout = 600

    def track_share_of_epoch(self, resolution: int) -> float:
        """The share of an epoch that streaming adds, with the system's file cache emptied."""
        import numpy as np

        from opbench.data.batches import CPU, Streamed, prefetched, take
        from opbench.data.dataset import Pairs
        from opbench.data.holding import Spilled
        from opbench.training.engine.step import Step
        from opbench.training.fit import batches_of

        from .workloads import workload

        step = workload("fno", resolution, samples=100 if resolution > 1024 else 500).step
        assert isinstance(step, Step)
        held = take(step.samples, slice(None))
        spilled = Pairs(*(Spilled(tuple(values.shape)) for values in held.values()))
        for samples, values in zip(spilled, held.values(), strict=True):
            samples[np.arange(len(values))] = values.numpy()

        def seconds(streamed: bool) -> float:
            step.samples = step.resident = Streamed(spilled, CPU) if streamed else held
            for samples in spilled:
                os.fsync(samples._file.fileno())
                os.posix_fadvise(samples._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            began = time.perf_counter()
            for batch in prefetched(step.samples, batches_of(step, seed=0, epoch=0)):
                step(batch)
            return time.perf_counter() - began

        seconds(False)
        return median(1 - seconds(False) / seconds(True) for _ in range(5))


if __name__ == "__main__":
    for name in ("linear", "fno"):
        print(f"4 GB file, {name}: {LargeFile().track_gigabytes_of_heap(name):.2f} GB of heap")
    for size in Streaming.params:
        print(f"s={size}: streaming takes {Streaming().track_share_of_epoch(size):.1%} of an epoch")
