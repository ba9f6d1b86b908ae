"""What pretraining gains in a series over the number of training samples, as Poseidon has it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .comparison import Comparison, series_value
from .naming import CONTROLS, is_number
from .results import ModelResults

# A model's mean error by the number of its training samples, from the fewest.
Curve = dict[float, float]
Bound = Literal["", "at least", "less than"]


@dataclass(frozen=True)
class Gain:
    """One model's gains over a baseline that was trained on `size` samples."""

    model: ModelResults
    against: ModelResults
    resolution: int
    size: float
    # The baseline's error over the model's, on as many samples. NaN if the model lacks that size.
    accuracy: float
    # `size` over the samples with which the model is as good as the baseline.
    efficiency: float
    # Set where the sweep ends before the model's curve meets the baseline's error.
    bound: Bound


def gains_of(comparison: Comparison, metric: str) -> list[Gain]:
    """The gains at every size. There are none outside a series over train_size."""
    if comparison.series != "train_size" or not comparison.problems:
        return []
    sizes = {name: series_value(name) for name in comparison.recorded}
    if not all(is_number(size) and size > 0 for size in sizes.values()):
        return []
    # A ratio says nothing of a metric that is best elsewhere than at zero.
    if not all(results.measure(metric).is_error for results in comparison.problems.values()):
        return []
    curves: dict[tuple[str, int], Curve] = {}
    for name, results in comparison.recorded.items():
        for model in results.models + results.hidden:
            for resolution, cell in model.cells.items():
                if (runs := cell.ranked(metric)) and runs.mean > 0:
                    curves.setdefault((model.info.name, resolution), {})[sizes[name]] = runs.mean
    gains = []
    for model, against in _pairs(comparison):
        for resolution in sorted({s for _, s in curves}):
            ours, theirs = (curves.get((m.info.name, resolution), {}) for m in (model, against))
            for size, error in theirs.items() if ours else ():
                needed, bound = samples_to_reach(ours, error)
                accuracy = error / ours.get(size, math.nan)
                gains.append(Gain(model, against, resolution, size, accuracy, size / needed, bound))
    return gains


def samples_to_reach(curve: Curve, error: float) -> tuple[float, Bound]:
    """The samples from which on a curve stays at or under an error, by log-log interpolation.

    If that lies outside the curve, they are its nearest end, and the gain is only a bound.
    """
    sizes = sorted(curve)
    above = [size for size in sizes if curve[size] > error]
    if not above:
        return sizes[0], "" if curve[sizes[0]] == error else "at least"
    if (low := above[-1]) == sizes[-1]:
        return low, "less than"
    high = sizes[sizes.index(low) + 1]
    share = math.log(curve[low] / error) / math.log(curve[low] / curve[high])
    return low * (high / low) ** share, ""


def _pairs(comparison: Comparison) -> Iterator[tuple[ModelResults, ModelResults]]:
    """Each model with its baseline: `against`, or else its own operator trained from scratch."""
    problems = comparison.recorded.values()
    held = {model.info.name: model for results in problems for model in results.models}
    models = [held[heading.info.name] for heading in comparison.headings]
    if against := next((results.against for results in problems if results.against), None):
        yield from ((model, against) for model in models if model.info.name != against.info.name)
        return
    tuned = {m.info.name for results in problems for m in results.models if m.is_pretrained}
    scratch = [m for m in models if m.info.name not in tuned and m.info.source not in CONTROLS]
    for model in (model for model in models if model.info.name in tuned):
        alike = [other for other in scratch if other.info.source == model.info.source]
        yield from ((model, other) for other in alike or scratch)
