"""Other papers' figures in tables: quoted models, and the MCNO paper's own table."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import accumulate
from statistics import fmean
from typing import Any

from ...config.view import View
from ...core.recipe import Recipe
from ...suites.citations import CITATION
from ..comparison import Problems, across
from ..literature import Origin, published_errors, published_resolution
from ..naming import metric_title
from ..results import ModelResults, Results
from ..wording.caveats import caveats_of, remarks
from ..wording.errors import error_clause, error_sentence
from ..wording.marks import QUOTED_RULE
from ..wording.notes import model_flags
from ..wording.phrases import error_text, significant
from ..wording.quoted import benchmark_caveats, brief_benchmark_caveats, paper_caveats
from ..wording.times import clock_phrases, clock_sentence
from ..wording.training import protocol_sentences
from .entries import error_entry, key_of, name_entry, time_entry
from .table import DASH, Column, Entry, Table

# The MCNO paper's figures. They are strings, so that they keep the digits that the paper prints.
PAPER: dict[str, Any] = json.loads(files(__package__).joinpath("published.json").read_bytes())
# What the paper calls an operator, if not its name in capitals.
_LABELS = {"mwt": "MWT Leg"}


@dataclass(frozen=True)
class _Quote:
    """One quoted model."""

    label: str
    cite: str | None
    # By problem, as printed.
    errors: dict[str, str] = field(default_factory=dict)
    # None for a model that the user quotes, which names no resolution.
    origin: Origin | None = None


@dataclass(frozen=True)
class Quotations:
    """The quoted models that stand below the measured ones in a table."""

    models: list[_Quote]
    # The problems that have published errors beside them.
    compared: Problems
    digits: int | None

    @property
    def names(self) -> list[Entry]:
        return [
            Entry(
                f"{model.label} (quoted)",
                cite=model.cite,
                footnotes=(f"From {model.origin.words} [{model.cite}].",) if model.origin else (),
            )
            for model in self.models
        ]

    @property
    def blank(self) -> list[Entry]:
        return [Entry("")] * len(self.models)

    @property
    def key(self) -> list[str]:
        return ["Italics: quoted."] if self.models else []

    @property
    def citations(self) -> list[str]:
        return list(dict.fromkeys(model.origin.bibtex for model in self.models if model.origin))

    def explanations(self, problems: Problems) -> list[str]:
        """How to read the quoted figures, and how they differ from the measured ones."""

        def caveats(results: Results) -> Iterable[str]:
            return benchmark_caveats(results.protocol) if self._is_compared(results) else ()

        return [QUOTED_RULE, *across(problems, caveats)] if self.models else []

    def brief_caveats(self, results: Results) -> Iterable[str]:
        return brief_benchmark_caveats(results.protocol) if self._is_compared(results) else ()

    def under(self, problem: str, resolution: int | None, first: bool) -> list[Entry]:
        """The entries for a column of errors. A user's figure stands in its problem's first."""
        results = self.compared.get(problem)
        published = resolution == published_resolution(results.protocol) if results else first
        return [
            self._entry(model.errors.get(problem))
            if (published if model.origin else first)
            else blank
            for model, blank in zip(self.models, self.blank, strict=True)
        ]

    def _is_compared(self, results: Results) -> bool:
        return any(results is other for other in self.compared.values())

    def _entry(self, given: str | None) -> Entry:
        if given is None:
            return Entry(DASH)
        # Zeros added to it would be digits that its source never gave.
        shown = error_text(float(given), decimals=self.digits)
        return Entry(shown if self.digits and float(shown) != float(given) else given, quoted=True)


NO_QUOTATIONS = Quotations([], {}, None)


def quotations(view: View, problems: Problems, names: Collection[str], metric: str) -> Quotations:
    """The models that the view quotes for the problems in `names`, then the published ones."""
    # Papers quote the relative L² error.
    if metric != "rel_l2":
        return NO_QUOTATIONS
    given = [
        _Quote(
            model.label, model.cite, {name: f"{error:.12g}" for name, error in model.errors.items()}
        )
        for model in view.quoted
        if model.errors.keys() & set(names)
    ]
    # A view that lists its models gets no published ones added.
    compared = {
        name: results
        for name, results in problems.items()
        if not view.models and published_resolution(results.protocol) in results.resolutions
    }
    published: dict[str, _Quote] = {}
    for name, results in compared.items():
        for label, origin, error in published_errors(results.protocol.suite):
            if not any(model.label == label and name in model.errors for model in given):
                quote = published.setdefault(label, _Quote(label, origin.key, origin=origin))
                quote.errors[name] = error
    return Quotations([*given, *published.values()], compared, view.digits)


def published_tables(results: Results) -> list[Table]:
    """The MCNO paper's figures beside the measured ones, if the protocol is that paper's."""
    if not _follows_paper(results):
        return []
    suite = PAPER["suites"][results.protocol.suite]
    figures = suite["operators"]
    timed_at, scored_at = (list(figures["mcno"][part]) for part in ("epoch_seconds", "errors"))
    models = [model for model in results.models if any(str(s) in scored_at for s in model.cells)]
    if not models:
        return []
    blocks = [_paper_rows(model, results, timed_at, scored_at) for model in models]
    operators = [model.info.source for model in models if paper_figures(model, results)]
    # A view that lists its models gets no others added.
    if unmeasured := [
        name for name in figures if name not in operators and not results.view.models
    ]:
        blocks.append(
            [_quoted_row(_LABELS.get(n, n.upper()), figures[n], timed_at) for n in unmeasured]
        )
    rows = [row for block in blocks for row in block]
    quoted = (name for name in (*operators, *unmeasured) if name in PAPER["second_hand"])
    second_hand = [name.upper() for name in dict.fromkeys(quoted)]
    source = f"Table {suite['table']} of the MCNO paper (arXiv {PAPER['arxiv']})"
    table = Table(
        title="Published beside measured",
        label=results.anchor.label("published"),
        caption=f"{error_clause([results], 'rel_l2', f'on {results.protocol.data.title}')}, "
        f"beside {source}",
        caveats=caveats_of({"": results}, more=lambda one: clock_phrases(one, ["epoch_seconds"])),
        description=f"Figures in square brackets are quoted from “{PAPER['title']}”, and not "
        "measured; a ratio is measured over quoted. "
        f"{error_sentence(results, 'rel_l2')} {protocol_sentences(results)} "
        f"{clock_sentence(results)}",
        columns=[
            Column("Model"),
            *(Column(f"s={s}", "Time per epoch") for s in timed_at),
            *(Column(f"s={s}", metric_title("rel_l2")) for s in scored_at),
        ],
        rows=rows,
        key=[
            f"Brackets: quoted, with times from a {PAPER['device']}.",
            "Ratio: measured over quoted.",
            *key_of(rows),
        ],
        explanations=list(paper_caveats(results.protocol.data, PAPER["device"], second_hand)),
        remarks=remarks(results, models),
        rules=frozenset(accumulate(map(len, blocks[:-1]))),
        citations=[CITATION],
    )
    return [table]


def _follows_paper(results: Results) -> bool:
    protocol = results.protocol
    return (
        protocol.suite in PAPER["suites"]
        and not protocol.cuts
        and not protocol.validation
        and protocol.recipe == Recipe()
        # A user's own burgers.npz has that suite's name too, and no cuts whatever its shape.
        and (protocol.train_size, protocol.test_size) == (PAPER["train_size"], PAPER["test_size"])
        and len(protocol.data.grid) == 1
    )


def paper_figures(model: ModelResults, results: Results) -> dict[str, dict[str, str]] | None:
    """The paper's times and errors for a model, if it is one of its operators and is unchanged."""
    info, suite = model.info, PAPER["suites"].get(results.protocol.suite)
    if not suite or info.changed_options or info.tuning or info.sizes == "quick":
        return None
    return None if model.is_pretrained else suite["operators"].get(info.source)


