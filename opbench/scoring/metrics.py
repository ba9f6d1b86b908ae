"""The built-in metrics. To add one, write its function here and list it in `METRICS`.

The command and the report read this module, so it imports torch only when a metric is computed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.domain import Grid
from ..core.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Metric:
    """A way to score predictions, with a value for each sample. Lower is better."""

    # Its key in records, and its name on the command line.
    name: str
    # Its heading in tables and figures.
    title: str
    # Takes predictions and targets of shape (samples, channels, *grid) in float64, which it must
    # not change, and their uniform grid if they have one. Returns None where it is not defined.
    function: Callable[["Tensor", "Tensor", Grid | None], "Tensor | None"]


def _relative_l2(predictions: "Tensor", targets: "Tensor", grid: Grid | None) -> "Tensor":
    return _relative_norm(predictions, targets, 2)


def _relative_h1(predictions: "Tensor", targets: "Tensor", grid: Grid | None) -> "Tensor | None":
    from ..objectives.losses import relative_h1

    return relative_h1(predictions, targets, grid) if grid else None


def _relative_maximum(predictions: "Tensor", targets: "Tensor", grid: Grid | None) -> "Tensor":
    return _relative_norm(predictions, targets, math.inf)


def _relative_norm(predictions: "Tensor", targets: "Tensor", order: float) -> "Tensor":
    errors = (predictions - targets).flatten(1)
    return errors.norm(order, dim=1) / targets.flatten(1).norm(order, dim=1)


METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        Metric("rel_l2", "Relative L² error", _relative_l2),
        Metric("rel_h1", "Relative H¹ error", _relative_h1),
        Metric("max_error", "Relative maximum error", _relative_maximum),
    )
}


def require_metric(name: str) -> Metric:
    """The metric of this name. Raises `InputError` if there is none."""
    if name not in METRICS:
        raise InputError(f"unknown metric {name!r}; choose from {', '.join(METRICS)}")
    return METRICS[name]
