"""Measures a record's `Timing`, from the epochs of training or from a short timing pass."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median
from typing import Any

import torch

from ...core.errors import FAULTS, Failed
from ...core.recipe import PASS_EPOCHS, PASS_SECONDS, Engine
from ...core.record import Fallback, Timing
from ...data.batches import (
    Batch,
    Samples,
    device_of,
    first_batches,
    index_device,
    is_streamed,
    prefetched,
    sample_count,
)
from ...objectives.objective import Objective
from ..devices import device_name
from ..engine.counter import FlopCounter, OperationCounter, unfused_layers
from ..engine.step import Step
from ..fit import batches_of
from ..model import Model
from ..state.members import held_values
from ..state.snapshot import preserved
from .timer import Timer

# Raise it with a change to the engine or a kernel that moves times by more than noise does.
SPEED_VERSION = 2
INFERENCE_REPEATS, INFERENCE_SECONDS = 9, 0.5
# On a CPU, a plain form is timed on as many samples of a batch as fit in PLAIN_BYTES.
PLAIN_REPEATS, PLAIN_SECONDS, PLAIN_BYTES = 5, 0.3, 2**30
# Disturbed repeats are tried again for this long.
PATIENCE_SECONDS = 5.0
# Training's own times are kept if this many of its epochs were undisturbed, or all were.
FEWEST_EPOCHS = 3


class Disturbed(Failed):
    """Other programs were using the processor or the GPU, so no time could be trusted."""


def undisturbed(timers: Sequence[Timer]) -> list[float]:
    """The seconds of the undisturbed epochs. Raises `Disturbed` if there are too few."""
    seconds = [timer.seconds for timer in timers if not timer.disturbance]
    if len(seconds) < min(FEWEST_EPOCHS, len(timers)):
        raise Disturbed(next(timer.disturbance for timer in timers if timer.disturbance))
    return seconds


def time_epochs(step: Step) -> list[float]:
    """The seconds of a few epochs, after a warm-up. This trains the step's model.

    If the whole run is shorter than an epoch, only its own steps are timed, and scaled up.
    """
    batches = batches_of(step, seed=0, epoch=0)[: step.recipe.steps]
    scale = sample_count(step.samples) / sum(map(len, batches))

    def epoch(timer: Timer) -> None:
        with timer.running():
            for batch in prefetched(step.samples, batches):
                step(batch)

    step.prepare()
    for batch in (*batches[:2], batches[-1]):
        step(batch)
    seconds = _repeated(epoch, step.device, PASS_EPOCHS, PASS_SECONDS)
    step.release()
    return [scale * one for one in seconds]


def timing_of(
    model: Model,
    objective: Objective,
    samples: Samples,
    batch_size: int,
    step: Step | None,
    epoch_seconds: Sequence[float],
    *,
    engine: Engine,
    variants: Mapping[str, Model],
    plain_form: Callable[[Model, Samples], Model],
    includes_warm_up: bool = False,
) -> Timing:
    """Add inference times, memory and FLOPs to the times of epochs. The model is left as it was."""
    device, batch = device_of(samples), first_batches(samples, batch_size)
    # Only a training step is ever captured.
    no_graph = Fallback(kind="no_step") if engine == "tuned" and device.type == "cuda" else None
    has_plan = engine == "tuned" and device.type == "cpu"
    has_weights = bool(model.trainable)
    with preserved(model):
        return Timing(
            device=device_name(device),
            engine=step.engine if step else "eager" if no_graph else engine,
            fallback=step.fallback if step else no_graph,
            step_plan=step.step_plan if step and has_plan else None,
            speed_version=SPEED_VERSION,
            fast_form=model.declared("fast_form"),
            epoch_seconds=median(epoch_seconds) if epoch_seconds else None,
            epochs_timed=len(epoch_seconds),
            includes_warm_up=includes_warm_up,
            streamed=bool(step and is_streamed(step.samples)),
            inference_seconds=_inference_seconds(model, objective, batch),
            variant_seconds={
                name: _inference_seconds(variant, objective, batch)
                for name, variant in variants.items()
            },
            peak_memory_bytes=_peak_memory(model, objective, batch, step),
            **(_plain_costs(model, objective, samples, step, plain_form) if has_weights else {}),
        )


def _repeated(
    action: Callable[[Timer], None], device: torch.device, count: int, budget: float
) -> list[float]:
    """The seconds of `count` undisturbed repeats, or of fewer once they have taken `budget`."""
    seconds: list[float] = []
    wasted: list[float] = []
    while len(seconds) < count and sum(seconds) < budget:
        action(timer := Timer(device))
        (wasted if timer.disturbance else seconds).append(timer.seconds)
        if timer.disturbance and len(wasted) > 1 and sum(wasted) > PATIENCE_SECONDS:
            if not seconds:
                raise Disturbed(timer.disturbance)
            break
    return seconds


@torch.no_grad()
def _inference_seconds(model: Model, objective: Objective, batch: list[Batch]) -> float:
    """The eager inference time per sample. A batch of unequal samples comes in several parts."""

    def forward(timer: Timer) -> None:
        copies = [part["inputs"].clone() for part in batch]
        with timer.running():
            for inputs in copies:
                objective.infer(model, inputs)

    model.eval()
    # One step is enough to warm up, even for a rollout.
    for part in batch:
        model(part["inputs"].clone())
    seconds = _repeated(forward, device_of(batch[0]), INFERENCE_REPEATS, INFERENCE_SECONDS)
    return median(seconds) / sum(map(sample_count, batch))


def _plain_costs(
    model: Model,
    objective: Objective,
    samples: Samples,
    step: Step | None,
    plain_form: Callable[[Model, Samples], Model],
) -> dict[str, Any]:
    """The plain form's FLOPs and epoch time. If it fails, as for memory, those are left out."""
    costs: dict[str, Any] = {}
    try:
        plain = plain_form(model, samples)
        costs["flops"] = _flops(plain, objective, samples)
        if step:
            eager = Step(plain, objective, samples, step.recipe, "eager")
            costs["plain_epoch_seconds"] = _plain_epoch_seconds(eager)
    except Disturbed:
        raise
    except FAULTS:
        pass
    return costs


