"""Other papers' errors as rows of a table: those that a view quotes, and the published ones."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from ...config.view import View
from ...core.record import Metric
from ..comparison import Parts, across
from ..literature import Origin, comparability, published_errors, published_resolution
from ..results import Results
from .numerals import error_text
from .table import DASH, Entry

_RULE = (
    "Figures in italics are quoted from other papers. They were not measured here, may follow "
    "another protocol or resolution, and are not ranked."
)


@dataclass(frozen=True)
class _Quote:
    label: str
    cite: str | None
    # By problem, as printed.
    errors: dict[str, str] = field(default_factory=dict)
    # None for a row that the user quotes, which names no resolution.
    origin: Origin | None = None


@dataclass(frozen=True)
class Quotations:
    rows: list[_Quote]
    # The problems that have published errors beside them.
    compared: Parts
    digits: int | None

    @property
    def names(self) -> list[Entry]:
        return [
            Entry(
                f"{row.label} (quoted)",
                cite=row.cite,
                footnotes=(f"From {row.origin.words} [{row.cite}].",) if row.origin else (),
            )
            for row in self.rows
        ]

    @property
    def blank(self) -> list[Entry]:
        return [Entry("")] * len(self.rows)

    @property
    def key(self) -> list[str]:
        return ["Italics: quoted, not ranked."] * bool(self.rows)

    @property
    def explanations(self) -> list[str]:
        return [_RULE] * bool(self.rows)

    @property
    def citations(self) -> list[str]:
        return list(dict.fromkeys(row.origin.bibtex for row in self.rows if row.origin))

    def caveats(self, parts: Parts) -> list[str]:
        return across(
            parts, lambda each: comparability(each.protocol) if self._beside(each) else ()
        )

    def brief_caveats(self, results: Results) -> Iterator[str]:
        if self._beside(results) and results.protocol.data.generated:
            yield "measured rows are on new draws, and quoted ones on the published file"
        if self._beside(results) and results.protocol.rollout:
            yield "quoted rows mix training modes"

    def under(self, problem: str, resolution: int | None, first: bool) -> list[Entry]:
        """For a column of errors. A figure of no known resolution stands in its problem's first."""
        results = self.compared.get(problem)
        published = resolution == published_resolution(results.protocol) if results else first
        return [
            self._entry(row.errors.get(problem)) if (published if row.origin else first) else blank
            for row, blank in zip(self.rows, self.blank, strict=True)
        ]

    def _beside(self, results: Results) -> bool:
        return any(results is each for each in self.compared.values())

    def _entry(self, given: str | None) -> Entry:
        if given is None:
            return Entry(DASH)
        # Zeros added to it would be digits that its source never gave.
        shown = error_text(float(given), decimals=self.digits)
        return Entry(shown if self.digits and float(shown) != float(given) else given, quoted=True)


NO_QUOTATIONS = Quotations([], {}, None)


def quotations(view: View, parts: Parts, problems: Collection[str], metric: Metric) -> Quotations:
    """`problems` are the names that the view's own rows may have figures for."""
    # Papers quote the relative L² error.
    if metric != "rel_l2":
        return NO_QUOTATIONS
    given = [
        _Quote(row.label, row.cite, {name: f"{error:.12g}" for name, error in row.errors.items()})
        for row in view.quoted
        if row.errors.keys() & set(problems)
    ]
    # Those who choose the rows get no others.
    compared = {
        name: results
        for name, results in parts.items()
        if not view.models and published_resolution(results.protocol) in results.resolutions
    }
    published: dict[str, _Quote] = {}
    for name, results in compared.items():
        for label, origin, error in published_errors(results.protocol.suite):
            if not any(row.label == label and name in row.errors for row in given):
                quote = published.setdefault(label, _Quote(label, origin.key, origin=origin))
                quote.errors[name] = error
    return Quotations([*given, *published.values()], compared, view.digits)
