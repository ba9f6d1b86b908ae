"""Carries out a study: plans every problem, tunes, trains all runs as one queue, and reports."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..config.options import (
    ClusterOptions,
    MeasureOptions,
    RunningOptions,
    ScoringOptions,
    flag_word,
)
from ..config.resolve import resolve
from ..config.saving import save_experiment
from ..config.study import Experiment, ProblemSpec, Study
from ..config.test_sets import NONE
from ..core.errors import Failure, InputError, going_on, require_extra
from ..core.record import Record
from ..jobs.calls import Train, unsavable_text
from ..report import Summary
from ..report.wording.phrases import so_many
from ..store import work
from ..store.folder import exclusively, saved_study
from ..store.run import Run
from . import slurm
from .console import announce
from .cores import lots_of
from .groups import check_groups, roots_of, save_groups
from .local import Ended, Machine
from .plan import Plan, Planned
from .problem import Problem, open_problem
from .progress import Bars, StudyProgress, duration, outcome, say
from .reports import LiveTables, has_results, model_names, write_folder
from .scoring import drop_stale_scores, prepare_test_sets, score_from_weights
from .starts import in_stages
from .test_sets import refuse_pretrained_samples, scoring_of
from .timing import lacks_time, time_runs
from .tuning import tune

# Each run that has to be trained, with its plan.
Queue = list[tuple[Plan, Planned]]


@dataclass(frozen=True)
class Result:
    """The outcome of a command: its study, its plans and its report."""

    study: Study
    plans: list[Plan]
    # The main report. None after a dry run, and while no run has ended.
    summary: Summary | None


def run_study(options: Mapping[str, Any], default_sweep: str | None = None) -> Result:
    """`opbench run`, or with a `default_sweep`, `opbench sweep`."""
    began = time.time()
    study, problems = open_study(options, default_sweep)
    _check(study)
    running = study.running
    deadline = began + 60 * running.stop_after if running.stop_after else math.inf
    ranks = None if study.cluster.slurm else study.measure.ranks
    machine = Machine.of(study.measure.device, running.debug, deadline, ranks or 1)
    runner = Runner(study, machine)

    def plan(experiment: Experiment, awaited: frozenset[Path]) -> Plan:
        return runner.plan(experiment, problems[experiment.folder], awaited)

    if _only_scores(options, study):
        plans = [one for stage in in_stages(study.experiments, plan) for one in stage]
        _check_against(plans)
        plans, _ = tune(plans, machine, None)
        announce(study, plans, machine, trains=False)
        return Result(study, plans, None if running.dry_run else runner.score_and_report(plans))

    left, done, summary = list(study.experiments), list[Plan](), None
    while left:
        ready, waiting = in_stages(left, plan)
        _check_against([*done, *ready, *waiting])
        ready, is_tuned = runner.tuned(ready, waiting)
        if is_tuned or running.dry_run:
            announce(study, [*ready, *waiting], machine)
            _check_unsavable(study, ready, machine)
        if is_tuned and not running.dry_run:
            summary = runner.train_and_report(ready)
        done += ready
        if running.dry_run or not is_tuned or any(one.pending for one in ready):
            if waiting and not running.dry_run:
                names = ", ".join(one.experiment.name or str(one.problem.folder) for one in waiting)
                say(f"Waiting for their starting weights: {names}; {going_on(running.retrain)}.")
            return Result(study, [*done, *waiting], summary)
        left = [one.experiment for one in waiting]
    return Result(study, done, summary)


def _only_scores(options: Mapping[str, Any], study: Study) -> bool:
    """Whether a command names a folder of results, and says nothing but how to score them."""
    given = {name for name, value in options.items() if value is not None}
    scoring = given & ScoringOptions.model_fields.keys()
    others = (RunningOptions, ClusterOptions, MeasureOptions)
    rest = given.difference(scoring, ["transfer"], *(section.model_fields for section in others))
    return bool(scoring and not (rest or study.running.retrain) and has_results(study.folder))


def open_study(
    options: Mapping[str, Any], default_sweep: str | None = None
) -> tuple[Study, dict[Path, Problem]]:
    """The study that these options ask for, and its problems by their folders."""
    problems = {}

    def opened(name: str, spec: ProblemSpec) -> Problem:
        try:
            problem = open_problem(spec)
        except InputError as error:
            if not name:
                raise
            raise InputError(f"{name}: {error}") from error
        problems[problem.folder] = problem
        return problem

    study = resolve(
        options, open_problem=opened, saved_study=saved_study, default_sweep=default_sweep
    )
    return study, problems


class Runner:
    """Trains the runs of plans, on this machine or on a cluster, and keeps their folders."""

    def __init__(self, study: Study, machine: Machine) -> None:
        self._study, self._machine = study, machine
        self._tables = LiveTables()

    def plan(
        self, experiment: Experiment, problem: Problem, awaited: frozenset[Path] = frozenset()
    ) -> Plan:
        """An experiment's plan, with its test sets and metrics, and sizes that suit the devices."""
        cluster = self._study.cluster
        on_gpu = cluster.gpus if cluster.slurm else "cpu" not in self._machine.devices
        sizes = {"published-on-gpu": "published" if on_gpu else "default"}
        models = (replace(one, sizes=sizes.get(one.sizes, one.sizes)) for one in experiment.models)
        try:
            problem = replace(problem, scoring=scoring_of(experiment, problem, self._machine))
            sized = replace(experiment, models=tuple(models))
            plan = Plan(self._study, sized, problem, self._machine, awaited=awaited)
            refuse_pretrained_samples(plan)
            return plan
        except InputError as error:
            if not experiment.name:
                raise
            raise InputError(f"{experiment.name}: {error}") from error

    def save(self, plans: Sequence[Plan]) -> None:
        """Add what is asked for to each folder's study.toml."""
        for plan in plans:
            specs = zip(plan.experiment.models, plan.inspections, strict=True)
            parsed = replace(
                plan.experiment, models=tuple(found.spec or raw for raw, found in specs)
            )
            save_experiment(parsed, saved_study(plan.problem.folder))
        save_groups(self._study)

    def tuned(self, plans: list[Plan], waiting: list[Plan]) -> tuple[list[Plan], bool]:
        """The plans once their searches have run, and whether those have all ended."""
        if self._study.running.dry_run:
            return tune(plans, self._machine, None)
        if waiting or any(model.tune for plan in plans for model in plan.experiment.models):
            _check_unsavable(self._study, plans, self._machine)
            # This command may not see the end, and `--out` alone must then be able to go on.
            with _locked([*plans, *waiting]):
                self.save([*plans, *waiting])
        return tune(plans, self._machine, self.train_trials)

    def train_trials(self, plans: list[Plan]) -> None:
        """Train one round of --tune. Trials have no tables and no times."""
        for plan in plans:
            plan.prepare_data()
        with _locked(plans):
            self._train(_begun(plans))

    def train_and_report(self, plans: list[Plan]) -> Summary | None:
        """Train what is left, complete the records, and return the study's main report."""
        for plan in plans:
            plan.prepare_data()
            prepare_test_sets(plan.problem.scoring.asked if plan.left() else ())
        with _locked(plans):
            if queue := self._begin(plans):
                self._rewrite_tables(plans)
                self._train(queue)
            self._score(plans)
            for plan in plans:
                self._time(plan)
            return self._report(plans)

    def score_and_report(self, plans: list[Plan]) -> Summary | None:
        """As `train_and_report`, but nothing is trained or timed."""
        with _locked(plans):
            queue = self._begin(plans)
            self._score(plans)
            if queue:
                say(
                    f"{so_many(len(queue), 'run')} left to train, which `opbench run --out "
                    f"{self._study.folder}` does."
                )
            return self._report(plans)

    def _begin(self, plans: Sequence[Plan]) -> Queue:
        queue = _begun(plans)
        for plan in plans:
            drop_stale_scores(plan)
        self.save(plans)
        return queue

    def _score(self, plans: Sequence[Plan]) -> None:
        try:
            score_from_weights(self._study, plans, self._machine)
        except (InputError, KeyboardInterrupt):
            self._rewrite_tables(plans)
            raise

    def _report(self, plans: Sequence[Plan]) -> Summary | None:
        folders = [plan.problem.folder for plan in plans if plan.folder.current]
        roots = filter(has_results, roots_of(self._study))
        summaries = {folder.resolve(): write_folder(folder) for folder in (*folders, *roots)}
        return summaries.get(self._study.folder.resolve())

    def _rewrite_tables(self, plans: Sequence[Plan]) -> None:
        if not any(plan.is_search for plan in plans):
            folders = [plan.problem.folder for plan in plans if plan.folder.current]
            for folder in (*folders, *roots_of(self._study)):
                self._tables.rewrite(folder, wait=math.inf)

    def _train(self, queue: Queue) -> None:
        running = self._study.running
        if self._study.cluster.slurm:
            self._submit(queue)
            return
        for _, planned in queue:
            # Whatever failed before is tried again.
            if (earlier := work.result(*planned.job.place)) and not earlier.finished:
                planned.job.work("json").unlink()
        plans = list(dict.fromkeys(plan for plan, _ in queue))
        try:
            self._train_here(queue)
        except (InputError, KeyboardInterrupt):
            # The workers have been stopped, and some may have had their scores by then.
            for plan, planned in queue:
                work.salvage(*planned.job.place)
                plan.collect(planned.job)
            self._rewrite_tables(plans)
            raise
        if left := sum(len(plan.pending) for plan in plans):
            runs = "1 run" if left == 1 else f"{left} runs"
            stop = f"Stopped after {running.stop_after:g} minutes, with {runs} to go"
            say(f"{stop}; {going_on(running.retrain)}.")

    def _train_here(self, queue: Queue) -> None:
        owners = {planned.job.place: (plan, planned) for plan, planned in queue}
        costs = {place: planned.cost for place, (_, planned) in owners.items()}
        with Bars(animated=not self._machine.debug).shown() as bars:
            progress = StudyProgress(bars, costs, self._study.on_epoch)
            with closing(self._ended([planned for _, planned in queue], progress)) as ended:
                for job, death in ended:
                    plan, planned = owners[job.place]
                    if death or not self._machine.is_out_of_time:
                        lost = death or Failure(kind="died", message="its worker left no result")
                        work.record_loss(job.folder, job.record(lost))
                    if record := plan.collect(job):
                        progress.finish(job, record)
                    if plan.folder.current and not plan.is_search:
                        self._tables.rewrite(plan.problem.folder, wait=planned.cost)

    def _ended(self, queue: list[Planned], progress: StudyProgress) -> Ended[Train]:
        machine = self._machine
        for lot in lots_of(queue, machine, self._study.running.jobs) if queue else ():
            jobs = [planned.job for planned in lot.runs]
            if machine.devices == ["cpu"] and min(lot.jobs, len(jobs)) > 1 and not jobs[0].is_trial:
                after = "" if self._study.measure.timing is False else ", and timing them after"
                say(f"Training {len(jobs)} runs, {lot.jobs} at a time{after}.")
            yield from machine.train(jobs, lot.jobs, lot.threads, progress.advance)

    def _submit(self, queue: Queue) -> None:
        """Collect what the cluster has finished, and submit what it does not have yet."""
        # The queue is read first, so that a job which ends in between is not taken for lost.
        queued = slurm.queued_jobs()
        fresh: list[Train] = []
        waiting = 0
        for plan, planned in queue:
            job, number = planned.job, slurm.job_of(planned.job)
            if number and number not in queued:
                work.record_loss(job.folder, job.record(slurm.loss_of(number)))
            if record := plan.collect(job):
                say(f"{job}: {outcome(record)}")
            elif number:
                waiting += 1
            else:
                # A job has its GPU to itself, but its cores share caches and memory with others.
                seconds = 60 * self._study.cluster.time_limit
                fresh.append(replace(job, time_limit=seconds, alone=["cuda"]))
        if fresh:
            slurm.submit(fresh, self._study.cluster, self._study.measure.ranks)
        if fresh or waiting:
            again = "again, without --retrain," if self._study.running.retrain else "again"
            say(
                f"SLURM: {len(fresh)} submitted, {waiting} already queued or running. "
                f"Run the same command {again} to collect them."
            )

    def _time(self, plan: Plan) -> None:
        """Give finished runs the times that they lack."""
        engine, folder = self._study.measure.engine, plan.problem.folder
        if self._study.measure.timing is False:
            return
        # The main table has times at these two. Timing more would cost what borrowing saves.
        shown = {pick(one.run.resolution for one in plan.runs) for pick in (min, max) if plan.runs}
        untimed = [
            (run, record)
            for run, record in _finished(plan)
            if lacks_time(record, engine) and (run.resolution in shown or not record.is_reference)
        ]
        if not self._study.cluster.slurm:
            if time_runs(plan.folder, untimed, self._machine, engine):
                say(f"For the missing times, run `opbench time {folder}` on a quiet machine.")
        elif untimed and not plan.pending:
            say(
                f"Runs without a time from the {engine} engine: {len(untimed)}. On a "
                f"quiet node, run `opbench time {folder} --engine {engine}`."
            )


