"""A training job's checkpoints: what they note of the user's code, and going on without any."""

import math
import time
from collections.abc import Callable
from typing import Any

from ..core.errors import Failed, Failure
from ..core.record import Reads, Record, SourceFile
from ..plugins.fingerprint import changed_files, file_changes
from ..plugins.reads import Watcher, read_changes
from ..store.records import write_record
from ..training.checkpoint import CannotResume, LostState, load_checkpoint, save_checkpoint
from ..training.engine.step import Step
from ..training.fit import Position, budget_of
from ..training.state.saving import NotPlain
from ..training.traits import Traits
from .build import Builder
from .calls import LAST_WORD, Train, unsavable_text

# The key of a checkpoint's context that has what the user's code has read. No module has this name.
READS = "(reads)"


class Checkpoints:
    """Saves and resumes one run. `failed` gives its record as it stands, with a failure."""

    def __init__(self, job: Train, failed: Callable[[Failure], Record]) -> None:
        self._job, self._failed = job, failed
        # It notes what the user's code reads as it trains.
        self.watcher = Watcher(job.variables)
        # What that code read in the probe.
        self.probed_reads = Reads()
        # The user's files that were imported, and what they read, before the run was resumed.
        self.earlier_sources: dict[str, SourceFile] = {}
        self._earlier_reads = Reads()
        # When it must stop, by `time.time`, and the state that no checkpoint can hold, if any.
        self._ends_at, self._unsavable = min(job.deadline, time.time() + job.time_limit), ""

    def reads(self, builder: Builder) -> Reads:
        """All that the user's code has read in training, also before the run was resumed."""
        return self._earlier_reads.joined(self.watcher.reads(builder.code.home))

    def resumed(self, builder: Builder, step: Step, traits: Traits) -> Position | None:
        """Load the run's checkpoint, and return how far it had come. None if it starts afresh."""
        fingerprint = self._job.run.fingerprint
        probe = fingerprint and fingerprint.probe
        if probe and probe.unsavable:
            self._go_on_unsaved(probe.unsavable, is_news=False)
        elif not traits.restorable:
            self._go_on_unsaved("some of the model's state")
        elif self._job.work("checkpoint").exists():
            advances = bool(probe and (probe.loss_advances or probe.optimiser_advances))
            return self._load(builder, step, advances)
        return None

    def save(self, builder: Builder, step: Step, position: Position) -> None:
        if not self._unsavable:
            try:
                self._write(builder, step, position)
            except NotPlain as error:
                self._go_on_unsaved(str(error))
        if not budget_of(step).is_spent(position):
            self.require_time(0)

    def require_time(self, seconds: float) -> None:
        """Fail a run that has no checkpoints, unless it has so many seconds left."""
        if self._unsavable and time.time() + seconds >= self._ends_at:
            raise Failed(self._out_of_time())

    def _go_on_unsaved(self, state: str, *, is_news: bool = True) -> None:
        """Train on without checkpoints. If a cluster's time limit ends the job, the run fails."""
        self._unsavable = state
        self._job.work("checkpoint").unlink(missing_ok=True)
        write_record(self._job.work(LAST_WORD), self._failed(self._out_of_time()))
        if is_news:
            print(unsavable_text(self._job, state), flush=True)

    def _out_of_time(self) -> Failure:
        return Failure(kind="unsavable", message=self._unsavable)

    def _write(self, builder: Builder, step: Step, position: Position) -> None:
        sources = self.earlier_sources | builder.sources()
        reads = self.reads(builder)
        # The probe has found a variable that it reads to be harmless, such as a switch for logging.
        late = reads.variables.keys() - self.probed_reads.variables.keys()
        reads = reads.replaced(variables={name: reads.variables[name] for name in late})
        context = {name: part.model_dump() for name, part in {**sources, READS: reads}.items()}
        save_checkpoint(self._job.work("checkpoint"), step, position, context)

    def _load(self, builder: Builder, step: Step, advances: bool) -> Position | None:
        def verify(context: dict[str, Any] | None) -> None:
            context, home = dict(context or {}), builder.code.home
            reads = Reads(**context.pop(READS, {}))
            sources = {name: SourceFile(**file) for name, file in context.items()}
            edits = file_changes(sources, builder.sources(), home) if sources else ()
            if edits := edits or read_changes(reads, home, self._job.variables):
                raise CannotResume(f"{changed_files(edits)} changed")
            self.earlier_sources, self._earlier_reads = sources, reads

        try:
            return load_checkpoint(self._job.work("checkpoint"), step, verify, advances=advances)
        except CannotResume as reason:
            # It would come as far as before, and start again without end.
            if isinstance(reason, LostState) and math.isfinite(self._ends_at):
                self._go_on_unsaved("some state that it makes in training", is_news=False)
                raise Failed(self._out_of_time()) from reason
            print(f"{self._job} starts again: {reason}")
            return None
