"""The figures of a record's `Timing`, from training or from a short pass of their own."""

from collections.abc import Sequence
from statistics import median
from typing import Any

import torch

from ..store.records import Timing
from .devices import configured, device_name, use_full_precision
from .engine.counter import OperationCounter
from .engine.cuda_graphs import make_step
from .engine.step import Engine, Step
from .fit import batches_of
from .model import Model, Rows, undone
from .run import Blueprint
from .timer import Timer

# A short pass times this many epochs, or fewer once they have taken this long.
PASS_EPOCHS = 5
PASS_SECONDS = 5.0
INFERENCE_REPEATS = 9
INFERENCE_SECONDS = 0.5


def device_for(model: Model, device: torch.device) -> torch.device:
    return torch.device("cpu") if model.declared("cpu_only") else device


def timing_of(
    blueprint: Blueprint,
    model: Model,
    rows: Rows,
    step: Step | None,
    epoch_seconds: Sequence[float],
    *,
    engine: Engine,
    includes_warm_up: bool = False,
) -> Timing:
    device = rows.inputs.device
    inputs = rows.inputs[: blueprint.operator.recipe.batch_size]
    untrained = "graph" if engine == "tuned" and device.type == "cuda" else engine
    return Timing(
        device=device_name(device),
        engine=step.engine if step else untrained,
        fallback=step.fallback if step else None,
        fast_form=model.declared("fast_form"),
        epoch_seconds=median(epoch_seconds) if epoch_seconds else None,
        epochs_timed=len(epoch_seconds),
        includes_warm_up=includes_warm_up,
        inference_seconds=_inference_seconds(model, inputs),
        variant_seconds={
            name: _inference_seconds(variant, inputs)
            for name, variant in fitted_variants(blueprint, model, rows)
        },
        peak_memory_bytes=_peak_memory(model, inputs, step),
    )


def fitted_variants(blueprint: Blueprint, model: Model, rows: Rows) -> list[tuple[str, Model]]:
    """Variants apply only to operators that are not trained."""
    variants = [] if model.trainable else list(blueprint.variants())
    for _, variant in variants:
        variant.to(rows.inputs.device).fit(rows)
    return variants


def time_alone(
    blueprint: Blueprint, device: torch.device, engine: Engine, **overrides: Any
) -> Timing:
    """Time whole epochs on random rows of the data's shape, so that the data need not be here."""
    with configured(device, tuned=engine == "tuned"):
        model = blueprint.model(**overrides)
        use_full_precision()
        device, task = device_for(model, device), blueprint.task
        count = blueprint.protocol.train_size
        # Positive, as the coefficient of an elliptic problem has to be.
        rows = Rows(
            torch.rand(count, task.in_channels, *task.grid, device=device).add_(0.5),
            torch.rand(count, task.out_channels, *task.grid, device=device).add_(0.5),
        )
        model.to(device).fit(rows)
        step, seconds = None, []
        if model.trainable:
            step = make_step(model, rows, blueprint.operator.recipe, engine)
            step.prepare()
            seconds = _time_epochs(step)
            step.release()
        return timing_of(blueprint, model, rows, step, seconds, engine=engine)


def _time_epochs(step: Step) -> list[float]:
    batches = batches_of(step, seed=0, epoch=0)
    for batch in (*batches[:2], batches[-1]):
        step(batch)
    seconds: list[float] = []
    while len(seconds) < PASS_EPOCHS and sum(seconds) < PASS_SECONDS:
        timer = Timer(step.device)
        with timer.running():
            for batch in batches:
                step(batch)
        seconds.append(timer.seconds)
    return seconds


@torch.no_grad()
def _inference_seconds(model: Model, inputs: torch.Tensor) -> float:
    model.eval()
    seconds: list[float] = []
    # The first call warms up, and is left out.
    while len(seconds) < 2 or (
        len(seconds) <= INFERENCE_REPEATS and sum(seconds) < INFERENCE_SECONDS
    ):
        timer, batch = Timer(inputs.device), inputs.clone()
        with timer.running():
            model(batch)
        seconds.append(timer.seconds)
    return median(seconds[1:]) / len(inputs)


def _peak_memory(model: Model, inputs: torch.Tensor, step: Step | None) -> int:
    """Counted tensor by tensor, so that neither the data nor earlier runs are in it."""
    held = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
    if step is None:
        with torch.no_grad(), OperationCounter() as counter:
            model(inputs.clone())
        return held + counter.peak_bytes
    model.train()
    with undone(model, step.device), OperationCounter() as counter:
        step.compute_gradients(torch.arange(len(inputs), device=step.device))
    moments = sum(each.nbytes for each in step.optimiser.tensors().values())
    return held + moments + counter.peak_bytes
