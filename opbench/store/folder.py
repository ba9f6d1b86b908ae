"""A results folder: which records it shows, and which can stand for a run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.io import digest, locked, write_file
from ..core.protocol import Protocol, differences
from ..core.record import ModelInfo, Record
from . import layout, work
from .records import DamagedRecord, read_record, read_records, write_record
from .reuse import Present, can_reuse, change_since, settings_of

OUTPUTS = ("results.csv", "table.tex", "table.md", "report.html", "preview.tex", "references.bib")

Found = list[tuple[Path, Record]]


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """One command at a time changes a folder's records. Others wait their turn."""
    layout.work_directory(path).mkdir(parents=True, exist_ok=True)
    with locked(layout.work_path(path, "study", "lock")):
        yield


def refuse_foreign(path: Path) -> None:
    """Refuse a place where opbench would write over what it did not make."""
    if any(each.is_file() for each in (path, *path.parents)):
        raise InputError(f"{path} cannot be a folder, since a file is in its way")
    found = [name for name in OUTPUTS if (path / name).exists()]
    ours = layout.records_directory(path).is_dir() or (path / layout.MANIFEST).exists()
    if found and not ours:
        raise InputError(
            f"{path} is not a results folder, and its {found[0]} would be overwritten; "
            "choose another --out"
        )


def results_in(path: Path) -> list[Record]:
    records, _ = read_records(layout.records_directory(path))
    if not records:
        inner = sorted(
            each.parent.name for each in path.glob("*/records") if each.parent.name != "tuning"
        )
        advice = f"; name one of its folders: {', '.join(inner)}" * bool(inner)
        raise InputError(f"{path} is not a results folder: it has no records{advice}")
    return list(records.values())


def protocol_in(path: Path) -> Protocol | None:
    for file in layout.records_directory(path).glob("*.json"):
        with suppress(DamagedRecord):
            return read_record(file).protocol
    return None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.current, self.damaged = read_records(layout.records_directory(path))
        self.superseded, _ = read_records(layout.superseded_directory(path))
        # Results that no command has collected, and runs that have been begun.
        self._uncollected: dict[Path, Record] = {}
        self._begun: dict[Path, Record] = {}
        for file in sorted(layout.work_directory(path).glob("*.*")):
            if file.suffix == ".json" and (record := work.result(path, file.stem)):
                self._uncollected[file] = record
            elif file.suffix == ".run":
                with suppress(DamagedRecord):
                    self._begun[file] = read_record(file)
        self._by_operator: dict[str, Found] = defaultdict(list)
        for records in (self.current, self._uncollected, self.superseded, self._begun):
            for file, record in records.items():
                self._by_operator[Path(record.operator.source).name].append((file, record))
        self._indices: dict[str, dict[str, Found]] = {}

    def require(self, protocol: Protocol) -> None:
        wanted = protocol.identity()
        for record in self.current.values():
            held = record.protocol.identity()
            if names := differences(held, wanted):
                details = "; ".join(
                    f"{name} {held.get(name, 'as usual')}, not {wanted.get(name, 'as usual')}"
                    for name in names
                )
                raise InputError(
                    f"{self.path} holds another protocol ({details}); choose another --out"
                )

    def alike(self, protocol: Protocol, present: Present, resolution: int, seed: int) -> Found:
        """What the folder held when it was opened of runs with these settings, under any name."""

        def label(*run: Any, info: ModelInfo) -> str:
            return digest([*run, settings_of(info, present.defaults)])

        operator = Path(present.info.source).name
        index = self._indices.get(key := digest([operator, present.defaults]))
        if index is None:
            index = self._indices[key] = defaultdict(list)
            for file, each in self._by_operator[operator]:
                run = each.protocol.identity(), each.resolution, each.seed
                index[label(*run, info=each.operator)].append((file, each))
        return index.get(label(protocol.identity(), resolution, seed, info=present.info), [])

    def reusable(
        self, protocol: Protocol, present: Present, resolution: int, seed: int
    ) -> Record | None:
        """A finished record of this very run, the cell's own first. Failures are tried again."""
        cell = layout.cell_path(self.path, present.info.name, resolution, seed)
        found = sorted(
            self.alike(protocol, present, resolution, seed), key=lambda each: each[0] != cell
        )
        return next((each for _, each in found if each.finished and can_reuse(each, present)), None)

    def begun(self, protocol: Protocol, present: Present, resolution: int, seed: int) -> str | None:
        """The key under which this run was begun. Another machine's probe may give it another."""
        found = self.alike(protocol, present, resolution, seed)
        return next(
            (each.key for file, each in found if file in self._begun and can_reuse(each, present)),
            None,
        )

    def withdraw(self, protocol: Protocol, present: Present, resolution: int, seed: int) -> None:
        """See to it that nothing stored stands for this run any more. Its cell stays meanwhile."""
        for file, record in self.alike(protocol, present, resolution, seed):
            if change_since(record, present):
                continue
            if file in self._uncollected or file in self._begun:
                work.clear(self.path, file.stem)
            else:
                write_record(file, record.replaced(withdrawn=True))

    def show(self, record: Record) -> None:
        """Make this the record of its cell, and keep the one that was."""
        path = layout.record_path(self.path, record)
        held = self.current.get(path)
        if held == record:
            return
        if path.exists() and (held is None or held.key != record.key):
            mark = f"{held.key}.json" if held else f"{digest(path.read_bytes())}.damaged"
            write_file(
                layout.superseded_directory(self.path) / f"{path.stem}-{mark}", path.read_bytes()
            )
        write_record(path, record)
        self.current[path] = record

    def settle(self, record: Record, present: Present) -> None:
        """Show a run's outcome under its row's present name. A failure displaces no result."""
        record = record.replaced(
            operator=present.info.model_copy(update={"code": record.operator.code}),
            outdated=None,
            replacement_failure=None,
        )
        held = self.current.get(layout.record_path(self.path, record))
        if record.status == "failed" and held and held.status == "ok":
            outdated = held.outdated or "it was to be trained again"
            record = held.replaced(outdated=outdated, replacement_failure=record.reason)
        self.show(record)

    def collect(self, key: str, rows: list[Present]) -> Record | None:
        """Show what a run's process has left, if anything, in each row that shares the run."""
        if not (record := work.result(self.path, key)):
            return None
        record = work.keep_weights(self.path, record)
        for present in rows:
            self.settle(record, present)
        # A run that failed may yet go on from its checkpoint.
        work.clear(self.path, key, keep_checkpoint=record.status == "failed")
        for partial in layout.work_directory(self.path).glob(f".{key}.*.partial"):
            partial.unlink()
        return record

    def is_uncollected(self, record: Record) -> bool:
        return self._uncollected.get(layout.work_path(self.path, record.key, "json")) is record
