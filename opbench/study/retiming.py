"""Takes records' times again, with one device to itself."""

import os
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, show_traceback, summary_of
from ..options import parameters_of
from ..report import Summary
from ..store.folder import Folder, exclusively
from ..store.load import blueprint_of, results_in
from ..store.records import Metric, Record
from ..training.devices import parse_devices
from ..training.engine.step import Engine
from ..training.run import Blueprint
from ..training.timing import time_alone
from .progress import say
from .summary import rewrite


def retime_record(
    folder: Folder,
    record: Record,
    blueprint: Blueprint,
    device: torch.device,
    engine: Engine,
    **overrides: Any,
) -> bool:
    """Whether it could be timed. Times of other devices, engines and forms stay in the record."""
    try:
        timing = time_alone(blueprint, device, engine, **overrides)
    except Exception as error:
        show_traceback(f"Timing {blueprint}", error)
        say(f"{blueprint} could not be timed: {summary_of(error)}")
        return False
    if record.scores and not record.scores.variants:
        timing = timing.model_copy(update={"variant_seconds": {}})
    kind = timing.device, timing.engine, timing.fast_form
    earlier = tuple(
        each
        for each in (*record.earlier_timings, record.timing)
        if each and (each.device, each.engine, each.fast_form) != kind
    )
    folder.show(record.model_copy(update={"timing": timing, "earlier_timings": earlier}))
    seconds = f"{timing.epoch_seconds:.3g} s an epoch" if timing.epoch_seconds else "not trained"
    say(f"Timed {blueprint}: {seconds}")
    return True


def retime_folder(
    path: Path, *, device: str | None, engine: Engine, plain: bool, metric: Metric
) -> tuple[Summary, bool]:
    """The new report, and whether every finished run could be timed."""
    (chosen,) = parse_devices([device] if device else [])
    results_in(path)
    complete = True
    with exclusively(path, say):
        folder = Folder(path)
        for record in list(folder.current.values()):
            if record.status != "ok":
                continue
            try:
                blueprint = blueprint_of(record, path)
            except InputError as error:
                say(f"{record.operator.name} s={record.resolution} keeps its times: {error}")
                complete = False
                continue
            has_plain = plain and "plain" in parameters_of(blueprint.build)
            overrides = {"plain": True} if has_plain else {}
            complete &= retime_record(folder, record, blueprint, chosen, engine, **overrides)
        return rewrite(path, metric, figures=True), complete


def retime(
    folder: str | os.PathLike,
    *,
    device: str | None = None,
    engine: Engine = "tuned",
    plain: bool = False,
    metric: Metric = "rel_l2",
) -> Any:
    """`opbench time`. Returns the folder's results.csv as a DataFrame."""
    summary, _ = retime_folder(
        Path(folder), device=device, engine=engine, plain=plain, metric=metric
    )
    return summary.frame
