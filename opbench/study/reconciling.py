"""Brings a folder's records into line with a plan, before anything trains."""

from pathlib import Path

from ..core.io import digest
from ..core.recipe import TRAINING_VERSION
from ..core.record import Record
from ..store import layout
from ..store.folder import Folder
from ..store.migrations.format1 import (
    changed_since_release,
    module_file,
    released_codes,
    released_key,
    users_files,
)
from ..store.reuse import Present, can_reuse, change_since, source_file
from ..store.run import Run
from .plan import Plan

WITHDRAWN = "--retrain was asked for"


def reviewed(record: Record, present: Present | None) -> Record:
    """With its row's present label, and marked if the row has changed since it was trained."""
    if present is None:
        return (
            record.replaced(outdated=record.outdated or WITHDRAWN) if record.withdrawn else record
        )
    outdated = change_since(record, present) or (WITHDRAWN if record.withdrawn else None)
    shown = {"label": present.info.label} | ({} if outdated else {"source": present.info.source})
    return upgraded(record, present).replaced(
        operator=record.operator.model_copy(update=shown),
        outdated=outdated,
        replacement_failure=outdated and record.replacement_failure,
    )


def upgraded(record: Record, present: Present) -> Record:
    """A format-1 record with unchanged files is known by their syntax and probe from now on."""
    fingerprint = present.fingerprint
    repeatable = fingerprint and fingerprint.probe and fingerprint.probe.repeatable
    if record.fingerprint or not (repeatable and can_reuse(record, present)):
        return record
    assert fingerprint and present.home
    sources = dict(fingerprint.sources)
    # Modules that only training, or another grid, imports.
    for name in users_files(record.operator.code).keys() - present.code.keys():
        if path := module_file(name, present.home):
            sources[name.removesuffix(".py")] = source_file(path, path.read_bytes(), present.home)
    return record.replaced(fingerprint=fingerprint.model_copy(update={"sources": sources}))


def retitled(record: Record, title: str) -> Record:
    data = record.protocol.data.model_copy(update={"title": title})
    return record.replaced(protocol=record.protocol.model_copy(update={"data": data}))


def review(folder: Folder, plan: Plan, title: str) -> None:
    for record in list(folder.current.values()):
        record = retitled(record, title)
        folder.show(reviewed(record, plan.present.get((record.operator.name, record.resolution))))


def released_checkpoints(folder: Folder, runs: list[Run]) -> dict[str, Path]:
    """By a run's key: a checkpoint that format 1 left for it under another."""
    waiting = {path.stem: path for path in layout.work_directory(folder.path).glob("*.checkpoint")}
    waiting = {key: path for key, path in waiting.items() if not path.with_suffix(".run").exists()}
    if not waiting:
        return {}
    records = (*folder.current.values(), *folder.superseded.values())
    earlier = {digest(each.operator.code): each for each in records if each.harness}.values()
    found, guesses = {}, {}
    for run in runs:
        present, home = run.present, run.present.home or Path()
        if (
            run.info.version != 1
            or TRAINING_VERSION != 1
            or run.operator.packed
            or present.disproved
        ):
            continue
        if present.target not in guesses:
            paths = [
                home / each.path
                for each in (present.fingerprint.sources.values() if present.fingerprint else ())
            ]
            guesses[present.target] = list(
                released_codes(run.operator.module, present.code, paths, earlier)
            )
            # Only a record can tell which other files a user's operator read.
            guesses[present.target] += [
                each.operator.code
                for each in earlier
                if users_files(each.operator.code)
                and not changed_since_release(each.operator.code, present.code, home)
            ]
        for code in guesses[present.target]:
            key = released_key(run.record("skipped"), code, present.target, present.shapes)
            if key in waiting:
                found[run.key] = waiting[key]
    return found
