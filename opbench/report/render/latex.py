"""The LaTeX and BibTeX files. Tables need only booktabs, and fit one column or two."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ...core.io import digest
from ..tables.table import TIE, Entry, Table
from ..wording.caption import Caption
from ..wording.marks import TIED
from ..wording.phrases import joined
from .characters import escape_latex, settable, text_width

# In points. The article class has 345 by 550 at its smallest, and 229 in each of two columns.
_WIDTH = 343
_COLUMN_WIDTH = 228
_HEIGHT = 535
# Longer text is wrapped.
_CELL_WIDTH = 84
_HEADING_WIDTH = 44
_NOTE_SIZE = 8
_NOTE_LINES = 3
# A layout's size and padding, and whether it wraps headings and stacks details, from the roomiest.
_Choice = tuple[int, float, bool, bool]
_ONE_COLUMN: list[_Choice] = [(9, 5, False, False), (9, 3, False, False), (8, 3, False, False)]
_ON_ONE_LINE: list[_Choice] = [(9, 3, True, False), (8, 3, True, False), (8, 2, True, False)]
_STACKED: list[_Choice] = [(9, 4, True, True), (8, 3, True, True), (8, 2, True, True)]
_STYLES = {"best": r"\textbf", "second": r"\underline", "quoted": r"\textit"}
_BIBTEX_OPENING = re.compile(r"@\w+\s*\{\s*([^,\s{}]+)\s*,")


@dataclass(frozen=True)
class _Block:
    """A piece of a table that cannot be split between pages."""

    source: str
    height: float


@dataclass(frozen=True)
class _Layout:
    """A table set in one size of type, with estimates of the room that it takes."""

    table: Table
    # Absolute, so that a document at 12 points does not make the table wider.
    size: int
    padding: float
    # Headings take several lines, to save width.
    wraps: bool
    # Details go on a line of their own, unless the document is wide enough for them.
    stacked: bool

    @cached_property
    def widths(self) -> list[float]:
        return [
            max(self._entries_width(position), *(self._text_width(Entry(line)) for line in lines))
            for position, lines in enumerate(self.headings)
        ]

    @cached_property
    def headings(self) -> list[list[str]]:
        """The lines of each column's heading."""
        return [self._heading_lines(position) for position in range(len(self.table.columns))]

    def _heading_lines(self, position: int) -> list[str]:
        title = self.table.columns[position].title
        words = title.split()
        longest = max((text_width(word, self.size) for word in words), default=0)
        if not (self.wraps and position and words) or longest > _CELL_WIDTH:
            return [title]
        room = max(longest, self._entries_width(position), _HEADING_WIDTH)
        lines = words[:1]
        for word in words[1:]:
            if text_width(f"{lines[-1]} {word}", self.size) <= room:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
        return lines

    def _entries_width(self, position: int) -> float:
        return max(self._entry_width(row[position]) for row in self.table.rows)

    def _natural_width(self, entry: Entry) -> float:
        # A minus sign is as wide as a plus.
        text = re.sub(r"^-(?=\d)", "+", entry.text)
        if entry.latex:
            # A command is taken as one letter.
            text = re.sub(r"[${}^_]", "", re.sub(r"\\\w+", "x", entry.latex))
        if entry.cite:
            text += " (Author et al., 2000)"
        # Italics are a little wider than upright type.
        return text_width(text, self.size, entry.standing == "best") * (1.06 if entry.quoted else 1)

    def _text_width(self, entry: Entry) -> float:
        return min(self._natural_width(entry), _CELL_WIDTH)

    def _line_count(self, entry: Entry) -> int:
        width = self._natural_width(entry)
        return 1 if width <= _CELL_WIDTH else math.ceil(width / (0.75 * _CELL_WIDTH))

    def _marks(self, entry: Entry) -> str:
        return joined(TIE if entry.tied else "", self.table.flags(entry), by=",")

    def _entry_width(self, entry: Entry) -> float:
        text, marks = self._text_width(entry), self._marks(entry)
        text += text_width(marks, 7) + 1 if marks else 0
        detail = text_width(entry.detail, self.size) + 3 if entry.detail else 0
        return max(text, detail - 3) if self.stacked else text + detail

    def width(self, panel: list[int]) -> float:
        gap = 2 * self.padding
        spans = [
            max(sum(self.widths[p] + gap for p in run), self._text_width(Entry(group)) + gap)
            for group, run in self.table.groups(panel)
        ]
        return sum(spans) - gap

    def fits(self, panel: list[int]) -> bool:
        return self.width(panel) <= _WIDTH

    def setup(self) -> str:
        """The commands that set the type, and that choose where details go."""
        source = rf"\smallskip{_font(self.size)}\setlength{{\tabcolsep}}{{{self.padding}pt}}"
        if not (self.stacked and any(entry.detail for row in self.table.rows for entry in row)):
            return source
        unstacked = replace(self, stacked=False)
        needed = math.ceil(max(map(unstacked.width, self.table.panels(self.fits))))
        choice = rf"\ifdim\linewidth<{needed}pt\def\opbenchbreak{{\\}}"
        return source + "\n" + choice + r"\else\def\opbenchbreak{\,}\fi"

    def blocks(self, panel: list[int], room: float, page: float) -> Iterator[_Block]:
        """The panel's columns, in several tabulars if the rows outgrow `room` and then a page."""
        leading = self.size + 2
        columns = [self.table.columns[position] for position in panel]
        heading = 25 + leading * (
            max(self._line_count(Entry(column.group)) for column in columns)
            + max(sum(self._line_count(Entry(line)) for line in self.headings[p]) for p in panel)
        )
        lines: list[str] = []
        height: float = heading
        for number, row in enumerate(self.table.rows):
            entries = [row[position] for position in panel]
            tall = self.stacked and any(entry.detail for entry in entries)
            needed = max(1 + tall, *map(self._line_count, entries)) * leading + 2 * tall
            if lines and height + needed > room:
                yield _Block(self._tabular(panel, lines), height)
                lines, height, room = [], heading, page
            if lines and number in self.table.rules:
                lines.append(r"\midrule")
                height += 5
            cells = [self._cell(entries[0], r"\raggedright"), *map(self._cell, entries[1:])]
            # The space keeps a detail nearer to its own figure than to the next row's.
            lines.append(" & ".join(cells) + (r" \\ \addlinespace[2pt]" if tall else r" \\"))
            height += needed
        yield _Block(self._tabular(panel, lines), height)

    def _cell(self, entry: Entry, alignment: str = r"\centering") -> str:
        wrapped = self._line_count(entry) > 1
        text = breakable(entry.text, _CELL_WIDTH) if wrapped else escape_latex(entry.text)
        text = re.sub(r"^-(?=\d)", "$-$", text)
        # In braces, so that a leading bracket is not read as an argument of the \\ before it.
        text = (f"{{{entry.latex}}}" if entry.latex else text) + _citation(entry.cite)
        if style := _STYLES.get("quoted" if entry.quoted else entry.standing):
            text = f"{style}{{{text}}}"
        detail = escape_latex(entry.detail).replace(r"$\pm$ ", r"$\pm$\,")
        marks = _superscript(self._marks(entry))
        if wrapped:
            return rf"\parbox[t]{{{_CELL_WIDTH}pt}}{{{alignment}\strut {text}{marks}\strut}}"
        if detail and self.stacked:
            body = rf"{text}{marks}\opbenchbreak{{}}{detail}"
            return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{body}\end{{tabular}}"
        return rf"{text}\,{detail}{marks}" if detail else text + marks

    def _heading(self, position: int) -> str:
        first, *others = lines = self.headings[position]
        if not others:
            return self._cell(Entry(first), r"\centering" if position else r"\raggedright")
        body = r"\\".join(map(escape_latex, lines))
        return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{body}\end{{tabular}}"

    def _group(self, group: str, run: list[int]) -> str:
        """A group's heading, on one line if the columns under it are wide enough."""
        room = sum(self.widths[position] + 2 * self.padding for position in run) - 2 * self.padding
        fits = text_width(group, self.size) <= room
        return escape_latex(group) if fits else self._cell(Entry(group))

    def _tabular(self, panel: list[int], lines: list[str]) -> str:
        groups, rules, start = [], "", 1
        for group, run in self.table.groups(panel):
            end = start + len(run) - 1
            kind = "c@{}" if end == len(panel) else "c"
            heading = rf"\multicolumn{{{len(run)}}}{{{kind}}}{{{self._group(group, run)}}}"
            groups += [heading] if group else [""] * len(run)
            trim = "l" if end == len(panel) else "lr"
            rules += rf"\cmidrule({trim}){{{start}-{end}}}" if group else ""
            start = end + 1
        return "\n".join(
            [
                rf"\begin{{tabular}}{{@{{}}l{'c' * (len(panel) - 1)}@{{}}}}",
                r"\toprule",
                *([" & ".join(groups) + r" \\", rules] if rules else []),
                " & ".join(map(self._heading, panel)) + r" \\",
                r"\midrule",
                *lines,
                r"\bottomrule",
                r"\end{tabular}",
            ]
        )


