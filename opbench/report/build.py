"""From a folder's records to its files."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..papers.mcno.published import published_table
from ..store.records import Metric
from ..store.storage import digest
from .bibliography import bibliography
from .frame import csv_text, results_frame
from .naming import METRIC_TITLES, listed
from .outputs import write_outputs
from .render.latex import latex
from .render.plain import markdown, terminal
from .results import Results, load_results
from .tables.measured import cost_table, main_table, sweep_tables, transfer_tables
from .tables.table import Table


@dataclass(frozen=True)
class Summary:
    # results.csv, with users' text as they gave it.
    frame: pd.DataFrame
    # The main table, or a sweep's, for the terminal.
    text: str
    # A line about each damaged record, which was left out.
    problems: list[str]


def write_tables(directory: Path, *, metric: Metric = "rel_l2") -> Summary:
    """Write results.csv, the tables and references.bib, and remove figures that are now stale."""
    return _write(Path(directory), metric, illustrated=False)


def write_report(directory: Path, *, metric: Metric = "rel_l2") -> Summary:
    """Write all that `write_tables` does, and figures/, report.html and preview.tex."""
    return _write(Path(directory), metric, illustrated=True)


def _write(directory: Path, metric: Metric, illustrated: bool) -> Summary:
    if metric not in METRIC_TITLES:
        raise InputError(f"unknown metric {metric!r}: choose from {listed(METRIC_TITLES)}")
    results = load_results(directory)
    tables = _tables(results, metric)
    frame = results_frame(results)
    texts = {
        "results.csv": csv_text(frame),
        "references.bib": bibliography(results, quotes_paper="table-published" in tables),
    }
    for name, group in tables.items():
        texts[f"{name}.md"] = "\n".join(map(markdown, group))
        texts[f"{name}.tex"] = "\n".join(map(latex, group))
    files: dict[str, str | bytes] = dict(texts)
    if illustrated:
        files |= _illustrations(results, metric, tables, texts["references.bib"])
    write_outputs(directory, files, source=digest(texts))

    shown = tables.get("table-sweep", [])
    if sum(len(sweep.rows) for sweep in results.sweeps) < len(results.rows):
        shown = tables["table"] + shown
    return Summary(frame, "\n\n".join(map(terminal, shown)), results.problems)


def _tables(results: Results, metric: Metric) -> dict[str, list[Table]]:
    """The tables that apply, under the stems of their files."""
    published = published_table(results)
    tables = {
        "table": [main_table(results, metric)],
        "table-sweep": sweep_tables(results, metric),
        "table-published": [published] if published else [],
        "table-costs": [cost_table(results)],
        "table-transfer": transfer_tables(results, metric),
    }
    return {name: group for name, group in tables.items() if group}


def _illustrations(
    results: Results, metric: Metric, tables: dict[str, list[Table]], references: str
) -> dict[str, str | bytes]:
    # These import matplotlib, which rewriting the tables after every run must not wait for.
    from .figures.gallery import draw_figures
    from .render.page import page
    from .render.preview import preview

    pictures = draw_figures(results, metric)
    files: dict[str, str | bytes] = {
        "report.html": page(results, tables, pictures, references),
        "preview.tex": preview(tables, pictures, has_references=bool(references)),
    }
    for picture in pictures:
        files[f"figures/{picture.name}.pdf"] = picture.pdf
        files[f"figures/{picture.name}.png"] = picture.png
    return files
