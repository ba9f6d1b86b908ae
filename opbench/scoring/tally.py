"""Gathers a metric's figure a batch at a time, so that the batches' size changes nothing."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.errors import Failed, Failure
from ..core.metric import AGREEMENTS, reduced
from ..core.scores import rounded
from .formulae import ratio
from .metrics import Metric
from .statistics import resamples

# The reductions that are a root of the mean of a power, and so need only a running sum.
_POWERS = {"mean": 1, "rms": 2}


class Tally:
    """Reduces each column of a metric's table over `count` samples, and combines the columns.

    With `resampling`, it does the same for bootstrap draws of the samples. Those show how far the
    figure depends on the test samples, where each has no value of its own. Each sample may come as
    several rows in turn, one for each of its `steps`.
    """

    def __init__(
        self, metric: Metric, count: int, steps: int = 1, *, resampling: bool = False
    ) -> None:
        self._steps, self._waiting = steps, torch.empty(0, dtype=torch.float64)
        self._metric, self._count, self._resampling = metric, count, resampling
        self._seen, self._left_out, self._shape = 0, 0, torch.Size()
        # Filled in place: small tensors that outlive a batch would splinter the heap.
        self._row_means = torch.empty(count, dtype=torch.float64)
        self._rows = torch.empty(0)
        # For all the samples and for each draw of them: the columns' sums, and the terms left out.
        self._sums: Any = 0.0
        self._missing: Any = 0.0

    def add(self, table: Tensor) -> None:
        """Take the rows of the next samples, with NaN where a number is not defined."""
        table = table.cpu()
        if self._steps > 1:
            table = torch.cat([self._waiting, table])
            table, self._waiting = table.tensor_split([len(table) // self._steps * self._steps])
            if not len(table):
                return
            table = table.unflatten(0, (-1, self._steps))
        rows, self._shape = table.reshape(table.shape[0], -1), table.shape[1:]
        span, missing = slice(self._seen, self._seen + rows.shape[0]), rows.isnan()
        left_out = int(missing.any(1).sum())
        self._seen, self._left_out = span.stop, self._left_out + left_out
        self._row_means[span] = rows.mean(1)
        if power := _POWERS.get(self._metric.reduce):
            counts = _multiplicities(self._count, self._resampling)[:, span]
            if left_out:
                rows = rows.where(~missing, 0)
                self._missing += counts @ missing.double()
            self._sums += counts @ (rows if power == 1 else rows**power)
        else:
            if not span.start:
                self._rows = rows.new_empty(self._count, rows.shape[1])
            self._rows[span] = rows

    @property
    def values(self) -> list[float] | None:
        """Each sample's value, if every sample has one and the figure follows from those."""
        metric = self._metric
        if metric.combine or metric.reduce in AGREEMENTS or self._left_out:
            return None
        is_plain = metric.reduce == "mean" or self._shape.numel() == 1
        return self._row_means.tolist() if is_plain else None

    def result(self) -> dict[str, Any]:
        """The fields of a `Score`. Raises `Failed` if there is no figure."""
        values, reduce = self.values, self._metric.reduce
        figure, *others = [reduced(values, reduce)] if values else self._figures()
        if math.isinf(figure) or self._row_means.isinf().any():
            raise Failed(Failure(kind="metric_not_finite"))
        if math.isnan(figure):
            is_flat = reduce in AGREEMENTS or self._metric.outlasts_blow_up
            raise Failed(Failure(kind="no_variation" if is_flat else "zero_target"))
        resampled = list(map(rounded, others)) if all(map(math.isfinite, others)) else []
        return {"value": figure, "left_out": self._left_out, "resampled": resampled}

    def _figures(self) -> list[float]:
        """The figure of all the samples, and then that of each draw."""
        if power := _POWERS.get(self._metric.reduce):
            columns = list((self._sums / (self._count - self._missing)) ** (1 / power))
        else:
            draws = torch.from_numpy(resamples(self._count)).long() if self._resampling else ()
            pool = _POOLS[self._metric.reduce]
            columns = [pool(self._rows), *(pool(self._rows[drawn]) for drawn in draws)]
        if combine := self._metric.combine:
            return [float(combine(one.reshape(self._shape))) for one in columns]
        return [float(one.nanmean()) for one in columns]


@lru_cache(maxsize=4)
def _multiplicities(count: int, resampling: bool) -> Tensor:
    """How often each sample is among all the samples, and then in each bootstrap draw."""
    draws = [np.arange(count), *(resamples(count) if resampling else ())]
    return torch.from_numpy(np.stack([np.bincount(one, minlength=count) for one in draws])).double()


def _largest(rows: Tensor) -> Tensor:
    missing = rows.isnan()
    return rows.where(~missing, -math.inf).amax(0).where(~missing.all(0), math.nan)


def _r_squared(pairs: Tensor) -> Tensor:
    predicted, true = pairs.T
    # Taken from the first value, the deviations of equal values are exactly zero.
    deviations = (true - true[0]) - (true - true[0]).mean()
    return 1 - ratio((predicted - true).square().sum(), deviations.square().sum())


def _spearman(pairs: Tensor) -> Tensor:
    def centred_ranks(values: Tensor) -> Tensor:
        _, places, ties = values.unique(return_inverse=True, return_counts=True)
        return (ties.cumsum(0) - ties.double() / 2)[places] - len(values) / 2

    predicted, true = map(centred_ranks, pairs.T)
    return ratio(predicted @ true, predicted.norm() * true.norm())


_POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "median": lambda rows: rows.nanquantile(0.5, dim=0),
    "max": _largest,
    "r2": _r_squared,
    "spearman": _spearman,
}
