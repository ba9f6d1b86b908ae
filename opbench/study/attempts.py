"""The tally of a trial's lost attempts, which decides whether it is repeated.

Nothing tells a worker that was killed from outside from one that its own settings killed, except
that the second dies again. So a lost trial is repeated, and is spent only after several attempts.
"""

import json
from pathlib import Path

from ..core.errors import Failure
from ..core.io import digest, write_file
from ..core.record import Record
from ..jobs.calls import Train
from ..store.reuse import settings_of

ATTEMPTS = 3
# The failures that other programs, a cluster or the user's editor can cause.
_LOST = ("died", "out_of_memory", "edited")


def is_lost(record: Record) -> bool:
    """Whether a trial ended in a way that need not be the fault of its settings."""
    return bool(record.failure and record.failure.kind in _LOST)


class Attempts:
    """The failures of one trial's lost attempts, in a file that outlasts the command."""

    def __init__(self, job: Train) -> None:
        # Not by the job's key, which has a probe in it and so may differ between two commands.
        sources = job.run.fingerprint.sources if job.run.fingerprint else {}
        name = digest([settings_of(job.run), {name: file.syntax for name, file in sources.items()}])
        self.path: Path = job.folder / "attempts" / f"{name}.json"

    def final(self) -> Failure | None:
        """The failure with which the trial is spent, once it has had all its attempts."""
        failures = self._stored()
        return Failure.model_validate(failures[-1]) if len(failures) >= ATTEMPTS else None

    def add(self, failure: Failure) -> None:
        if not self.final():
            write_file(self.path, json.dumps([*self._stored(), failure.model_dump()]))

    def _stored(self) -> list[object]:
        return json.loads(self.path.read_bytes()) if self.path.exists() else []
