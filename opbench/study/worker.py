"""Performs one run in a process of its own: a local worker, or a job on a cluster."""

import os
import pickle
import sys
import threading
from pathlib import Path

import cloudpickle
import torch

from ..errors import InputError
from ..store.layout import work_path
from ..training.perform import perform
from ..training.run import Run


class Job:
    """A run, packed so that it is unpacked only once imports work as they did for the command."""

    def __init__(self, run: Run, device: str, *, alone: set[str]) -> None:
        self.path = [str(Path(each).resolve()) for each in sys.path]
        try:
            self.packed = cloudpickle.dumps(run)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"{run.operator.name} cannot be sent to another process ({error}); "
                "put it in a file and give file.py:name"
            ) from error
        self.device = device
        self.alone = alone

    def __call__(self) -> None:
        sys.path += [each for each in self.path if each not in sys.path]
        run = pickle.loads(self.packed)

        def on_progress(epoch: float) -> None:
            work_path(run.folder, run.key, "progress").write_text(str(epoch))

        perform(run, torch.device(self.device), alone=self.alone, on_progress=on_progress)


def main() -> None:
    """Read a job from standard input, and never outlive the command at the pipe's other end."""
    job = pickle.load(sys.stdin.buffer)

    def leave_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        job()
    except OSError as error:
        sys.exit(f"opbench: {error}")
