"""Times of what a command does outside its training steps. They never fail a build."""

import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import opbench
from opbench.processes.workers import Worker
from opbench.suites import SUITES

# One epoch of few samples, so that scoring, transfer and figures take most of the time.
SMALL_RUN = "run --preset quick --models mcno,linear --epochs 1 --train-size 10 --test-size 10"
TINY_STUDY: dict[str, Any] = {
    "models": f"{Path(__file__).parents[1] / 'examples/my_net.py'}:build",
    "set": "my_net.width=2",
    "resolutions": 16,
    "transfer": "none",
    "epochs": 4,
    "train_size": 20,
    "test_size": 2,
}


class _Once:
    rounds, repeat, number, warmup_time = 1, 1, 1, 0


class Data(_Once):
    params = tuple(name for name, suite in SUITES.items() if suite.data)
    param_names = ("suite",)

    def track_seconds_per_sample(self, name: str) -> float:
        """The time to generate a sample of the quick preset, on one core."""
        with tempfile.TemporaryDirectory() as os.environ["OPBENCH_CACHE"]:
            dataset: Any = SUITES[name].dataset(train_size=1, test_size=1, quick=True)
            began = time.perf_counter()
            dataset.read("train", SUITES[name].quick.resolutions[0])
            return (time.perf_counter() - began) / dataset.generator.chunk_samples


class StartUp(_Once):
    """The time before a command gets to work, for FNO and MCNO on KdV.

    The target is that `opbench list` and a dry run take at most 3.5 times as long as importing
    torch.
    """

    repeat = 3
    words = "run --suite kdv --models fno,mcno --resolutions 128 --epochs 1 --train-size 20"

    def setup_cache(self) -> None:
        _opbench(f"{self.words} --out done")

    def time_import_torch(self) -> None:
        subprocess.run([sys.executable, "-c", "import torch"], check=True)

    def time_list(self) -> None:
        _opbench("list")

    def time_dry_run(self) -> None:
        _opbench(f"{self.words} --dry-run")

    def time_rerun(self) -> None:
        _opbench(f"{self.words} --out done")


class WholeCommand(_Once):
    params = ("burgers", "darcy", "kuramoto", "navier-stokes", "plate")
    param_names = ("suite",)

    def setup(self, name: str) -> None:
        dataset = SUITES[name].dataset(train_size=10, test_size=10, quick=True)
        dataset.prepare(("train", "test"), lambda done, total: None)

    def time_run(self, name: str) -> None:
        _opbench(f"{SMALL_RUN} --suite {name} --out out")


class Report(_Once):
    def time_burgers(self) -> None:
        """Every table and figure of the reference results."""
        _opbench("report --out out", Path(__file__).parents[1] / "results/reference/burgers")


class Workers(_Once):
    """The time to get a result from a fresh worker, once the fork server is running."""

    repeat = 5

    def setup(self) -> None:
        self.time_fresh_worker()

    def time_fresh_worker(self) -> None:
        Worker(os.getpid).result()


class ManyRuns:
    """What the harness adds to each of many runs that take no time themselves."""

    def track_seconds_per_run(self) -> float:
        def seconds(seeds: int) -> float:
            with tempfile.TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
                began = time.perf_counter()
                opbench.run("kdv", seeds=range(seeds), out=out, **TINY_STUDY)
                return time.perf_counter() - began

        seconds(1)
        return (seconds(22) - seconds(2)) / 20


def _opbench(words: str, *paths: Path) -> None:
    """Run a command in the current folder, which asv makes for each benchmark and then removes."""
    command = [sys.executable, "-m", "opbench", *words.split(), *map(str, paths)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
