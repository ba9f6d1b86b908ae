"""One protocol's records, arranged by model, resolution and seed."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from ..config.view import AS_RECORDED, View
from ..core.io import digest
from ..core.protocol import Cut, Protocol, differences
from ..core.recipe import CALLABLE
from ..core.record import Change, ModelInfo, Record, Timing, Tuning
from ..core.scores import TEST, RolloutScores, TestSet, resolution_test
from ..scoring.metrics import METRICS, Metric
from ..scoring.statistics import Outcome, Runs
from ..scoring.test_sets import ENSEMBLE
from .folders import FolderRecords, checked, read_folder
from .naming import (
    CONTROLS,
    Anchor,
    Heading,
    base_label,
    chosen_model,
    headings_of,
    place_of,
    swept_option,
)
from .render.characters import printable
from .sameness import Difference, differences_among, varied
from .scoresheet import Measure, Versions, further_tests, measure_of, score_of
from .wording.phrases import capitalised, joined, options_text

# A rollout's correlation time is the time for which the correlation is above this.
CORRELATION_THRESHOLD = 0.8


class Clock(NamedTuple):
    """What a time was taken on. Times of equal clocks are comparable."""

    device: str
    engine: str
    version: int
    # The devices over which each batch was split.
    ranks: int


def clock_for(field: str, clock: Clock) -> Clock:
    """The clock of one field of `Timing`. Only training runs as a CUDA graph, or on ranks."""
    if field == "epoch_seconds":
        return clock
    return clock._replace(engine="eager" if clock.engine == "graph" else clock.engine, ranks=1)


@dataclass(frozen=True)
class Times:
    """One cell's times by seed, all taken on one clock."""

    seconds: list[float]
    timings: list[Timing]
    clock: Clock
    # Whether that is the report's own clock.
    comparable: bool

    @property
    def median(self) -> float:
        return median(self.seconds)

    @property
    def is_specialised(self) -> bool:
        """Whether they are of a specialised kernel, and not of the operator's plain form."""
        return any(timing.fast_form for timing in self.timings)


