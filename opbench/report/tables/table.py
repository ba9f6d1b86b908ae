"""A table apart from its format. All text in it is plain, and each format escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, groupby, product
from string import ascii_lowercase

DASH = "–"


@dataclass(frozen=True)
class Entry:
    text: str
    # What follows the text, or goes under it where space is short: "± 0.0003".
    detail: str = ""
    bold: bool = False
    # Taken from a publication, not measured.
    quoted: bool = False
    # Sentences, each of which the table marks with a letter.
    footnotes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    title: str
    # A heading that neighbouring columns share.
    group: str = ""


@dataclass(frozen=True)
class Table:
    """The first column names the rows."""

    title: str
    label: str
    caption: str
    columns: list[Column]
    rows: list[list[Entry]]
    remarks: list[str] = field(default_factory=list)
    # The rows that have a rule above them.
    rules: frozenset[int] = frozenset()

    @cached_property
    def letters(self) -> dict[str, str]:
        """Each footnote's mark, in reading order: a to z, then aa."""
        footnotes = dict.fromkeys(
            note for row in self.rows for entry in row for note in entry.footnotes
        )
        marks = ("".join(mark) for n in count(1) for mark in product(ascii_lowercase, repeat=n))
        return dict(zip(footnotes, marks, strict=False))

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
