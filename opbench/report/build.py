"""From folders' records to a report's files."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ..config.names import metric_name, metric_texts
from ..config.view import AS_RECORDED, View
from ..core.errors import InputError
from ..core.io import digest
from ..core.scores import MAIN_METRIC
from ..scoring.metrics import METRICS
from .comparison import Comparison, Problems, compare, named_after_folders
from .folders import merged_by_protocol, read_folder
from .frame import (
    channels_frame,
    comparisons_frame,
    csv_text,
    gains_frame,
    runs_frame,
    runs_text,
    scores_text,
    steps_frame,
)
from .gains import Gain, gains_of
from .naming import chosen_model, place_of
from .outputs import write_files
from .render.console import short_text
from .render.latex import bibliography, latex, preview, setup_section, tabular
from .render.plain import markdown, terminal
from .results import Results, arrange
from .scoresheet import scored_pairs
from .tables.differences import comparison_tables, gain_tables
from .tables.measured import cost_table, main_table, sweep_tables, transfer_tables, tuning_table
from .tables.overview import overview_table
from .tables.paper import has_paper_layout, paper_part, tables_apart
from .tables.published import published_tables
from .tables.rollouts import in_short, rollout_tables
from .tables.scores import channel_tables, further_test_tables, metric_tables
from .tables.table import Table
from .wording.alerts import alerts_of
from .wording.appendix import setup_sections
from .wording.errors import short_heading
from .wording.phrases import listed

Folder = str | os.PathLike[str]
Folders = Folder | Sequence[Folder] | Mapping[str, Folder]

# The tables that each problem has, in its own report and in a study's.
_SCORE_TABLES = {
    "table-metrics": metric_tables,
    "table-tests": further_test_tables,
    "table-channels": channel_tables,
    "table-comparisons": comparison_tables,
}
_NO_FIGURE = "it or the others have no figure"


@dataclass(frozen=True)
class Summary:
    """What a report holds, for the command or the script that asked for it."""

    # results.csv, with users' text as they gave it.
    frame: pd.DataFrame
    # For the terminal: the main table or a sweep's, with at most five lines beside it.
    text: str
    # A line about each damaged record, which was left out.
    problems: list[str]
    # For --verbose: that table with every note, and the tables of further scores.
    full_text: str


def write_tables(
    folders: Folders,
    metric: str | Sequence[str] | None = None,
    *,
    view: View = AS_RECORDED,
    out: Folder | None = None,
    series: str | None = None,
) -> Summary:
    """Write the files of `write_report` but its figures and pages. Stale ones are removed."""
    return _write(folders, metric, view, out, series, illustrated=False)


def write_report(
    folders: Folders,
    metric: str | Sequence[str] | None = None,
    *,
    view: View = AS_RECORDED,
    out: Folder | None = None,
    series: str | None = None,
) -> Summary:
    """Write CSV files, tables, setup.tex, references.bib, figures/, report.html and preview.tex.

    The first metric leads. By default they are the view's, or the data's published ones and rel_l2.
    Folders of one protocol are merged. Several protocols, or a mapping from problems' names to
    folders, give the overview. With `series`, the mapping's keys are that option's values.
    """
    return _write(folders, metric, view, out, series, illustrated=True)


def _write(
    folders: Folders,
    metric: str | Sequence[str] | None,
    view: View,
    out: Folder | None,
    series: str | None,
    illustrated: bool,
) -> Summary:
    asked = [metric_name(text) for text in metric_texts(metric)] if metric else []
    view = view.replaced(metrics=tuple(asked)) if asked else view
    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    directory = _destination(list(given.values() if isinstance(given, Mapping) else given), out)
    content = _content(given, view, place_of(directory), series)
    problems = {"": content} if isinstance(content, Results) else content.problems
    # While a study trains, the model to compare with may have no record yet.
    _require_known(content, asked, view.against if illustrated else None)
    leads = {results.metrics[0] for results in problems.values()}
    metric = leads.pop() if len(leads) == 1 else MAIN_METRIC
    gains = gains_of(content, metric) if isinstance(content, Comparison) else []
    tables = _tables(content, problems, metric, gains)

    every_table = [table for group in tables.values() for table in group]
    setup = setup_sections(problems, metric, every_table, content.damaged)
    frame = runs_frame(content)
    texts = {
        "results.csv": runs_text(frame),
        "scores.csv": scores_text(content),
        "references.bib": bibliography(_citations(problems, every_table)),
        "tabular.tex": tabular(tables["table"][0]),
        "setup.tex": setup_section(setup, content.anchor.label("setup")),
    }
    frames = {
        "rollout.csv": steps_frame(content),
        "channels.csv": channels_frame(content),
        "gains.csv": gains_frame(gains, metric),
    }
    texts |= {name: csv_text(one) for name, one in frames.items() if not one.empty}
    if any(results.against for results in problems.values()):
        texts["comparisons.csv"] = csv_text(comparisons_frame(content))
    copies = {}
    if series:
        # The same table under another label, so that a paper may input both files.
        label = content.anchor.label("sweep", metric)
        copies["table-sweep"] = [replace(tables["table"][0], label=label)]
    for name, group in (tables | copies).items():
        texts[f"{name}.md"] = "\n".join(map(markdown, group))
        texts[f"{name}.tex"] = "\n".join(map(latex, group))
    files: dict[str, str | bytes] = dict(texts)
    if illustrated:
        files |= _illustrations(content, metric, tables, texts, directory)
    write_files(directory, files, source=digest(texts))

    shown = _terminal_tables(content, tables)
    alerts = alerts_of(problems, content.damaged)
    if view.against and "table-comparisons" not in tables:
        alerts["not compared"][_NO_FIGURE].append(view.against)
    text = short_text(shown[0], alerts, shown[1:], short_heading(problems.values(), metric))
    full_text = "\n\n".join(map(terminal, shown))
    if "not compared" in alerts:
        full_text += f"\n\nNothing is compared with {view.against}: {_NO_FIGURE}."
    return Summary(frame, text, content.damaged, full_text)


def _terminal_tables(content: Results | Comparison, tables: dict[str, list[Table]]) -> list[Table]:
    """The tables that --verbose prints. The first is printed always."""
    shown = tables["table"]
    if isinstance(content, Results) and content.sweeps:
        all_swept = len(content.sweeps[0].models) == len(content.models)
        shown = ([] if all_swept else shown) + tables["table-sweep"]
    shown = shown + [in_short(table) for table in tables.get("table-rollout", ())]
    further = ["table-seeds", "table-extra", "table-gains"]
    if isinstance(content, Results):
        further += ["table-metrics", "table-tests", "table-comparisons"]
    return shown + [one.bare(one.short_notes) for name in further for one in tables.get(name, ())]


def _require_known(content: Results | Comparison, metrics: list[str], against: str | None) -> None:
    """Refuse a metric that is neither built in nor in any record, and a model that is in none."""
    problems = [content] if isinstance(content, Results) else content.recorded.values()
    models = [model for results in problems for model in results.models + results.hidden]
    held = {metric for model in models for run in model.runs for _, metric in scored_pairs(run)}
    for metric in metrics:
        if metric not in held and metric not in METRICS:
            raise InputError(
                f"unknown metric {metric!r}; choose from {listed(sorted(held | METRICS.keys()))}, "
                "or first score your own with `opbench run --out FOLDER --metric file.py:name`"
            )
    if against:
        chosen_model(against, list({m.info.name: m.info for m in models}.values()), strict=True)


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


def _content(
    folders: Sequence[Folder] | Mapping[str, Folder],
    view: View,
    place: tuple[str, ...],
    series: str | None,
) -> Results | Comparison:
    if isinstance(folders, Mapping):
        named = {name: read_folder(Path(path), required=False) for name, path in folders.items()}
        return compare(named, view, place, series)
    if series:
        raise InputError(f"a sweep over {series} needs a mapping from each value to its folder")
    protocols = merged_by_protocol([read_folder(Path(folder)) for folder in folders])
    if len(protocols) > 1:
        return compare(named_after_folders(protocols), view, place, series)
    return arrange(protocols, view, [place])[1][0]


def _tables(
    content: Results | Comparison, problems: Problems, metric: str, gains: list[Gain]
) -> dict[str, list[Table]]:
    """The tables that apply, under the stems of their files."""
    scores = {
        stem: [table for name, results in problems.items() for table in make(results, name)]
        for stem, make in _SCORE_TABLES.items()
    }
    if isinstance(content, Comparison):
        tables = {
            "table": [overview_table(content, metric)],
            "table-gains": gain_tables(content, gains, metric),
            **scores,
        }
    else:
        is_papers = has_paper_layout(content)
        main = paper_part(content) if is_papers else content
        tables = {
            "table": [main_table(main, metric)],
            **(tables_apart(content, metric) if is_papers else {}),
            "table-rollout": rollout_tables(content),
            "table-sweep": sweep_tables(content, metric),
            **scores,
            "table-published": published_tables(main),
            "table-costs": [cost_table(content)],
            "table-transfer": transfer_tables(content, metric),
        }
    tables["table-tuning"] = [
        tuning_table(results, name) for name, results in problems.items() if results.tunings
    ]
    return {name: group for name, group in tables.items() if group}


def _citations(problems: Problems, tables: list[Table]) -> Iterator[str]:
    """All that a report cites. The tables' own come first, to keep the keys that they use."""
    for table in tables:
        yield from table.citations
    for results in problems.values():
        yield from (model.info.citation for model in results.models if model.info.citation)
    for results in problems.values():
        yield from results.protocol.data.citations


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which otherwise takes a sixth of the time of drawing."""
    resume = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        resume()


@_collector_paused()
def _illustrations(
    content: Results | Comparison,
    metric: str,
    tables: dict[str, list[Table]],
    texts: dict[str, str],
    directory: Path,
) -> dict[str, str | bytes]:
    # These import matplotlib, which rewriting the tables after every run must not wait for.
    from .figures.gallery import draw_figures
    from .render.page import page

    pictures = draw_figures(content, metric)
    captions = {picture.name: picture.caption for picture in pictures}
    files: dict[str, str | bytes] = {
        "report.html": page(content, tables, pictures, texts, directory),
        "preview.tex": preview(tables, captions, has_references=bool(texts["references.bib"])),
    }
    for picture in pictures:
        files[f"figures/{picture.name}.pdf"] = picture.pdf
        files[f"figures/{picture.name}.png"] = picture.png
    return files
