"""Carries out a request: plans every problem, tunes, trains them all as one queue, and reports."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import psutil

from ..config.resolve import Group, Request, singles_of
from ..core.errors import InputError, going_on
from ..report import Summary
from ..store import work
from ..store.folder import exclusively
from . import slurm
from .finishing import finish
from .local import Ended, Local
from .placement import check_placement
from .plan import Planned
from .progress import Bars, StudyProgress, duration, outcome, say
from .roots import Roots, check_roots
from .sharing import expected_seconds, shifts_of
from .study import Machine, Study
from .trials import Trials

BUSY_PERCENT = 40

Queue = list[tuple[Study, Planned]]


class Runner:
    """Constructing one checks the whole request, and changes no folder."""

    def __init__(self, request: Request) -> None:
        self.request, singles = request, list(singles_of(request))
        # Where and how to run is the same for all its problems.
        self.config = config = singles[0].config
        minutes = config.running.stop_after
        deadline = time.time() + 60 * minutes if minutes else math.inf
        for single in singles:
            check_placement(single.config)
        check_roots(request)
        local = Local(config.running.debug)
        names, threads = local.devices(config.measure.device)
        self.machine = Machine(local, names, threads, deadline)
        self.studies = []
        for single in singles:
            try:
                self.studies.append(Study(single, self.machine))
            except InputError as error:
                if not single.name:
                    raise
                raise InputError(f"{single.name}: {error}") from error
        self.roots = Roots(request, [study.path for study in self.studies])

    def run(self) -> Summary | None:
        """The report, unless there is nothing to report yet."""
        dry_run = self.config.running.dry_run
        if not (self._tune() or dry_run):
            return None
        self._estimate([each for study in self.studies for each in study.announce()])
        if dry_run:
            return None
        with self._locked(self.studies):
            self._carry_out(self.studies)
            for study in self.studies:
                finish(study)
            summaries = [study.report() for study in self.studies]
        overview = self.roots.rewrite(self.config.measure.metric, figures=True)
        return overview if isinstance(self.request, Group) else summaries[0]

    def _estimate(self, left: list[Planned]) -> None:
        running = self.config.running
        seconds, retraining = expected_seconds(left, self.machine, running.jobs), running.retrain
        if len(self.studies) > 1:
            say(f"In all: {len(left)} runs to train, in one queue.")
        if seconds > 60 and self.machine.devices[0] == "cpu" and not self.config.cluster.slurm:
            say(f"Roughly {duration(seconds)}. After Ctrl-C, {going_on(retraining)}.")
            if self.machine.threads > 1 and psutil.cpu_percent(interval=0.1) > BUSY_PERCENT:
                say(
                    "Other programs are using the processor. Threads that wait for each other then "
                    "crawl, so this may be faster with OMP_NUM_THREADS=1."
                )

    def _tune(self) -> bool:
        """Whether every row has its settings. A dry run goes as far as the finished trials do."""
        every = [Trials(study) for study in self.studies if any(row.tune for row in study.rows)]
        for trials in every:
            trials.introduce()
        if every and not self.config.running.dry_run:
            self._keep_studies()
        while active := [trials for trials in every if trials.plan_round()]:
            if self.config.running.dry_run:
                for trials in active:
                    trials.look_up()
            else:
                with self._locked(active):
                    self._carry_out(active)
            for trials in active:
                trials.close_round()
        concluded = [trials.conclude() for trials in every]
        return all(concluded)

    def _keep_studies(self) -> None:
        for study in self.studies:
            study.keep()
        self.roots.keep()

    def _locked(self, studies: Sequence[Study]) -> ExitStack:
        for study in studies:
            study.prepare_data()
        with ExitStack() as stack:
            # In one order, so that two commands cannot each wait for the other.
            for path in sorted(study.path.resolve() for study in studies):
                stack.enter_context(exclusively(path))
            return stack.pop_all()

    def _carry_out(self, studies: Sequence[Study]) -> None:
        queue = [(study, planned) for study in studies for planned in study.reconcile()]
        if not isinstance(studies[0], Trials):
            self._keep_studies()
            self.roots.rewrite(self.config.measure.metric, figures=False)
        queue.sort(key=lambda each: (each[1].cost, each[1].run.seed))
        if self.config.cluster.slurm:
            self._submit(queue)
        elif queue:
            self._train(queue)
        if (left := sum(len(study.pending) for study in studies)) and not self.config.cluster.slurm:
            say(
                f"Stopped after {self.config.running.stop_after:g} minutes, with {left} "
                f"run{'s' * (left > 1)} to go; {going_on(self.config.running.retrain)}."
            )

    def _train(self, queue: Queue) -> None:
        running, machine = self.config.running, self.machine
        runs = [planned.run for _, planned in queue]
        owners = {planned.run.place: (study, planned) for study, planned in queue}
        for run in runs:
            # Whatever failed before is tried again.
            if (earlier := work.result(run.folder, run.key)) and not earlier.finished:
                run.work("json").unlink()
        costs = {place: planned.cost for place, (_, planned) in owners.items()}
        with Bars(animated=not running.debug).shown() as bars:
            progress = StudyProgress(bars, costs, self.config.on_epoch)
            ended = self._ended([planned for _, planned in queue], progress)
            try:
                with closing(ended):
                    for run, death in ended:
                        study, planned = owners[run.place]
                        if death or not machine.is_out_of_time:
                            failure = run.record("failed", reason=death or "it left no result")
                            work.record_loss(run.folder, failure)
                        if record := study.collect(run):
                            progress.finish(run, record)
                        study.rewrite_tables(wait=planned.cost)
            except (InputError, KeyboardInterrupt):
                # The workers have been stopped, and some may have had their scores by then.
                for study, planned in queue:
                    work.salvage(planned.run.folder, planned.run.key)
                    study.collect(planned.run)
                for study in dict.fromkeys(study for study, _ in queue):
                    study.rewrite_tables(wait=math.inf)
                self.roots.rewrite(self.config.measure.metric, figures=False)
                raise

    def _ended(self, queue: list[Planned], progress: StudyProgress) -> Ended:
        machine, jobs = self.machine, self.config.running.jobs
        for shift in shifts_of(queue, machine, jobs):
            runs = [planned.run for planned in shift.runs]
            if machine.devices == ["cpu"] and min(shift.jobs, len(runs)) > 1 and not runs[0].trial:
                say(f"Training {len(runs)} runs, {shift.jobs} at a time, and timing them after.")
            yield from machine.local.train(
                runs, machine.devices, shift.jobs, shift.threads, progress.advance
            )

    def _submit(self, queue: Queue) -> None:
        # The queue is read first, so that a job which ends in between is not taken for lost.
        queued = slurm.queued_jobs()
        fresh, waiting = [], 0
        for study, planned in queue:
            run = planned.run
            job = slurm.job_of(run)
            if job and job not in queued:
                reason = f"SLURM job {job} ended without a result"
                work.record_loss(run.folder, run.record("failed", reason=reason))
            if record := study.collect(run):
                say(f"{run}: {outcome(record)}")
            elif job:
                waiting += 1
            else:
                fresh.append(run)
        if fresh:
            slurm.submit(fresh, self.config.cluster)
        if fresh or waiting:
            say(
                f"SLURM: {len(fresh)} submitted, {waiting} already queued or running. "
                f"Run the same command again{', without --retrain,' * self.config.running.retrain} "
                "to collect them."
            )
