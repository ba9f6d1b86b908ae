"""A table apart from its format. All text in it is plain, and each format escapes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, groupby, product
from string import ascii_lowercase
from typing import Literal

from ..wording.caption import Caption
from ..wording.reference import Untrained, training_note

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
    # What to train for a figure here, which the reference results lack.
    untrained: Untrained | None = None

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
    # What the numbers are. `fitted` adds the caveats.
    caption: str
    columns: list[Column]
    rows: list[list[Entry]]
    # Phrases on what could mislead, the weightiest first. Every format gives them all.
    caveats: list[str] = field(default_factory=list)
    # The protocol in full, which opens the notes. A paper has it in setup.tex.
    description: str = ""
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

    @cached_property
    def fitted(self) -> Caption:
        """The caption that is shown, and the caveats that go under the table instead."""
        return Caption(self.caption, self.caveats)

    @property
    def untrained(self) -> list[Untrained]:
        return [entry.untrained for row in self.rows for entry in row if entry.untrained]

    @property
    def training_note(self) -> str:
        return training_note(self.untrained)

    @property
    def notes(self) -> list[str]:
        """All that is said in full, other than the footnotes."""
        return list(filter(None, [self.description, *self.explanations, *self.remarks]))

    def bare(self, notes: list[str]) -> "Table":
        """The table with these notes alone, to stand under a main table that has said the rest."""
        unsaid = replace(self, caption=self.title, caveats=[], description="", remarks=[])
        return replace(unsaid, explanations=notes)

    def flags(self, entry: Entry) -> str:
        return ",".join(sorted(self.flag_letters[flag] for flag in entry.flags))

    def marks(self, entry: Entry) -> str:
        return ",".join(self.letters[note] for note in entry.footnotes)

    def groups(self, panel: Sequence[int] | None = None) -> list[tuple[str, list[int]]]:
        """The runs of columns that share a heading."""
        positions = range(len(self.columns)) if panel is None else panel
        runs = groupby(positions, key=lambda position: self.columns[position].group)
        return [(group, list(run)) for group, run in runs]

    def panels(self, fits: Callable[[list[int]], bool]) -> list[list[int]]:
        """The columns in as few parts as fit, each starting with the rows' names.

        Groups stay whole where that takes no further part. Otherwise the parts are even.
        """
        total = len(self.columns) - 1
        for parts in range(1, total + 1):
            edges = [1 + -(-total * part // parts) for part in range(parts + 1)]
            panels = [[0, *range(edges[part], edges[part + 1])] for part in range(parts)]
            if all(map(fits, panels)):
                break
        whole = [[0]]
        for _, run in self.groups(range(1, total + 1)):
            if whole[-1][1:] and not fits(whole[-1] + run):
                whole.append([0])
            whole[-1] += run
        return whole if len(whole) == len(panels) and all(map(fits, whole)) else panels


def _lettered(texts: Iterable[str]) -> dict[str, str]:
    """Each text's mark, in reading order: a to z, then aa."""
    marks = ("".join(mark) for n in count(1) for mark in product(ascii_lowercase, repeat=n))
    return dict(zip(dict.fromkeys(texts), marks, strict=False))
