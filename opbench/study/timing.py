"""Takes records' times again, with one device to itself."""

import sys
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.recipe import Engine
from ..core.record import Metric, Record, Timing
from ..processes.workers import Job, WorkerDied
from ..report import Summary
from ..store.folder import Folder, exclusively, results_in
from ..store.run import Fault, ModelSpec
from .local import Local
from .progress import say
from .reports import has_results, members_of, rewrite


def retime_record(
    folder: Folder,
    record: Record,
    spec: ModelSpec,
    device: str,
    engine: Engine,
    *,
    plain: bool = False,
) -> str | None:
    """Why it could not be timed, if so. Times of other devices, engines and forms are kept."""
    job = Job("study.remeasuring:time_alone", spec, record, device, engine, plain=plain)
    try:
        timing: Timing | Fault = Local().call(job)
    except WorkerDied as death:
        timing = Fault("failed", str(death))
    if isinstance(timing, Fault):
        print(timing.traceback, end="", file=sys.stderr)
        say(f"{spec} {'keeps its times' if record.timing else 'has no time'}: {timing.reason}")
        if not record.timing:
            folder.show(record.replaced(untimed=timing.reason))
        return timing.reason
    keep_timing(folder, record, timing)
    seconds = f"{timing.epoch_seconds:.3g} s an epoch" if timing.epoch_seconds else "not trained"
    say(f"Timed {spec}: {seconds}")
    return None


def keep_timing(folder: Folder, record: Record, timing: Timing) -> None:
    kind = timing.device, timing.engine, timing.fast_form
    earlier = tuple(
        each
        for each in (*record.earlier_timings, record.timing)
        if each and (each.device, each.engine, each.fast_form) != kind
    )
    folder.show(record.replaced(timing=timing, earlier_timings=earlier, untimed=None))


def retime_folder(
    path: Path, *, device: str | None, engine: Engine, plain: bool, metric: Metric
) -> tuple[Summary, bool]:
    """The new report, and whether every finished run could be timed."""
    if members := [each for each in members_of(path) if has_results(each)]:
        options: dict[str, Any] = {
            "device": device,
            "engine": engine,
            "plain": plain,
            "metric": metric,
        }
        complete = all([retime_folder(each, **options)[1] for each in members])  # noqa: C419 (all are timed)
        return rewrite(path, metric, figures=True), complete
    results_in(path)
    (chosen,), _ = Local().devices([device] if device else [])
    complete = True
    with exclusively(path):
        folder = Folder(path)
        for record in [each for each in folder.current.values() if each.status == "ok"]:
            try:
                if record.outdated:
                    raise InputError(f"it is out of date, because {record.outdated}")
                spec = ModelSpec.of(record, path)
            except InputError as error:
                say(f"{record.operator.name} s={record.resolution} keeps its times: {error}")
                complete = False
            else:
                complete &= not retime_record(folder, record, spec, chosen, engine, plain=plain)
        return rewrite(path, metric, figures=True), complete
