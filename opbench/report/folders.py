"""Folders' records: read, checked against each other, and merged where they share a protocol."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from pathlib import Path

from ..core.errors import InputError
from ..core.record import Change, Record
from ..core.scores import MAIN_METRIC, TEST, Diagnostics, Example
from ..store.layout import records_directory
from ..store.records import read_records
from .sameness import differences_between, domain_of, protocol_differences
from .scoresheet import scored_pairs

# The differences that keep two records of one protocol from being merged, as a message calls them.
# Any other is marked.
_REFUSED = {kind: kind for kind in ("options", "recipe", "version", "code")}
# In one folder, a refusal for these would stop the very command that looks into them.
_REFUSED_ACROSS_FOLDERS = _REFUSED | {"source": "source", "probe": "behaviour when probed"}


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
    groups: list[list[FolderRecords]] = []
    for folder in folders:
        for group in groups:
            held = [record for other in group for record in _samples_of(other.records).values()]
            pairs = product(held, _samples_of(folder.records).values())
            if not any(protocol_differences(*pair) for pair in pairs):
                group.append(folder)
                break
        else:
            groups.append([folder])
    return [
        FolderRecords(
            tuple(path for folder in group for path in folder.paths),
            {path: record for folder in group for path, record in folder.records.items()},
            sorted({line for folder in group for line in folder.damaged}),
        )
        for group in groups
    ]


def checked(folders: Sequence[FolderRecords]) -> list[FolderRecords]:
    """The records with each run once, and with those older than the rest marked out of date.

    Raises `InputError` if a mean would mix two versions of a model.
    """
    records = [record for folder in folders for record in folder.records.values()]
    training = max(record.training_version for record in records)
    versions: dict[tuple[object, ...], int] = defaultdict(int)
    for record in records:
        if not record.outdated:
            kind = record.model.source, domain_of(record)
            versions[kind] = max(versions[kind], record.model.version)

    def marked_by_training(record: Record) -> Record:
        if record.outdated or record.training_version == training:
            return record
        return record.replaced(outdated=(Change(kind="training"),))

    def marked_by_version(record: Record) -> Record:
        old, new = record.model.version, versions[record.model.source, domain_of(record)]
        if record.outdated or old >= new:
            return record
        return record.replaced(outdated=(Change(kind="version", before=old, after=new),))

    def check(folder: FolderRecords) -> FolderRecords:
        held = _each_run_once({path: marked_by_training(r) for path, r in folder.records.items()})
        _refuse_two_versions(held)
        # Versions can now differ only between protocols, where no mean mixes them.
        return replace(folder, records={path: marked_by_version(r) for path, r in held.items()})

    return list(map(check, folders))


def examples_of(diagnostics: Diagnostics) -> list[Example]:
    return [value for _, value in diagnostics if isinstance(value, Example)]


def _samples_of(records: dict[Path, Record]) -> dict[Path, Record]:
    """The first record at each resolution. Only there can an older one show its suite's values."""
    paths = {record.resolution: path for path, record in reversed(records.items())}
    return {path: record for path, record in records.items() if path in paths.values()}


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
        and len(example.mask) in (0, size)
        and all(0 <= corner < size for cell in example.triangles for corner in cell)
        and all(len(axis) == size for axis in example.points)
    )


def _both(first: Path, second: Path) -> str:
    return f"{first} and {second.name if first.parent == second.parent else second}"


def _each_run_once(records: dict[Path, Record]) -> dict[Path, Record]:
    """The records without further copies of a run. Two different results of one are refused."""
    runs: dict[tuple[str, int, int], list[Path]] = defaultdict(list)
    for first, path in product(_samples_of(records), records):
        if differing := protocol_differences(records[first], records[path]):
            raise InputError(
                f"{_both(first, path)} follow different protocols "
                f"(they differ in {', '.join(differing)}): keep each protocol in its own folder"
            )
    for path, record in records.items():
        copies = runs[record.model.name, record.resolution, record.seed]
        for other in copies:
            if other.parent == path.parent or not _same_result(records[other], record):
                raise InputError(
                    f"{_both(other, path)} both hold {record.model.name!r} at resolution "
                    f"{record.resolution}, seed {record.seed}: remove one"
                )
        copies.append(path)

    def preference(path: Path) -> tuple[bool, int, bool, str]:
        """A key that prefers a marked copy, then one with more scores, then a timed one."""
        record = records[path]
        scores = len(list(scored_pairs(record)))
        return not record.outdated, -scores, not record.timing, record.model_dump_json()

    kept = (min(paths, key=preference) if paths[1:] else paths[0] for paths in runs.values())
    return {path: records[path] for path in kept}


def _same_result(first: Record, second: Record) -> bool:
    ours, theirs = (
        (run.status, run.scores.get(TEST, {}).get(MAIN_METRIC), run.rollout and run.rollout.rel_l2)
        for run in (first, second)
    )
    return ours == theirs and not any(differences_between(first, second, one_folder=False))


def _refuse_two_versions(records: dict[Path, Record]) -> None:
    models: dict[str, list[Path]] = defaultdict(list)
    for path, record in records.items():
        if record.finished and not record.outdated:
            models[record.model.name].append(path)
    for name, paths in models.items():
        for first, second in combinations(paths, 2):
            one_folder = first.parent == second.parent
            refused = _REFUSED if one_folder else _REFUSED_ACROSS_FOLDERS
            for found in differences_between(
                records[first], records[second], one_folder=one_folder
            ):
                if found.kind in refused:
                    raise InputError(
                        f"{_both(first, second)} are both runs of {name!r} but differ in their "
                        f"{refused[found.kind]}, so they are not one model: train the older "
                        "again, or remove it"
                    )
