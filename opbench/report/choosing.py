"""Which rows a view shows, in what order and under what names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..config.names import file_stem
from ..config.view import View
from ..core.errors import InputError
from ..core.record import ModelInfo
from .naming import base_label, distinct_labels, listed, row_order
from .render.characters import escape_latex


@dataclass(frozen=True)
class Heading:
    """How a row appears in every table and figure of one report."""

    # With the view's label, if it gives one.
    operator: ModelInfo
    # Unlike the operator's own label, unique among the rows that are shown.
    label: str
    shown: bool
    highlighted: bool
    # The user's own source for the label.
    latex: str | None


def headings_of(operators: Iterable[ModelInfo], view: View) -> list[Heading]:
    """In the table's order, and then those that are not shown."""
    rows = sorted(operators, key=row_order)
    labels = _by_row(view.labels, rows, strict=True)
    sources = _by_row(view.latex, rows, strict=False)
    highlighted = _selected(view.highlight, rows, strict=True)
    first = _selected(view.models or view.order, rows, strict=bool(view.models))
    by_name = {row.name: row for row in rows}
    rows = [
        by_name[name].model_copy(update={"label": labels.get(name, by_name[name].label)})
        for name in dict.fromkeys([*first, *by_name])
    ]
    count = len(first) if view.models else len(rows)
    headings = []
    for number, (row, label) in enumerate(
        zip(rows, distinct_labels(rows[:count]) + distinct_labels(rows[count:]), strict=True)
    ):
        latex = sources.get(row.name)
        if latex and row.swept:
            latex += f" {escape_latex(label.removeprefix(base_label(row)))}"
        headings.append(Heading(row, label, number < count, row.name in highlighted, latex))
    return headings


def _selected(names: Iterable[str], rows: list[ModelInfo], strict: bool) -> list[str]:
    return list(dict.fromkeys(row for name in names for row in _called(name, rows, strict)))


def _by_row(values: Mapping[str, str], rows: list[ModelInfo], strict: bool) -> dict[str, str]:
    """What is given for one row of a sweep overrides what is given for the whole."""
    named = {row: text for name, text in values.items() for row in _called(name, rows, strict)}
    return named | {name: text for name, text in values.items() if name in named}


def _called(name: str, rows: list[ModelInfo], strict: bool) -> list[str]:
    """The names of the rows that a name selects. A row's own comes before another's nickname."""
    found = [row for row in rows if name in (row.name, row.swept_from)]
    found = found or [row for row in rows if name in _nicknames(row)]
    meanings = {row.swept_from or row.name for row in found}
    if len(meanings) == 1:
        return [row.name for row in found]
    if not strict:
        return []
    choices = dict.fromkeys(each for row in rows for each in (row.swept_from, row.name) if each)
    raise InputError(
        f"{name!r} names {'several' if found else 'none'} of the rows; "
        f"choose from {listed(choices)}"
    )


def _nicknames(row: ModelInfo) -> set[str]:
    """For "net.py:build": "net", "build" and its path. An alias has none."""
    name = row.swept_from or row.name
    if not (":" in name and row.source.endswith(name)):
        return set()
    return {row.source, file_stem(name), name.rpartition(":")[2]}
