"""What a problem's records were scored on: their metrics, their test sets, and their versions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..core.metric import badness
from ..core.record import Record
from ..core.scores import TEST, Score, TestSet, resolution_test
from ..scoring.metrics import METRICS
from ..scoring.test_sets import ENSEMBLE
from .naming import is_number


@dataclass(frozen=True)
class Measure:
    """A metric as tables and figures show it."""

    name: str
    label: str
    reduce: str = "mean"
    higher_is_better: bool = False
    # If given, the best figure is the one that is nearest to this.
    ideal: float | None = None

    @property
    def is_error(self) -> bool:
        """Whether lower is better."""
        return not self.higher_is_better and self.ideal is None

    @property
    def heading(self) -> str:
        """The label, with what is best unless that is the lowest."""
        if self.ideal is not None:
            return f"{self.label} (→ {self.ideal:g})"
        return f"{self.label} ↑" if self.higher_is_better else self.label

    def badness(self, value: float) -> float:
        """A number by which figures sort from the best to the worst."""
        return badness(value, self.higher_is_better, self.ideal)


def score_of(record: Record, metric: str, test: str = TEST) -> Score | None:
    """A metric's stored score. Records of earlier releases have only the samples' values."""
    return record.test_sets[test].metrics.get(metric) if test in record.test_sets else None


def scored_pairs(record: Record) -> Iterator[tuple[str, str]]:
    """Each test set and metric that a run was scored on, even if it gave no figure."""
    for test, test_set in record.test_sets.items():
        for metric in dict.fromkeys([*record.scores.get(test, ()), *test_set.metrics]):
            yield test, metric


def version_of(record: Record, metric: str, test: str) -> tuple[str, str]:
    """The versions of the metric and of the test set that gave one of a run's figures."""
    score = score_of(record, metric, test)
    samples = record.test_sets[test]
    if samples.family == ENSEMBLE:
        # An ensemble's own fingerprint also tells its members.
        samples = record.test_sets.get(alone_of(test), samples)
    draws = f" by {samples.ensemble} draws" if samples.ensemble > 1 else ""
    return score.version if score else "", samples.fingerprint + draws


def alone_of(ensemble: str) -> str:
    """The test set whose samples an ensemble of the seeds was scored on, from the latter's name."""
    return ensemble.removesuffix(ENSEMBLE).removesuffix("/") or TEST


@dataclass(frozen=True)
class Versions:
    """The version of each metric and test set that most figures have. Others are not compared."""

    metrics: dict[str, str]
    # By name and by the resolution of training.
    tests: dict[tuple[str, int], str]

    @classmethod
    def of(cls, records: Iterable[Record], others: Iterable[Record] = ()) -> "Versions":
        """The versions in one problem's records. Those of `others` count for the metrics too."""
        metrics: dict[str, Counter[str]] = defaultdict(Counter)
        tests: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        for record in records:
            for test, metric in _figured_pairs(record):
                version, fingerprint = version_of(record, metric, test)
                # A run that is out of date is never scored again, so it must not outvote the rest.
                metrics[metric][version] += not record.outdated
                tests[test, record.resolution][fingerprint] += not record.outdated
        for record in others:
            for test, metric in _figured_pairs(record):
                if metric in metrics:
                    metrics[metric][version_of(record, metric, test)[0]] += not record.outdated
        return cls(_commonest(metrics), _commonest(tests))

    def is_unlike(self, record: Record, metric: str, test: str) -> bool:
        """Whether a run has a figure there, and it is of another version."""
        if not _has_figure(record, metric, test):
            return False
        usual = self.metrics[metric], self.tests[test, record.resolution]
        return version_of(record, metric, test) != usual

    def unlike(self, record: Record) -> set[tuple[str, str]]:
        """The test sets and metrics on which a run's figure is of another version."""
        pairs = scored_pairs(record)
        return {(test, metric) for test, metric in pairs if self.is_unlike(record, metric, test)}


def _has_figure(record: Record, metric: str, test: str) -> bool:
    if score := score_of(record, metric, test):
        return score.value is not None
    return metric in record.scores.get(test, ())


def _figured_pairs(record: Record) -> Iterator[tuple[str, str]]:
    return ((t, metric) for t, metric in scored_pairs(record) if _has_figure(record, metric, t))


def _commonest(counts: dict[Any, Counter[str]]) -> dict[Any, str]:
    # In a tie, the empty version of an earlier release loses.
    return {key: max(own, key=lambda one: (own[one], one)) for key, own in counts.items()}


def measure_of(name: str, records: Iterable[Record], versions: Versions) -> Measure:
    """A metric as the records describe it, preferring those of its usual version."""
    scores = [
        score
        for record in records
        for test in record.test_sets
        if (score := score_of(record, name, test))
    ]
    scores.sort(key=lambda score: score.version != versions.metrics.get(name))
    if not (known := scores[0] if scores else METRICS.get(name)):
        return Measure(name, name)
    return Measure(name, known.label, known.reduce, known.higher_is_better, known.ideal)


def further_tests(records: Iterable[Record]) -> dict[str, TestSet]:
    """The test sets beyond the usual one and its other resolutions, in a table's order."""
    found: dict[str, TestSet] = {}
    for record in sorted(records, key=lambda record: bool(record.outdated)):
        for name, test_set in record.test_sets.items():
            if name not in (TEST, resolution_test(test_set.resolution)):
                found.setdefault(name, test_set)
    families = [None, *(test_set.family for test_set in found.values())]

    def place(name: str) -> tuple[int, float]:
        value: Any = found[name].settings.get(found[name].varied or "")
        return families.index(found[name].family), value if is_number(value) else 0

    return {name: found[name] for name in sorted(found, key=place)}
