"""Folders' records, read, checked against each other and merged where they share a protocol."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.io import digest
from ..core.protocol import differences
from ..core.record import Fingerprint, Record
from ..core.scores import Example, Scores
from ..store.layout import records_directory
from ..store.migrations.format1 import users_files
from ..store.records import read_records
from ..store.reuse import fingerprint_change


@dataclass(frozen=True)
class Source:
    """The records of one protocol, by their paths, and a line about each damaged one."""

    folders: tuple[Path, ...]
    records: dict[Path, Record]
    problems: list[str]


def read_source(folder: Path, required: bool = True) -> Source:
    if not folder.is_dir() and (required or folder.exists()):
        raise InputError(f"{folder} is not a folder")
    records, problems = read_records(records_directory(folder))
    for path in [path for path, record in records.items() if not _is_whole(record)]:
        del records[path]
        problems.append(f"{path.name} is damaged (its scores do not agree in size)")
    if required and not records:
        damage = f" that can be read: {problems[0]}" if problems else ""
        raise InputError(f"{records_directory(folder)} holds no records{damage}")
    return Source((folder,), records, problems)


def by_protocol(sources: Sequence[Source]) -> list[Source]:
    """One for each protocol, in the order in which they first appear."""
    groups: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        groups[digest(next(iter(source.records.values())).protocol.identity())].append(source)
    return [
        Source(
            tuple(folder for source in group for folder in source.folders),
            {path: record for source in group for path, record in source.records.items()},
            sorted({problem for source in group for problem in source.problems}),
        )
        for group in groups.values()
    ]


def checked(sources: Sequence[Source]) -> list[Source]:
    """With each run once, and with what is older than the rest of the table marked as such."""
    records = [record for source in sources for record in source.records.values()]
    training = max(record.training_version for record in records)
    versions: dict[str, int] = defaultdict(int)
    for operator in (record.operator for record in records if not record.outdated):
        versions[operator.source] = max(versions[operator.source], operator.version)

    def by_training(record: Record) -> str | None:
        return "opbench's training changed" if record.training_version < training else None

    def by_version(record: Record) -> str | None:
        old, new = record.operator.version, versions[record.operator.source]
        return f"its version was {old}, now {new}" if old < new else None

    def check(source: Source) -> Source:
        held = _each_run_once(
            {
                p: r.replaced(outdated=r.outdated or by_training(r))
                for p, r in source.records.items()
            }
        )
        _refuse_two_versions(held)
        # What is left of that kind lies between protocols, where no mean is at stake.
        held = {p: r.replaced(outdated=r.outdated or by_version(r)) for p, r in held.items()}
        return replace(source, records=held)

    return list(map(check, sources))


def _row_difference(first: Record, second: Record, apart: bool) -> str | None:
    """What shows two records to be of two versions of a row. `apart` is for two folders'."""
    return next((part for part, differs in _comparisons(first, second, apart) if differs), None)


def options_differ(first: Record, second: Record, apart_from: Collection[str] = ()) -> bool:
    """An option that only one has may have been added since."""
    ours = {name: each for name, each in first.operator.options.items() if name not in apart_from}
    return _disagree(ours, second.operator.options)


def code_differs(first: Record, second: Record) -> bool:
    """Only files that both name are compared: another grid may import others."""
    if first.fingerprint and second.fingerprint:
        ours, theirs = (
            {name: source.syntax for name, source in fingerprint.sources.items()}
            for fingerprint in (first.fingerprint, second.fingerprint)
        )
        return _disagree(ours, theirs)
    if first.fingerprint or second.fingerprint:
        return False
    return _disagree(users_files(first.operator.code), users_files(second.operator.code))


