"""Gives finished runs the scores that they lack, from their weights, here or on a cluster."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..config.study import Study
from ..core.errors import Failure, InputError
from ..core.host import free_memory
from ..core.record import Record
from ..jobs.calls import SCORING, Lack, Score, Trained
from ..report.wording.facts import failure_text
from ..report.wording.phrases import so_many
from ..scoring.test_sets import ENSEMBLE, Scoring, TestData, Wanted
from ..store import layout
from ..store.run import Run
from . import slurm
from .cores import MEMORY_SHARE
from .local import Machine
from .plan import WORKER_BYTES, Plan
from .progress import data_progress, say

# Roughly how many copies of a sample a model holds as it predicts that sample.
WORKING_COPIES = 1000


def lacking(plan: Plan, records: Iterable[Record]) -> Iterator[tuple[Record, list[Wanted]]]:
    """Each finished record without its stale scores, and what it then lacks."""
    cells = defaultdict(list)
    for record in sorted(records, key=lambda one: one.seed):
        if record.status == "ok" or (record.finished and record.weights):
            cells[record.model.name, record.resolution].append(record)
    # An ensemble waits for the seeds that have yet to be trained for the first time.
    pending = (one.run for runs in plan.pending.values() for one in runs)
    unfinished = {
        (run.model.name, run.resolution)
        for run in pending
        if plan.folder.cell(run) not in plan.folder.current
    }
    for cell, seeds in cells.items():
        members = _members(seeds)
        for record in seeds:
            scoring: Scoring = plan.problem.scoring
            # The seeds' joint scores are one figure, so one record has them.
            if scoring.of_seeds and members and record is members[0] and cell not in unfinished:
                scoring = scoring.with_seeds(members)
            record = scoring.without_stale(plan.starts.marked(record))
            yield record, scoring.wanted(record)


def _members(seeds: Iterable[Record]) -> list[Record]:
    """The runs of one model at one resolution that make up its ensemble."""
    return [record for record in seeds if record.status == "ok"]


def drop_stale_scores(plan: Plan) -> None:
    """Take the scores that no longer hold out of the records, before any table is written."""
    for record, _ in lacking(plan, list(plan.folder.current.values())):
        plan.folder.show(record)


def score_from_weights(study: Study, plans: Sequence[Plan], machine: Machine) -> None:
    """Score all that the plans' folders lack. Their locks must be held."""
    owners = {job: plan for plan in plans for job in _jobs_of(plan)}
    queued = slurm.queued_jobs() if study.cluster.slurm else None
    for plan in plans:
        _clear_leftovers(plan, owners, queued)
    if queued is None:
        _score_here(owners, machine, study.running.jobs)
    else:
        _submit(owners, study, queued)


def _jobs_of(plan: Plan) -> Iterator[Score]:
    """A job for each model at each resolution. What no job can give is marked in its record."""
    lacks: dict[tuple[str, int], list[Lack]] = defaultdict(list)
    records, lines = list(plan.folder.current.values()), dict[str, None]()
    for record, wants in lacking(plan, records):
        cell = record.model.name, record.resolution
        for wanted in wants:
            runs = [record]
            if wanted.test.family == ENSEMBLE:
                seeds = (one for one in records if (one.model.name, one.resolution) == cell)
                runs = sorted(_members(seeds), key=lambda one: one.seed)
            if isinstance(found := _lack(plan, runs, wanted), Failure):
                record = wanted.added(record, wanted.failed(found))
                # Of a reference result, the table says so once.
                if not record.is_reference:
                    lines[_unscored_text(plan, f"{cell[0]} s={cell[1]}", found)] = None
            else:
                lacks[cell].append(found)
        plan.folder.show(record)
    for line in lines:
        say(line)
    for some in lacks.values():
        yield Score(lacks=tuple(some), dataset=plan.problem.dataset, folder=plan.folder.path)


def _lack(plan: Plan, records: Sequence[Record], wanted: Wanted) -> Lack | Failure:
    """What a worker needs to score these runs, or why none can."""
    folder, test = plan.folder.path, wanted.test
    if test.family == ENSEMBLE and len(records) < 2:
        return Failure(kind="not_rebuilt", message="it has only one seed")
    if any(record.outdated for record in records):
        return Failure(kind="outdated")
    if not all(layout.weights_path(folder, record.key).is_file() for record in records):
        return Failure(kind="no_weights")
    try:
        test.dataset.shape_at(wanted.blank.resolution)
        if not test.resolution:
            test.dataset.check_resolution(wanted.blank.resolution)
        return Lack(tuple(_trained(plan, record) for record in records), wanted)
    except InputError as error:
        return Failure(kind="not_rebuilt", message=str(error))


