"""What trained models are scored on and by, and which of a record's scores are missing or stale.

The command reads this module, so it imports no torch.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..core.errors import Failure
from ..core.io import Frozen, digest
from ..core.protocol import DataInfo
from ..core.record import Record
from ..core.scores import (
    IN_STEPS,
    MAIN_METRIC,
    TEST,
    Diagnostics,
    RolloutScores,
    Score,
    Scores,
    TestSet,
)
from ..data.dataset import Dataset
from ..data.noise import NoisyDataset
from .metrics import METRICS, Metric, with_stored

# The family of the sets on which a model's seeds are scored together.
ENSEMBLE = "ensemble"
# The facts about the data in which a test set may differ from the training samples.
_DESCRIBED = ("generator", "reading", "time_step", "lengths")
_PUBLISHED = ("published_metrics", "published_scaling", "channel_groups")
# The failures that need not be a model's or a metric's own, so that the next command tries again.
_PASSING = (
    *("died", "out_of_memory", "unfinished"),
    *("weights", "no_weights", "outdated", "not_rebuilt"),
)
_OF_THE_MODEL = ("error", "other_grid", "blow_up", "predictions_not_finite")


@dataclass(frozen=True)
class TestData:
    """A test set's samples, which are the "test" part of its dataset."""

    # Or pytest would collect it from a test that imports it.
    __test__ = False

    name: str
    dataset: Dataset
    # Where these are None, they are the run's own.
    resolution: int | None = None
    horizon: int | None = None
    # The fields of its `TestSet` that do not depend on the run.
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def family(self) -> str | None:
        return self.facts.get("family")

    @property
    def fingerprint(self) -> str:
        return self.facts.get("fingerprint", "")

    @property
    def clean(self) -> Dataset:
        """Its samples without any noise."""
        return self.dataset.clean if isinstance(self.dataset, NoisyDataset) else self.dataset

    def applies_to(self, record: Record) -> bool:
        if record.failure:
            return self.name == TEST
        if self.name == IN_STEPS:
            return record.model.recipe.lead_time
        return self.resolution != record.resolution

    @cached_property
    def _own_facts(self) -> dict[str, Any]:
        info = self.dataset.info
        return {name: getattr(info, name) for name in _DESCRIBED}

    def data_for(self, trained: DataInfo) -> DataInfo:
        """The training data's description with this set's equation. Its scales stay as they are."""
        return trained.replaced(**self._own_facts)


class Found(Frozen):
    """What scoring one run on one test set has given."""

    test_set: TestSet
    scores: Scores = {}
    # These replace the record's own, where they were asked for.
    diagnostics: Diagnostics | None = None
    rollout: RolloutScores | None = None


@dataclass(frozen=True)
class Wanted:
    """The metrics that a run still lacks on one test set. One pass of predictions gives all."""

    test: TestData
    metrics: tuple[Metric, ...]
    # The `TestSet` that is to be found, without any score yet.
    blank: TestSet
    # Whether the record's figures and scores by step are to be made anew too.
    diagnose: bool = False

    @property
    def draws(self) -> int:
        """The predictions that each model makes for a sample."""
        return 1 if self.test.family == ENSEMBLE else self.blank.ensemble

    def failed(self, failure: Failure) -> Found:
        return Found(test_set=self.blank.replaced(failure=failure))

    def added(self, record: Record, found: Found) -> Record:
        """The record with what was found. A failure takes nothing from the scores that it has."""
        if record.failure and not found.test_set.failure:
            found = self.failed(record.failure)
        name, new, scores = self.test.name, found.test_set, found.scores
        held = record.test_sets.get(name)
        if held and new.failure and not (held.failure and new.metrics):
            # A set that has only means is asked for all its metrics again, also those that it has.
            lacking = (one for one in self.metrics if math.isnan(record.score(one.name, name)))
            marks = {one.name: one.score(failure=new.failure) for one in lacking}
            return record.with_test_set(name, held.replaced(metrics=held.metrics | marks), {})
        if held and _can_add_to(held, new) and bool(held.failure) == bool(new.failure):
            new = held.replaced(metrics=held.metrics | new.metrics)
            scores = record.scores.get(name, {}) | scores
        if found.diagnostics:
            data = record.protocol.data.replaced(lengths=self.test.dataset.info.lengths)
            protocol = record.protocol.replaced(data=data)
            record = record.replaced(diagnostics=found.diagnostics, protocol=protocol)
        record = record.replaced(rollout=found.rollout or record.rollout)
        return record.with_test_set(name, new, scores)


