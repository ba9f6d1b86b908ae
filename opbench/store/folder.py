"""A results folder: which records it shows, which can be reused, and which are out of date."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InputError
from ..operators.reads import files_read
from ..operators.recorded import edited_files, operator_of, users_files
from ..operators.registry import changed_code
from ..training.run import Run
from . import layout
from .protocol import Protocol
from .records import OperatorInfo, Record, read_record, read_records, write_record
from .storage import digest

OUTPUTS = ("results.csv", "table.tex", "table.md", "report.html", "preview.tex", "references.bib")


@dataclass(frozen=True)
class Outdated:
    path: Path
    reason: str


@contextmanager
def exclusively(path: Path, say: Callable[[str], None]) -> Iterator[None]:
    """One command at a time changes a folder's records. Others wait their turn."""
    layout.work_directory(path).mkdir(parents=True, exist_ok=True)
    lock = FileLock(layout.work_path(path, "study", "lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another opbench command to finish with {path} ...")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def refuse_foreign(path: Path) -> None:
    """Refuse a place where opbench would write over what it did not make."""
    if any(each.is_file() for each in (path, *path.parents)):
        raise InputError(f"{path} cannot be a folder, since a file is in its way")
    found = [name for name in OUTPUTS if (path / name).exists()]
    if found and not layout.records_directory(path).is_dir():
        raise InputError(
            f"{path} is not a results folder, and its {found[0]} would be overwritten; "
            "choose another --out"
        )


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.current, self.damaged = read_records(layout.records_directory(path))
        self.superseded, _ = read_records(layout.superseded_directory(path))

    def require(self, protocol: Protocol) -> None:
        wanted = protocol.identity()
        for record in self.current.values():
            held = record.protocol.identity()
            if differences := [name for name in wanted if held[name] != wanted[name]]:
                details = "; ".join(
                    f"{name} {held[name]}, not {wanted[name]}" for name in differences
                )
                raise InputError(
                    f"{self.path} holds another protocol ({details}); choose another --out"
                )

    def reusable(self, run: Run) -> Record | None:
        """A finished record of this very run, under any name. Failures are tried again."""
        for record in (*self.current.values(), *self.superseded.values()):
            if record.key == run.key and record.status in ("ok", "diverged"):
                return record
        return None

    def outdated(self, runs: list[Run]) -> list[Outdated]:
        """Records that would mislead beside these runs, even in cells that were not asked for."""
        rows = {run.operator.name: run.record("skipped") for run in runs}
        keys = {(run.operator.name, run.resolution, run.seed): run.key for run in runs}
        reasons: dict[str, str] = {}
        for record in self.current.values():
            name = record.operator.name
            if name not in rows:
                if name not in reasons:
                    reasons[name] = self._edit_since(record.operator)
            elif not reasons.get(name):
                reasons[name] = _difference(record, rows[name])
                if keys.get((name, record.resolution, record.seed), record.key) != record.key:
                    reasons[name] = reasons[name] or "its model changed"
        return [
            Outdated(path, reason)
            for path, record in self.current.items()
            if (reason := reasons[record.operator.name])
        ]

    def _edit_since(self, info: OperatorInfo) -> str:
        """For a row not asked for: how the user's files have changed, if they are here."""
        if not users_files(info.code):
            return ""
        try:
            changed = edited_files(info, operator_of(info, self.path))
        except InputError:
            return ""
        return changed and f"{changed} changed"

    def retire(self, path: Path) -> None:
        """Take a record out of the tables, and keep it."""
        directory = layout.superseded_directory(self.path)
        directory.mkdir(exist_ok=True)
        record = self.current.pop(path, None)
        mark = f"{record.key}.json" if record else f"{digest(path.read_bytes())}.damaged"
        kept = path.replace(directory / f"{path.stem}-{mark}")
        if record:
            self.superseded[kept] = record

    def show(self, record: Record) -> None:
        """Make this the record of its cell."""
        path = layout.record_path(self.path, record)
        held = self.current.get(path)
        if held == record:
            return
        if path.exists() and (held is None or held.key != record.key):
            self.retire(path)
        write_record(path, record)
        self.current[path] = record

    def rename(self, run: Run) -> None:
        """Give all of a row's records its present label and place."""
        for record in list(self.current.values()):
            if record.operator.name == run.operator.name:
                self.show(record.model_copy(update={"operator": run.operator}))

    def collect(self, runs: list[Run]) -> Record | None:
        """Show the record that `perform` left for runs of one key, if it has left one."""
        key = runs[0].key
        finished = layout.work_path(self.path, key, "json")
        if not finished.exists():
            return None
        record = read_record(finished)
        for run in runs:
            self.show(record.model_copy(update={"operator": run.operator}))
        finished.unlink()
        # A run that failed may yet go on from its checkpoint.
        leftovers = ["progress", "job", "lock"] + ["checkpoint"] * (record.status != "failed")
        for kind in leftovers:
            layout.work_path(self.path, key, kind).unlink(missing_ok=True)
        for partial in layout.work_directory(self.path).glob(f".{key}.*.partial"):
            partial.unlink()
        return record

    def record_of(self, run: Run) -> Record | None:
        return self.current.get(layout.record_path(self.path, run.record("skipped")))


def _difference(old: Record, new: Record) -> str:
    """Why two records cannot stand in one row, or nothing if they can."""
    if Path(old.operator.source).name != Path(new.operator.source).name:
        return f"it was {old.operator.source}"
    if added := files_read(new.operator.code).keys() - files_read(old.operator.code).keys():
        return f"its operator now also reads {', '.join(sorted(added))}"
    if changed := changed_code(old.operator.code, new.operator.code):
        return f"{changed} changed"
    before, after = (
        {**each.operator.recipe.model_dump(), **each.operator.options} for each in (old, new)
    )
    if options := [name for name in {**before, **after} if before.get(name) != after.get(name)]:
        return ", ".join(
            f"{name} was {before.get(name)}, now {after.get(name)}" for name in options
        )
    return "opbench's training code changed" if old.harness != new.harness else ""