@dataclass(frozen=True)
class Cell:
    """One model at one resolution: a record for each seed, and none if it was not run."""

    records: tuple[Record, ...] = ()
    # Seeds that are out of date, where others are not. No mean is taken across two versions.
    left_out: tuple[Record, ...] = ()
    # The test sets and metrics on which a seed was scored by another version than most runs were.
    unlike: frozenset[tuple[str, str]] = frozenset()

    @classmethod
    def of(cls, records: list[Record], versions: Versions) -> "Cell":
        changes = min((record.outdated for record in records), key=bool)
        kept = tuple(record for record in records if record.outdated == changes)
        return cls(
            kept,
            tuple(record for record in records if record.outdated != changes),
            frozenset(pair for record in kept for pair in versions.unlike(record)),
        )

    @property
    def outdated(self) -> tuple[Change, ...]:
        return self.records[0].outdated if self.records else ()

    @property
    def is_control(self) -> bool:
        """Whether it is of a method that draws no random numbers, so that one seed is enough."""
        return self.records[0].model.source in CONTROLS

    @property
    def scored(self) -> list[Record]:
        """The records if every seed has scores, or none: a mean of the survivors would flatter."""
        return list(self.records) if all(record.scores for record in self.records) else []

    def holders(self, test: str) -> list[Record]:
        """The records that should have a test set. One stands for an ensemble of the seeds."""
        together = [
            record
            for record in self.scored
            if test in record.test_sets and record.test_sets[test].family == ENSEMBLE
        ]
        return together[:1] or list(self.records)

    def known(self, metric: str, test: str = TEST) -> "Cell":
        """The cell without the seeds whose figure only the reference lacks, if the rest have one.

        Leaving those out flatters nobody, since no outcome has decided which they are.
        """
        kept = tuple(run for run in self.records if not needs_training(run, metric, test))
        if kept and all(has_figure(record, metric, test) for record in kept):
            return replace(self, records=kept)
        return self

    def figures(self, metric: str, test: str = TEST) -> list[float]:
        """Each `known` seed's figure in a metric on a test set, or nothing unless all have one."""
        figures = [record.score(metric, test) for record in self.known(metric, test).holders(test)]
        return figures if all(map(math.isfinite, figures)) else []

    def errors(self, metric: str, test: str = TEST) -> list[float]:
        """`figures`, if they are of the same metric and test set as the other cells'."""
        return [] if (test, metric) in self.unlike else self.figures(metric, test)

    def ranked(self, metric: str, test: str = TEST) -> Runs | None:
        """The seeds' outcomes, if they may be ranked and compared. Those out of date may not."""
        if self.outdated or not self.errors(metric, test):
            return None
        known = self.known(metric, test)
        return known.runs_of([_outcome(record, metric, test) for record in known.holders(test)])

    def runs_of(self, outcomes: Sequence[Outcome]) -> Runs:
        """The seeds' outcomes, in their order, as statistics takes them."""
        seeds = (record.seed for record in self.records)
        starts = set(map(start_of, self.records))
        if len(starts) == 1 and all(starts) and not any(run.train_curve for run in self.records):
            # Copies of one untrained model tell no more than one of them does.
            outcomes = [replace(outcomes[0], figure=fmean(one.figure for one in outcomes))]
        return Runs(dict(zip(seeds, outcomes, strict=False)), is_deterministic=self.is_control)

    @property
    def rollouts(self) -> list[RolloutScores]:
        """Each seed's rollout, whole or until it blew up, or nothing unless every seed has one."""
        rollouts = [record.rollout for record in self.records if record.rollout]
        return rollouts if len(rollouts) == len(self.records) else []

    def times(self, field: str, preferred: Clock | None) -> Times | None:
        """A field of `Timing` over the seeds that share a clock, the preferred one if any do."""
        by_clock: dict[Clock, list[Timing]] = defaultdict(list)
        for timing in _timings(self.records):
            if getattr(timing, field) is not None:
                by_clock[clock_for(field, _clock_of(timing))].append(timing)
        preferred = preferred and clock_for(field, preferred)
        counts = {clock: len(timings) for clock, timings in by_clock.items()}
        clock = preferred if preferred in by_clock else _commonest(counts)
        if clock is None:
            return None
        timings = [timing for timing in by_clock[clock] if not timing.includes_warm_up]
        timings = timings or by_clock[clock]
        seconds = [getattr(timing, field) for timing in timings]
        return Times(seconds, timings, clock, clock == preferred)


def has_figure(record: Record, metric: str, test: str) -> bool:
    return math.isfinite(record.score(metric, test))


def needs_training(record: Record, metric: str, test: str) -> bool:
    """Whether a run has no figure only because --reference has trained nothing in its place."""
    if has_figure(record, metric, test):
        return False
    outcomes = (record, record.test_sets.get(test), score_of(record, metric, test))
    kinds = {outcome.failure.kind for outcome in outcomes if outcome and outcome.failure}
    return kinds <= {"no_weights"} if record.is_reference else kinds == {"no_reference"}


def _outcome(record: Record, metric: str, test: str) -> Outcome:
    figure, values = record.score(metric, test), record.scores.get(test, {}).get(metric, [])
    if score := score_of(record, metric, test):
        return Outcome(figure, values, score.reduce, score.resampled, record.protocol.test_size)
    return Outcome(figure, values)


@dataclass(frozen=True)
class ModelResults(Heading):
    """One model's heading, with its cells by resolution."""

    cells: dict[int, Cell]
    # What shows that its cells are not all of one network.
    differences: tuple[Difference, ...] = ()

    def at(self, resolution: int) -> Cell:
        return self.cells.get(resolution, Cell())

    @property
    def records(self) -> list[Record]:
        """The records that tables show."""
        return [record for cell in self.cells.values() for record in cell.records]

    @property
    def is_users(self) -> bool:
        """Whether its operator is the user's own code, and not one that is installed by name."""
        return ":" in self.info.source or self.info.source == CALLABLE

    @property
    def is_pretrained(self) -> bool:
        return any(record.pretraining for record in self.records)

    @property
    def runs(self) -> list[Record]:
        """All its records, with those that are left out of a mean."""
        cells = (cell.records + cell.left_out for cell in self.cells.values())
        return [record for cell in cells for record in sorted(cell, key=lambda run: run.seed)]


