"""Jobs that measure a finished run again: its times, and its errors on another grid."""

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ..core.errors import (
    FAULTS,
    Diverged,
    InputError,
    Unsupported,
    blame,
    is_out_of_memory,
    traceback_of,
)
from ..core.host import in_callers_process, limit_memory
from ..core.recipe import Engine
from ..core.record import Record, Timing, Transfer
from ..data.batches import samples_on
from ..data.dataset import PARTS, Dataset
from ..objectives.objective import Objective
from ..scoring.evaluate import mean_errors
from ..scoring.fft_check import fft_difference
from ..store.run import Fault, ModelSpec, read_rows
from ..store.weights import read_weights
from ..study.made_up import made_up_pairs
from ..training.devices import device_name as name_of
from ..training.devices import set_up
from ..training.engine.step_search import choose_step_plan
from ..training.fit import first_step, fit_without_gradients
from ..training.model import Model
from ..training.randomness import seed_generators
from ..training.timing.measure import Disturbed, time_epochs, timing_of
from .build import builder_of, device_for
from .inspect import rehearsed

# Of the free memory. The rest is left to other runs, and to the machine.
TRANSFER_MEMORY = 0.75


def time_alone(
    spec: ModelSpec, record: Record, device_name: str, engine: Engine, *, plain: bool
) -> Timing | Fault:
    """Whole epochs on made-up rows of the data's shape, so that the data need not be here."""
    device, pairs = torch.device(device_name), made_up_pairs(spec, spec.protocol.train_size)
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
            rows = builder.training_samples(pairs, device_for(model, device))
            step = first_step(
                model,
                builder.objective,
                rows,
                spec.info.recipe,
                engine,
                traits,
                builder.make_optimiser,
            )
            if step and not plain and model.real_parameter_count() != record.parameters:
                raise InputError("its number of parameters has changed since it was trained")
            if step:
                # Afresh, since the run's own pace may have been chosen on a busy machine.
                choose_step_plan(step, traits, spec.steps, None)
            varies = record.scores and record.scores.variants
            return timing_of(
                model,
                builder.objective,
                rows,
                spec.info.recipe.batch_size,
                step,
                time_epochs(step) if step else [],
                engine=engine,
                variants=builder.variants(model, rows) if varies else {},
                plain_form=builder.plain_form,
            )
    except Disturbed as reason:
        return Fault("failed", str(reason))
    except FAULTS as error:
        return Fault.of(f"Timing {spec}", error)


def transfer_errors(
    model: Model, objective: Objective, dataset: Dataset, resolution: int, device: torch.device
) -> Transfer:
    """Its mean errors on another grid, or why it has none. A fault in the data is raised."""
    if device.type == "cpu":
        limit_memory(TRANSFER_MEMORY)
    try:
        rows = objective.scored_samples(samples_on(read_rows(dataset, "test", resolution), device))
        return Transfer(mean_errors(model, objective, rows), fft_difference(model, rows))
    except FAULTS as error:
        return Transfer(_why_unscored(error, resolution))


def _why_unscored(error: BaseException, resolution: int) -> str:
    reason = blame(error)
    if isinstance(error, Diverged):
        return str(error)
    if is_out_of_memory(error):
        return "it would not fit in memory on that grid"
    if in_callers_process():
        print(traceback_of(f"At s={resolution}, the model", error), end="", file=sys.stderr)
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
) -> Transfer | Fault:
    """A `Fault` leaves the cell open, for a later command."""
    set_up(device := torch.device(device_name), tuned=False)
    try:
        with builder_of(spec) as builder:
            model = builder.model()
            device = device_for(model, device)
            if read_weights(weights, model, record, device):
                return transfer_errors(model, builder.objective, dataset, resolution, device)
            reason = "its saved weights do not give the trained model back"
            # It may run on CUDA alone.
            if (home := record.environment.get("device")) not in (None, name_of(device)):
                return Fault("failed", f"{reason} on this device; it was trained on {home}")
            return Transfer(reason)
    except FAULTS as error:
        return Fault.of(spec, error)


def gives_its_error(
    spec: ModelSpec, record: Record, weights: Path, dataset: Dataset, device_name: str
) -> bool | None:
    """Whether a format-1 record's weights still do. None if that cannot be told."""
    assert record.scores
    set_up(device := torch.device(device_name), tuned=False)
    try:
        with builder_of(spec) as builder:
            model = builder.model()
            device = device_for(model, device)
            training, scored = (
                samples_on(read_rows(dataset, part, spec.resolution), device) for part in PARTS
            )
            # Format 1 did not save what fitting sets outside the weights.
            fit_without_gradients(model, builder.objective, training)
            read_weights(weights, model, record, device)
            errors = []
            for seed in (0, 1):
                seed_generators(seed)
                errors.append(mean_errors(model, builder.objective, scored)["rel_l2"])
    except FAULTS as error:
        blame(error)
        return None
    same = partial(math.isclose, rel_tol=1e-3, abs_tol=1e-5)
    return same(errors[0], record.scores.mean()) if errors[0] == errors[1] else None
