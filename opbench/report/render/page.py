"""report.html: one file with the tables, the figures and all that is needed to repeat them."""

import shlex
from base64 import b64encode
from collections import defaultdict

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...store.records import Record
from ..figures.canvas import Picture
from ..naming import options_text, value_text
from ..results import Results
from ..tables.captions import protocol_sentences, row_notes
from ..tables.table import Table
from .characters import printable
from .latex import latex


def page(
    results: Results, tables: dict[str, list[Table]], pictures: list[Picture], references: str
) -> str:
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
        "latex": latex,
        "notes": lambda row: row_notes(results, row),
        "options": lambda options: printable(options_text(options)),
        "printable": printable,
        "value": lambda value: printable(value_text(value)),
    }
    return environment.get_template("page.html.jinja").render(
        results=results,
        protocol=results.protocol,
        summary=protocol_sentences(results),
        tables=[table for name in tables if name != "table-transfer" for table in tables[name]],
        transfers=tables.get("table-transfer", []),
        pictures=pictures,
        references=references,
        commands=sorted({shlex.join(record.command) for record in results.records} - {""}),
        machines=_environment(results.records),
    )


def _environment(records: list[Record]) -> dict[str, list[str]]:
    """Every value that any run had, since a folder may be filled from several machines."""
    values = defaultdict(set)
    for record in records:
        for name, value in record.environment.items():
            values[name].add(value)
    return {name: sorted(values[name]) for name in sorted(values)}
