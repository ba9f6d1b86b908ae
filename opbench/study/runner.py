"""Carries out a configuration: plan, reuse, train, time and report."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil

from ..config import Config, flag_word
from ..data.dataset import PARTS
from ..errors import InputError, going_on
from ..report import Summary
from ..store import layout, work
from ..store.folder import Folder, exclusively, refuse_foreign
from ..store.records import DISTURBANCES, Record, write_record
from .announcing import announce_plan, announce_problem
from .executors import slurm
from .executors.local import Local
from .executors.workers import Job, WorkerDied
from .plan import Planned, Planner
from .problem import problem_of
from .progress import Bars, StudyProgress, data_progress, duration, outcome, say
from .reconciling import released_checkpoints, review, upgraded
from .retiming import retime_record
from .rows import rows_of
from .run import Fault, Run
from .summary import rewrite

# Between runs, rewriting a large folder's tables may take this share of the time.
TABLES_SHARE = 0.1
QUICK_TABLES_SECONDS = 0.3
DISTURBED_PASSES = 2
BUSY_PERCENT = 40


class Study:
    """Constructing one checks the whole configuration, and changes no folder."""

    def __init__(self, config: Config) -> None:
        _check_placement(config)
        self.config = config
        self.local = Local(config.running.debug)
        self.problem = problem_of(config)
        self.path: Path = self.problem.folder
        refuse_foreign(self.path)
        self.folder = self._open_folder()
        rows = rows_of(config.rows, self.problem.default_models)
        names, self.threads = self.local.devices(config.measure.device)
        self.devices, self.where = list(names), " and ".join(names.values())
        planner = Planner(config, self.problem, self.folder, self.local, self.devices[0])
        self.plan = planner.plan(rows)
        # Once jobs are out, the same command is there to collect them.
        submitted = config.cluster.slurm and any(slurm.job_of(each.run) for each in self.plan.runs)
        self.retraining = config.running.retrain and not submitted
        self._tables_at, self._tables_seconds = 0.0, 0.0

    def run(self) -> Summary | None:
        """The report, unless there is nothing to report yet."""
        to_train = self._announce()
        if self.config.running.dry_run:
            return None
        if to_train:
            self._prepare_data()
        with exclusively(self.path):
            left = self._reconcile()
            if self.config.cluster.slurm:
                self._submit(left)
            else:
                self._train(left)
                self._score_other_grids()
                self._time()
            if not self.folder.current:
                return None
            return rewrite(self.path, self.config.measure.metric, figures=True)

    @property
    def succeeded(self) -> bool:
        records = (self.folder.current.get(each.run.cell) for each in self.plan.runs)
        return not any(
            record and (record.status in ("failed", "diverged") or record.replacement_failure)
            for record in records
        )

    def _open_folder(self) -> Folder:
        folder = Folder(self.path.resolve())
        folder.require(self.problem.protocol)
        return folder

    def _reusable(self, run: Run) -> Record | None:
        if self.retraining:
            return None
        return self.folder.reusable(run.protocol, run.present, run.resolution, run.seed)

    def _announce(self) -> list[Planned]:
        left = [each for each in self.plan.runs if not (each.settled or self._reusable(each.run))]
        keys = {each.run.key for each in left}
        released = released_checkpoints(self.folder, [each.run for each in left])

        def state_of(planned: Planned) -> str:
            if planned.settled:
                return outcome(planned.settled)
            if planned.run.key not in keys:
                return "done"
            saved = planned.run.work("checkpoint").exists() or planned.run.key in released
            return "to resume" if saved and not self.retraining else "to train"

        on_cluster = self.config.cluster.slurm
        announce_problem(self.problem, self.config.running.jobs or len(self.devices))
        say(
            f"Plan: {len(left)} of {len(self.plan.runs)} runs to train, cheapest first, "
            f"on {'SLURM' if on_cluster else self.where}."
        )
        announce_plan(self.problem, self.plan, self.folder, state_of)
        seconds = sum(each.cost for each in left)
        if seconds > 60 and self.devices[0] == "cpu" and not on_cluster:
            say(f"Roughly {duration(seconds)}. After Ctrl-C, {going_on(self.retraining)}.")
            if self.threads > 1 and psutil.cpu_percent(interval=0.1) > BUSY_PERCENT:
                say(
                    "Other programs are using the processor. Threads that wait for each other then "
                    "crawl, so this may be faster with OMP_NUM_THREADS=1."
                )
        return left

    def _prepare_data(self) -> None:
        dataset = self.problem.dataset
        with data_progress() as on_progress:
            dataset.prepare(PARTS, on_progress)
        # Generating may have added its checks to the data's recipe.
        protocol = self.problem.protocol.model_copy(update={"data": dataset.info})
        self.plan.runs = [
            replace(each, run=replace(each.run, protocol=protocol)) for each in self.plan.runs
        ]

    def _reconcile(self) -> dict[str, list[Planned]]:
        """Mark what is out of date, and show what is known. Returns the rest, by their keys."""
        # Another command may have changed the folder in the meantime.
        self.folder = self._open_folder()
        layout.records_directory(self.path).mkdir(exist_ok=True)
        if self.retraining:
            for run in (each.run for each in self.plan.runs if not each.settled):
                self.folder.withdraw(run.protocol, run.present, run.resolution, run.seed)
                work.clear(run.folder, run.key)
            self.folder = self._open_folder()
        review(self.folder, self.plan)
        left, uncollected = defaultdict(list), defaultdict(list)
        for each in self.plan.runs:
            run = each.run
            record = each.settled or self._reusable(run)
            if record is None:
                left[run.key].append(each)
            elif self.folder.is_uncollected(record):
                uncollected[record.key].append(run.present)
            else:
                self.folder.settle(upgraded(record, run.present), run.present)
        for key, rows in uncollected.items():
            self.folder.collect(key, rows)
        runs = [group[0].run for group in left.values()]
        for key, path in (
            {} if self.retraining else released_checkpoints(self.folder, runs)
        ).items():
            path.replace(layout.work_path(self.folder.path, key, "checkpoint"))
        for run in runs:
            write_record(run.work("run"), run.record("failed", reason="it has not finished"))
        self._rewrite_tables()
        return left

    def _rewrite_tables(self, wait: float = 0) -> None:
        """Unless the next chance comes too soon, in `wait` seconds, for so large a folder."""
        began = time.monotonic()
        too_soon = TABLES_SHARE * (began - self._tables_at + wait) < self._tables_seconds
        if self.folder.current and not (too_soon and self._tables_seconds > QUICK_TABLES_SECONDS):
            rewrite(self.path, self.config.measure.metric, figures=False)
            self._tables_at = time.monotonic()
            self._tables_seconds = self._tables_at - began

    def _collect(self, group: list[Planned]) -> Record | None:
        return self.folder.collect(group[0].run.key, [each.run.present for each in group])

    def _train(self, left: dict[str, list[Planned]]) -> None:
        running = self.config.running
        runs = [group[0].run for group in left.values()]
        for run in runs:
            # Whatever failed before is tried again.
            if (earlier := work.result(run.folder, run.key)) and not earlier.finished:
                run.work("json").unlink()
        jobs = running.jobs or len(self.devices)
        with Bars(animated=not running.debug).shown() as bars:
            progress = StudyProgress(bars, {key: group[0].cost for key, group in left.items()})
            ended = self.local.train(runs, self.devices, jobs, self.threads, progress.advance)
            try:
                with closing(ended):
                    for run, death in ended:
                        failure = run.record("failed", reason=death or "it left no result")
                        work.record_loss(run.folder, failure)
                        if record := self._collect(left[run.key]):
                            progress.finish(run, record)
                        self._rewrite_tables(wait=left[run.key][0].cost)
            except (InputError, KeyboardInterrupt):
                # The workers have been stopped, and some may have had their scores by then.
                for run in runs:
                    work.salvage(run.folder, run.key)
                    self._collect(left[run.key])
                self._rewrite_tables(wait=math.inf)
                raise

    def _finished(self) -> Iterator[tuple[Run, Record]]:
        for each in self.plan.runs:
            record = self.folder.current.get(each.run.cell)
            if record and record.status == "ok" and not record.outdated:
                yield each.run, record

    def _score_other_grids(self) -> None:
        """From the weights, where a finished run lacks a grid that is asked for now."""
        for run, record in self._finished():
            assert record.scores
            weights, transfer = (
                layout.weights_path(run.folder, record.key),
                dict(record.scores.transfer),
            )
            missing = (
                sorted({*run.transfer} - {run.resolution, *transfer}) if weights.exists() else []
            )
            for size in missing:
                job = Job(
                    "study.remeasuring:transfer_from_weights",
                    run,
                    record,
                    weights,
                    run.dataset,
                    size,
                    self.devices[0],
                )
                try:
                    found = self.local.call(job)
                except WorkerDied as death:
                    found = f"{death} on that grid"
                if isinstance(found, Fault):
                    print(found.traceback, end="", file=sys.stderr)
                    say(f"{run} could not be scored on other grids: {found.reason}")
                    break
                transfer = dict(sorted((transfer | {size: found}).items()))
                self.folder.show(
                    record.replaced(scores=record.scores.model_copy(update={"transfer": transfer}))
                )

    def _untimed(self) -> list[tuple[Run, Record]]:
        """Finished runs that have no time yet, or have one from the other engine."""
        eager = self.config.measure.engine == "eager"
        return [
            (run, record)
            for run, record in self._finished()
            if not (timing := record.timing)
            or eager != (timing.engine == "eager" and not timing.fallback)
        ]

    def _time(self) -> None:
        # Each disturbed pass takes seconds, so on a machine that stays busy few are made.
        failures: list[str] = []
        for run, record in self._untimed():
            if self.config.running.debug:
                reason = "it was trained under --debug"
            elif len(failures) >= DISTURBED_PASSES:
                reason = failures[-1]
            else:
                failure = retime_record(self.folder, record, run, self.devices[0], run.engine)
                failures = [*failures, failure] if failure and failure in DISTURBANCES else []
                continue
            if not record.timing:
                self.folder.show(record.replaced(untimed=reason))
        if failures:
            say(f"For the missing times, run `opbench time {self.path}` on a quiet machine.")

    def _submit(self, left: dict[str, list[Planned]]) -> None:
        # The queue is read first, so that a job which ends in between is not taken for lost.
        queued = slurm.queued_jobs()
        fresh, waiting = [], 0
        for group in left.values():
            run = group[0].run
            job = slurm.job_of(run)
            if job and job not in queued:
                reason = f"SLURM job {job} ended without a result"
                work.record_loss(run.folder, run.record("failed", reason=reason))
            if record := self._collect(group):
                say(f"{run}: {outcome(record)}")
            elif job:
                waiting += 1
            else:
                fresh.append(run)
        if fresh:
            slurm.submit(fresh, self.config.cluster)
        engine = self.config.measure.engine
        if fresh or waiting:
            say(
                f"SLURM: {len(fresh)} submitted, {waiting} already queued or running. "
                f"Run the same command again{', without --retrain,' * self.config.running.retrain} "
                "to collect them."
            )
        elif untimed := self._untimed():
            say(
                f"Runs without a time from the {engine} engine: {len(untimed)}. On a "
                f"quiet node, run `opbench time {self.path} --engine {engine}`."
            )


def _check_placement(config: Config) -> None:
    running, cluster = config.running, config.cluster
    if cluster.slurm:
        if config.measure.device or running.jobs:
            raise InputError("--slurm takes --gpus and --cpus in place of --device and --jobs")
        slurm.require_slurm()
    elif given := cluster.model_fields_set - {"slurm"}:
        raise InputError(f"{flag_word(min(given))} needs --slurm")
    if running.debug and (cluster.slurm or (running.jobs or len(config.measure.device)) > 1):
        raise InputError(
            "--debug runs in this process, so it takes one device, and no --jobs or --slurm"
        )