def latex(table: Table) -> str:
    """A table as one float, followed by continuations if it is taller than a page."""
    caption, notes = table.fitted.text, key_phrases(table)
    key = " ".join(f"{mark} {phrase}" for mark, phrase in notes)
    short_key = _line_count(key, _NOTE_SIZE, _COLUMN_WIDTH) <= _NOTE_LINES
    narrow = _first_within(table, _ONE_COLUMN, _COLUMN_WIDTH) if short_key else None
    layout = narrow or _whole_page(table)
    # In a document of one column, table* is table.
    kind, width = ("table", _COLUMN_WIDTH) if narrow else ("table*", _WIDTH)
    used: float = 12 * _line_count(caption, 10, width) + 25
    blocks = [
        _Block(rf"{block.source}\par\smallskip", block.height)
        for panel in table.panels(layout.fits)
        for block in layout.blocks(panel, _HEIGHT - used, _HEIGHT - 20)
    ]
    if rest := table.fitted.rest:
        source = rf"{{{_font(_NOTE_SIZE)} {breakable(rest)}\par}}"
        blocks.append(_Block(source, (_NOTE_SIZE + 2) * _line_count(rest, _NOTE_SIZE, width)))
    if key:
        phrases = (
            (_superscript(mark) + r"\," if mark else "") + breakable(phrase)
            for mark, phrase in notes
        )
        source = rf"{{{_font(_NOTE_SIZE)} {' '.join(phrases)}\par}}".replace(". ", r".\ ")
        blocks.append(_Block(source, (_NOTE_SIZE + 2) * _line_count(key, _NOTE_SIZE, width)))

    pages = [[rf"\caption{{{breakable(caption)}}}", rf"\label{{tab:{table.label}}}"]]
    bodies: list[list[str]] = [[]]
    for block in blocks:
        if bodies[-1] and used + block.height > _HEIGHT:
            pages.append([rf"Table~\ref{{tab:{table.label}}}, continued.\par"])
            bodies.append([])
            used = 20
        bodies[-1].append(block.source)
        used += block.height
    # A narrow column leaves a caption few places to break.
    opening = rf"\begin{{{kind}}}[htbp]" + "\n" + r"\centering\emergencystretch=10em"
    return "\n".join(
        "\n".join([opening, *head, layout.setup(), *body, f"\\end{{{kind}}}\n"])
        for head, body in zip(pages, bodies, strict=True)
    )


