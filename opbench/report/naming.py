"""The order of rows, and what rows, options and metrics are called."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ..core.record import Metric, ModelInfo
from .render.characters import printable

CONTROLS = ("persistence", "linear", "solver")

# The order of the MCNO paper's Table 1, and what that paper calls an operator's option.
TABLE_ORDER = ("gno", "lno", "mgno", "wno", "fno", "mcno", "mwt")
SYMBOLS = {("mcno", "samples"): "N", ("mcno-plus", "samples"): "N"}
METRIC_TITLES: dict[Metric, str] = {
    "rel_l2": "Relative L² error",
    "rel_h1": "Relative H¹ error",
    "max_error": "Relative maximum error",
}


def swept_option(operator: ModelInfo) -> tuple[str, Any] | None:
    return next(iter(operator.swept.items()), None)


def option_title(operator: ModelInfo, option: str) -> str:
    return SYMBOLS.get((operator.source, option), option)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def value_text(value: object) -> str:
    """An option's value as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def options_text(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value_text(value)}" for name, value in sorted(options.items()))


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def counted(noun: str, values: list[int]) -> str:
    """As in "seed 0" and "seeds 0, 1"."""
    return f"{noun}{'s' if len(values) > 1 else ''} {listed(values)}"


def so_many(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def slug(text: str) -> str:
    """What is safe of a text in a file name or a LaTeX label."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:40]


def row_order(operator: ModelInfo) -> tuple[Any, ...]:
    name = operator.swept_from or operator.name
    if operator.source in CONTROLS:
        rank = len(TABLE_ORDER) + 1
    else:
        rank = TABLE_ORDER.index(name) if name in TABLE_ORDER else len(TABLE_ORDER)
    option, value = swept_option(operator) or ("", "")
    position = (0, value) if is_number(value) else (1, value_text(value))
    return rank, name.casefold(), name, option, position, operator.name


def base_label(operator: ModelInfo) -> str:
    """The label without any swept value."""
    return printable(operator.label) or printable(operator.name)


def distinct_labels(operators: list[ModelInfo]) -> list[str]:
    """Labels, with a sweep's value added, and then the row's name wherever two would be equal."""
    labels = []
    for operator in operators:
        label = base_label(operator)
        if swept := swept_option(operator):
            label = printable(
                f"{label} ({option_title(operator, swept[0])}={value_text(swept[1])})"
            )
        labels.append(label)
    counts = Counter(labels)
    labels = [
        label if counts[label] == 1 else f"{label} ({printable(operator.name)})"
        for label, operator in zip(labels, operators, strict=True)
    ]
    while len(counts := Counter(labels)) < len(labels):
        labels = [
            label if counts[label] == 1 else f"{label} #{number}"
            for number, label in enumerate(labels, 1)
        ]
    return labels