@dataclass(frozen=True)
class Sweep:
    """Models that differ in one option alone."""

    name: str
    option: str
    models: list[ModelResults]
    # What sets it apart from another sweep of this option in the folder.
    settings: dict[str, Any]

    @property
    def label(self) -> str:
        label = base_label(self.models[0].info)
        return f"{label} ({printable(options_text(self.settings))})" if self.settings else label

    @property
    def subject(self) -> str:
        """What is swept, in a text that no other sweep in the folder has."""
        return joined(f"{self.name}.{self.option}", options_text(self.settings))


@dataclass(frozen=True)
class Results:
    """All that a report shows of one protocol."""

    protocol: Protocol
    # The models that the view shows, and the others, which only results.csv holds.
    models: list[ModelResults]
    hidden: list[ModelResults]
    # A line about each damaged record.
    damaged: list[str]
    view: View
    anchor: Anchor
    # The clock of most of the report's times per epoch. Times from any other are marked.
    clock: Clock | None
    versions: Versions
    # Where its records are. Of several folders, the first.
    folder: Path

    @property
    def title(self) -> str:
        """The data's title, to open a sentence. A file's name keeps its case."""
        data = self.protocol.data
        return capitalised(data.title) if data.generated else data.title

    @cached_property
    def records(self) -> list[Record]:
        return [record for model in self.models for record in model.runs]

    @property
    def metrics(self) -> list[str]:
        """The metrics to show. The first leads."""
        asked = self.view.metrics or self.protocol.data.default_metrics
        return list(dict.fromkeys(asked))

    def built_in(self, metric: str) -> Metric | None:
        """The built-in metric of this name, unless a user's own has taken the name."""
        return None if self.versions.metrics.get(metric) else METRICS.get(metric)

    def measure(self, metric: str) -> Measure:
        if metric not in self._measures:
            self._measures[metric] = measure_of(metric, self.records, self.versions)
        return self._measures[metric]

    @cached_property
    def _measures(self) -> dict[str, Measure]:
        return {}

    @cached_property
    def tests(self) -> dict[str, TestSet]:
        """The further test sets, each as one of the records describes it."""
        return further_tests(self.records)

    @cached_property
    def against(self) -> ModelResults | None:
        """The model that the view compares the others with, if this problem has it."""
        models = {model.info.name: model for model in self.models + self.hidden}
        infos = [model.info for model in models.values()]
        name = self.view.against and chosen_model(self.view.against, infos, strict=False)
        return models[name] if name else None

    def up_to_date(self) -> "Results":
        """A copy without the cells that are out of date, which a figure has no way to mark."""
        models = []
        for model in self.models:
            cells = {
                s: replace(cell, left_out=())
                for s, cell in model.cells.items()
                if not cell.outdated
            }
            if cells:
                models.append(replace(model, cells=cells))
        return replace(self, models=models)

    def only_at(self, resolution: int) -> "Results":
        """A copy with one resolution's cells alone."""
        models = (model for model in self.models if resolution in model.cells)
        return replace(
            self, models=[replace(one, cells={resolution: one.at(resolution)}) for one in models]
        )

    @cached_property
    def rollouts_as_published(self) -> bool:
        """Whether VRMSE and the correlation are shown as published. Older records' are not."""
        rollouts = [record.rollout for record in self.records if record.rollout]
        return not rollouts or any(rollout.as_published for rollout in rollouts)

    @cached_property
    def tunings(self) -> list[Tuning]:
        """The search behind each of its tuned records."""
        records = (record for model in self.models for record in model.records)
        return [record.model.tuning for record in records if record.model.tuning]

    @cached_property
    def budgets(self) -> list[int]:
        """The numbers of trials that searches were given. One that tried everything needs none."""
        return sorted({tuning.trials for tuning in self.tunings if not tuning.exhausted})

    @cached_property
    def resolutions(self) -> list[int]:
        return sorted({record.resolution for record in self.records})

    @cached_property
    def trained_at(self) -> list[int]:
        """The resolutions at which some run finished, or all of them if none did."""
        return sorted({run.resolution for run in self.records if run.finished}) or self.resolutions

    @cached_property
    def seeds(self) -> list[int]:
        """The seeds that most cells have, or in a tie the most seeds. Other cells are marked."""
        cells = [cell for model in self.models for cell in model.cells.values()]
        scored = [cell for cell in cells if cell.scored and not cell.is_control]
        # Seeds that are out of date count, so that a cell which waits for them is marked.
        counts = Counter(
            tuple(sorted(record.seed for record in cell.records + cell.left_out))
            for cell in scored or cells
        )
        return list(min(counts, key=lambda own: (-counts[own], -len(own), own), default=()))

    @cached_property
    def is_timed(self) -> bool:
        """Whether some run has a time, or a reason for lacking one. Under --no-timing none has."""
        return any(record.timing or record.untimed for record in self.records)

    @cached_property
    def usually_specialised(self) -> bool:
        """Whether most times are of specialised kernels. The other kind of time is marked."""
        cells = (cell for model in self.models for cell in model.cells.values())
        found = (cell.times("epoch_seconds", self.clock) for cell in cells)
        kinds = [times.is_specialised for times in found if times]
        return 2 * sum(kinds) > len(kinds)

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """The sweeps among the models. Points that differ in another setting are not one sweep."""
        groups: dict[tuple[str, str], dict[str, list[ModelResults]]] = defaultdict(dict)
        for model in self.models:
            if model.info.swept_from and (swept := swept_option(model.info)):
                curves = groups[model.info.swept_from, swept[0]]
                curves.setdefault(digest(_fixed_settings(model.info)), []).append(model)
        sweeps = []
        for (name, option), curves in groups.items():
            fixed = [_fixed_settings(models[0].info) for models in curves.values()]
            differing = {key for settings in fixed for key in differences(fixed[0], settings)}
            for models, settings in zip(curves.values(), fixed, strict=True):
                own = {key: settings.get(key) for key in differing}
                sweeps.append(Sweep(name, option, models, own))
        return sweeps


