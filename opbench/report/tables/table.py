"""A table apart from its format. All text in it is plain, and each format escapes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, groupby, product
from string import ascii_lowercase
from typing import Literal

DASH = "–"
TIE = "†"

Standing = Literal["", "best", "second"]


@dataclass(frozen=True)
class Entry:
    """What stands in one row and column of a table."""

    text: str
    # What follows the text, or goes under it where space is short: "± 0.0003".
    detail: str = ""
    standing: Standing = ""
    # Not the best, but within the seeds' noise of it.
    tied: bool = False
    # Taken from a publication, not measured, and that publication's BibTeX key.
    quoted: bool = False
    cite: str | None = None
    # Sentences, each of which the table marks with a letter.
    footnotes: tuple[str, ...] = ()
    # What LaTeX shows in place of the footnotes: a few fixed phrases from `wording.marks`.
    flags: tuple[str, ...] = ()
    # The user's own source for the text.
    latex: str | None = None

    @property
    def cited(self) -> str:
        """The text with its BibTeX key, unless a footnote gives the source."""
        return f"{self.text} [{self.cite}]" if self.cite and not self.footnotes else self.text


@dataclass(frozen=True)
class Column:
    title: str
    # A heading that neighbouring columns share.
    group: str = ""


# A column with its entries, from the top.
FilledColumn = tuple[Column, list[Entry]]


def rows_of(columns: Sequence[FilledColumn]) -> list[list[Entry]]:
    return [list(row) for row in zip(*(entries for _, entries in columns), strict=True)]


@dataclass(frozen=True)
class Table:
    """A table with its captions and notes. Its first column names the rows."""

    title: str
    label: str
    caption: str
    # The caption for a paper, of at most two sentences. setup.tex says the rest.
    brief: str
    columns: list[Column]
    rows: list[list[Entry]]
    # For a paper, in a few words each: what its marks mean, other than its flags.
    key: list[str] = field(default_factory=list)
    # In full: how to read it, and then the notes on its data and models.
    explanations: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # What a terminal gives in place of both, under a main table that has said the rest.
    short_notes: list[str] = field(default_factory=list)
    # The rows that have a rule above them.
    rules: frozenset[int] = frozenset()
    # BibTeX entries for the figures that it quotes.
    citations: list[str] = field(default_factory=list)

    @cached_property
    def letters(self) -> dict[str, str]:
        return _lettered(note for row in self.rows for entry in row for note in entry.footnotes)

    @cached_property
    def flag_letters(self) -> dict[str, str]:
        return _lettered(flag for row in self.rows for entry in row for flag in entry.flags)

    @property
    def notes(self) -> list[str]:
        return self.explanations + self.remarks

    def marks(self, entry: Entry) -> str:
        return ",".join(self.letters[note] for note in entry.footnotes)

    def groups(self, panel: Sequence[int] | None = None) -> list[tuple[str, list[int]]]:
        """The runs of columns that share a heading."""
        positions = range(len(self.columns)) if panel is None else panel
        runs = groupby(positions, key=lambda position: self.columns[position].group)
        return [(group, list(run)) for group, run in runs]

    def panels(self, fits: Callable[[list[int]], bool]) -> list[list[int]]:
        """The columns in as few even parts as fit, each starting with the rows' names."""
        total = len(self.columns) - 1
        for parts in range(1, total + 1):
            edges = [1 + -(-total * part // parts) for part in range(parts + 1)]
            panels = [[0, *range(edges[part], edges[part + 1])] for part in range(parts)]
            if all(map(fits, panels)):
                break
        return panels


def _lettered(texts: Iterable[str]) -> dict[str, str]:
    """Each text's mark, in reading order: a to z, then aa."""
    marks = ("".join(mark) for n in count(1) for mark in product(ascii_lowercase, repeat=n))
    return dict(zip(dict.fromkeys(texts), marks, strict=False))
