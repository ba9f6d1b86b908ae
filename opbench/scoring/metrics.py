"""The registry of metrics. To add one, write its formula in `formulae` and list it in `METRICS`.

The command and the report read this module, so it does not import torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..config.names import metric_name
from ..core.contract import Task
from ..core.errors import Failure, InputError
from ..core.io import digest
from ..core.metric import badness
from ..core.protocol import DataInfo
from ..core.recipe import CALLABLE
from ..core.record import Reads, SourceFile
from ..core.scores import MAIN_METRIC, Score
from . import formulae

if TYPE_CHECKING:
    from torch import Tensor

    from ..config.study import ProblemSpec
    from ..plugins.registry import Plugin
    from .fields import Fields

# The metrics that every run is scored in, whichever were asked for.
STORED = ("rel_l2", "rel_h1", "max_error")
# Failures that may not come again, so that a later command tries once more.
_PASSING = ("metric_error", "edited", "out_of_memory")


@dataclass(frozen=True)
class UsersCode:
    """What the plan's check found out about a user's metric."""

    # The folder from which the paths of its files lead.
    home: Path
    sources: dict[str, SourceFile]
    reads: Reads
    # Whether it takes only float32, as one with a convolution's weights does.
    single: bool = False


@dataclass(frozen=True, eq=False)
class Metric:
    """A way to score predictions. It can be sent to a worker."""

    # Its key in records, and a built-in's name on the command line.
    name: str
    # Its heading in tables and figures.
    label: str
    # A built-in's formula; how each column of its table is reduced over the samples; and how the
    # columns then give the figure, if not by their mean.
    formula: Callable[[Fields], Tensor] | None = None
    reduce: str = "mean"
    combine: Callable[[Tensor], Tensor] | None = None
    higher_is_better: bool = False
    # If given, the best figure is the one that is nearest to this.
    ideal: float | None = None
    # Whether a run's figure is a whole number, which tables then print without decimals.
    is_count: bool = False
    # A stored score of another version is scored again. Set it when a built-in's formula changes.
    version: str = ""
    # The facts about the data, beside its values, that the formula uses.
    facts: tuple[str, ...] = ()
    by_channel: bool = True
    # Whether it divides each channel by its scale, as the loss does under --weigh-channels.
    weighs_channels: bool = False

    # The predicted frames that it looks at, and whether each is predicted from true ones.
    frames: slice = field(default_factory=lambda: slice(None))
    one_step: bool = False
    # Whether it has a figure for a rollout that blows up within those frames.
    outlasts_blow_up: bool = False
    needs: Literal["grid", "uniform grid", "rollout", "ensemble"] | None = None
    least_horizon: int = 0
    lowest_frequency: int | None = None

    # Of a user's metric. One that an earlier command was given from Python has neither.
    plugin: Plugin | None = None
    code: UsersCode | None = None

    @property
    def is_checked(self) -> bool:
        """Whether its label, direction and version are known."""
        return self.plugin is None or self.code is not None

    def badness(self, value: float | None) -> float:
        """A number by which its figures sort from the best to the worst."""
        return badness(value, self.higher_is_better, self.ideal)

    def version_on(self, data: DataInfo | None) -> str:
        """The version that its scores on this data have."""
        facts = [getattr(data, name, ()) for name in self.facts]
        return digest([self.version, facts]) if any(facts) else self.version

    def is_scored(self, score: Score | None, data: DataInfo | None = None) -> bool:
        """Whether scoring it again would give this stored score."""
        if score is None or not (self.formula or self.plugin):
            return score is not None
        if score.failure and score.failure.kind in _PASSING:
            return False
        if self.code and score.files:
            from ..plugins.reads import read_changes

            if read_changes(Reads(files=score.files), self.code.home, {}):
                return False
        return score.version == self.version_on(data)

    def score(self, data: DataInfo | None = None, **found: Any) -> Score:
        """A `Score` in this metric, with these fields."""
        return Score(
            label=self.label,
            reduce=self.reduce,
            higher_is_better=self.higher_is_better,
            ideal=self.ideal,
            version=self.version_on(data),
            **found,
        )

    def obstacle(self, task: Task, horizon: int = 0, members: int = 1) -> Failure | None:
        """Why it has no figure on such a problem, or None if it has one."""
        if not (self.formula or self.plugin):
            return Failure(kind="metric_missing")
        if (self.needs == "grid" and not task.has_grid) or (
            self.needs == "uniform grid" and task.points
        ):
            return Failure(kind="needs_grid")
        if self.needs == "rollout" and not task.history:
            return Failure(kind="needs_rollout")
        if self.needs == "ensemble" and members < 2:
            return Failure(kind="needs_ensemble")
        if horizon < self.least_horizon:
            return Failure(kind="needs_steps", step=self.least_horizon)
        if self.lowest_frequency is not None:
            shells = min(task.grid) // 2 + (len(task.grid) == 1)
            if shells <= self.lowest_frequency:
                return Failure(kind="needs_finer_grid")
        return None


def _relative(name: str, label: str, order: float, reduce: str = "mean") -> Metric:
    formula = partial(formulae.relative_norm, order=order)
    return Metric(name, label, formula, reduce, weighs_channels=True)


def _pdebench_band(band: str, lowest: int, end: int | None) -> Metric:
    return Metric(
        f"pdebench_frmse_{band}",
        f"fRMSE {band} (PDEBench)",
        partial(formulae.pdebench_frmse, shells=slice(lowest, end)),
        "rms",
        needs="uniform grid",
        lowest_frequency=lowest,
    )


def _well_window(first: int, last: int) -> Metric:
    return Metric(
        f"well_vrmse_{first}_{last}",
        f"VRMSE {first}:{last}",
        formulae.well_vrmse,
        frames=slice(first - 1, last),
        needs="rollout",
        least_horizon=last,
    )


def _correlation_time(name: str, threshold: float) -> Metric:
    return Metric(
        name,
        f"Correlation time in steps (r > {threshold})",
        formulae.stable_correlations,
        combine=partial(formulae.steps_above, threshold=threshold),
        higher_is_better=True,
        is_count=True,
        outlasts_blow_up=True,
        needs="rollout",
    )


METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        _relative("rel_l2", "Relative L² error", 2),
        Metric(
            "rel_h1",
            "Relative H¹ error",
            formulae.relative_h1,
            facts=("lengths",),
            weighs_channels=True,
            needs="uniform grid",
        ),
        _relative("max_error", "Relative maximum error", math.inf),
        _relative("rel_l1", "Relative L¹ error", 1),
        _relative("median_rel_l1", "Median relative L¹ error", 1, "median"),
        Metric("mse", "Mean square error", formulae.mean_square),
        Metric("rmse", "Root mean square error", formulae.root_mean_square, "rms"),
        Metric("mae", "Mean absolute error", formulae.mean_absolute),
        Metric("pdebench_rmse", "RMSE (PDEBench)", formulae.pdebench_rmse),
        Metric("pdebench_nrmse", "nRMSE (PDEBench)", formulae.relative_by_field),
        Metric("pdebench_max", "Max error (PDEBench)", formulae.pdebench_max, "max"),
        Metric("pdebench_crmse", "cRMSE (PDEBench)", formulae.pdebench_crmse, "rms"),
        Metric("pdebench_brmse", "bRMSE (PDEBench)", formulae.pdebench_brmse, needs="grid"),
        _pdebench_band("low", 0, 4),
        _pdebench_band("mid", 4, 12),
        _pdebench_band("high", 12, None),
        Metric("well_vrmse", "VRMSE", formulae.well_vrmse),
        Metric("well_vrmse_one_step", "One-step VRMSE", formulae.well_vrmse, one_step=True),
        _well_window(6, 12),
        _well_window(13, 30),
        Metric("well_nrmse", "NRMSE (The Well)", formulae.well_nrmse),
        Metric(
            "cno_l1",
            "Median L¹ error, % (CNO)",
            formulae.cno_l1,
            "median",
            facts=("published_scaling",),
            frames=slice(-1, None),
        ),
        Metric(
            "poseidon_l1",
            "Median L¹ error, % (Poseidon)",
            formulae.poseidon_l1,
            "median",
            facts=("published_scaling", "channel_groups"),
            frames=slice(-1, None),
        ),
        Metric(
            "apebench_nrmse",
            "nRMSE (APEBench)",
            formulae.relative_by_field,
            combine=formulae.geometric_mean_of_sums,
            frames=slice(100),
        ),
        Metric("arena_mse", "One-step MSE (PDEArena)", formulae.arena_mse, frames=slice(1)),
        Metric("dpot_l2re", "L2RE (DPOT)", formulae.dpot_l2re),
        _correlation_time("correlation_time", 0.8),
        _correlation_time("correlation_time_90", 0.9),
        _correlation_time("correlation_time_95", 0.95),
        Metric("crps", "CRPS", formulae.crps, needs="ensemble"),
        Metric(
            "coverage",
            "Coverage of 90%",
            formulae.coverage,
            higher_is_better=True,
            ideal=formulae.COVERED,
            needs="ensemble",
        ),
    )
}


def _built_in(name: str) -> Metric:
    """The built-in metric of this name. Raises `InputError` if there is none."""
    if name not in METRICS:
        nearest = "".join(f" (did you mean {one}?)" for one in get_close_matches(name, METRICS, 1))
        raise InputError(
            f"unknown metric {name!r}; choose from {', '.join(METRICS)}, "
            f"or give file.py:name{nearest}"
        )
    return METRICS[name]


def find_metrics(texts: Iterable[str], problem: ProblemSpec | None = None) -> tuple[Metric, ...]:
    """The metrics that --metric names.

    No code of the user's runs, so their metrics are still to be checked.
    """
    found: dict[str, Metric] = {}
    given: dict[str, str] = {}
    for text in dict.fromkeys(texts):
        is_users = ":" in text or text.startswith(CALLABLE)
        metric = _users_metric(text, problem) if is_users else _built_in(text)
        if metric.name in found:
            raise InputError(
                f"the metrics {given[metric.name]} and {text} would both be called "
                f"{metric.name!r}; rename one function"
            )
        found[metric.name], given[metric.name] = metric, text
    return tuple(found.values())


def _users_metric(text: str, problem: ProblemSpec | None) -> Metric:
    from ..plugins.registry import find_plugin, study_plugin

    name = metric_name(text)
    if name in STORED:
        raise InputError(
            f"the metric {text} has the name of one that every run stores; rename the function"
        )
    if text.startswith(CALLABLE) and not (problem and text in problem.objects):
        return Metric(name, name)
    plugin = study_plugin(text, problem, "metric") if problem else find_plugin(text, kind="metric")
    return Metric(name, name, by_channel=False, plugin=plugin)


def with_stored(metrics: Sequence[Metric]) -> tuple[Metric, ...]:
    """These metrics, and then those that every run stores."""
    names = {metric.name for metric in metrics}
    return *metrics, *(METRICS[name] for name in STORED if name not in names)


def leading(metrics: Sequence[Metric], task: Task, horizon: int = 0, draws: int = 1) -> Metric:
    """The metric to choose by: the first, or the relative L2 error where that has no figure."""
    if metrics and not metrics[0].obstacle(task, horizon, draws):
        return metrics[0]
    return METRICS[MAIN_METRIC]
