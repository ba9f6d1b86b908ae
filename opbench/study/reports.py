"""Writes folders' reports as their study files want them shown, one writer at a time."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..config.names import file_stem
from ..config.study_file import (
    Document,
    members_of,
    model_tables,
    series_of,
    starts_in,
    view_of,
    with_problem_folders,
)
from ..config.view import View
from ..core.errors import InputError, complaint
from ..core.flags import Assignments, Listed
from ..core.io import locked
from ..core.record import ModelInfo, Reads
from ..plugins.fingerprint import changed_files, file_changes
from ..plugins.reads import read_changes
from ..report import Summary, write_report, write_tables
from ..store.folder import saved_study
from ..store.layout import records_directory, work_path
from ..store.records import read_records

# Between runs, rewriting a large folder's tables may take this share of the time.
TABLES_SHARE = 0.1
# Tables that take less than this are always rewritten.
QUICK_TABLES_SECONDS = 0.3

# The metrics that a report shows. None leaves them to the folder's study.
Metrics = str | Sequence[str] | None


def write_folder(folder: Path, metric: Metrics = None, *, figures: bool = True) -> Summary:
    """Write one folder's report, or only its tables."""
    return report_on([folder], metric, figures=figures)


def report_on(
    folders: Sequence[Path],
    metric: Metrics = None,
    *,
    figures: bool = True,
    out: Path | None = None,
    chosen: Mapping[str, Any] | None = None,
) -> Summary:
    """Write the report of some folders. `chosen` fields of a `View` replace their study files'."""
    documents = [saved_study(folder) or {} for folder in folders]
    view = _view(folders[0], documents, chosen or {}, figures)
    sources, series = _sources(folders, documents)
    if len(folders) > 1 and not out:
        raise InputError("several folders need --out, for the tables that join them")
    # This is not the study's lock, so that a report can be made while the folder is in training.
    lock = work_path(target := out or folders[0], "report", "lock")
    with ExitStack() as stack:
        # If the folder cannot be written to, the report itself says what to do.
        with suppress(PermissionError, NotADirectoryError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(lock))
        write = write_report if figures else write_tables
        return write(sources, metric, view=view, out=target, series=series)


class LiveTables:
    """Rewrites folders' tables between runs, as often as that stays cheap beside the training."""

    def __init__(self) -> None:
        # By folder: when its tables were last written, and how many seconds that took.
        self._last: dict[Path, tuple[float, float]] = {}

    def rewrite(self, folder: Path, wait: float = 0) -> None:
        """Rewrite a folder's tables, if cheap. `wait` guesses the seconds until the next call."""
        began, (written_at, seconds) = time.monotonic(), self._last.get(folder, (0.0, 0.0))
        is_dear = seconds > max(TABLES_SHARE * (began - written_at + wait), QUICK_TABLES_SECONDS)
        if has_results(folder) and not is_dear:
            write_folder(folder, figures=False)
            self._last[folder] = time.monotonic(), time.monotonic() - began


def chosen_view(**flags: Any) -> dict[str, Any]:
    """The fields of a `View` that the flags of `opbench report` give."""
    forms: dict[str, Any] = {"labels": Assignments, "digits": int, "layout": str, "against": str}
    try:
        chosen = {
            name: TypeAdapter(forms.get(name, Listed[str])).validate_python(value)
            for name, value in flags.items()
            if value
        }
        view = View.model_validate(chosen | {"labels": dict(chosen.get("labels", ()))})
    except ValidationError as error:
        first = error.errors()[0]
        flag = first["loc"][0] if first["loc"] else "label"
        raise InputError(f"--{flag} {complaint(first['msg'])}") from error
    return {name: getattr(view, name) for name in chosen}


def folders_under(root: Path) -> list[Path]:
    """The folders of a study's problems, or of a series' values."""
    return list(members_of(root, saved_study(root) or {}).values())


def has_results(folder: Path) -> bool:
    """Whether a folder, or any of its study's folders, has a record."""
    own = any(records_directory(folder).glob("*.json"))
    return own or any(map(has_results, folders_under(folder)))


