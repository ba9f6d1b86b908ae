"""When a stored result may stand for a run. docs/commands.md gives the rule in words."""

import operator
from pathlib import Path
from typing import Any

from ..core.io import digest
from ..core.protocol import differences
from ..core.recipe import TRAINING_VERSION
from ..core.record import Change, Fingerprint, Probe, Record, SourceFile, close
from ..plugins.fingerprint import file_changes
from ..plugins.reads import environment_digests, read_changes
from .run import Run


def settings_of(run: Run | Record, *, cell: bool = True) -> list[Any]:
    """All that decides a run's result, apart from its code. Names and labels are no part of it.

    Without the `cell`, the resolution and the seed are left out.
    """
    model = run.model
    code = Path(model.source).name, model.version, model.options, model.recipe.identity()
    rare = filter(None, (_start_of(run), model.selected_by, run.protocol.facts_for(model.recipe)))
    return [*code, run.protocol.identity(), *((run.resolution, run.seed) if cell else ()), *rare]


def _start_of(run: Run | Record) -> str | None:
    return run.pretraining.checksum if run.model.start_source and run.pretraining else None


def key_of(run: Run) -> str:
    """The name of a new run's files. Reuse does not go by it, since a probe is never exact."""
    known = [settings_of(run), TRAINING_VERSION]
    if fingerprint := run.fingerprint:
        syntax = {name: file.syntax for name, file in fingerprint.sources.items()}
        probe = fingerprint.probe
        known += [syntax, probe and probe.model_dump()]
        # Nothing shows that two such models are the same, so they must not share a training.
        if not (probe and probe.repeatable):
            known.append(run.model.name)
    return digest(known)


def changes_since(record: Record, run: Run) -> tuple[Change, ...]:
    """How a run's model differs from the one that a record was trained with. Empty if not at all.

    Only the first kind of difference is given, since later ones follow from it.
    """
    old, new = record.model, run.model
    if Path(old.source).name != Path(new.source).name:
        return (Change(kind="source", before=old.source),)
    facts, now = (protocol.facts_for(old.recipe) for protocol in (record.protocol, run.protocol))
    if record.training_version != TRAINING_VERSION or facts != now:
        return (Change(kind="training"),)
    if old.version != new.version:
        return (Change(kind="version", before=old.version, after=new.version),)
    if (_start_of(record), bool(old.start_source)) != (_start_of(run), bool(new.start_source)):
        return (Change(kind="start"),)
    if old.selected_by != new.selected_by:
        return (Change(kind="selection"),)
    before, after = (
        {**model.recipe.model_dump(exclude={"start_from"}), **model.options} for model in (old, new)
    )
    if names := differences(before, after):
        return tuple(
            Change(kind="setting", name=name, before=before.get(name), after=after.get(name))
            for name in names
        )
    if not (record.fingerprint and run.fingerprint and run.home):
        return ()
    changes = fingerprint_changes(record.fingerprint, run.fingerprint, run.home)
    if not changes and _was_mistreated(record, record.fingerprint.probe, run.fingerprint.probe):
        return (Change(kind="training"),)
    changes = changes or read_changes(record.fingerprint.reads, run.home, environment_digests())
    # For a record without a probe, scoring its weights again may have shown a change.
    return changes or tuple(change for change in record.outdated if change.kind == "weights")


def _was_mistreated(record: Record, old: Probe | None, new: Probe | None) -> bool:
    """Whether a record is from before probes had a `state`, and of a model that then went wrong."""
    if not new or (old and old.state is not None):
        return False
    was_split = bool(record.step_plan and record.step_plan.micro_batch)
    return (
        new.samples_interact
        or (new.samples_interact_in_training and was_split)
        or (new.has_batch_term and record.model.recipe.batch_size > 1)
        # Trial steps advanced a loss, and a checkpoint lacked some of an optimiser.
        or new.loss_advances
        or (new.optimiser_advances and bool(record.resumed_from_epoch))
    )


def _may_have_met_zeros(record: Record) -> bool:
    """Whether a run failed as rel_h1 once did on a frame of zeros. To try again costs an epoch."""
    failure, protocol = record.failure, record.protocol
    at_once = bool(failure and (failure.kind, failure.step) == ("loss_not_finite", 1))
    # A search would never end if its trials were tried again.
    is_rollout = bool(protocol.rollout) and not protocol.validation
    return at_once and is_rollout and record.model.recipe.loss == "rel_h1"


def can_reuse(record: Record, run: Run) -> bool:
    """Whether a record is proved to be of this run's model. Finding no change is not enough."""
    if (
        record.withdrawn
        or record.is_reference
        or _may_have_met_zeros(record)
        or changes_since(record, run)
    ):
        return False
    if not (record.fingerprint or run.fingerprint):
        return True
    probes = [known.fingerprint and known.fingerprint.probe for known in (record, run)]
    return all(probe and probe.repeatable for probe in probes)


def fingerprint_changes(old: Fingerprint, new: Fingerprint, home: Path) -> tuple[Change, ...]:
    """The user's files that have changed or, if none has, what their probes show."""
    edited = file_changes(old.sources, new.sources, home)
    return probe_changes(old.probe, new.probe) if old.probe and new.probe and not edited else edited


def probe_changes(old: Probe, new: Probe) -> tuple[Change, ...]:
    """The first difference between two probes, if they have one."""
    if old.shapes != new.shapes:
        return (Change(kind="shapes"),)
    return tuple(Change(kind="probe", name=name) for name in _disagreements(old, new)[:1])


def same_file(first: SourceFile, second: SourceFile) -> bool | None:
    """Whether two digests are of the same file. None if they are of different kinds."""
    if first.syntax and second.syntax:
        return first.syntax == second.syntax
    return first.content == second.content if first.content and second.content else None


def agreed(first: Probe, second: Probe) -> Probe:
    """What two probes of one model have in common. That leaves out a clock that it reads, say."""

    def steady(field: str) -> dict[str, Any]:
        ours, theirs = (getattr(probe, field) or {} for probe in (first, second))
        # One machine gives the very same floats, so any that differs at all is not a setting.
        same = close if field == "numbers" else operator.eq
        return {name: value for name, value in ours.items() if same(value, theirs.get(name, value))}

    fields = {
        field: steady(field) for field in ("settings", "global_texts", "numbers", "state", "given")
    }
    repeatable = first.repeatable and second.repeatable and fields["numbers"] == first.numbers
    return first.replaced(**fields, repeatable=repeatable)


def _disagreements(old: Probe, new: Probe) -> list[str]:
    """The names of the entries that both probes have, with different values."""
    numbers = old.numbers.items()
    names = [name for name, ours in numbers if not close(ours, new.numbers.get(name, ours))]
    if old.state is not None and new.state is not None:
        return names + [
            name
            for name, ours in old.state.items()
            if (old.gpus == new.gpus or not ours.is_global_text)
            and not ours.agrees(new.state.get(name, ours))
        ]
    plain = [(old.settings, new.settings)]
    if old.gpus == new.gpus:
        plain.append((old.global_texts, new.global_texts))
    return [
        name
        for ours, theirs in plain
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ] + names
