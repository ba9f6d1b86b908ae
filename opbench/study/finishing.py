"""What is left to measure once a study's runs have trained: other grids, and times."""

import sys
from collections.abc import Iterator

from ..core.record import DISTURBANCES, Record, Timing, Transfer
from ..processes.workers import Job, WorkerDied
from ..store import layout
from ..store.run import Fault, Run
from .progress import say
from .study import Study
from .timing import keep_timing, retime_record

DISTURBED_PASSES = 2


def finish(study: Study) -> None:
    if not study.config.cluster.slurm:
        _score_other_grids(study)
        _time(study)
    elif (untimed := _untimed(study)) and not study.pending:
        engine = study.config.measure.engine
        say(
            f"Runs without a time from the {engine} engine: {len(untimed)}. On a "
            f"quiet node, run `opbench time {study.path} --engine {engine}`."
        )


def _finished(study: Study) -> Iterator[tuple[Run, Record]]:
    for each in study.plan.runs:
        record = study.folder.current.get(each.run.cell)
        if study.machine.is_out_of_time:
            return
        if record and record.status == "ok" and not record.outdated:
            yield each.run, record


def _score_other_grids(study: Study) -> None:
    """From the weights, where a finished run lacks a grid that is asked for now."""
    for run, record in _finished(study):
        scores, weights = record.scores, layout.weights_path(run.folder, record.key)
        assert scores
        missing = {*run.transfer} - {run.resolution, *scores.transfer}
        for size in sorted(missing) if weights.exists() else []:
            job = Job(
                "study.remeasuring:transfer_from_weights",
                run,
                record,
                weights,
                run.dataset,
                size,
                study.machine.devices[0],
            )
            try:
                found = study.machine.local.call(job)
            except WorkerDied as death:
                found = Transfer(f"{death} on that grid")
            if isinstance(found, Fault):
                print(found.traceback, end="", file=sys.stderr)
                say(f"{run} could not be scored on other grids: {found.reason}")
                break
            scores = scores.with_transfer(size, found)
            study.folder.show(record.replaced(scores=scores))


def _untimed(study: Study) -> list[tuple[Run, Record]]:
    """Finished runs that have no time yet, or have one from the other engine."""
    eager = study.config.measure.engine == "eager"
    return [
        (run, record)
        for run, record in _finished(study)
        if not (timing := record.timing)
        or eager != (timing.engine == "eager" and not timing.fallback)
    ]


def _time(study: Study) -> None:
    # Each disturbed pass takes seconds, so on a machine that stays busy few are made.
    failures: list[str] = []
    # A pass is made on made-up rows, so one serves all the seeds of a cell.
    passes: dict[tuple[str, int], Timing] = {}
    for run, record in _untimed(study):
        if study.machine.is_out_of_time:
            break
        if timing := passes.get(cell := (run.info.name, run.resolution)):
            keep_timing(study.folder, record, timing)
            continue
        if study.config.running.debug:
            reason = "it was trained under --debug"
        elif len(failures) >= DISTURBED_PASSES:
            reason = failures[-1]
        else:
            failure = retime_record(study.folder, record, run, study.machine.devices[0], run.engine)
            failures = [*failures, failure] if failure and failure in DISTURBANCES else []
            if not failure and (timing := study.folder.current[run.cell].timing):
                passes[cell] = timing
            continue
        if not record.timing:
            study.folder.show(record.replaced(untimed=reason))
    if failures:
        say(f"For the missing times, run `opbench time {study.path}` on a quiet machine.")
