"""Whether two models differ: a test that counts both the seeds and the test samples.

The difference of two models' means over their seeds is uncertain for two reasons: other seeds
would train other weights, and other test samples would give other errors. Each reason gives a
standard error with its own degrees of freedom. Their t intervals are added in quadrature, as in
Banerjee's test (1961), which keeps its level whichever of them is the larger. Welch's pooled
degrees of freedom do not, with two or three seeds: seeds that agree by chance then decide.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import fmean

import numpy as np

LEVEL = 0.05
RESAMPLES = 100
# The reductions whose figure can be worked out again from the samples' values.
_REDUCTIONS = {
    "median": lambda values: np.median(values, axis=-1),
    "rms": lambda values: np.sqrt(np.square(values).mean(-1)),
    "max": lambda values: values.max(-1),
}
_SMALLEST_P = 1e-30
# Real errors have outliers, for which the skewness alone would leave so few degrees of freedom
# that no gap could be found.
_LEAST_FREEDOM = 6


@lru_cache(maxsize=2)
def resamples(count: int) -> np.ndarray:
    """Bootstrap draws of so many samples, as (RESAMPLES, count) indices. All runs share them."""
    # This generator's stream is frozen, so figures that were stored earlier stay paired.
    return np.random.RandomState(0).randint(count, size=(RESAMPLES, count), dtype=np.int32)


@dataclass(frozen=True)
class Outcome:
    """One run's figure in one metric, with what shows how it depends on the test samples."""

    figure: float
    # Each sample's value, and how they give the figure.
    values: Sequence[float] = ()
    reduce: str = "mean"
    # If they do not give it: the figure on each of `resamples`.
    resampled: Sequence[float] = ()
    # How many samples that figure is of.
    count: int = 0

    def shifts(self) -> np.ndarray:
        """Numbers whose squares add up to the figure's variance over test sets. Empty if unknown.

        They are paired between runs, so two runs' differences give their difference's variance.
        """
        values, figures = np.asarray(self.values, float), np.asarray(self.resampled, float)
        if not len(figures) and len(values) > 1:
            if self.reduce == "mean":
                return (values - values.mean()) / math.sqrt(len(values) * (len(values) - 1))
            if self.reduce in _REDUCTIONS:
                figures = _REDUCTIONS[self.reduce](values[resamples(len(values))])
        return (figures - self.figure) / math.sqrt(len(figures) or 1)

    def freedom(self, shifts: np.ndarray) -> float:
        """The degrees of freedom of the variance that such shifts, or their differences, give."""
        if self.reduce != "mean" or len(self.resampled):
            # The bootstrap's own estimate is rough, and a maximum rests on its few largest samples.
            count = len(self.values) or self.count
            return max(min(count - 1, 2 if self.reduce == "max" else math.sqrt(count)), 1)
        # A variance that a few samples make up is poorly known (Satterthwaite's term, by the
        # kurtosis), and a skewed mean strays further than t allows (twice Edgeworth's term).
        shares = shifts / (np.linalg.norm(shifts) or 1)
        doubt = len(shares) * np.var(shares**2) / 2
        freedom = 1 / (max(doubt, 1 / (len(shares) - 1)) + 2 * np.sum(shares**3) ** 2)
        return max(freedom, min(len(shares) - 1, _LEAST_FREEDOM))


@dataclass(frozen=True)
class Runs:
    """One model's outcomes on one test set, by seed."""

    outcomes: Mapping[int, Outcome]
    # Whether every seed gives the same result, so that one run is as good as many.
    is_deterministic: bool = False

    @cached_property
    def figures(self) -> np.ndarray:
        return np.array([self.outcomes[seed].figure for seed in sorted(self.outcomes)])

    @cached_property
    def mean(self) -> float:
        return fmean(self.figures)

    @cached_property
    def shifts(self) -> np.ndarray:
        """`Outcome.shifts` of the mean over the seeds. Empty unless every seed has them."""
        by_seed = [outcome.shifts() for outcome in self.outcomes.values()]
        is_known = len(set(map(len, by_seed))) == 1 and np.isfinite(by_seed).all()
        return np.mean(by_seed, axis=0) if is_known else np.empty(0)


@dataclass(frozen=True)
class Difference:
    """One model's mean minus another's, with its uncertainty."""

    value: float
    # The standard error from each source, with its degrees of freedom. Empty if there are too few
    # seeds for any claim about the models.
    errors: tuple[tuple[float, float], ...] = ()
    # If not, the claim holds only for the test samples that were scored.
    counts_samples: bool = False

    def margin(self, comparisons: int = 1) -> float:
        """Half the width of its interval. So many such intervals all hold with 95% confidence."""
        return self._margin(LEVEL / comparisons) if self.errors else math.nan

    def is_real(self, comparisons: int = 1) -> bool:
        """Whether the models are shown to differ, in one of so many comparisons."""
        return abs(self.value) > self.margin(comparisons)

    def p(self, comparisons: int = 1) -> float:
        """The two-sided p-value, multiplied by the number of comparisons. NaN without a claim."""
        from scipy.optimize import brentq

        def excess(log_level: float) -> float:
            return abs(self.value) - self._margin(math.exp(log_level))

        if not self.errors:
            return math.nan
        if excess(0) <= 0:
            return 1.0
        least = math.log(_SMALLEST_P)
        level = math.exp(brentq(excess, least, 0)) if excess(least) < 0 else _SMALLEST_P
        return min(comparisons * level, 1.0)

    def _margin(self, level: float) -> float:
        from scipy.special import stdtrit

        return math.hypot(*(error * stdtrit(freedom, level / 2) for error, freedom in self.errors))


def difference(first: Runs, second: Runs) -> Difference:
    """The first model's mean minus the second's. Both were scored on the same test samples."""
    value = first.mean - second.mean
    varying = [runs.figures for runs in (first, second) if len(runs.figures) > 1]
    if not varying or any(len(r.figures) == 1 and not r.is_deterministic for r in (first, second)):
        return Difference(value)
    # Runs of one seed share their batches, and perhaps their start.
    if first.outcomes.keys() == second.outcomes.keys():
        varying = [first.figures - second.figures]
    errors = [(seeds.std(ddof=1) / math.sqrt(len(seeds)), len(seeds) - 1.0) for seeds in varying]
    counts_samples = len(first.shifts) == len(second.shifts) > 0
    if counts_samples:
        # Noise of one run on one sample is counted here again, which errs towards no claim.
        shifts = first.shifts - second.shifts
        errors.append((np.linalg.norm(shifts), next(iter(first.outcomes.values())).freedom(shifts)))
    return Difference(value, tuple(errors), counts_samples)


def not_separated(best: Runs, others: Mapping[int, Runs]) -> set[int]:
    """The keys of the models that were tested against the best, and not shown to differ.

    Any model might have come out best, so every pair counts as a comparison. As in Holm's
    procedure, those that have been told apart from it then stop counting.
    """
    differences = {key: difference(runs, best) for key, runs in others.items()}
    left = {key: found for key, found in differences.items() if found.errors}
    while True:
        pairs = math.comb(len(left) + 1, 2)
        still = {key: found for key, found in left.items() if not found.is_real(pairs)}
        if len(still) == len(left):
            return set(left)
        left = still