def unmarked_edits(folder: Path) -> Iterator[str]:
    """A line for each record whose files have been edited, and that no command has marked yet."""
    for member in folders_under(folder):
        yield from unmarked_edits(member)
    for record in read_records(records_directory(folder))[0].values():
        file = folder / record.model.source.rpartition(":")[0]
        # A file that is gone tells nothing, since the folder may be a copy.
        if record.fingerprint and not record.outdated and file.is_file():
            sources = record.fingerprint.operator_sources.items()
            here = {name: one for name, one in sources if (file.parent / one.path).is_file()}
            read = record.fingerprint.reads.joined(record.fingerprint.early_reads).files.items()
            files = {path: content for path, content in read if (file.parent / path).is_file()}
            edits = file_changes(here, {}, file.parent)
            if edits := edits or read_changes(Reads(files=files), file.parent, {}):
                yield f"{changed_files(edits)} changed since {record.model.name} was trained"


def show_summary(summary: Summary, folder: Path, *, verbose: bool = False) -> None:
    """Print the main table, and where the rest is."""
    for damage in summary.problems:
        print(damage, file=sys.stderr)
    print(f"\n{summary.full_text if verbose else summary.text}\n")
    if sweeps := [one for one in folders_under(folder) if folders_under(one)]:
        print(f"The sweeps' own tables, with any gains, are in {', '.join(map(str, sweeps))}")
    print(f"Tables, figures and report.html are in {folder}")


def _view(
    folder: Path, documents: Sequence[Document], chosen: Mapping[str, Any], figures: bool
) -> View:
    """The first folder's view, with every folder's texts for LaTeX and the chosen fields."""
    views = [
        view_of(table)
        for document in reversed(documents)
        for table in (*document.get("problems", {}).values(), document)
    ]
    # A text for LaTeX would hide a label that is given now.
    latex = {
        name: text
        for view in views
        for name, text in view.latex.items()
        if name not in chosen.get("labels", ())
    }
    # A study's model may have no result yet.
    view = views[-1]
    names = _names_in(folder) if (figures and view.highlight) or view.against else set()
    known = {
        "highlight": tuple(name for name in view.highlight if name in names),
        "against": view.against if view.against in names else None,
    }
    return View.model_validate(dict(view) | {"latex": latex, **known, **chosen})


def _sources(folders: Sequence[Path], documents: Sequence[Document]) -> tuple[Any, str | None]:
    """The results folders to report on, in a form that `write_report` takes, and any series."""
    found = []
    for folder, document in zip(folders, documents, strict=True):
        if everything := members_of(folder, document):
            # A sweep's many models have tables of their own, and stay out of an overview.
            sweeps = {
                name for name, table in document.get("problems", {}).items() if _is_sweep(table)
            }
            plain = {name: path for name, path in everything.items() if name not in sweeps}
            members = plain if any(map(has_results, plain.values())) else everything
            if len(folders) == 1:
                # Where only a series has results, its table stands for the overview.
                held = [path for path in everything.values() if has_results(path)]
                # So it does where the other problems only pretrain for it.
                places = starts_in(with_problem_folders(document, folder))
                starts = {Path(place.partition("#")[0]).resolve() for place in places}
                held = [path for path in held if path.resolve() not in starts]
                if held and all(map(folders_under, held)):
                    return _sources(held[:1], [saved_study(held[0]) or {}])
                return members, (series_of(document) or [None])[0]
            found += [path for path in members.values() if records_directory(path).is_dir()]
        elif records_directory(folder).is_dir():
            found.append(folder)
        else:
            raise InputError(f"{folder} is not a results folder: it has no records/")
    return found[0] if len(found) == 1 else found, None


def _names_in(folder: Path) -> set[str]:
    """The `model_names` of all that have a record in a folder, or in its study's folders."""
    models = [record.model for record in read_records(records_directory(folder))[0].values()]
    return model_names(models).union(*map(_names_in, folders_under(folder)))


def model_names(models: Iterable[ModelInfo]) -> set[str]:
    """Each name that a study file may give these models."""
    names = {name for model in models for name in (model.name, model.swept_from or model.name)}
    return {*names, *map(file_stem, names)}


def _is_sweep(document: Document) -> bool:
    """Whether a problem's table holds nothing but a sweep."""
    tables = [table for _, table in model_tables(document)]
    return "param" in document or (bool(tables) and all("param" in table for table in tables))