def tabular(table: Table) -> str:
    """All rows and columns in one tabular, however large, with its caveats and key in comments."""
    layout = _Layout(table, size=10, padding=6, wraps=False, stacked=False)
    (block,) = layout.blocks(list(range(len(table.columns))), math.inf, math.inf)
    first, _, rest = block.source.partition("\n")
    notes = [*table.caveats, *(f"{mark} {phrase}" for mark, phrase in key_phrases(table))]
    comments = [f"% {escape_latex(note)}" for note in notes]
    return "\n".join([first, *comments, rest, ""])


def setup_section(sections: Mapping[str, list[str]], label: str) -> str:
    """setup.tex, from paragraphs under their headings."""
    lines = [r"\section{Experimental setup}", rf"\label{{sec:{label}}}"]
    lines.append(r"\begingroup\tolerance=2000\emergencystretch=20em")
    for heading, paragraphs in sections.items():
        lines += ["", rf"\paragraph{{{heading}.}}", "\n\n".join(map(breakable, paragraphs))]
    return "\n".join([*lines, r"\par\endgroup", ""])


def preview(
    table_names: Iterable[str], figures: Mapping[str, Caption], has_references: bool
) -> str:
    """preview.tex: an article that shows everything. `figures` has captions by name."""
    passes = "pdflatex preview; bibtex preview; " if has_references else ""
    lines = [
        f"% Compile with: {passes}pdflatex preview; pdflatex preview",
        r"\documentclass{article}",
        r"\usepackage{booktabs}",
        r"\usepackage{graphicx}",
        # A file may hold a table for each of many models, and they wait for the next page.
        r"\extrafloats{500}",
        "% Quoted rows cite keys of your own bibliography, which is not at hand here.",
        r"\renewcommand{\cite}[1]{[citation]}",
        r"\begin{document}",
    ]
    lines += [rf"\input{{{name}.tex}}\clearpage" for name in table_names]
    lines.append(r"\input{setup.tex}\clearpage")
    for name, caption in figures.items():
        # A tall figure leaves room on its page for the notes under it.
        height = 0.6 if caption.rest else 0.7
        lines += [
            r"\begin{figure}[htbp]",
            r"\centering",
            rf"\includegraphics[width=3.4in,height={height}\textheight,keepaspectratio]"
            f"{{figures/{name}.pdf}}",
            rf"\caption{{{breakable(caption.text)}}}",
            *([rf"{{{_font(_NOTE_SIZE)} {breakable(caption.rest)}\par}}"] if caption.rest else []),
            r"\end{figure}",
        ]
    if has_references:
        lines += [
            r"\clearpage\raggedright",
            r"\nocite{*}",
            r"\bibliographystyle{unsrt}",
            r"\bibliography{references}",
        ]
    return "\n".join([*lines, r"\end{document}", ""])


