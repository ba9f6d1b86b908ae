"""From folders' records to a report's files."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ..config.view import AS_RECORDED, View
from ..core.errors import InputError
from ..core.io import digest
from ..core.record import Metric
from .anchors import place_of
from .bibliography import bibliography
from .comparison import Comparison, Parts, compare, named_after_folders
from .frame import csv_text, runs_frame, runs_text, steps_frame
from .merging import by_protocol, read_source
from .naming import METRIC_TITLES, listed
from .outputs import write_outputs
from .render.latex import latex, setup_section, tabular
from .render.plain import markdown, terminal
from .results import Results, arrange
from .tables import published
from .tables.appendix import setup_sections
from .tables.measured import cost_table, main_table, sweep_tables, transfer_table
from .tables.overview import overview_table
from .tables.rollout_table import in_short, rollout_tables
from .tables.searches import tuning_tables
from .tables.table import Table

Folder = str | os.PathLike[str]
Folders = Folder | Sequence[Folder] | Mapping[str, Folder]


@dataclass(frozen=True)
class Summary:
    # results.csv, with users' text as they gave it.
    frame: pd.DataFrame
    # The main table, or a sweep's, and a rollout's scores, for the terminal.
    text: str
    # A line about each damaged record, which was left out.
    problems: list[str]


def write_tables(
    folders: Folders,
    metric: Metric = "rel_l2",
    *,
    view: View = AS_RECORDED,
    out: Folder | None = None,
    series: str | None = None,
) -> Summary:
    """Write what `write_report` does but its figures and pages, and remove those now stale."""
    return _write(folders, metric, view, out, series, illustrated=False)


def write_report(
    folders: Folders,
    metric: Metric = "rel_l2",
    *,
    view: View = AS_RECORDED,
    out: Folder | None = None,
    series: str | None = None,
) -> Summary:
    """Write results.csv, tables, setup.tex, references.bib, figures/, report.html and preview.tex.

    Folders of one protocol are merged. Several protocols, or a mapping from problems' names to
    folders, give the overview. With `series`, the mapping's keys are that option's values.
    """
    return _write(folders, metric, view, out, series, illustrated=True)


def _write(
    folders: Folders,
    metric: Metric,
    view: View,
    out: Folder | None,
    series: str | None,
    illustrated: bool,
) -> Summary:
    if metric not in METRIC_TITLES:
        raise InputError(f"unknown metric {metric!r}: choose from {listed(METRIC_TITLES)}")
    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    directory = _destination(list(given.values() if isinstance(given, Mapping) else given), out)
    subject = _subject(given, view, place_of(directory), series)
    if isinstance(subject, Results):
        parts: Parts = {"": subject}
        tables = _tables(subject, metric)
    else:
        parts = subject.parts
        tables = {"table": [overview_table(subject, metric)]}
    if searches := tuning_tables(parts):
        tables["table-tuning"] = searches

    every_table = (table for group in tables.values() for table in group)
    setup = setup_sections(parts, metric, every_table, subject.problems)
    frame, steps = runs_frame(subject), steps_frame(subject)
    texts = {
        "results.csv": runs_text(frame),
        "references.bib": bibliography(
            parts.values(), tables["table"][0].citations, quotes_paper="table-published" in tables
        ),
        "tabular.tex": tabular(tables["table"][0]),
        "setup.tex": setup_section(setup, subject.anchor.label("setup")),
    }
    if not steps.empty:
        texts["rollout.csv"] = csv_text(steps)
    twin = {}
    if series:
        # Under its own label, so that a paper may input both files.
        label = subject.anchor.label("sweep", metric)
        twin["table-sweep"] = [replace(tables["table"][0], label=label)]
    for name, group in (tables | twin).items():
        texts[f"{name}.md"] = "\n".join(map(markdown, group))
        texts[f"{name}.tex"] = "\n".join(map(latex, group))
    files: dict[str, str | bytes] = dict(texts)
    if illustrated:
        files |= _illustrations(subject, metric, tables, texts, directory)
    write_outputs(directory, files, source=digest(texts))

    shown = tables["table"]
    if isinstance(subject, Results) and subject.sweeps:
        all_swept = sum(len(sweep.rows) for sweep in subject.sweeps) == len(subject.rows)
        shown = ([] if all_swept else shown) + tables["table-sweep"]
    shown = shown + [in_short(table) for table in tables.get("table-rollout", ())]
    return Summary(frame, "\n\n".join(map(terminal, shown)), subject.problems)


def _destination(folders: list[Folder], out: Folder | None) -> Path:
    if not folders:
        raise InputError("give at least one results folder")
    if out is None and len(folders) > 1:
        raise InputError("a report of several folders needs one of its own: give --out")
    directory = Path(folders[0] if out is None else out)
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{existing} cannot be written to: give another folder as --out")
    return directory


def _subject(
    folders: Sequence[Folder] | Mapping[str, Folder],
    view: View,
    place: tuple[str, ...],
    series: str | None,
) -> Results | Comparison:
    if isinstance(folders, Mapping):
        named = {name: read_source(Path(path), required=False) for name, path in folders.items()}
        return compare(named, view, place, series)
    if series:
        raise InputError(f"a sweep over {series} needs a mapping from each value to its folder")
    sources = by_protocol([read_source(Path(folder)) for folder in folders])
    if len(sources) > 1:
        return compare(named_after_folders(sources), view, place, series)
    return arrange(sources, view, [place])[1][0]


def _tables(results: Results, metric: Metric) -> dict[str, list[Table]]:
    """The tables that apply, under the stems of their files."""
    beside_paper, transfer = published.published_table(results), transfer_table(results, metric)
    tables = {
        "table": [main_table(results, metric)],
        "table-rollout": rollout_tables(results),
        "table-sweep": sweep_tables(results, metric),
        "table-published": [beside_paper] if beside_paper else [],
        "table-costs": [cost_table(results)],
        "table-transfer": [transfer] if transfer else [],
    }
    return {name: group for name, group in tables.items() if group}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Drawing makes many objects, and searching them for garbage took a sixth of its time."""
    resume = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        resume()


@_collector_paused()
def _illustrations(
    subject: Results | Comparison,
    metric: Metric,
    tables: dict[str, list[Table]],
    texts: dict[str, str],
    directory: Path,
) -> dict[str, str | bytes]:
    # These import matplotlib, which rewriting the tables after every run must not wait for.
    from .figures.gallery import draw_figures
    from .render.page import page
    from .render.preview import preview

    pictures = draw_figures(subject, metric)
    files: dict[str, str | bytes] = {
        "report.html": page(subject, tables, pictures, texts, directory),
        "preview.tex": preview(tables, pictures, has_references=bool(texts["references.bib"])),
    }
    for picture in pictures:
        files[f"figures/{picture.name}.pdf"] = picture.pdf
        files[f"figures/{picture.name}.png"] = picture.png
    return files
