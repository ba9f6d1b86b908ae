"""A training step's time and memory. They are reported, and never fail a build."""

# asv forks each case from one process, so what that has imported is imported once.
import neuralop  # noqa: F401
import torch
import torch._dynamo

from opbench.training.timing.timer import Timer

from . import CASES, OPERATORS, model_and_place
from .workloads import workload

THREADS = 2


class _Training:
    params = (*CASES, *(f"{name} on 8192" for name in OPERATORS))
    param_names = ("case",)
    device = "cpu"

    def setup(self, case: str) -> None:
        torch.set_num_threads(THREADS)
        self.work = workload(*model_and_place(case), device=self.device)
        (self.batch,) = self.work.batches()


class StepTime(_Training):
    # asv calls `setup` before each repeat, so one repeat takes the mean of some steps.
    rounds, repeat, number, warmup_time = 1, 1, 0, 0
    sample_time = 0.3

    def setup(self, case: str) -> None:
        super().setup(case)
        self.work.step(self.batch)

    def time_step(self, case: str) -> None:
        self.work.step(self.batch)


class StepMemory(_Training):
    def peakmem_step(self, case: str) -> None:
        """The peak memory of the whole process, torch included."""
        self.work.step(self.batch)


class CudaStep(_Training):
    device = "cuda"

    def setup(self, case: str) -> None:
        if not torch.cuda.is_available():
            raise NotImplementedError("no GPU")
        super().setup(case)

    def track_seconds(self, case: str) -> float:
        timer, steps = Timer(self.batch.device), 50
        for _ in range(3):
            self.work.step(self.batch)
        with timer.running():
            for _ in range(steps):
                self.work.step(self.batch)
        return timer.seconds / steps
