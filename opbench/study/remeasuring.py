"""Jobs that measure a finished run again: its times, and its errors on another grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..data.dataset import Dataset, Pairs
from ..errors import FAULTS, InputError, Unsupported, blame, is_out_of_memory
from ..objectives.direct import batch_of
from ..objectives.objective import moved, take
from ..store.records import Metric, Record, Timing
from ..store.weights import read_weights
from ..training.devices import set_up
from ..training.evaluate import Diverged, mean_errors
from ..training.fit import first_step
from ..training.host import limit_memory
from ..training.model import Model
from ..training.recipe import Engine
from ..training.timing import Disturbed, time_epochs, timing_of
from .building import OBJECTIVE, builder_of, device_for
from .inspection import rehearsed
from .run import Fault, ModelSpec

# Of the free memory. The rest is left to other runs, and to the machine.
TRANSFER_MEMORY = 0.75


def time_alone(
    spec: ModelSpec, record: Record, device_name: str, engine: Engine, *, plain: bool
) -> Timing | Fault:
    """Whole epochs on made-up rows of the data's shape, so that the data need not be here."""
    device, task, count = torch.device(device_name), spec.task, spec.protocol.train_size
    pairs = Pairs(
        *(
            _made_up(channels, task.grid, count)
            for channels in (task.in_channels, task.out_channels)
        )
    )
    if plain and "plain" in spec.info.options:
        options = spec.info.options | {"plain": True}
        spec = replace(spec, info=spec.info.model_copy(update={"options": options}))
    try:
        traits, _ = rehearsed(spec, pairs.first, device, probed=False)
        set_up(device, tuned=engine == "tuned")
        with builder_of(spec) as builder:
            if changed := builder.edits_since(record):
                raise InputError(f"{changed} since it was trained")
            model = builder.model()
            rows = moved(batch_of(pairs), device_for(model, device))
            step = first_step(model, OBJECTIVE, rows, spec.info.recipe, engine, traits)
            if step and not plain and model.real_parameter_count() != record.parameters:
                raise InputError("its number of parameters has changed since it was trained")
            varies = record.scores and record.scores.variants
            return timing_of(
                model,
                OBJECTIVE,
                take(rows, slice(spec.info.recipe.batch_size)),
                step,
                time_epochs(step) if step else [],
                engine=engine,
                variants=builder.variants(model, rows) if varies else {},
            )
    except Disturbed as reason:
        return Fault("failed", str(reason))
    except FAULTS as error:
        return Fault.of(f"Timing {spec}", error)


def _made_up(channels: int, grid: tuple[int, ...], count: int) -> np.ndarray:
    """Positive, as the coefficient of an elliptic problem has to be."""
    return np.random.default_rng(channels).random((count, channels, *grid), np.float32) + 0.5


def transfer_errors(
    model: Model, spec: ModelSpec, dataset: Dataset, resolution: int, device: torch.device
) -> dict[Metric, float] | str:
    """Its mean errors on another grid, or why it has none. A fault in the data is raised."""
    if device.type == "cpu":
        limit_memory(TRANSFER_MEMORY)
    try:
        rows = moved(batch_of(spec.scored_rows(dataset, resolution)), device)
        return mean_errors(model, OBJECTIVE, rows)
    except FAULTS as error:
        reason = blame(error)
        if isinstance(error, Diverged):
            return str(error)
        if is_out_of_memory(error):
            return "it would not fit in memory on that grid"
        # Most models that are tied to a grid just fail on another.
        own = isinstance(error, Unsupported | InputError)
        return reason if own else f"the model raises {type(error).__name__} on that grid"


def transfer_from_weights(
    spec: ModelSpec,
    record: Record,
    weights: Path,
    dataset: Dataset,
    resolution: int,
    device_name: str,
) -> dict[Metric, float] | str | Fault:
    set_up(device := torch.device(device_name), tuned=False)
    try:
        with builder_of(spec) as builder:
            model = builder.model()
            device = device_for(model, device)
            if not read_weights(weights, model, record, device):
                return "its saved weights do not give the trained model back"
            return transfer_errors(model, spec, dataset, resolution, device)
    except FAULTS as error:
        return Fault.of(spec, error)
