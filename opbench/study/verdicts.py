"""Judges the records of earlier releases, whose probes cannot be compared with today's."""

from collections.abc import Mapping
from dataclasses import replace

from ..core.io import digest
from ..core.record import Change, Fingerprint, Record
from ..jobs.calls import Inspection, Verify
from ..store import layout
from ..store.reuse import can_reuse, changes_since
from ..store.run import Run
from .inspection import Inspector
from .local import Machine
from .problem import Problem


def identity_of(record: Record) -> str:
    """A digest that two records share only if they have one key and one fingerprint."""
    return digest([record.key, record.fingerprint and record.fingerprint.model_dump()])


class Verdicts:
    """Whether such records of one problem still hold. Each is known by `identity_of`."""

    def __init__(self, inspector: Inspector, problem: Problem, machine: Machine) -> None:
        self._inspector, self._problem, self._machine = inspector, problem, machine
        # Today's fingerprint for a record that holds, and None for one that was disproved.
        self._kept: dict[str, Fingerprint | None] = {}

    @property
    def has_disproof(self) -> bool:
        return None in self._kept.values()

    def on(self, records: list[Record], found: Inspection) -> dict[str, bool]:
        """Whether each of a model's records holds. Those that cannot be judged are left out."""
        return self._by_weights(records, found) | self._by_second_build(records, found.run)

    def keep(self, verdicts: Mapping[str, bool], fingerprint: Fingerprint | None) -> None:
        """Remember the verdicts on a model that has this fingerprint today."""
        self._kept |= {name: fingerprint if holds else None for name, holds in verdicts.items()}

    def amended(self, record: Record) -> Record:
        """A record with today's fingerprint if it holds, or marked if it was disproved."""
        if not (self._kept and record.fingerprint and identity_of(record) in self._kept):
            return record
        if not (now := self._kept[identity_of(record)]):
            return record.replaced(outdated=(Change(kind="weights"),))
        old = record.fingerprint
        now = now.replaced(
            sources=old.sources | now.sources, reads=old.reads, early_reads=old.early_reads
        )
        return record.replaced(fingerprint=now, outdated=())

    def _by_weights(self, records: list[Record], found: Inspection) -> dict[str, bool]:
        """Whether each record that has no probe still holds, as far as its weights can tell."""
        verdicts = {}
        for record in records:
            is_unprobed = record.finished and record.fingerprint and not record.fingerprint.probe
            if not is_unprobed or changes_since(record.replaced(outdated=()), found.run):
                continue
            weights = layout.weights_path(self._problem.folder.resolve(), record.key)
            if record.scores and weights.exists():
                run, device = replace(found.run, seed=record.seed), self._machine.devices[0]
                job = Verify(run, record, weights, self._problem.dataset, device)
                holds = self._machine.attempt(job) is not False
            else:
                counts = record.parameters, found.parameters
                holds = not all(counts) or counts[0] == counts[1]
            verdicts[identity_of(record)] = holds
        return verdicts

    def _by_second_build(self, records: list[Record], run: Run) -> dict[str, bool]:
        """The records whose probe is that of the second model that a process builds.

        Release 0.2.0 probed that one. It is not the first if `build` caches a random draw, say.
        """
        doubtful = [
            record
            for record in records
            if not record.outdated
            and any(change.kind in ("shapes", "probe") for change in changes_since(record, run))
        ]
        if not doubtful:
            return {}
        second = self._inspector.of_run(run, builds=2).run
        return {identity_of(record): True for record in doubtful if can_reuse(record, second)}