def _locked(plans: Sequence[Plan]) -> ExitStack:
    with ExitStack() as stack:
        # They are locked in one order, so that two commands cannot each wait for the other.
        for path in sorted(plan.folder.path for plan in plans):
            stack.enter_context(exclusively(path))
        return stack.pop_all()


def _begun(plans: Sequence[Plan]) -> Queue:
    """Begin each plan, and join their runs in one queue, the cheapest first."""
    queue = [(plan, planned) for plan in plans for planned in plan.begin()]
    return sorted(queue, key=lambda pair: (pair[1].cost, pair[1].run.seed))


def _finished(plan: Plan) -> Iterator[tuple[Run, Record]]:
    """The plan's runs that have an up-to-date result."""
    for planned in plan.runs:
        record = plan.folder.current.get(plan.folder.cell(planned.run))
        if record and record.status == "ok" and not record.outdated:
            yield planned.run, record


def _check_against(plans: Sequence[Plan]) -> None:
    """Refuse to compare with a model that none of the study's problems has."""
    models = [planned.run.model for plan in plans for planned in plan.runs]
    models += [record.model for plan in plans for record in plan.folder.current.values()]
    for against in {plan.experiment.problem.scoring.against for plan in plans}:
        if against not in (None, NONE, *model_names(models)):
            choices = ", ".join(dict.fromkeys(model.name for model in models))
            raise InputError(f"--against {against}: there is no such model; choose from {choices}")