def _paper_rows(
    model: ModelResults, results: Results, timed_at: list[str], scored_at: list[str]
) -> list[list[Entry]]:
    """A model's measured figures and, if the paper has it, the quoted ones and their ratios."""
    cells = [model.at(int(s)) for s in scored_at]
    measured = [
        name_entry(model, model_flags(model, results)),
        *(time_entry(model.at(int(s)), results) for s in timed_at),
        *(error_entry(cell, results, "rel_l2") for cell in cells),
    ]
    if not (figures := paper_figures(model, results)):
        return [measured]
    # A ratio of times would compare two machines.
    ratios = [Entry("ratio"), *[Entry("")] * len(timed_at)]
    for cell, quoted in zip(cells, figures["errors"].values(), strict=True):
        errors = cell.errors("rel_l2")
        ratios.append(
            Entry(f"{significant(fmean(errors) / float(quoted), 2)}×" if errors else DASH)
        )
    return [measured, _quoted_row(model.label, figures, timed_at), ratios]


def _quoted_row(label: str, figures: dict[str, dict[str, str]], timed_at: list[str]) -> list[Entry]:
    return [
        Entry(f"{label} quoted"),
        *(_bracketed(figures["epoch_seconds"].get(s), " s") for s in timed_at),
        *map(_bracketed, figures["errors"].values()),
    ]


def _bracketed(figure: str | None, unit: str = "") -> Entry:
    return Entry(f"[{figure}{unit}]", quoted=True) if figure else Entry(DASH)
