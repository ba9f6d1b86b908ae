"""Times and memory. They are reported, and never fail a build."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from . import OPERATORS

THREADS = 2


class _Training:
    params = (OPERATORS, [256, 8192])
    param_names = ("operator", "resolution")
    device = "cpu"

    def __init__(self) -> None:
        # asv calls `teardown` even after a `setup` that skipped.
        self.stack = ExitStack()

    def setup(self, name: str, resolution: int) -> None:
        import torch

        from .workloads import workload

        torch.set_num_threads(THREADS)
        self.work = self.stack.enter_context(workload(name, resolution, device=self.device))
        (self.batch,) = self.work.batches()

    def teardown(self, name: str, resolution: int) -> None:
        self.stack.close()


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
            source = SUITES[name].source(train_size=1000, test_size=100)
            source.prepare(("train", "test"), lambda done, total: None)


class StartUp:
    rounds, repeat, number, warmup_time = 1, 3, 1, 0

    def time_help(self) -> None:
        _opbench("--help")

    def time_plan(self) -> None:
        _opbench("run", "--suite", "kdv", "--models", "fno", "--resolutions", "128", "--dry-run")


def _opbench(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "opbench", *arguments], check=True, capture_output=True)
