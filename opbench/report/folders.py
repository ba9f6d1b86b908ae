"""Folders' records: read, checked against each other, and merged where they share a protocol."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from ..core.errors import InputError
from ..core.io import digest
from ..core.protocol import differences
from ..core.record import Change, Record
from ..core.scores import MAIN_METRIC, TEST, Diagnostics, Example
from ..store.layout import records_directory
from ..store.records import read_records
from ..store.reuse import probe_changes, same_file


@dataclass(frozen=True)
class FolderRecords:
    """The records of one protocol, from one folder or from several."""

    paths: tuple[Path, ...]
    # By their files.
    records: dict[Path, Record]
    # A line about each damaged record, which is left out.
    damaged: list[str]


def read_folder(folder: Path, required: bool = True) -> FolderRecords:
    """A folder's records. Unless they are `required`, it may be empty or not exist yet."""
    if not folder.is_dir() and (required or folder.exists()):
        raise InputError(f"{folder} is not a folder")
    records, damaged = read_records(records_directory(folder))
    for path in [path for path, record in records.items() if not _sizes_agree(record)]:
        del records[path]
        damaged.append(f"{path.name} is damaged (its scores do not agree in size)")
    if required and not records:
        damage = f" that can be read: {damaged[0]}" if damaged else ""
        raise InputError(f"{records_directory(folder)} holds no records{damage}")
    return FolderRecords((folder,), records, damaged)


def merged_by_protocol(folders: Sequence[FolderRecords]) -> list[FolderRecords]:
    """One set of records for each protocol, in the order in which they first appear."""
    groups: dict[str, list[FolderRecords]] = defaultdict(list)
    for folder in folders:
        groups[digest(next(iter(folder.records.values())).protocol.identity())].append(folder)
    return [
        FolderRecords(
            tuple(path for folder in group for path in folder.paths),
            {path: record for folder in group for path, record in folder.records.items()},
            sorted({line for folder in group for line in folder.damaged}),
        )
        for group in groups.values()
    ]


def checked(folders: Sequence[FolderRecords]) -> list[FolderRecords]:
    """The records with each run once, and with those older than the rest marked out of date.

    Raises `InputError` if a mean would mix two versions of a model.
    """
    records = [record for folder in folders for record in folder.records.values()]
    training = max(record.training_version for record in records)
    versions: dict[str, int] = defaultdict(int)
    for model in (record.model for record in records if not record.outdated):
        versions[model.source] = max(versions[model.source], model.version)

    def marked_by_training(record: Record) -> Record:
        if record.outdated or record.training_version == training:
            return record
        return record.replaced(outdated=(Change(kind="training"),))

    def marked_by_version(record: Record) -> Record:
        old, new = record.model.version, versions[record.model.source]
        if record.outdated or old >= new:
            return record
        return record.replaced(outdated=(Change(kind="version", before=old, after=new),))

    def check(folder: FolderRecords) -> FolderRecords:
        held = _each_run_once({path: marked_by_training(r) for path, r in folder.records.items()})
        _refuse_two_versions(held)
        # Versions can now differ only between protocols, where no mean mixes them.
        return replace(folder, records={path: marked_by_version(r) for path, r in held.items()})

    return list(map(check, folders))


def options_differ(first: Record, second: Record, apart_from: Collection[str] = ()) -> bool:
    """Whether an option that both have differs. One that only one has may be newer."""
    ours, theirs = first.model.options, second.model.options
    return any(ours[name] != theirs[name] for name in (ours.keys() & theirs) - {*apart_from})


def code_differs(first: Record, second: Record) -> bool:
    """Whether a user's file that both used differs. Another grid may import further files."""
    if not (first.fingerprint and second.fingerprint):
        return False
    ours, theirs = first.fingerprint.sources, second.fingerprint.sources
    return any(same_file(ours[name], theirs[name]) is False for name in ours.keys() & theirs)


def examples_of(diagnostics: Diagnostics) -> list[Example]:
    return [value for _, value in diagnostics if isinstance(value, Example)]


def _model_differences(first: Record, second: Record, across_folders: bool) -> Iterator[str]:
    """The things that show two records to be of two versions of a model."""
    ours, theirs = first.model, second.model
    if options_differ(first, second):
        yield "options"
    if ours.recipe != theirs.recipe:
        yield "recipe"
    if ours.version != theirs.version:
        yield "version"
    if code_differs(first, second):
        yield "code"
    # Within a folder, every command has already looked for the rest, and marked what it found.
    if not across_folders:
        return
    if Path(ours.source).name != Path(theirs.source).name:
        yield "source"
    changed = ours.changed_options.keys() | theirs.changed_options.keys()
    if changed & (ours.options.keys() ^ theirs.options.keys()):
        yield "options"
    old, new = (run.fingerprint.probe if run.fingerprint else None for run in (first, second))
    if old and new and first.resolution == second.resolution and probe_changes(old, new):
        yield "behaviour when probed"


def _sizes_agree(record: Record) -> bool:
    """Whether a record's lists have matching lengths, which its types cannot promise."""
    if (rollout := record.rollout) and not (
        len(rollout.rel_l2) == len(rollout.correlation) == len(rollout.vrmse)
        and (not rollout.film or _fills_shape(rollout.film, len(rollout.film.steps)))
    ):
        return False
    if any(len(set(map(len, scores.values()))) > 1 for scores in record.scores.values()):
        return False
    return not record.diagnostics or all(map(_fills_shape, examples_of(record.diagnostics)))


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
    """The records without further copies of a run. Two different results of one are refused."""
    runs: dict[tuple[str, int, int], list[Path]] = defaultdict(list)
    for path, record in records.items():
        first = next(iter(records))
        if differing := differences(records[first].protocol.identity(), record.protocol.identity()):
            raise InputError(
                f"{_both(first, path)} follow different protocols "
                f"(they differ in {', '.join(differing)}): keep each protocol in its own folder"
            )
        copies = runs[record.model.name, record.resolution, record.seed]
        for other in copies:
            if other.parent == path.parent or not _same_result(records[other], record):
                raise InputError(
                    f"{_both(other, path)} both hold {record.model.name!r} at resolution "
                    f"{record.resolution}, seed {record.seed}: remove one"
                )
        copies.append(path)

    def preference(path: Path) -> tuple[bool, bool, str]:
        """A key that prefers a marked copy, then a timed one, whatever the folders' order."""
        record = records[path]
        return not record.outdated, not record.timing, record.model_dump_json()

    kept = (min(paths, key=preference) if paths[1:] else paths[0] for paths in runs.values())
    return {path: records[path] for path in kept}


def _same_result(first: Record, second: Record) -> bool:
    ours, theirs = (
        (run.status, run.scores.get(TEST, {}).get(MAIN_METRIC), run.rollout and run.rollout.rel_l2)
        for run in (first, second)
    )
    return ours == theirs and not any(_model_differences(first, second, across_folders=True))


def _refuse_two_versions(records: dict[Path, Record]) -> None:
    models: dict[str, list[Path]] = defaultdict(list)
    for path, record in records.items():
        if record.finished and not record.outdated:
            models[record.model.name].append(path)
    for name, paths in models.items():
        for first, second in combinations(paths, 2):
            across_folders = first.parent != second.parent
            for part in _model_differences(records[first], records[second], across_folders):
                raise InputError(
                    f"{_both(first, second)} are both runs of {name!r} but differ in their "
                    f"{part}, so they are not one model: train the older again, or remove it"
                )