def _comparisons(first: Record, second: Record, apart: bool) -> Iterator[tuple[str, bool]]:
    ours, theirs = first.operator, second.operator
    yield "options", options_differ(first, second)
    yield "recipe", ours.recipe != theirs.recipe
    yield "version", ours.version != theirs.version
    yield "code", code_differs(first, second)
    if not apart:
        return
    # Within a folder, every command has looked for these already, and marked what it found.
    yield "source", Path(ours.source).name != Path(theirs.source).name
    changed = ours.changed_options.keys() | theirs.changed_options.keys()
    yield "options", bool(changed & (ours.options.keys() ^ theirs.options.keys()))
    if not (first.fingerprint and second.fingerprint):
        yield "code", _disagree(users_files(ours.code), users_files(theirs.code))
    elif first.resolution == second.resolution:
        old, new = (
            Fingerprint(sources={}, probe=each.probe)
            for each in (first.fingerprint, second.fingerprint)
        )
        yield "behaviour when probed", bool(fingerprint_change(old, new, Path()))


def _disagree(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return any(second.get(name, value) != value for name, value in first.items())


def examples_of(scores: Scores) -> list[Example]:
    return [value for _, value in scores if isinstance(value, Example)]


def _is_whole(record: Record) -> bool:
    """What the record's types leave open, and one bad record must not stop the rest."""
    if (rollout := record.rollout) and not (
        len(rollout.rel_l2) == len(rollout.correlation) == len(rollout.vrmse)
        and (not rollout.film or _fills_shape(rollout.film, len(rollout.film.steps)))
    ):
        return False
    if not (scores := record.scores):
        return True
    rows = len(scores.rel_l2)
    return (
        rows == len(scores.max_error) > 0
        and (
            len(scores.rel_h1) == rows or bool(record.protocol.data.geometry and not scores.rel_h1)
        )
        and all(map(_fills_shape, examples_of(scores)))
    )


def _fills_shape(example: Example, frames: int = 1) -> bool:
    size = math.prod(example.shape)
    return (
        min(example.shape, default=0) > 0
        and len(example.truth) == len(example.prediction) == frames * size
        and len(example.input) in (0, size)
        and all(len(axis) == size for axis in example.points)
    )


def _both(first: Path, second: Path) -> str:
    return f"{first} and {second.name if first.parent == second.parent else second}"


def _each_run_once(records: dict[Path, Record]) -> dict[Path, Record]:
    runs: dict[tuple[str, int, int], list[Path]] = defaultdict(list)
    for path, record in records.items():
        first = next(iter(records))
        if differing := differences(records[first].protocol.identity(), record.protocol.identity()):
            raise InputError(
                f"{_both(first, path)} follow different protocols "
                f"(they differ in {', '.join(differing)}): keep each protocol in its own folder"
            )
        copies = runs[record.operator.name, record.resolution, record.seed]
        for other in copies:
            if other.parent == path.parent or not _same_result(records[other], record):
                raise InputError(
                    f"{_both(other, path)} both hold {record.operator.name!r} at resolution "
                    f"{record.resolution}, seed {record.seed}: remove one"
                )
        copies.append(path)

    def preference(path: Path) -> tuple[bool, bool, str]:
        """A mark must not be lost, nor a time, and the folders' order must not matter."""
        record = records[path]
        return not record.outdated, not record.timing, record.model_dump_json()

    kept = (min(paths, key=preference) if paths[1:] else paths[0] for paths in runs.values())
    return {path: records[path] for path in kept}


def _same_result(first: Record, second: Record) -> bool:
    ours, theirs = (
        (r.status, r.scores and r.scores.rel_l2, r.rollout and r.rollout.rel_l2)
        for r in (first, second)
    )
    return ours == theirs and not _row_difference(first, second, apart=True)


def _refuse_two_versions(records: dict[Path, Record]) -> None:
    rows: dict[str, list[Path]] = defaultdict(list)
    for path, record in records.items():
        if record.finished and not record.outdated:
            rows[record.operator.name].append(path)
    for name, paths in rows.items():
        for first, second in combinations(paths, 2):
            apart = first.parent != second.parent
            if part := _row_difference(records[first], records[second], apart):
                raise InputError(
                    f"{_both(first, second)} are both runs of {name!r} but differ in their "
                    f"{part}, so they cannot share a row: train the older again, or remove it"
                )
