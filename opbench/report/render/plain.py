"""Tables as Markdown and as text for the terminal."""

import re
import textwrap
from collections.abc import Callable
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from tabulate import tabulate

from ..tables.table import TIE, Entry, Table
from ..wording.marks import ON_A_TERMINAL
from ..wording.phrases import joined
from ..wording.reference import training_note
from .characters import escape_markdown, printable

TERMINAL_WIDTH = 110
_LABEL_WIDTH = 26
_HEADING_WIDTH = 13
# GitHub drops <u>.
_EMPHASIS = {"best": "**{}**", "second": "<ins>{}</ins>", "quoted": "*{}*", "": "{}"}
_SIGNS = {"best": "*", "second": "+", "": ""}


def markdown(table: Table) -> str:
    def cell(entry: Entry) -> str:
        text = _EMPHASIS["quoted" if entry.quoted else entry.standing]
        text = f"{text.format(escape_markdown(entry.cited))} {entry.detail}".strip()
        if entry.tied:
            text += TIE
        return f"{text}<sup>{table.marks(entry)}</sup>" if entry.footnotes else text

    # Markdown has one row of headings, so a group is named at its first column.
    headings = [
        escape_markdown(joined(group if p == run[0] else "", table.columns[p].title, by=": "))
        for group, run in table.groups()
        for p in run
    ]
    body = tabulate(
        [[cell(entry) for entry in row] for row in table.rows],
        headings,
        tablefmt="pipe",
        disable_numparse=True,
        colalign=["left"] + ["right"] * (len(headings) - 1),
    )
    notes = [f"- <sup>{mark}</sup> {escape_markdown(note)}" for note, mark in table.letters.items()]
    if table.untrained:
        notes.append(f"- {training_note(table.untrained, _markdown_code)}")
    said = filter(None, [table.fitted.rest, *table.notes])
    notes += [f"- {_markdown_line(note)}" for note in said]
    parts = [_markdown_line(table.fitted.text), body, "\n".join(notes)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_code(text: str) -> str:
    """Text as a code span, in which nothing is escaped, so that it can be copied from the file."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{printable(text)}{fence}"


def _markdown_line(text: str) -> str:
    """Text for the start of a line, where an unescaped sign or number would open a list."""
    return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", escape_markdown(text))


def terminal(table: Table) -> str:
    """A table with all its notes."""
    notes = [f"({mark}) {note}" for note, mark in table.letters.items()]
    notes += [ON_A_TERMINAL.get(note, note) for note in (table.fitted.rest, *table.notes)]
    # A command that is broken into lines cannot be copied.
    lines = joined(*(_wrap(note, "  ") for note in notes), printable(table.training_note), by="\n")
    return joined(_wrap(table.fitted.text), grid(table), lines, by="\n\n")


def grid(table: Table, flagged: bool = False) -> str:
    """A table's rows and columns, with the letters of its footnotes or, if `flagged`, its flags."""
    marks = table.flags if flagged else table.marks

    def fits(panel: list[int], stacked: bool = True) -> bool:
        return max(map(len, _panel(table, panel, stacked, marks).splitlines())) <= TERMINAL_WIDTH

    whole = list(range(len(table.columns)))
    if fits(whole, stacked=False):
        return _panel(table, whole, False, marks)
    panels = table.panels(fits)
    stacked = not all(fits(panel, stacked=False) for panel in panels)
    return "\n\n".join(_panel(table, panel, stacked, marks) for panel in panels)


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(printable(text), TERMINAL_WIDTH, subsequent_indent=indent)


def _panel(table: Table, panel: list[int], stacked: bool, letters: Callable[[Entry], str]) -> str:
    def cell(entry: Entry) -> str:
        text = textwrap.fill(printable(entry.cited), _LABEL_WIDTH)
        text += _SIGNS[entry.standing] + (TIE if entry.tied else "")
        marks = f" ({letters(entry)})" if letters(entry) else ""
        if stacked:
            return f"{text}{marks}\n{entry.detail}".strip()
        return f"{text} {entry.detail}".strip() + marks

    def title(text: str) -> str:
        longest = max(map(len, text.split()), default=0)
        width = min(max(longest, _HEADING_WIDTH), _LABEL_WIDTH) if stacked else _LABEL_WIDTH
        return textwrap.fill(printable(text), width)

    # The widths are needed to run a heading over several columns, which tabulate cannot do.
    rows = [[title(table.columns[position].title) for position in panel]]
    rows += [[cell(row[position]) for position in panel] for row in table.rows]
    widths = {
        position: max(cell_len(line) for row in rows for line in row[number].split("\n"))
        for number, position in enumerate(panel)
    }
    headings = []
    for group, run in table.groups(panel):
        span = sum(widths[position] + 2 for position in run) - 2
        heading = printable(group)
        widths[run[-1]] += max(cell_len(heading) - span, 0)
        headings.append(set_cell_size(heading, max(span, cell_len(heading))))
    lines = ["  ".join(headings)]
    for number, row in enumerate(rows):
        if number == 1 or number - 1 in table.rules:
            lines.append("  ".join("-" * widths[position] for position in panel))
        for line in zip_longest(*(text.split("\n") for text in row), fillvalue=""):
            lines.append("  ".join(map(set_cell_size, line, widths.values())))
    return "\n".join(line.rstrip() for line in lines).lstrip("\n")
