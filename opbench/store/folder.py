"""A results folder: which records its tables show, and which can stand for a run."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..config.study_file import FILE_NAME, Document, read_document, relocated
from ..core.errors import InputError
from ..core.io import digest, locked, write_file
from ..core.protocol import Protocol, differences
from ..core.record import Change, Record
from . import layout, migrations, work
from .records import DamagedRecord, read_record, read_records, write_record
from .reuse import can_reuse, changes_since, settings_of
from .run import Run

OUTPUTS = ("results.csv", "table.tex", "table.md", "report.html", "preview.tex", "references.bib")


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Hold the lock that a command needs to change a folder's records, and upgrade the folder."""
    layout.work_directory(path).mkdir(parents=True, exist_ok=True)
    with locked(layout.work_path(path, "study", "lock")):
        migrations.upgrade(path)
        yield


def refuse_foreign(path: Path) -> None:
    """Refuse a place where opbench would write over what it did not make."""
    if any(place.is_file() for place in (path, *path.parents)):
        raise InputError(f"{path} cannot be a folder, since a file is in its way")
    found = [name for name in OUTPUTS if (path / name).exists()]
    ours = layout.records_directory(path).is_dir() or (path / layout.MANIFEST).exists()
    if found and not ours:
        raise InputError(
            f"{path} is not a results folder, and its {found[0]} would be overwritten; "
            "choose another --out"
        )


def saved_study(path: Path) -> Document | None:
    """The study that a folder keeps, with its paths leading from the current folder."""
    if upgraded := migrations.upgraded_study(path):
        return relocated(upgraded, path, Path())
    return read_document(path / FILE_NAME) if (path / FILE_NAME).is_file() else None


def results_in(path: Path) -> list[Record]:
    """The records that a folder's tables show. Raises `InputError` if there are none."""
    records, _ = read_records(layout.records_directory(path))
    if not records:
        inner = [found.parent for found in path.glob("*/records") if any(found.glob("*.json"))]
        ours = layout.tuning_directory(path)
        message = f"{path} is not a results folder: it has no records"
        if names := sorted(folder.name for folder in inner if folder != ours):
            message += f"; name one of its folders: {', '.join(names)}"
        raise InputError(message)
    return list(records.values())


def protocol_in(path: Path) -> Protocol | None:
    """The protocol of a folder's records, or None if it has none."""
    for file in layout.records_directory(path).glob("*.json"):
        with suppress(DamagedRecord):
            return read_record(file).protocol
    return None


class Folder:
    """A results folder's records, as they were when it was opened and as this command changes them.

    Only a command that holds the folder's lock may call the methods that write.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # The records that the tables show, by their files.
        self.current, self.damaged = read_records(layout.records_directory(path))
        superseded, _ = read_records(layout.superseded_directory(path))
        # Results that no command has collected, and runs that have been begun.
        self._uncollected: dict[Path, Record] = {}
        self._begun: dict[Path, Record] = {}
        for file in sorted(layout.work_directory(path).glob("*.*")):
            if file.suffix == ".json" and (record := work.result(path, file.stem)):
                self._uncollected[file] = record
            elif file.suffix == ".run":
                with suppress(DamagedRecord):
                    self._begun[file] = read_record(file)
        self._by_settings: dict[str, dict[Path, Record]] = defaultdict(dict)
        for records in (self.current, self._uncollected, superseded, self._begun):
            for file, record in records.items():
                self._by_settings[digest(settings_of(record))][file] = record

    def require(self, protocol: Protocol) -> None:
        """Refuse any protocol but that of the folder's records."""
        wanted = protocol.identity()
        for record in self.current.values():
            held = record.protocol.identity()
            if names := differences(held, wanted):
                details = "; ".join(
                    f"{name} {held.get(name, 'as usual')}, not {wanted.get(name, 'as usual')}"
                    if name != "data"
                    else "the values of its data are not these"
                    for name in names
                )
                raise InputError(
                    f"{self.path} holds another protocol ({details}); choose another --out"
                )

    def cell(self, run: Run) -> Path:
        """The file of the record that the tables show for this run."""
        return layout.cell_path(self.path, run.model.name, run.resolution, run.seed)

    def alike(self, run: Run) -> dict[Path, Record]:
        """The records with this run's settings, under any name, when the folder was opened."""
        return self._by_settings.get(digest(settings_of(run)), {})

    def reusable(self, run: Run) -> Record | None:
        """A finished record of this very run; its own cell's if that is one."""
        alike, cell = self.alike(run), self.cell(run)
        records = (alike[file] for file in sorted(alike, key=lambda file: file != cell))
        return next((found for found in records if found.finished and can_reuse(found, run)), None)

    def begun(self, run: Run) -> str | None:
        """The key under which this run was begun. A probe on another machine may give another."""
        for file, record in self.alike(run).items():
            if file in self._begun and can_reuse(record, run):
                return record.key
        return None

    def is_uncollected(self, record: Record) -> bool:
        """Whether a record that `reusable` gave is still in the work area."""
        return self._uncollected.get(layout.work_path(self.path, record.key, "json")) is record

    def amend(self, amended: Callable[[Record], Record]) -> None:
        """Judge reuse by amended copies of the records. Nothing is written."""
        for alike in self._by_settings.values():
            alike.update({file: amended(record) for file, record in alike.items()})
            self._uncollected |= {file: alike[file] for file in alike.keys() & self._uncollected}

    def withdraw(self, run: Run) -> None:
        """Rule out every stored result of this run. Its cell stays until a new one replaces it."""
        for file, record in self.alike(run).items():
            if changes_since(record, run):
                continue
            if file in self._uncollected or file in self._begun:
                work.clear(self.path, file.stem)
            else:
                write_record(file, record.replaced(withdrawn=True))

    def show(self, record: Record) -> None:
        """Make this the record of its cell. Another run's record there is kept as superseded."""
        path = layout.record_path(self.path, record)
        held = self.current.get(path)
        if held == record:
            return
        if path.exists() and (held is None or held.key != record.key):
            self._keep_superseded(path)
        write_record(path, record)
        self.current[path] = record

    def set_aside(self, path: Path) -> None:
        """Take a record out of the tables. It is kept as superseded, and so can be reused."""
        self._keep_superseded(path)
        path.unlink()
        del self.current[path]

    def _keep_superseded(self, path: Path) -> None:
        content, held = path.read_bytes(), self.current.get(path)
        mark = f"{held.key}.json" if held else f"{digest(content)}.damaged"
        write_file(layout.superseded_directory(self.path) / f"{path.stem}-{mark}", content)

    def settle(self, record: Record, run: Run) -> None:
        """Show a record as a run's outcome, under its name. A failure displaces no result."""
        record = record.replaced(model=run.model, outdated=(), replacement_failure=None)
        held = self.current.get(self.cell(run))
        if record.status == "failed" and held and held.status == "ok":
            outdated = held.outdated or (Change(kind="retrain"),)
            record = held.replaced(outdated=outdated, replacement_failure=record.failure)
        self.show(record)

    def collect(self, key: str, runs: Sequence[Run]) -> Record | None:
        """Show what a worker has left under this key, if anything, for each run that shares it."""
        if not (record := work.result(self.path, key)):
            return None
        record = work.keep_weights(self.path, record)
        for run in runs:
            self.settle(record, run)
        # A run that failed may yet go on from its checkpoint.
        work.clear(self.path, key, keep_checkpoint=record.status == "failed")
        for partial in layout.work_directory(self.path).glob(f".{key}.*.partial"):
            partial.unlink()
        return record