@torch.no_grad()
def _flops(model: Model, objective: Objective, samples: Samples) -> int:
    """The FLOPs of predicting one sample, over the whole horizon in a rollout."""
    inputs = first_batches(samples, 1)[0]["inputs"]
    model.eval()
    # A first pass may fill a cache.
    objective.infer(model, inputs.clone())
    with unfused_layers(), FlopCounter() as counter:
        objective.infer(model, inputs)
    return counter.total


def _plain_epoch_seconds(step: Step) -> float:
    """Estimate an epoch's time from a few steps, which train the model."""
    count, size = sample_count(step.samples), step.batch_size
    numbers = torch.arange(size, device=index_device(step.samples))
    step.model.train()
    with OperationCounter() as counter:
        step(first := numbers[:2])
    room = (
        PLAIN_BYTES if step.device.type == "cpu" else torch.cuda.mem_get_info(step.device)[0] // 2
    )
    fitting = numbers[: max(room * len(first) // max(counter.peak_bytes, 1), 2)]

    def seconds(action: Callable[[], None]) -> float:
        def timed(timer: Timer) -> None:
            with timer.running():
                action()

        return median(_repeated(timed, step.device, PLAIN_REPEATS, PLAIN_SECONDS))

    if len(fitting) > len(first):
        step(fitting)
    gradients = seconds(partial(step.compute_gradients, fitting))
    return gradients * count / len(fitting) + seconds(step.update) * math.ceil(count / size)


def _peak_memory(model: Model, objective: Objective, batch: list[Batch], step: Step | None) -> int:
    """The most bytes held during a step. Tensors are counted one by one, to leave the data out."""
    tensors = (*model.parameters(), *model.buffers())
    held = sum(held_values(tensor).nbytes for tensor in tensors)
    if step is None:
        inputs = batch[0]["inputs"].clone()
        with torch.no_grad(), OperationCounter() as counter:
            objective.infer(model, inputs)
        return held + inputs.nbytes + counter.peak_bytes
    model.train()
    with OperationCounter() as counter:
        step.compute_gradients(torch.arange(step.batch_size, device=index_device(step.resident)))
    moments = sum(tensor.nbytes for tensor in step.tensors().values())
    return held + moments + counter.peak_bytes
