"""report.html: one file with the tables, the figures and all that is needed to repeat them."""

import os
import shlex
from base64 import b64encode
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...core.record import Record
from ..comparison import Comparison, across
from ..figures.canvas import Picture
from ..figures.scene import Scene
from ..naming import options_text, value_text
from ..results import Results
from ..tables.appendix import channels_phrase
from ..tables.captions import protocol_sentences, row_notes
from ..tables.places import domain_phrase
from ..tables.table import Table
from .animation import animation_of
from .characters import printable
from .latex import latex


def page(
    subject: Results | Comparison,
    tables: dict[str, list[Table]],
    pictures: list[Picture],
    texts: dict[str, str],
    directory: Path,
) -> str:
    """A comparison's page leaves operators and data to its problems' own pages."""
    if isinstance(subject, Results):
        results, parts, title, links = subject, {"": subject}, subject.title, {}
    else:
        results, parts, links = None, dict(subject.parts), _links(subject, directory)
        title = f"Sweep over {subject.option}" if subject.series else "Overview"
    records = [record for part in parts.values() for record in part.records]
    scene = Scene.of(results, "rel_l2") if results else None
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "base64": lambda content: b64encode(content).decode(),
        "channels": channels_phrase,
        "domain": domain_phrase,
        "latex": latex,
        "options": lambda options: printable(options_text(options)),
        "printable": printable,
        "value": lambda value: printable(value_text(value)),
    }
    return environment.get_template("page.html.jinja").render(
        results=results,
        title=title,
        summaries=across(parts, lambda part: [protocol_sentences(part, complete=True)]),
        validated=[name for name, part in parts.items() if part.protocol.validation],
        problems=subject.problems,
        links=links,
        tables=[table for group in tables.values() for table in group],
        pictures=pictures,
        animation=scene and animation_of(scene),
        texts=texts,
        row_notes=row_notes,
        commands=sorted({shlex.join(record.command) for record in records} - {""}),
        machines=_environment(records),
    )


def _links(comparison: Comparison, directory: Path) -> dict[str, list[str]]:
    """Relative, so that they hold when the study is moved. None for a problem without records."""
    return {
        comparison.title(name): [
            quote(Path(os.path.relpath(folder.resolve(), directory.resolve())).as_posix())
            + "/report.html"
            for folder in source.folders
            if source.records
        ]
        for name, source in comparison.sources.items()
    }


def _environment(records: list[Record]) -> dict[str, list[str]]:
    """Every value that any run had, since a folder may be filled from several machines."""
    values = defaultdict(set)
    for record in records:
        for name, value in record.environment.items():
            values[name].add(value)
    return {name: sorted(values[name]) for name in sorted(values)}
