"""Lists a request's runs. Every model is built once here, so bad options show before training."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass

import torch

from ..config import Request
from ..errors import InputError
from ..store.records import Record
from ..store.storage import digest
from ..training.devices import configured
from ..training.model import Model
from ..training.perform import failure
from ..training.run import HARNESS, Blueprint, Run
from .exercise import exercise
from .problem import Setting
from .rows import Entry


@dataclass(frozen=True)
class Planned:
    run: Run
    # A rough guess at its seconds on this CPU, for ordering runs and showing progress.
    cost: float
    # The record of a run that is known not to train: it is skipped, or its model does not build.
    settled: Record | None


def plan_runs(
    request: Request, setting: Setting, entries: list[Entry], held: list[Record]
) -> list[Planned]:
    """Cheapest first. `held` are the records that the folder shows now."""
    with configured(torch.device("cpu"), tuned=False):
        planned = [each for entry in entries for each in _plan_entry(request, setting, entry, held)]
    return sorted(planned, key=lambda each: (each.cost, each.run.seed))


def _plan_entry(
    request: Request, setting: Setting, entry: Entry, held: list[Record]
) -> list[Planned]:
    protocol = setting.protocol
    source = entry.operator.source(setting.folder)
    info = entry.info(protocol, source, suite=request.suite or "")
    if not entry.operator.built_in:
        # A row has one fingerprint, so what its other columns read belongs to it too.
        others = {each.resolution for each in held if each.operator.name == entry.name}
        for resolution in sorted({*setting.resolutions, *others}):
            exercise(entry.operator, Blueprint(protocol, info, entry.operator, resolution, seed=0))
        info = info.model_copy(update={"code": entry.operator.code})
    planned: list[Planned] = []
    trial = None
    for resolution in setting.resolutions:
        blueprint = Blueprint(protocol, info, entry.operator, resolution, seed=0)
        error, shapes, cost = None, [], 0.0
        try:
            model = blueprint.model()
            shapes = [list(parameter.shape) for parameter in model.parameters()]
            trial = trial or (_seconds_per_row(model), math.prod(model.task.grid))
            growth = (
                1 if model.declared("forward_subset") else math.prod(model.task.grid) / trial[1]
            )
            cost = trial[0] * growth * protocol.train_size * protocol.recipe.epochs
        except InputError as bad:
            raise InputError(f"{entry.name}: {bad}") from bad
        except (Exception, SystemExit) as raised:
            error = raised
        settled = None
        for seed in dict.fromkeys(request.seeds):
            # All that decides the result. Names, labels, order and the device do not.
            operator = entry.operator.target, info.code, info.options, shapes
            training = protocol.identity(), info.recipe.model_dump(), HARNESS, resolution, seed
            run = Run(
                **{**vars(blueprint), "seed": seed},
                key=digest([operator, training]),
                source=setting.source,
                transfer=setting.transfer,
                engine=request.engine,
                folder=setting.folder.resolve(),
                command=request.command(),
            )
            if error:
                # One traceback is enough for all of an operator's runs that fail alike.
                earlier = [each.settled for each in planned if each.settled]
                settled = failure(run, error, shown=[each.reason for each in earlier])
            planned.append(Planned(run, cost, settled))
    return planned


def _seconds_per_row(model: Model) -> float:
    """From one small forward and backward pass. A fault here is left for the run to report."""
    task, seconds = model.task, 0.0
    count = max(2, min(20, 2**12 // math.prod(task.grid)))
    inputs, targets = (
        torch.rand(count, channels, *task.grid)
        for channels in (task.in_channels, task.out_channels)
    )
    with suppress(Exception):
        for _ in range(2 if model.trainable else 0):
            began = time.perf_counter()
            model.loss(inputs, targets).backward()
            seconds = time.perf_counter() - began
    return seconds / count