def _fixed_settings(model: ModelInfo) -> dict[str, Any]:
    settings = {"source": model.source, **model.recipe.model_dump(), **model.options}
    return {name: value for name, value in settings.items() if name not in varied(model)}


def own_recipe(record: Record) -> dict[str, Any]:
    """The fields in which a model's recipe is not the shared one."""
    shared, recipe = record.protocol.recipe, record.model.recipe
    own = {name: value for name, value in recipe if value != getattr(shared, name)}
    # Beside a number of steps, the epochs mean nothing.
    return {name: value for name, value in own.items() if name != "epochs" or not recipe.steps}


def start_of(record: Record) -> str | None:
    """What tells a run's initial weights from another's, if anything does."""
    loaded = record.pretraining
    if loaded and not (loaded.fresh or record.train_curve):
        return loaded.checksum
    return record.start


def other_resolutions(records: Iterable[Record]) -> set[int]:
    """The resolutions at which these runs were tested without being trained there."""
    return {
        test_set.resolution
        for record in records
        for name, test_set in record.test_sets.items()
        if name == resolution_test(test_set.resolution)
    }


def blow_up_step(record: Record) -> int | None:
    return record.rollout.blow_up if record.rollout else None


def status_of(record: Record) -> str:
    """A run's status for readers. A rollout that blew up is stored as "diverged"."""
    return "blew up" if blow_up_step(record) else record.status


def correlation_steps(rollout: RolloutScores) -> tuple[int, bool] | None:
    """The correlation time in steps, and whether it fell. If not, they are a lower bound."""
    steps = rollout.correlation_time(CORRELATION_THRESHOLD)
    known = [value for value in rollout.correlation if value is not None]
    if any(value <= CORRELATION_THRESHOLD for value in known):
        return steps, True
    # A rollout that blew up while it was still correlated is not credited with a bound.
    return (steps, False) if known and not rollout.blow_up else None


