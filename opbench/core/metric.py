"""What a user's metric may declare, and how samples' values become one figure.

A metric is a callable `(predictions, targets) -> one number for each sample`. Both arguments are
(batch, channels, *grid), or (batch, frames, channels, *grid) in a rollout, in the data's own units.
It is also given whichever of `inputs`, `points`, `mask` and `task` it names. It may return a pair
`(predicted, true)` of some derived quantity, such as drag, in place of an error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from .errors import InputError

# The figures that follow from one value for each sample.
REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": fmean,
    "median": median,
    "rms": lambda values: math.hypot(*values) / math.sqrt(len(values)),
    "max": max,
}
# The figures of pairs that are better when they are higher, and then all that only pairs have.
AGREEMENTS = ("r2", "spearman")
PAIR_REDUCTIONS = ("relative", *AGREEMENTS)


def reduced(values: Sequence[float], reduce: str) -> float:
    """The figure that tables show for these samples' values."""
    return REDUCTIONS[reduce](values)


def badness(value: float | None, higher_is_better: bool, ideal: float | None = None) -> float:
    """A number by which figures sort from the best to the worst. A missing figure comes last."""
    if value is None or math.isnan(value):
        return math.inf
    if ideal is not None:
        return abs(value - ideal)
    return -value if higher_is_better else value


@dataclass(frozen=True, kw_only=True)
class MetricDeclaration:
    """What a user's metric says about itself. All of it is optional."""

    # Its heading in tables and figures. By default, the function's name.
    label: str | None = None
    # Of a pair, the first four reductions take each sample's relative error.
    reduce: str = "mean"
    # By default true for "r2" and "spearman" alone.
    higher_is_better: bool | None = None
    # Whether it also means something for one output channel alone, and is scored on each.
    by_channel: bool = False

    def __post_init__(self) -> None:
        choices = (*REDUCTIONS, *PAIR_REDUCTIONS)
        if self.reduce not in choices:
            raise InputError(
                f"a metric cannot be reduced by {self.reduce!r}; choose from {', '.join(choices)}"
            )
        if not isinstance(self.label, str | None):
            raise InputError(f"a metric's label must be text, not {self.label!r}")
        if self.higher_is_better not in (None, True, False):
            raise InputError(f"higher_is_better is True or False, not {self.higher_is_better!r}")


def metric(function: Callable[..., Any] | None = None, /, **fields: Any) -> Any:
    """Decorate a metric with the fields of a `MetricDeclaration`."""
    if not (function is None or callable(function)):
        raise InputError(f"name what a metric declares, as in metric(label={function!r})")
    declaration = MetricDeclaration(**fields)

    def attach(measure: Any) -> Any:
        measure.opbench_metric = declaration
        return measure

    return attach if function is None else attach(function)


def metric_declaration_of(measure: Callable[..., Any]) -> MetricDeclaration:
    """What a metric has declared. A `functools.partial` has its function's declaration."""
    declared = measure if hasattr(measure, "opbench_metric") else getattr(measure, "func", None)
    return getattr(declared, "opbench_metric", MetricDeclaration())
