"""Times and memory. They are reported, and never fail a build."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from . import OPERATORS

THREADS = 2
TINY_STUDY: dict[str, Any] = {
    "models": f"{Path(__file__).parents[1] / 'examples/my_net.py'}:build",
    "set": "my_net.width=2",
    "resolutions": 16,
    "transfer": "none",
    "epochs": 4,
    "train_size": 20,
    "test_size": 2,
}


class _Training:
    params = (OPERATORS, [256, 8192])
    param_names = ("operator", "resolution")
    device = "cpu"

    def setup(self, name: str, resolution: int) -> None:
        import torch

        from .workloads import workload

        torch.set_num_threads(THREADS)
        self.work = workload(name, resolution, device=self.device)
        (self.batch,) = self.work.batches()


class StepTime(_Training):
    # asv calls `setup` before each repeat, so one repeat takes the mean of some steps.
    rounds, repeat, number, warmup_time = 1, 1, 0, 0
    sample_time = 0.5

    def setup(self, name: str, resolution: int) -> None:
        super().setup(name, resolution)
        self.work.step(self.batch)

    def time_step(self, name: str, resolution: int) -> None:
        self.work.step(self.batch)


class StepMemory(_Training):
    def peakmem_step(self, name: str, resolution: int) -> None:
        """Of the whole process, torch included."""
        self.work.step(self.batch)


class CudaStep(_Training):
    device = "cuda"

    def setup(self, name: str, resolution: int) -> None:
        # Asked first, to spare every skipped case the import of torch.
        if not shutil.which("nvidia-smi"):
            raise NotImplementedError("no GPU")
        import torch

        if not torch.cuda.is_available():
            raise NotImplementedError("no GPU")
        super().setup(name, resolution)

    def track_seconds(self, name: str, resolution: int) -> float:
        from opbench.training.timer import Timer

        timer, steps = Timer(self.batch.device), 50
        for _ in range(3):
            self.work.step(self.batch)
        with timer.running():
            for _ in range(steps):
                self.work.step(self.batch)
        return timer.seconds / steps


class Data:
    params = ("burgers", "kdv", "kdv-nonlinear")
    param_names = ("suite",)
    rounds, repeat, number, warmup_time = 1, 1, 1, 0

    def time_generate(self, name: str) -> None:
        from opbench.suites import SUITES

        with tempfile.TemporaryDirectory() as os.environ["OPBENCH_CACHE"]:
            dataset = SUITES[name].dataset(train_size=1000, test_size=100)
            dataset.prepare(("train", "test"), lambda done, total: None)


class StartUp:
    rounds, repeat, number, warmup_time = 1, 3, 1, 0

    def time_help(self) -> None:
        _opbench("--help")

    def time_plan(self) -> None:
        _opbench("run", "--suite", "kdv", "--models", "fno", "--resolutions", "128", "--dry-run")


class Workers:
    """From a warm server, which the first call starts."""

    rounds, repeat, number, warmup_time = 1, 5, 1, 0

    def setup(self) -> None:
        self.time_fresh_worker()

    def time_fresh_worker(self) -> None:
        from opbench.study.executors.local import Local

        Local().devices(["cpu"])


class ManyRuns:
    """What the harness adds to each of many runs that take no time themselves."""

    timeout = 600

    def track_seconds_per_run(self) -> float:
        import opbench

        def seconds(seeds: int) -> float:
            with tempfile.TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
                began = time.perf_counter()
                opbench.run("kdv", seeds=range(seeds), out=out, **TINY_STUDY)
                return time.perf_counter() - began

        seconds(1)
        return (seconds(22) - seconds(2)) / 20


def _opbench(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "opbench", *arguments], check=True, capture_output=True)
