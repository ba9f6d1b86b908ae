"""Which entries of a column are set in bold."""

import math
from itertools import takewhile
from statistics import fmean, stdev

from .numerals import error_text


def bold_rule(several_seeds: bool) -> str:
    if not several_seeds:
        return "Bold: the lowest error of a column, and any that prints the same."
    return (
        "Bold: the lowest mean of a column, and the next ones for as long as they print the same, "
        "or are under twice the lowest and within two standard errors of their difference."
    )


def best_entries(column: list[list[float]]) -> set[int]:
    """The positions to set in bold, given each entry's errors by seed (none if it has no mean)."""
    entries = {position: errors for position, errors in enumerate(column) if errors}
    if len(entries) < 2:
        return set()
    ranked = sorted(entries, key=lambda position: fmean(entries[position]))
    # In order of their means, so that no noisy entry is bold while a better one is not.
    return set(takewhile(lambda position: _ties(entries[position], entries[ranked[0]]), ranked))


def _ties(errors: list[float], best: list[float]) -> bool:
    mean, lowest = fmean(errors), fmean(best)
    if error_text(mean) == error_text(lowest):
        return True
    margin = 2 * math.hypot(_standard_error(errors), _standard_error(best))
    # Without the cap, one wild seed would widen the margin enough to earn a poor entry bold.
    return mean - lowest <= margin and mean < 2 * lowest


def _standard_error(errors: list[float]) -> float:
    return stdev(errors) / math.sqrt(len(errors)) if len(errors) > 1 else 0.0
