"""Edits since training that show without running a model. A report reads only records."""

from collections.abc import Iterator
from pathlib import Path

from ..store.layout import records_directory
from ..store.records import read_records
from ..store.reuse import edited_sources
from .reports import members_of


def unmarked_edits(folder: Path) -> Iterator[str]:
    """For each such record. A file that is gone tells nothing: the folder may be a copy."""
    for member in members_of(folder):
        yield from unmarked_edits(member)
    for record in read_records(records_directory(folder))[0].values():
        file = folder / record.operator.source.rpartition(":")[0]
        if record.fingerprint and not record.outdated and file.is_file():
            sources = {
                name: each
                for name, each in record.fingerprint.operator_sources.items()
                if (file.parent / each.path).is_file()
            }
            if edited := edited_sources(sources, {}, file.parent):
                yield f"{edited} since {record.operator.name} was trained"
