"""Tables as LaTeX that needs only booktabs and fits the page of a standard article."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ..tables.table import Entry, Table
from .characters import escape_latex, settable
from .widths import text_width

# In points. The article class has 345 by 550 at its smallest.
_WIDTH = 343
_HEIGHT = 535
_LABEL_WIDTH = 84
_NOTE_SIZE = 8


@dataclass(frozen=True)
class _Block:
    """What cannot be split between pages."""

    source: str
    height: float


@dataclass(frozen=True)
class _Layout:
    table: Table
    # Absolute, so that a document at 12 points does not make the table wider.
    size: int
    padding: float
    # Details go on a line of their own.
    stacked: bool

    @cached_property
    def widths(self) -> list[float]:
        widths = [
            max(
                text_width(column.title, self.size),
                *(self._entry_width(row[position]) for row in self.table.rows),
            )
            for position, column in enumerate(self.table.columns)
        ]
        return [min(widths[0], _LABEL_WIDTH), *widths[1:]]

    def _entry_width(self, entry: Entry) -> float:
        text = text_width(entry.text, self.size, entry.bold or entry.quoted)
        marks = text_width(self.table.marks(entry), 7) + 1 if entry.footnotes else 0
        detail = text_width(entry.detail, self.size) + 3 if entry.detail else 0
        return max(text + marks, detail - 3) if self.stacked else text + marks + detail

    def fits(self, panel: list[int]) -> bool:
        gap = 2 * self.padding
        spans = [
            max(sum(self.widths[p] + gap for p in run), text_width(group, self.size) + gap)
            for group, run in self.table.groups(panel)
        ]
        return sum(spans) - gap <= _WIDTH

    def blocks(self, panel: list[int], room: float) -> Iterator[_Block]:
        """The panel's columns, in several tabulars if the rows outgrow `room` and then a page."""
        leading = self.size + 2
        heading = (1 + self._line_count(self.table.columns[0].title)) * leading + 25
        lines: list[str] = []
        height: float = heading
        for number, row in enumerate(self.table.rows):
            entries = [row[position] for position in panel]
            tall = self.stacked and any(entry.detail for entry in entries)
            needed = max(1 + tall, self._line_count(row[0].text)) * leading + 2 * tall
            if lines and height + needed > room:
                yield _Block(self._tabular(panel, lines), height)
                lines, height, room = [], heading, _HEIGHT - 20
            if lines and number in self.table.rules:
                lines.append(r"\midrule")
                height += 5
            cells = [self._label(row[0].text), *map(self._cell, entries[1:])]
            # The space keeps a detail nearer to its own figure than to the next row's.
            lines.append(" & ".join(cells) + (r" \\ \addlinespace[2pt]" if tall else r" \\"))
            height += needed
        yield _Block(self._tabular(panel, lines), height)

    def _line_count(self, label: str) -> int:
        width = text_width(label, self.size)
        return 1 if width <= _LABEL_WIDTH else math.ceil(width / (0.75 * _LABEL_WIDTH))

    def _label(self, text: str) -> str:
        if self._line_count(text) == 1:
            return escape_latex(text)
        source = breakable(text, _LABEL_WIDTH)
        return rf"\parbox[t]{{{_LABEL_WIDTH}pt}}{{\raggedright\strut {source}\strut}}"

    def _cell(self, entry: Entry) -> str:
        text = escape_latex(entry.text)
        if entry.bold or entry.quoted:
            text = rf"\textbf{{{text}}}" if entry.bold else rf"\textit{{{text}}}"
        detail = escape_latex(entry.detail).replace(r"$\pm$ ", r"$\pm$\,")
        marks = _superscript(self.table.marks(entry))
        if detail and self.stacked:
            return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{text}{marks}\\{detail}\end{{tabular}}"
        return rf"{text}\,{detail}{marks}" if detail else text + marks

    def _tabular(self, panel: list[int], lines: list[str]) -> str:
        groups, rules, start = [], "", 1
        for group, run in self.table.groups(panel):
            end = start + len(run) - 1
            kind = "c@{}" if end == len(panel) else "c"
            heading = rf"\multicolumn{{{len(run)}}}{{{kind}}}{{{escape_latex(group)}}}"
            groups += [heading] if group else [""] * len(run)
            trim = "l" if end == len(panel) else "lr"
            rules += rf"\cmidrule({trim}){{{start}-{end}}}" if group else ""
            start = end + 1
        titles = [self._label(self.table.columns[0].title)]
        titles += [escape_latex(self.table.columns[position].title) for position in panel[1:]]
        return "\n".join(
            [
                rf"\begin{{tabular}}{{@{{}}l{'c' * (len(panel) - 1)}@{{}}}}",
                r"\toprule",
                *([" & ".join(groups) + r" \\", rules] if rules else []),
                " & ".join(titles) + r" \\",
                r"\midrule",
                *lines,
                r"\bottomrule",
                r"\end{tabular}\par\smallskip",
            ]
        )


