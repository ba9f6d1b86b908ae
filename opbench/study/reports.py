"""Rewrites a folder's tables and page, one writer at a time. Needs no torch."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..config.names import file_stem
from ..config.study_file import Document, entries_of
from ..config.view import View
from ..core.errors import InputError, complaint
from ..core.flags import Assignments, Listed
from ..core.io import file_name, locked
from ..core.record import Metric
from ..report import Summary, write_report, write_tables
from ..store.layout import records_directory, work_path
from ..store.records import read_records
from .redrawing import Drawing
from .repeating import document_in, series_folder, series_of, view_of


def rewrite(folder: Path, metric: Metric, *, figures: bool) -> Summary:
    """As its study file has it. Figures that would come out the same are left."""
    return report_on([folder], metric, figures=figures, redraw=False)


def report_on(
    folders: Sequence[Path],
    metric: Metric,
    *,
    figures: bool = True,
    redraw: bool = True,
    out: Path | None = None,
    chosen: dict[str, Any] | None = None,
) -> Summary:
    """`chosen` are fields of a `View`, which replace those that the folders' study files give."""
    documents = [document_in(folder) or {} for folder in folders]
    views = [
        view_of(each)
        for document in reversed(documents)
        for each in (*document.get("problems", {}).values(), document)
    ]
    latex = {name: text for view in views for name, text in view.latex.items()}
    # Text for LaTeX would hide a label that is given now.
    latex = {
        name: text for name, text in latex.items() if name not in (chosen or {}).get("labels", ())
    }
    # A study's row may have no result yet.
    highlight = tuple(
        name for name in views[-1].highlight if figures and name in _rows_in(folders[0])
    )
    view = views[-1].model_copy(update={"latex": latex, "highlight": highlight} | (chosen or {}))
    sources, series = _sources(folders, documents)
    if len(folders) > 1 and not out:
        raise InputError("several folders need --out, for the tables that join them")
    # Not the study's lock, so that a report can be built while the folder is in training.
    lock = work_path(target := out or folders[0], "report", "lock")
    with ExitStack() as stack:
        # Where that cannot be written, the report says what to do.
        with suppress(PermissionError, NotADirectoryError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(lock))
        view = View.model_validate(dict(view))
        options: dict[str, Any] = {"metric": metric, "view": view, "out": target, "series": series}
        if not figures:
            return write_tables(sources, **options)
        if redraw:
            return write_report(sources, **options)
        members = sources.values() if isinstance(sources, dict) else folders
        drawing = Drawing(target, members, metric, series, view.model_dump_json())
        # Asked again, since tables that come out otherwise take the old figures with them.
        if drawing.is_current:
            summary = write_tables(sources, **options)
            if drawing.is_current:
                return summary
        summary = write_report(sources, **options)
        drawing.note()
        return summary


def chosen_view(**flags: Any) -> dict[str, Any]:
    """The fields of a `View` that flags give."""
    forms: dict[str, Any] = {"labels": Assignments, "digits": int}
    try:
        chosen = {
            name: TypeAdapter(forms.get(name, Listed[str])).validate_python(value)
            for name, value in flags.items()
            if value
        }
        view = View.model_validate(chosen | {"labels": dict(chosen.get("labels", ()))})
    except ValidationError as error:
        first = error.errors()[0]
        problem = complaint(first["msg"])
        raise InputError(f"--{first['loc'][0] if first['loc'] else 'label'} {problem}") from error
    return {name: getattr(view, name) for name in chosen}


def _sources(folders: Sequence[Path], documents: Sequence[Document]) -> tuple[Any, str | None]:
    found = []
    for folder, document in zip(folders, documents, strict=True):
        if series := series_of(document):
            option, values = series
            members = {str(each): series_folder(folder, option, each) for each in values}
        elif "problems" in document:
            # A sweep's many rows have their own tables.
            problems = document["problems"].items()
            names = [name for name, each in problems if not _is_sweep(each)] or document["problems"]
            option, members = None, {name: folder / file_name(name) for name in names}
        elif records_directory(folder).is_dir():
            found.append(folder)
            continue
        else:
            raise InputError(f"{folder} is not a results folder: it has no records/")
        if len(folders) == 1:
            return members, option
        found += [each for each in members.values() if records_directory(each).is_dir()]
    return found[0] if len(found) == 1 else found, None


def members_of(folder: Path) -> list[Path]:
    """The folders of a study's problems, or of a sweep's values."""
    document = document_in(folder) or {}
    if series := series_of(document):
        return [series_folder(folder, series[0], each) for each in series[1]]
    return [folder / file_name(name) for name in document.get("problems", ())]


def has_results(folder: Path) -> bool:
    return any(records_directory(folder).glob("*.json")) or any(
        map(has_results, members_of(folder))
    )


def _rows_in(folder: Path) -> set[str]:
    """Under the names that a study file may give them."""
    infos = [record.operator for record in read_records(records_directory(folder))[0].values()]
    names = {name for info in infos for name in (info.name, info.swept_from or info.name)}
    return {*names, *map(file_stem, names)}.union(*map(_rows_in, members_of(folder)))


def _is_sweep(document: Document) -> bool:
    entries = [entry for _, entry in entries_of(document)]
    return "param" in document or (bool(entries) and all("param" in entry for entry in entries))


def show_summary(summary: Summary, folder: Path) -> None:
    for problem in summary.problems:
        print(problem, file=sys.stderr)
    print(f"\n{summary.text}\n\nTables, figures and report.html are in {folder}")
