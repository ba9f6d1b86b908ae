"""The plan of one problem: its runs, which of them are done, and how its folder follows them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..config.study import Experiment, ModelSpec, Study
from ..core.errors import Failure, InputError
from ..core.record import Change, Record
from ..data.dataset import PARTS
from ..jobs.calls import Inspection, Train
from ..store import layout, migrations, work
from ..store.folder import Folder, refuse_foreign
from ..store.records import write_record
from ..store.reference import Reference
from ..store.reuse import can_reuse, changes_since, fingerprint_changes, key_of
from ..store.run import Run
from . import slurm
from .attempts import Attempts, is_lost
from .inspection import Inspector
from .local import Machine
from .problem import Problem
from .progress import data_progress
from .search import stopping_epoch
from .starts import Starts
from .verdicts import Verdicts, identity_of

WORKER_BYTES = 400e6
# A weight in float32 has a gradient and two moments beside it.
BYTES_PER_PARAMETER = 16


@dataclass(frozen=True)
class Planned:
    """One run of a plan, with what inspecting its model has shown."""

    job: Train
    inspection: Inspection
    # Rough guesses at its seconds on one core, and at its bytes without the data.
    cost: float
    memory: float

    @property
    def run(self) -> Run:
        return self.job.run


class Plan:
    """An experiment's runs. Making one builds every model, and changes no folder.

    With `limits`, the models are trials of --tune, each with its limits under its name. `awaited`
    are the folders that its models start from, and whose own runs have yet to be trained.
    """

    def __init__(
        self,
        study: Study,
        experiment: Experiment,
        problem: Problem,
        machine: Machine,
        limits: Mapping[str, Mapping[int, float]] | None = None,
        awaited: Collection[Path] = (),
    ) -> None:
        self.study, self.experiment, self.problem = study, experiment, problem
        self._machine, self._limits = machine, limits
        self._inspector = Inspector(experiment, problem, machine, is_search=self.is_search)
        # Cheapest first.
        self.runs: list[Planned] = []
        # The runs that have yet to end, by their keys. Models with equal settings share one.
        self.pending: dict[str, list[Planned]] = {}
        # The models whose settings are not known until their trials have ended.
        self.untuned: set[str] = set()
        # Those trials. Each that has not been proposed yet is stood for by one that has.
        self.trials_left: list[Planned] = []
        # Each model of the folder as its code defines it now, by name and resolution.
        self._now: dict[tuple[str, int], Run] = {}
        self._verdicts = Verdicts(self._inspector, problem, machine)
        self._borrows = bool(experiment.problem.options.reference) and not self.is_search
        if self._borrows and not self.reference:
            raise InputError(
                f"there are no reference results for {problem.protocol.data.title} under this "
                "protocol; leave out --reference, or the options that change the data or the "
                "shared recipe. An option such as --set MODEL.epochs=10 changes one model alone"
            )
        refuse_foreign(problem.folder)
        self.folder = self._opened()
        held = list(self.folder.current.values())
        self.starts = Starts(experiment, problem, machine, held, awaited, is_search=self.is_search)

        # The first inspection of each of the experiment's models.
        self.inspections: list[Inspection] = []
        self._inspected: dict[int, list[Inspection]] = {}
        for spec in experiment.models:
            inspections = self._inspections_of(spec)
            if spec.like and (parsed := inspections[0].spec):
                # study.toml is to keep only the settings that are its own.
                own = {name: parsed.settings[name] for name in spec.settings}
                inspections[0] = replace(inspections[0], spec=replace(parsed, settings=own))
            self.inspections.append(inspections[0])
            self.runs += list(self._runs_of(spec, inspections))
        self.runs.sort(key=lambda planned: (planned.cost, planned.run.seed))
        if not self.is_search:
            self._inspect_the_rest()
        # Once a cluster has the jobs, the same command is there to collect them.
        submitted = study.cluster.slurm and any(slurm.job_of(planned.job) for planned in self.runs)
        self.retraining = study.running.retrain and not submitted
        self.runs = [self._with_checked_start(planned) for planned in self.runs]

    @property
    def is_search(self) -> bool:
        return self._limits is not None

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.problem.protocol)

    def left(self) -> list[Planned]:
        """The runs that have to be trained."""
        return [planned for planned in self.runs if not self.outcome(planned)]

    def outcome(self, planned: Planned) -> Record | None:
        """A run's record, if it needs no training: it is done, or its model does not build."""
        run, failure = planned.run, planned.inspection.failure
        # If its code did not import, its options are unknown, and no record can be told to be its.
        is_known = planned.inspection.spec and run.model.name not in self.untuned
        if is_known and not self.retraining:
            record = self.folder.reusable(run)
            if record := self._trial_outcome(planned.job, record) if self.is_search else record:
                return record
        if self._is_baseline(run) and not failure:
            return self._borrowed(planned)
        return planned.job.record(failure) if failure else None

    def _is_baseline(self, run: Run) -> bool:
        """Whether --reference stands in for all training of a model. A search is always run."""
        is_tuned = run.model.tuning or run.model.name in self.untuned
        return self._borrows and not is_tuned and self.reference.has_model(run)

    def _borrowed(self, planned: Planned) -> Record:
        """A baseline's reference result: the folder's copy, if it has one, which may be timed."""
        if not (lent := self.reference.lent(planned.run)):
            return planned.job.record(Failure(kind="no_reference"))
        held = self.folder.current.get(self.folder.cell(planned.run))
        if held and held.is_reference and held.key == lent.key:
            return held
        return lent.replaced(
            command=self.experiment.command, default_folder=self.problem.default_folder
        )

    def _trial_outcome(self, job: Train, finished: Record | None) -> Record | None:
        """The record with which a trial has ended, given any `finished` one of its settings."""
        if finished:
            # It may have been stopped for trailing trials that have since been repeated.
            is_pruned = finished.failure and finished.failure.kind == "pruned"
            holds = not is_pruned or stopping_epoch(finished.test_curve, job.limits or {})
            return finished if holds else None
        # A failed trial is spent like any other, or a search on a cluster might never end.
        record = self.folder.current.get(self.folder.cell(job.run))
        if (
            record
            and record.status == "failed"
            and not is_lost(record)
            and can_reuse(record, job.run)
        ):
            return record
        failure = Attempts(job).final()
        return job.record(failure) if failure else None

    def has_changed(self, run: Run, record: Record) -> bool:
        """Whether a run's code no longer builds what it built for this record."""
        old = record.fingerprint
        if not (old and old.probe and old.probe.repeatable):
            return False
        now = self._inspector.of_run(run).run
        return bool(
            now.fingerprint and now.home and fingerprint_changes(old, now.fingerprint, now.home)
        )

    def checkpoint(self, planned: Planned) -> Path | None:
        """The checkpoint that a run will go on from, if it has one."""
        if self.retraining:
            return None
        if (path := planned.job.work("checkpoint")).exists():
            return path
        if self._verdicts.has_disproof:
            return None
        shapes = planned.inspection.shapes
        return migrations.unclaimed_checkpoint(self.folder.path, planned.run, shapes)

    def reviewed(self, record: Record) -> Record:
        """A record with its model's present label, marked if that model has changed since."""
        record, name = self._verdicts.amended(record), record.model.name
        data = record.protocol.data.replaced(title=self.problem.protocol.data.title)
        record = record.replaced(protocol=record.protocol.replaced(data=data))
        withdrawn = (Change(kind="withdrawn"),) if record.withdrawn else ()
        if name in self.untuned or not (run := self._now.get((name, record.resolution))):
            return record.replaced(outdated=record.outdated or withdrawn)
        outdated = changes_since(record, self._seeded(run, record)) or withdrawn
        source = record.model.source if outdated else run.model.source
        return record.replaced(
            model=record.model.replaced(label=run.model.label, source=source),
            outdated=outdated,
            replacement_failure=record.replacement_failure if outdated else None,
        )

    def dropped(self) -> dict[Path, Record]:
        """The records that leave the tables, because the study file no longer asks for them."""
        if (models := self.experiment.file_models) is None or self.is_search:
            return {}
        cells = {self.folder.cell(planned.run) for planned in self.runs}
        return {
            path: record
            for path, record in self.folder.current.items()
            if path not in cells and not any(model.asks_for(record) for model in models)
        }

    def prepare_data(self) -> None:
        """Generate the data, if any run needs it."""
        if not self.left():
            return
        with data_progress() as on_progress:
            self.problem.dataset.prepare(PARTS, on_progress)
        # Generating may have added its checks of the solver's accuracy.
        protocol = self.problem.protocol.replaced(data=self.problem.dataset.info)
        self.runs = [
            replace(one, job=replace(one.job, run=replace(one.run, protocol=protocol)))
            for one in self.runs
        ]

    def begin(self) -> list[Planned]:
        """Bring the folder into line with the plan, and return one run for each training.

        The folder's lock must be held from here until the last run is collected.
        """
        # Another command may have changed the folder since the plan was made.
        self.folder = self._opened()
        layout.records_directory(self.folder.path).mkdir(exist_ok=True)
        if self.retraining:
            for planned in self.left():
                self.folder.withdraw(planned.run)
                work.clear(*planned.job.place)
            self.folder = self._opened()
        for path in self.dropped():
            self.folder.set_aside(path)
        for record in list(self.folder.current.values()):
            self.folder.show(self.reviewed(record))

        left, uncollected = defaultdict(list), defaultdict(list)
        title = self.problem.protocol.data.title
        for planned in self.runs:
            if (found := self.outcome(planned)) is None:
                left[planned.job.key].append(planned)
            elif self.folder.is_uncollected(found):
                uncollected[found.key].append(planned.run)
            else:
                protocol = found.protocol.replaced(data=found.protocol.data.replaced(title=title))
                self.folder.settle(found.replaced(protocol=protocol), planned.run)
        for key, runs in uncollected.items():
            self.folder.collect(key, runs)
        self.pending = dict(left)
        queue = [sharing[0] for sharing in left.values()]
        for planned in queue:
            if checkpoint := self.checkpoint(planned):
                checkpoint.replace(planned.job.work("checkpoint"))
            write_record(planned.job.work("run"), planned.job.record(Failure(kind="unfinished")))
        return queue

    def collect(self, job: Train) -> Record | None:
        """Show the record that a job has left, if it has left one."""
        runs = [planned.run for planned in self.pending.get(job.key, ())]
        if runs and (record := self.folder.collect(job.key, runs)):
            del self.pending[job.key]
            return record
        return None

    @property
    def succeeded(self) -> bool:
        """Whether none of the plan's runs has failed or diverged."""
        records = (self.folder.current.get(self.folder.cell(one.run)) for one in self.runs)
        return not any(
            record and (record.status in ("failed", "diverged") or record.replacement_failure)
            for record in records
        )

    def _opened(self) -> Folder:
        folder = Folder(self.problem.folder.resolve())
        folder.require(self.problem.protocol)
        folder.amend(self._verdicts.amended)
        return folder

    def _inspections_of(self, spec: ModelSpec) -> list[Inspection]:
        """A model's inspections. One that is like another first takes that one's settings."""
        if id(spec) not in self._inspected:
            whole, base = spec, spec.base_among(self.experiment.models)
            if base and (found := self._inspections_of(base)[0]).spec:
                settings = {**_settled_options(found), **spec.settings}
                whole = replace(spec, settings=settings, tuning=found.spec.tuning)
            self._inspected[id(spec)] = self._inspector.of_spec(self.starts.resolved(whole))
        return list(self._inspected[id(spec)])

    def _runs_of(self, spec: ModelSpec, inspections: list[Inspection]) -> Iterator[Planned]:
        name = inspections[0].run.model.name
        if earlier := next((one for one in self.runs if one.run.model.name == name), None):
            # Two values of a sweep, such as 1e-3 and 0.001, may turn out to be one.
            if earlier.run.model == inspections[0].run.model:
                return
            raise InputError(f"the model {name} is asked for twice")
        timed: Inspection | None = None
        for found in inspections:
            timed = timed or (found if found.seconds_per_sample else None)
            cost, memory = _guesses(found, timed)
            run = self._settled(found, spec.seeds)
            if found.spec:
                self._now[name, run.resolution] = run
            seeds = set(spec.seeds)
            if self._is_baseline(run):
                # It has as many of the seeds as there are, and is n/a only without any.
                known = (replace(run, seed=seed) for seed in spec.seeds)
                seeds = {
                    one.seed
                    for one in known
                    if self.reference.lent(one) or self.folder.reusable(one)
                } or {*spec.seeds[:1]}
            for seed in sorted(seeds):
                yield Planned(self._job(self._with_seed(found, run, seed)), found, cost, memory)

    def _with_seed(self, found: Inspection, run: Run, seed: int) -> Run:
        """The run with a seed. One with weights to train also gets those that it starts from."""
        return self.starts.seeded(run, seed) if found.parameters else replace(run, seed=seed)

    def _seeded(self, run: Run, record: Record) -> Run:
        """A model's run, with the starting weights that a record's cell would have now."""
        if not record.pretraining:
            return run
        now = self.starts.seeded(replace(run, resolution=record.resolution), record.seed)
        # Weights that are yet to be trained may well turn out to be the same.
        return replace(now, pretraining=record.pretraining) if self.starts.is_awaited(now) else now

    def _with_checked_start(self, planned: Planned) -> Planned:
        model = planned.run.model
        applies = planned.inspection.parameters and (model.start_source or model.recipe.freeze)
        if not applies or self.outcome(planned):
            return planned
        return replace(planned, job=replace(planned.job, run=self.starts.checked(planned.run)))

    def _job(self, run: Run) -> Train:
        return Train(
            run=run,
            key=self.folder.begun(run) or key_of(run),
            dataset=self.problem.dataset,
            folder=self.folder.path,
            scoring=self.problem.scoring,
            engine=self.study.measure.engine,
            command=self.experiment.command,
            default_folder=self.problem.default_folder,
            problem=self.experiment.name,
            limits=None if self._limits is None else self._limits[run.model.name],
            timed=self.study.measure.timing is not False,
            tensorboard=self.study.running.tensorboard,
            deadline=self._machine.deadline,
        )

    def _settled(self, found: Inspection, seeds: tuple[int, ...] = ()) -> Run:
        """An inspected run, whose probe is confirmed if it is about to be stored."""
        run = found.run
        if found.failure or not run.fingerprint:
            return run
        held = {record.seed for record in self.folder.current.values()}
        unmatched = [
            record
            for seeded in (self._with_seed(found, run, seed) for seed in {*seeds, *held})
            if not self.folder.reusable(seeded)
            for record in self.folder.alike(seeded).values()
        ]
        verdicts = self._verdicts.on(unmatched, found)
        # A record whose probe has no state gets today's, or it would never show a later change.
        for seed in {*seeds, *held}:
            reused = self.folder.reusable(self._with_seed(found, run, seed))
            probe = reused.fingerprint.probe if reused and reused.fingerprint else None
            if reused and probe and probe.state is None:
                verdicts[identity_of(reused)] = True
        is_done = all(self.folder.reusable(self._with_seed(found, run, seed)) for seed in seeds)
        if any(verdicts.values()) or not is_done or (seeds and self.study.running.retrain):
            run = self._inspector.confirmed(run)
        if verdicts:
            self._verdicts.keep(verdicts, run.fingerprint)
            self.folder = self._opened()
        return run

    def _inspect_the_rest(self) -> None:
        """Inspect the cells that were not asked for too, since they stay in the tables."""
        asked = {name: run for (name, _), run in self._now.items()}
        specs = (*(self.experiment.file_models or ()), *self.experiment.models)
        sources = {spec.name: spec for spec in specs}
        dropped, latest = self.dropped(), dict[str, Record]()
        records = [found for path, found in self.folder.current.items() if path not in dropped]
        for record in sorted(records, key=lambda record: bool(record.outdated)):
            name, cell = record.model.name, (record.model.name, record.resolution)
            if cell in self._now:
                continue
            # A built-in is the same at every resolution.
            alike = (run for (other, _), run in self._now.items() if other == name)
            if built_in := next((run for run in alike if run.is_built_in), None):
                self._now[cell] = built_in
                continue
            try:
                spec = sources.get(record.model.swept_from or name)
                newest = latest.setdefault(name, record)
                run = asked.get(name) or self._inspector.run_of(newest, spec)
                found = self._inspector.of_run(replace(run, resolution=record.resolution))
            except InputError:
                continue  # Its code is not here, or was an object.
            self._now[cell] = self._settled(found)


def _settled_options(found: Inspection) -> dict[str, Any]:
    """All that the user, a search and --match-parameters have set for a model."""
    spec, model = found.spec, found.run.model
    assert spec
    winner = spec.tuning.winner if spec.tuning and not spec.like else {}
    size = {model.sized_option: model.options[model.sized_option]} if model.sized_option else {}
    return {**spec.settings, **spec.swept, **winner, **size}


def _guesses(found: Inspection, timed: Inspection | None) -> tuple[float, float]:
    """A run's seconds on one core, and its bytes, from a step that was timed at some resolution."""
    run, memory = found.run, WORKER_BYTES + BYTES_PER_PARAMETER * (found.parameters or 0)
    if not timed or found.failure:
        return 0.0, memory
    growth = math.prod(run.task.shape) / math.prod(timed.run.task.shape)
    growth = growth if timed.on_whole_grid else 1
    recipe = run.model.recipe
    samples = run.steps * recipe.batch_size if recipe.steps else run.epoch_samples * recipe.epochs
    seconds = timed.seconds_per_sample * growth * samples
    return seconds, memory + timed.bytes_per_sample * growth * recipe.samples_at_once
