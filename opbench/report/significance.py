"""Each model's difference from one chosen model, with its interval and its p-value."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..core.scores import TEST
from ..scoring.statistics import Difference, difference
from .results import ModelResults, Results


@dataclass(frozen=True)
class Contrast:
    """One model against the chosen one, at one resolution, on one test set and in one metric."""

    model: ModelResults
    resolution: int
    test: str
    metric: str
    difference: Difference
    # How many models are compared there. The interval and the p-value are corrected for that.
    count: int

    @property
    def interval(self) -> tuple[float, float]:
        margin = self.difference.margin(self.count)
        return self.difference.value - margin, self.difference.value + margin

    @property
    def p(self) -> float:
        return self.difference.p(self.count)


def contrasts_of(results: Results) -> list[Contrast]:
    """All differences from the view's `against`, where both models have figures that compare."""
    if not (against := results.against):
        return []
    return [
        contrast
        for resolution in results.resolutions
        for test in (TEST, *results.tests)
        for metric in results.metrics
        for contrast in _column(results, against, resolution, test, metric)
    ]


def _column(
    results: Results, against: ModelResults, resolution: int, test: str, metric: str
) -> Iterator[Contrast]:
    if not (theirs := against.at(resolution).ranked(metric, test)):
        return
    found = [
        (model, difference(ours, theirs))
        for model in results.models
        if model is not against and (ours := model.at(resolution).ranked(metric, test))
    ]
    count = sum(bool(gap.errors) for _, gap in found)
    for model, gap in found:
        yield Contrast(model, resolution, test, metric, gap, count)