def load_results(directory: Path, view: View = AS_RECORDED) -> Results:
    return arrange([read_folder(directory)], view, [place_of(directory)])[1][0]


def arrange(
    folders: Sequence[FolderRecords], view: View, places: Sequence[tuple[str, ...]]
) -> tuple[list[Heading], list[Results]]:
    """The headings that several protocols share, and each one's results, all on one clock."""
    folders = checked(folders)
    ordered = [
        sorted(folder.records.values(), key=lambda run: (run.resolution, run.seed, run.model.name))
        for folder in folders
    ]
    records = [record for held in ordered for record in held]
    headings = headings_of(_infos(records).values(), view)
    shown = {heading.info.name for heading in headings if heading.shown}
    timings = _timings(record for record in records if record.model.name in shown)
    trained = [timing for timing in timings if timing.epoch_seconds is not None]
    clock = _commonest(Counter(map(_clock_of, trained or timings)))
    results = []
    for folder, held, place in zip(folders, ordered, places, strict=True):
        versions = Versions.of(held, (run for own in ordered if own is not held for run in own))
        models = _models(held, headings, folder, versions)
        results.append(
            Results(
                _protocol(held),
                [model for model in models if model.shown],
                [model for model in models if not model.shown],
                folder.damaged,
                view,
                _anchor(held, place),
                clock,
                versions,
                folder.paths[0],
            )
        )
    return headings, results


def _infos(records: list[Record]) -> dict[str, ModelInfo]:
    """Each model as its first record has it, preferring those that are up to date and finished."""
    infos: dict[str, ModelInfo] = {}
    for record in sorted(records, key=lambda record: (bool(record.outdated), not record.finished)):
        infos.setdefault(record.model.name, record.model)
    return infos


def _models(
    records: list[Record], headings: list[Heading], merged: FolderRecords, versions: Versions
) -> list[ModelResults]:
    by_folder: dict[str, dict[Path, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for path, record in merged.records.items():
        by_folder[record.model.name][path.parent].append(record)
    runs: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        runs[record.model.name][record.resolution].append(record)
    infos = _infos(records)
    models = []
    for heading in headings:
        if own := infos.get(heading.info.name):
            # The shared heading may hold another problem's options and tuning.
            info = own.replaced(label=heading.info.label)
            cells = {s: Cell.of(seeds, versions) for s, seeds in runs[own.name].items()}
            found = differences_among(by_folder[own.name].values())
            shown = vars(replace(heading, info=info))
            models.append(ModelResults(**shown, cells=cells, differences=found))
    return models


def _protocol(records: list[Record]) -> Protocol:
    """The records' protocol, with the cuts and notes of them all, in which they may differ."""
    protocols = [record.protocol for record in records]
    notes = tuple(dict.fromkeys(note for protocol in protocols for note in protocol.data.notes))
    cuts: list[Cut] = []
    for protocol in protocols:
        cuts += [cut for cut in protocol.cuts if cut not in cuts]
    # Records of earlier releases do not name them.
    published = max((protocol.data.published_metrics for protocol in protocols), key=len)
    data = protocols[0].data.replaced(notes=notes, published_metrics=published)
    return protocols[0].replaced(cuts=tuple(cuts), data=data)


def _anchor(records: list[Record], place: tuple[str, ...]) -> Anchor:
    protocol, infos = records[0].protocol, _infos(records).values()
    swept = {(info.swept_from, name) for info in infos if info.swept_from for name in info.swept}
    is_default = place in {(record.default_folder,) for record in records}
    return Anchor(protocol.suite, (protocol.identity(), sorted(swept)), () if is_default else place)


def _timings(records: Iterable[Record]) -> list[Timing]:
    return [record.timing for record in records if record.timing and record.status == "ok"]


def _clock_of(timing: Timing) -> Clock:
    return Clock(timing.device, timing.engine, timing.speed_version, timing.ranks)


def _commonest(counts: dict[Clock, int]) -> Clock | None:
    # A graph wins a tie, so that the model that could not be captured gets the mark.
    return min(counts, key=lambda one: (-counts[one], one.engine != "graph", one), default=None)