def _trained(plan: Plan, record: Record) -> Trained:
    folder, name = plan.folder.path, record.model.name
    # An operator that was passed from Python has no file by which a record could find it.
    planned = (one.run.operator for one in plan.runs if one.run.model.name == name)
    run = Run.of(record, folder, next(planned, None), trains=False)
    # An earlier release knew less of the same data, such as its domain's lengths.
    data = plan.problem.protocol.data.replaced(target_scales=record.protocol.data.target_scales)
    run = replace(run, protocol=run.protocol.replaced(data=data))
    return Trained(run, record, layout.weights_path(folder, record.key))


def _score_here(owners: Mapping[Score, Plan], machine: Machine, jobs: int | None) -> None:
    if not owners:
        return
    prepare_test_sets(lack.wanted.test for job in owners for lack in job.lacks)
    jobs = jobs or (_fitting(owners, machine) if machine.devices == ["cpu"] else len(machine.names))
    threads = max(1, machine.threads // jobs) if jobs > 1 else None
    left = dict(owners)
    try:
        with closing(machine.score(list(owners), jobs, threads)) as ended:
            for job, death in ended:
                _collect(job, left.pop(job), death)
    finally:
        for job, plan in left.items():
            _collect(job, plan, None)
    if left:
        say(f"Time ran out with {so_many(len(left), 'model')} to score; the same command goes on.")


def _fitting(queue: Collection[Score], machine: Machine) -> int:
    """How many jobs go side by side on the CPU: one for each core, as memory allows."""

    def memory(lack: Lack) -> float:
        dataset = lack.wanted.test.dataset
        sample = dataset.sample_bytes(lack.wanted.blank.resolution)
        return WORKER_BYTES + sample * (dataset.test_size + WORKING_COPIES)

    most = max(memory(lack) for job in queue for lack in job.lacks)
    return max(1, min(len(queue), machine.threads, int(MEMORY_SHARE * free_memory() / most)))


def _submit(owners: Mapping[Score, Plan], study: Study, queued: set[str]) -> None:
    """Collect what the cluster has scored, and submit what it does not have yet."""
    fresh, waiting = [], 0
    for job, plan in owners.items():
        if not (number := slurm.job_of(job)):
            fresh.append(job)
        elif number in queued:
            waiting += 1
        else:
            _collect(job, plan, slurm.loss_of(number))
    if fresh:
        prepare_test_sets(lack.wanted.test for job in fresh for lack in job.lacks)
        slurm.submit(fresh, study.cluster)
    if fresh or waiting:
        say(
            f"SLURM, to score from the weights: {len(fresh)} submitted, {waiting} already queued "
            "or running. Run the same command again to collect them."
        )


def prepare_test_sets(tests: Iterable[TestData]) -> None:
    """Generate these sets' samples, once and on all cores."""
    for test in {test.name: test for test in tests}.values():
        if test.dataset.bytes_to_generate():
            with data_progress() as on_progress:
                test.dataset.prepare(("test",), on_progress)


def _collect(job: Score, plan: Plan, loss: Failure | None) -> None:
    """Add to the records what a job has left. What it has not gets the `loss`, if there is one."""
    records: dict[Path, Record] = {}
    lines: dict[str, None] = {}
    for number, lack in enumerate(job.lacks):
        if found := job.found(number) or (loss and lack.wanted.failed(loss)):
            cell = plan.folder.cell(lack.runs[0].run)
            records[cell] = lack.wanted.added(records.get(cell) or plan.folder.current[cell], found)
            # Many models are tied to their grid, and the transfer table says so.
            failure = None if lack.wanted.test.resolution else found.test_set.failure
            if failure and not found.test_set.metrics:
                lines[_unscored_text(plan, f"{job} on {lack.wanted.test.name}", failure)] = None
    for record in records.values():
        plan.folder.show(record)
    shutil.rmtree(job.directory, ignore_errors=True)
    if records:
        say(_of(plan, f"{job}: scored {so_many(len(records), 'run')} from the weights"))
    for line in lines:
        say(line)


def _unscored_text(plan: Plan, subject: str, failure: Failure) -> str:
    return _of(plan, f"{subject} gets no new scores: {failure_text(failure)}")


def _of(plan: Plan, text: str) -> str:
    return f"{plan.experiment.name}: {text}" if plan.experiment.name else text


def _clear_leftovers(plan: Plan, jobs: Iterable[Score], queued: set[str] | None) -> None:
    """Delete what jobs have left that nothing asks for now, unless a cluster may be at work."""
    wanted = {job.directory for job in jobs}
    for directory in (layout.work_directory(plan.folder.path) / SCORING).glob("*"):
        number = directory / "job"
        is_busy = number.exists() and (queued is None or number.read_text() in queued)
        if directory not in wanted and not is_busy:
            shutil.rmtree(directory, ignore_errors=True)
