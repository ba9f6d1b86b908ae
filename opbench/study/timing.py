"""Times finished runs in passes of their own, each with one device to itself."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import Failure, InputError
from ..core.recipe import Engine
from ..core.record import Record, Timing
from ..jobs.calls import Time
from ..report import Summary
from ..report.wording.facts import changes_text, failure_text
from ..store.folder import Folder, exclusively, results_in
from ..store.run import Run
from .local import Machine
from .progress import say
from .reports import Metrics, folders_under, has_results, write_folder

# A disturbed pass takes seconds, so on a machine that stays busy no more than these are made.
DISTURBED_PASSES = 2


def lacks_time(record: Record, engine: Engine) -> bool:
    """Whether a record has no time yet, or has one from the other engine."""
    timing = record.timing
    return not timing or (engine == "eager") != (timing.engine == "eager" and not timing.fallback)


def time_runs(
    folder: Folder, runs: Sequence[tuple[Run, Record]], machine: Machine, engine: Engine
) -> bool:
    """Time the runs that a command has left untimed. Tells whether the machine was too busy."""
    disturbed: list[Failure] = []
    # A pass is made on made-up samples, so one serves all the seeds of a cell.
    passes: dict[tuple[str, int], Timing] = {}
    for run, record in runs:
        cell = run.model.name, run.resolution
        if machine.is_out_of_time:
            break
        if cell in passes:
            _keep(folder, record, passes[cell])
        elif machine.debug:
            _keep(folder, record, Failure(kind="debug"))
        elif len(disturbed) >= DISTURBED_PASSES:
            _keep(folder, record, disturbed[-1])
        else:
            found = time_record(folder, Time(run, record, machine.devices[0], engine), machine)
            if isinstance(found, Timing):
                passes[cell], disturbed = found, []
            else:
                is_busy = found.kind in ("busy_processor", "busy_gpu")
                disturbed = [*disturbed, found] if is_busy else []
    return bool(disturbed)


def time_record(folder: Folder, job: Time, machine: Machine) -> Timing | Failure:
    """Make one pass, and keep its outcome in the record."""
    found = machine.attempt(job)
    _keep(folder, job.record, found)
    if isinstance(found, Failure):
        state = "keeps its times" if job.record.timing else "has no time"
        say(f"{job.run} {state}: {failure_text(found)}")
    else:
        seconds = (
            f"{found.epoch_seconds:.3g} s an epoch"
            if found.epoch_seconds
            else "it has no epochs to time"
        )
        was_split = job.record.timing and job.record.timing.ranks > 1
        say(f"Timed {job.run}{' on one device' if was_split else ''}: {seconds}")
    return found


def _keep(folder: Folder, record: Record, found: Timing | Failure) -> None:
    """Store a time beside those of other devices, engines and forms; or why there is none."""
    if isinstance(found, Failure):
        folder.show(record if record.timing else record.replaced(untimed=found))
        return
    earlier = tuple(
        old
        for old in (*record.earlier_timings, record.timing)
        if old and _kind(old) != _kind(found)
    )
    folder.show(record.replaced(timing=found, earlier_timings=earlier, untimed=None))


def _kind(timing: Timing) -> tuple[object, ...]:
    return timing.device, timing.ranks, timing.engine, timing.fast_form


def time_folder(
    path: Path, device: str | None, engine: Engine, plain: bool, metric: Metrics = None
) -> tuple[Summary, bool]:
    """`opbench time`. Returns the new report, and whether every finished run could be timed."""
    if members := list(filter(has_results, folders_under(path))):
        timed = [time_folder(member, device, engine, plain, metric)[1] for member in members]
        return write_folder(path, metric), all(timed)
    results_in(path)
    machine, complete = Machine.of([device] if device else []), True
    with exclusively(path):
        folder = Folder(path)
        for record in [found for found in folder.current.values() if found.status == "ok"]:
            try:
                if record.outdated:
                    raise InputError(f"it is out of date, because {changes_text(record.outdated)}")
                job = Time(Run.of(record, path), record, machine.devices[0], engine, plain)
            except InputError as error:
                say(f"{record.model.name} s={record.resolution} keeps its times: {error}")
                complete = False
            else:
                complete &= isinstance(time_record(folder, job, machine), Timing)
        return write_folder(path, metric), complete
