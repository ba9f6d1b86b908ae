"""Rewrites a folder's tables and page, one writer at a time. Needs no torch."""

import sys
from pathlib import Path

from ..errors import InputError
from ..report import Summary, write_report, write_tables
from ..store.layout import records_directory, work_path
from ..store.locks import locked
from ..store.records import Metric


def rewrite(folder: Path, metric: Metric, *, figures: bool) -> Summary:
    """The lock is not the study's, so a report can be built while the folder is in training."""
    if not records_directory(folder).is_dir():
        raise InputError(f"{folder} is not a results folder: it has no records/")
    lock = work_path(folder, "report", "lock")
    lock.parent.mkdir(exist_ok=True)
    with locked(lock):
        return (write_report if figures else write_tables)(folder, metric=metric)


def show_summary(summary: Summary, folder: Path) -> None:
    for problem in summary.problems:
        print(problem, file=sys.stderr)
    print(f"\n{summary.text}\n\nTables, figures and report.html are in {folder}")