def bibliography(citations: Iterable[str]) -> str:
    """references.bib, with each work once. Of two works under one key, the first keeps it."""
    entries: dict[str, str] = {}
    for entry in map(_bibtex_entry, citations):
        opening = _BIBTEX_OPENING.match(entry)
        assert opening
        key = opening[1].lower()
        # BibTeX stops at a repeated key, and another work under the same key must not be lost.
        if key in entries and _bibtex_title(entries[key]) != _bibtex_title(entry):
            suffix = f"-{digest(_bibtex_title(entry))[:6]}"
            key += suffix
            entry = entry[: opening.end(1)] + suffix + entry[opening.end(1) :]
        entries.setdefault(key, entry)
    return "\n".join(f"{entries[key]}\n" for key in sorted(entries))


def _bibtex_entry(citation: str) -> str:
    """A citation as a BibTeX entry in ASCII. Free text becomes the note of one."""
    citation = citation.strip()
    opening = _BIBTEX_OPENING.match(citation)
    if opening and opening[1].isascii() and citation.count("{") == citation.count("}"):
        return re.sub(r"[^\x00-\x7f]", lambda found: escape_latex(found[0]) or " ", citation)
    key = f"reference-{digest(citation)[:6]}"
    return f"@misc{{{key},\n  key = {{{key}}},\n  note = {{{escape_latex(citation)}}}\n}}"


def _bibtex_title(entry: str) -> str:
    """The letters of an entry's title, by which one work is recognised in two spellings."""
    found = re.search(r"\btitle\s*=(.*)", entry, flags=re.IGNORECASE)
    return re.sub(r"\W", "", found[1] if found else entry).lower()


def key_phrases(table: Table) -> list[tuple[str, str]]:
    """The phrases of a table's key, each after its raised mark if it has one."""
    phrases = [(TIE if phrase == TIED else "", phrase) for phrase in table.key]
    return phrases + [(letter, flag) for flag, letter in table.flag_letters.items()]


def _whole_page(table: Table) -> _Layout:
    """The roomiest layout that needs the fewest panels. No type is smaller than 8 points."""
    if layout := _first_within(table, _ONE_COLUMN + _ON_ONE_LINE + _STACKED, _WIDTH):
        return layout
    layouts = (_Layout(table, 8, 3, True, stacked) for stacked in (False, True))

    def crowding(layout: _Layout) -> tuple[bool, int]:
        panels = table.panels(layout.fits)
        return not all(map(layout.fits, panels)), len(panels)

    return min(layouts, key=crowding)


def _first_within(table: Table, choices: list[_Choice], width: float) -> _Layout | None:
    """The first layout that holds all columns side by side."""
    layouts = (_Layout(table, *choice) for choice in choices)
    whole = list(range(len(table.columns)))
    return next((layout for layout in layouts if layout.width(whole) <= width), None)


def _citation(key: str | None) -> str:
    """The command that cites a key. A key with characters that LaTeX acts on is shown as text."""
    if not key:
        return ""
    if re.fullmatch(r"[\w:./+,@-]+", key, flags=re.ASCII):
        return rf" \cite{{{key}}}"
    return f" {breakable(f'[{key}]', _CELL_WIDTH / 2)}"


def _font(size: int) -> str:
    return rf"\fontsize{{{size}}}{{{size + 2}}}\selectfont"


def _superscript(marks: str) -> str:
    return rf"\textsuperscript{{{escape_latex(marks)}}}" if marks else ""


def _line_count(text: str, size: int, width: float) -> int:
    return math.ceil(text_width(text, size) / (0.93 * width))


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