def latex(table: Table) -> str:
    """One float, followed by continuations if it is taller than a page."""
    layout = _choose_layout(table)
    used = _paragraph_height(table.caption, 10) + 25
    blocks = [
        block
        for panel in table.panels(layout.fits)
        for block in layout.blocks(panel, _HEIGHT - used)
    ]
    notes = [(_superscript(mark) + r"\,", note) for note, mark in table.letters.items()]
    for mark, note in notes + [("", remark) for remark in table.remarks]:
        source = rf"{{\raggedright{_font(_NOTE_SIZE)} {mark}{breakable(note)}\par}}"
        blocks.append(_Block(source, _paragraph_height(note, _NOTE_SIZE)))

    pages = [[rf"\caption{{{breakable(table.caption)}}}", rf"\label{{tab:{table.label}}}"]]
    bodies: list[list[str]] = [[]]
    for block in blocks:
        if bodies[-1] and used + block.height > _HEIGHT:
            pages.append([rf"Table~\ref{{tab:{table.label}}}, continued.\par"])
            bodies.append([])
            used = 20
        bodies[-1].append(block.source)
        used += block.height
    setup = rf"\smallskip{_font(layout.size)}\setlength{{\tabcolsep}}{{{layout.padding}pt}}"
    return "\n".join(
        "\n".join([r"\begin{table}[htbp]", r"\centering", *head, setup, *body, "\\end{table}\n"])
        for head, body in zip(pages, bodies, strict=True)
    )


def _choose_layout(table: Table) -> _Layout:
    """The roomiest that holds all columns side by side; failing that, one to split in panels."""
    for size, padding, stacked in (
        (9, 5, False),
        (8, 3, False),
        (9, 4, True),
        (8, 2.5, True),
        (7, 2, True),
    ):
        layout = _Layout(table, size, padding, stacked)
        if layout.fits(list(range(len(table.columns)))):
            return layout
    return _Layout(table, 8, 3, stacked=True)


def _font(size: int) -> str:
    return rf"\fontsize{{{size}}}{{{size + 2}}}\selectfont"


def _superscript(marks: str) -> str:
    return rf"\textsuperscript{{{marks}}}" if marks else ""


def _paragraph_height(text: str, size: int) -> float:
    return math.ceil(text_width(text, size) / (0.93 * _WIDTH)) * (size + 2)


def breakable(text: str, longest: float = 120) -> str:
    """Escaped text in which a word wider than `longest` points, such as a path, may break."""
    words = []
    for word in settable(text).split():
        if text_width(word, 9) > longest:
            pieces = [escape_latex(word[start : start + 4]) for start in range(0, len(word), 4)]
            words.append(r"\allowbreak{}".join(pieces))
        else:
            words.append(escape_latex(word))
    return " ".join(words)
