"""The standing of a column's entries, and of rows over several problems."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from statistics import fmean, stdev

from .table import Entry, Standing

# Each row's errors by seed, and none where it has no mean that may be ranked.
Errors = Sequence[list[float]]

STANDING_RULE = "Bold: the lowest of a column, and any that prints the same. Underlined: the next."
TIE_RULE = (
    "† marks a tie with the lowest: the next means in order, for as long as they are under twice "
    "the lowest and within two standard errors of their difference."
)
RANK_RULE = (
    "The mean rank is the mean over problems of a model's mean rank in each problem's columns of "
    "errors, so problems count equally. Equal errors share their ranks. Where a model is missing, "
    "did not finish or is out of date, it is given the last place. A column without results is "
    "passed over, and a model without any has no rank."
)


def with_standings(entries: list[Entry], column: Errors) -> list[Entry]:
    order = sorted((p for p, errors in enumerate(column) if errors), key=lambda p: fmean(column[p]))
    if len(order) < 2:
        return entries
    texts = dict.fromkeys(entries[position].text for position in order)
    places: tuple[Standing, ...] = ("best", "second")
    standings = dict(zip(texts, places, strict=False))
    others = (p for p in order if standings.get(entries[p].text) != "best")
    # In order of their means, so that no noisy entry ties while a better one does not.
    tied = set(takewhile(lambda position: _ties(column[position], column[order[0]]), others))
    return [
        replace(entry, standing=standings.get(entry.text, ""), tied=position in tied)
        if column[position]
        else entry
        for position, entry in enumerate(entries)
    ]


def mean_ranks(problems: Sequence[Sequence[Errors]]) -> dict[int, float]:
    """By the rows' positions, from each problem's columns."""
    problems = [kept for columns in problems if (kept := list(filter(any, columns)))]
    columns = [column for each in problems for column in each]
    ranked = sorted({row for column in columns for row, errors in enumerate(column) if errors})

    def rank(row: int, column: Errors) -> float:
        if not column[row]:
            # Not the mean of the places left, which could beat the place that it would have had.
            return len(ranked)
        own, means = fmean(column[row]), [fmean(errors) for errors in column if errors]
        return sum(mean < own for mean in means) + (means.count(own) + 1) / 2

    return {
        row: fmean(fmean(rank(row, column) for column in each) for each in problems)
        for row in ranked
    }


def _ties(errors: list[float], best: list[float]) -> bool:
    mean, lowest = fmean(errors), fmean(best)
    margin = 2 * math.hypot(_standard_error(errors), _standard_error(best))
    # Without the cap, one wild seed would widen the margin enough for a poor entry to tie.
    return mean - lowest <= margin and mean < 2 * lowest


def _standard_error(errors: list[float]) -> float:
    return stdev(errors) / math.sqrt(len(errors)) if len(errors) > 1 else 0.0
