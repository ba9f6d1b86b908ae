"""What a run writes as it trains, for following it: a CSV, and TensorBoard's events."""

import csv
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..store.run import Run, Update
from ..training.fit import Position

# Waking the command more often would take a processor from short epochs.
PROGRESS_SECONDS = 0.5


class Log:
    def __init__(self, run: Run, position: Position, on_progress: Callable[[Update], None]) -> None:
        self._run, self._position, self._on_progress = run, position, on_progress
        self._error = "validation_error" if run.protocol.validation else "test_error"
        self._writers: list[Callable[[dict[str, Any]], None]] = []
        self._unsent: list[dict[str, Any]] = []
        self._sent_at = time.monotonic()

    @contextmanager
    def opened(self) -> Iterator["Log"]:
        """A resumed run writes its earlier epochs again, without those after its checkpoint."""
        run = self._run
        with ExitStack() as stack:
            path = run.folder / "curves" / f"{run.cell.stem}.csv"
            path.parent.mkdir(exist_ok=True)
            file = stack.enter_context(path.open("w", buffering=1, newline=""))
            table = csv.DictWriter(file, ["epoch", "train_loss", self._error], lineterminator="\n")
            table.writeheader()
            self._writers.append(table.writerow)
            if run.tensorboard:
                self._writers.append(_tensorboard(run, stack))
            for epoch in range(1, self._position.epoch + 1):
                self._write(epoch)
            stack.callback(self.progress, now=True)
            yield self

    def epoch_ended(self) -> None:
        run = self._run
        which = {
            "problem": run.problem or run.protocol.suite,
            "model": run.info.name,
            "resolution": run.resolution,
            "seed": run.seed,
        }
        self._unsent.append(which | self._write(self._position.epoch))

    def _write(self, epoch: int) -> dict[str, Any]:
        line = {
            "epoch": epoch,
            "train_loss": self._position.train_curve[epoch - 1],
            self._error: self._position.test_curve.get(epoch),
        }
        for write in self._writers:
            write(line)
        return line

    def progress(self, epoch: float | None = None, *, now: bool = False) -> None:
        if now or time.monotonic() - self._sent_at >= PROGRESS_SECONDS:
            self._sent_at, ended, self._unsent = time.monotonic(), self._unsent, []
            loss = next(reversed(self._position.train_curve), None)
            self._on_progress(Update(epoch or self._position.epoch, loss, tuple(ended)))


def _tensorboard(run: Run, stack: ExitStack) -> Callable[[dict[str, Any]], None]:
    from torch.utils.tensorboard import SummaryWriter

    shutil.rmtree(folder := run.folder / "tensorboard" / run.cell.stem, ignore_errors=True)
    writer = stack.enter_context(SummaryWriter(str(folder), flush_secs=10))

    def write(line: dict[str, Any]) -> None:
        for name, value in line.items():
            if name != "epoch" and value is not None:
                writer.add_scalar(name, value, line["epoch"])

    return write