def _check_unsavable(study: Study, plans: Sequence[Plan], machine: Machine) -> None:
    """Warn of the runs that will have no checkpoints, and refuse those that a limit would cut."""
    cluster, warnings = study.cluster, {}
    flag, minutes = "--stop-after", study.running.stop_after
    cores = machine.threads if machine.devices == ["cpu"] else math.inf
    if cluster.slurm:
        flag, minutes = "--time-limit", cluster.time_limit
        cores = math.inf if cluster.gpus else cluster.cpus
    for planned in (planned for plan in plans for planned in plan.left()):
        run, job = planned.run, planned.job
        if not (run.fingerprint and (probe := run.fingerprint.probe) and probe.unsavable):
            continue
        name = f"{job.problem}: {run.model.name}" if job.problem else run.model.name
        warnings[name] = unsavable_text(name, probe.unsavable)
        # The guess is for one core. On a GPU, only the run's first epochs can tell.
        if minutes and (seconds := planned.cost / cores) > 60 * minutes:
            raise InputError(
                f"{job} needs roughly {duration(seconds)}, which {flag} {minutes:g} does not "
                f"allow, and it cannot be resumed because {probe.unsavable} cannot be saved; allow "
                "more time, or keep that state in numbers, tensors, lists and dictionaries"
            )
    for warning in warnings.values():
        say(warning)


