"""Shows progress: bars with the time left on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from ..core.record import Record
from ..jobs.calls import Train, Update
from ..report.wording.facts import failure_text

PLAIN_LINE_SECONDS = 30


def say(text: str) -> None:
    print(text, flush=True)


def duration(seconds: float) -> str:
    """A rough length of time, such as "3 min"."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def outcome(record: Record) -> str:
    """How a run ended, in a line."""
    if failure := record.failure:
        text = failure_text(failure, record.protocol)
        return text if failure.kind == "pruned" else f"{record.status}: {text}"
    parts = [f"error {record.mean():.4g}"]
    if record.timing and record.timing.epoch_seconds:
        parts.append(f"{record.timing.epoch_seconds:.3g} s an epoch")
    if record.resumed_from_epoch:
        parts.append(f"resumed from epoch {record.resumed_from_epoch}")
    return ", ".join(parts)


class Bars:
    """Progress of named jobs."""

    def __init__(self, *, animated: bool = True) -> None:
        console = Console()
        self._rich = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            # Redrawing takes a processor from the epoch that is being timed.
            refresh_per_second=1,
            speed_estimate_period=600,
            disable=not (animated and console.is_terminal),
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed: dict[str, float] = {}

    @contextmanager
    def shown(self) -> Iterator["Bars"]:
        if self._rich.disable:
            yield self
            return
        with self._rich:
            yield self

    def update(self, name: str, done: float, total: float, count: str) -> None:
        now = time.monotonic()
        if name not in self._tasks:
            self._tasks[name] = self._rich.add_task(
                name, total=total, completed=int(done), count=count
            )
            self._printed[name] = now
        self._rich.update(self._tasks[name], completed=done, total=total, count=count)
        if self._rich.disable and now - self._printed[name] >= PLAIN_LINE_SECONDS:
            self._printed[name] = now
            (left,) = (task.time_remaining for task in self._rich.tasks if task.description == name)
            say(f"  {name}: {count}" + (f", {duration(left)} left" if left else ""))

    def remove(self, name: str) -> None:
        if name in self._tasks:
            self._rich.remove_task(self._tasks.pop(name))


@contextmanager
def data_progress() -> Iterator[Callable[[int, int], None]]:
    """Show a bar while data is generated. Yields a function of the samples done and their total."""
    with Bars().shown() as bars:
        yield lambda done, total: bars.update(
            "preparing data", done, total, f"{done}/{total} samples"
        )


class StudyProgress:
    """A bar for each active run, and one for the study in which runs weigh what they cost."""

    def __init__(
        self,
        bars: Bars,
        costs: Mapping[Any, float],
        on_epoch: Callable[[dict[str, Any]], object] | None,
    ) -> None:
        self._bars, self._on_epoch = bars, on_epoch
        self._costs = {key: cost + 1 for key, cost in costs.items()}
        self._shares: dict[Any, float] = {}
        self._done, self._total = 0.0, sum(self._costs.values())
        self._finished = 0

    def advance(self, job: Train, update: Update) -> None:
        epochs = max(job.run.epochs, 1)
        loss = "" if update.loss is None else f", loss {update.loss:.3g}"
        self._bars.update(
            str(job), update.epoch, epochs, f"epoch {int(update.epoch)}/{epochs}{loss}"
        )
        self._update(job, update.epoch / epochs)
        for epoch in update.ended:
            if self._on_epoch:
                self._on_epoch(epoch)

    def finish(self, job: Train, record: Record) -> None:
        self._finished += 1
        self._bars.remove(str(job))
        say(f"[{self._finished}/{len(self._costs)}] {job}: {outcome(record)}")
        self._update(job, 1)

    def _update(self, job: Train, share: float) -> None:
        self._done += self._costs[job.place] * (share - self._shares.get(job.place, 0))
        self._shares[job.place] = share
        count = f"{self._finished}/{len(self._costs)} done"
        self._bars.update("all runs", self._done, self._total, count)
