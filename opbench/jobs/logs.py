"""What a run writes as it trains, for following it: a CSV, and TensorBoard's events."""

import csv
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..core.scores import rounded
from ..processes.job import send_progress
from ..store import layout
from ..training.fit import Position
from .calls import Train, Update

# Waking the command more often would take a processor from short epochs.
PROGRESS_SECONDS = 0.5


class Log:
    """Writes each epoch to the run's files, and tells the command how far the run has come."""

    def __init__(self, job: Train, position: Position) -> None:
        self._job, self._position = job, position
        error = "validation_error" if job.run.protocol.validation else "test_error"
        self._curves = {error: position.test_curve}
        if job.run.model.recipe.validates:
            self._curves["validation_score"] = position.validation_curve
        self._writers: list[Callable[[dict[str, Any]], None]] = []
        self._unsent: list[dict[str, Any]] = []
        self._sent_at = time.monotonic()

    @contextmanager
    def opened(self) -> Iterator["Log"]:
        """Start the files afresh. A resumed run writes the epochs before its checkpoint again."""
        job, run = self._job, self._job.run
        name = layout.cell_path(job.folder, run.model.name, run.resolution, run.seed).stem
        with ExitStack() as stack:
            path = job.folder / "curves" / f"{name}.csv"
            path.parent.mkdir(exist_ok=True)
            file = stack.enter_context(path.open("w", buffering=1, newline=""))
            table = csv.DictWriter(
                file, ["epoch", "train_loss", *self._curves], lineterminator="\n"
            )
            table.writeheader()
            self._writers.append(table.writerow)
            if job.tensorboard:
                self._writers.append(_tensorboard(job.folder / "tensorboard" / name, stack))
            for epoch in range(1, self._position.epoch + 1):
                self._write(epoch)
            stack.callback(self.progress, now=True)
            yield self

    def epoch_ended(self) -> None:
        run = self._job.run
        which = {
            "problem": self._job.problem or run.protocol.suite,
            "model": run.model.name,
            "resolution": run.resolution,
            "seed": run.seed,
        }
        self._unsent.append(which | self._write(self._position.epoch))

    def _write(self, epoch: int) -> dict[str, Any]:
        line = {
            "epoch": epoch,
            "train_loss": self._position.train_curve[epoch - 1],
            **{
                name: curve.get(epoch) and rounded(curve[epoch])
                for name, curve in self._curves.items()
            },
        }
        for write in self._writers:
            write(line)
        return line

    def progress(self, epoch: float | None = None, *, now: bool = False) -> None:
        if now or time.monotonic() - self._sent_at >= PROGRESS_SECONDS:
            self._sent_at, ended, self._unsent = time.monotonic(), self._unsent, []
            loss = next(reversed(self._position.train_curve), None)
            send_progress(Update(epoch or self._position.epoch, loss, tuple(ended)))


def _tensorboard(folder: Path, stack: ExitStack) -> Callable[[dict[str, Any]], None]:
    from torch.utils.tensorboard import SummaryWriter

    shutil.rmtree(folder, ignore_errors=True)
    writer = stack.enter_context(SummaryWriter(str(folder), flush_secs=10))

    def write(line: dict[str, Any]) -> None:
        for name, value in line.items():
            if name != "epoch" and value is not None:
                writer.add_scalar(name, value, line["epoch"])

    return write