def _check(study: Study) -> None:
    """Refuse options that cannot be met together, or on this machine."""
    running, cluster, devices = study.running, study.cluster, study.measure.device
    check_groups(study)
    if cluster.slurm:
        if devices or running.jobs or running.stop_after:
            raise InputError(
                "--slurm takes --gpus, --cpus and --time-limit "
                "in place of --device, --jobs and --stop-after"
            )
        if study.on_epoch:
            raise InputError("on_epoch cannot follow jobs on a cluster; read curves/ instead")
        slurm.require_slurm(cluster, study.measure.ranks)
    elif given := cluster.model_fields_set - {"slurm"}:
        raise InputError(f"{flag_word(min(given))} needs --slurm")
    processes = max(running.jobs or len(devices), study.measure.ranks or 1)
    if running.debug and (cluster.slurm or processes > 1):
        raise InputError(
            "--debug runs in this process, so it takes one device, "
            "and no --jobs, --ranks or --slurm"
        )
    for experiment in study.experiments:
        if any(model.tune for model in experiment.models):
            if experiment.problem.options.validation:
                raise InputError(
                    "--tune chooses on the samples that --validate would score; give one of them"
                )
            require_extra("tune", "--tune")
    if running.tensorboard:
        require_extra("tensorboard", "--tensorboard")