@dataclass(frozen=True)
class Scoring:
    """How a problem's trained models are scored."""

    # The usual test set comes first.
    tests: tuple[TestData, ...] = ()
    # The chosen ones, with the leading one first.
    metrics: tuple[Metric, ...] = (METRICS[MAIN_METRIC],)
    # The one that tuning and validation go by.
    chosen_by: Metric = METRICS[MAIN_METRIC]
    # The predictions that are drawn for each sample, and whether seeds are scored together too.
    ensemble: int = 1
    of_seeds: bool = False
    # The problem's data as it is known today. An earlier release's records know less of it.
    data: DataInfo | None = None

    @property
    def all_metrics(self) -> tuple[Metric, ...]:
        """The chosen metrics, and those that every test set has."""
        return with_stored(self.metrics)

    @property
    def asked(self) -> list[TestData]:
        """The sets that --test adds."""
        return [test for test in self.tests if test.family]

    def with_seeds(self, seeds: Sequence[Record]) -> "Scoring":
        """The same, with the sets on which these runs of one model are scored together."""
        members = [(record.key, record.weights and record.weights.checksum) for record in seeds]

        def together(test: TestData) -> TestData:
            facts = {
                **test.facts,
                "family": ENSEMBLE,
                "varied": None,
                "fingerprint": digest([test.fingerprint, members]),
                "ensemble": len(seeds),
            }
            name = ENSEMBLE if test.name == TEST else f"{test.name}/{ENSEMBLE}"
            return replace(test, name=name, facts=facts)

        return replace(self, tests=(*self.tests, *map(together, (self.tests[0], *self.asked))))

    def for_trials(self, study: "Scoring") -> "Scoring":
        """The usual set alone, scored by the metric that a study's search goes by."""
        return Scoring(self.tests[:1], (study.chosen_by,), study.chosen_by, data=self.data)

    def without_stale(self, record: Record) -> Record:
        """A finished record without what an edit has outdated, or another attempt may mend."""
        test_sets, scores = {}, dict[str, Scores]()
        for name, held in record.test_sets.items():
            if self._holds(name, held):
                test_sets[name], values = self._without_stale_metrics(record, name)
                scores |= {name: values} if values else {}
        # An earlier release did not store in which metrics a collection's results are published.
        known = {name: getattr(self.data, name) for name in _PUBLISHED} if self.data else {}
        protocol = record.protocol.replaced(data=record.protocol.data.replaced(**known))
        return record.replaced(test_sets=test_sets, scores=scores, protocol=protocol)

    def wanted(self, record: Record) -> list[Wanted]:
        """What a record lacks, once it is `without_stale`."""
        tests = (test for test in self.tests if test.applies_to(record))
        return [found for test in tests if (found := self._wanted_on(test, record))]

    def _wanted_on(self, test: TestData, record: Record) -> Wanted | None:
        blank = TestSet(resolution=test.resolution or record.resolution, ensemble=self.ensemble)
        blank, held = blank.replaced(**test.facts), record.test_sets.get(test.name)
        is_redone = self._is_of_other_lengths(record) or bool(
            held and held.ensemble != blank.ensemble
        )
        # Release 0.2.0 took a rollout's VRMSE and correlation otherwise than they are published.
        is_dated = bool(record.rollout and not record.rollout.as_published)
        diagnose = test.name == TEST and (is_redone or is_dated)
        if not held:
            return Wanted(test, self.all_metrics, blank, diagnose)
        known = {*held.metrics, *record.scores.get(test.name, ())}
        is_whole = all(one.name in known for one in self.metrics) and not (is_redone or diagnose)
        # Some metrics end before a blow-up. Any other failure of the model leaves none.
        if is_whole or (held.failure and held.failure.kind != "blow_up"):
            return None
        known = known if _can_add_to(held, blank) else set()
        metrics = tuple(one for one in self.all_metrics if one.name not in known)
        return Wanted(test, metrics, blank, diagnose)

    def _holds(self, name: str, held: TestSet) -> bool:
        """Whether a record's test set is still the one of that name, with an outcome that stays."""
        test = next((one for one in self.tests if one.name == name), None)
        if not test:
            # Nothing checks a set of --test that is no longer asked for, so it might go stale.
            return held.family is None
        if held.failure and (held.failure.kind in _PASSING or self._is_of_other_draws(held)):
            return False
        return held.fingerprint == test.fingerprint

    def _is_of_other_draws(self, held: TestSet) -> bool:
        return held.family != ENSEMBLE and held.ensemble != self.ensemble

    def _is_of_other_lengths(self, record: Record) -> bool:
        """Whether a record took a rectangle for the unit square, as release 0.2.0 did."""
        return bool(self.data and record.protocol.data.lengths != self.data.lengths)

    def _without_stale_metrics(self, record: Record, test: str) -> tuple[TestSet, Scores]:
        held, values = record.test_sets[test], dict(record.scores.get(test, {}))
        data = self.data or record.protocol.data
        data = next((one.data_for(data) for one in self.tests if one.name == test), data)
        # A model that fails on samples on which it has scores may have failed by chance.
        passing = _PASSING if held.failure else (*_PASSING, *_OF_THE_MODEL)
        kept = {
            name: score
            for name, score in held.metrics.items()
            if not (score.failure and score.failure.kind in passing)
        }
        for metric in self.all_metrics:
            # Values without a `Score` are of an earlier release, whose version is empty.
            if not metric.is_scored(kept.get(metric.name, Score(label="")), data):
                kept.pop(metric.name, None)
                values.pop(metric.name, None)
        if self._is_of_other_draws(held):
            # The values stay until they are replaced, since without the weights nothing can.
            waiting = Failure(kind="unfinished")
            kept |= {one.name: one.score(failure=waiting) for one in self.all_metrics}
        return held.replaced(metrics=kept), values


def _can_add_to(held: TestSet, found: TestSet) -> bool:
    """Whether new scores can stand beside a set's earlier ones, and need not replace them."""
    return held.ensemble == found.ensemble and not held.has_means_only
