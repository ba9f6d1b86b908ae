"""Measures a record's `Timing`, from the epochs of training or from a short timing pass."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, count, islice
from statistics import median

import torch

from ...core.errors import FAULTS, Failed
from ...core.recipe import PASS_EPOCHS, PASS_SECONDS, Engine
from ...core.record import Costs, Fallback, Timing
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
from ..engine.counter import OperationCounter
from ..engine.step import Step
from ..fit import batches_of
from ..model import Model
from ..state.snapshot import preserved
from .costs import PlainForm, costs_of
from .timer import Timer, is_shared

# Raise it with a change to the engine or a kernel that moves times by more than noise does.
SPEED_VERSION = 3
# An epoch of over twice this long is timed on runs of its steps that take about this long.
SAMPLE_SECONDS = 0.5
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


def time_epochs(step: Step) -> tuple[list[float], int | None]:
    """The seconds of a few epochs, after a warm-up. This trains the step's model.

    If an epoch is long, or the whole run is shorter than one, only some steps are timed and scaled
    up. Their number is then returned too.
    """
    epoch = batches_of(step, seed=0, epoch=0)
    batches = epoch[: step.recipe.steps]
    step.prepare()
    step(batches[0])
    with (first := Timer(step.device)).running():
        step(batches[0])
    steps = _sample_size(first.seconds, len(batches), step.optimiser.period)
    if steps < len(batches):
        batches = tuple(batch for batch in batches if len(batch) == step.batch_size)
        timed = steps * step.batch_size
    else:
        step(batches[-1])
        timed = sum(map(len, batches))
    stream = chain.from_iterable(prefetched(step.samples, batches) for _ in count())

    def repeat(timer: Timer) -> None:
        with timer.running():
            for batch in islice(stream, steps):
                step(batch)

    seconds = _repeated(repeat, step.device, PASS_EPOCHS, PASS_SECONDS)
    step.release()
    scale = sample_count(step.samples) / timed
    return [scale * one for one in seconds], steps if steps < len(epoch) else None


def _sample_size(step_seconds: float, steps: int, period: int | None) -> int:
    """How many of an epoch's steps to time. They hold whole periods of the optimiser's work."""
    if not period or step_seconds * steps <= 2 * SAMPLE_SECONDS:
        return steps
    return min(period * math.ceil(SAMPLE_SECONDS / step_seconds / period), steps)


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
    plain_form: PlainForm,
    includes_warm_up: bool = False,
    sampled_steps: int | None = None,
    costs: Costs | None = None,
) -> Timing:
    """Add the other times and the costs to the times of epochs. The model is left as it was."""
    costs = costs or costs_of(model, objective, samples, batch_size, step, plain_form)
    device, batch = device_of(samples), first_batches(samples, batch_size)
    # Only a training step is ever captured.
    no_graph = Fallback(kind="no_step") if engine == "tuned" and device.type == "cuda" else None
    has_plan = engine == "tuned" and device.type == "cpu"
    with preserved(model):
        return Timing(
            device=device_name(device),
            engine=step.engine if step else "eager" if no_graph else engine,
            fallback=step.fallback if step else no_graph,
            step_plan=step.step_plan if step and has_plan else None,
            sharing_unknown=is_shared(device) is None,
            speed_version=SPEED_VERSION,
            fast_form=model.declared("fast_form"),
            epoch_seconds=median(epoch_seconds) if epoch_seconds else None,
            epochs_timed=len(epoch_seconds),
            sampled_steps=sampled_steps,
            includes_warm_up=includes_warm_up,
            streamed=bool(step and is_streamed(step.samples)),
            inference_seconds=_inference_seconds(model, objective, batch),
            variant_seconds={
                name: _inference_seconds(variant, objective, batch)
                for name, variant in variants.items()
            },
            peak_memory_bytes=costs.peak_memory_bytes,
            flops=costs.flops,
            plain_epoch_seconds=_plain_seconds(step, samples, plain_form) if step else None,
        )


def _repeated(
    action: Callable[[Timer], None], device: torch.device, most: int, budget: float
) -> list[float]:
    """The seconds of `most` undisturbed repeats, or of fewer once they have taken `budget`."""
    seconds: list[float] = []
    wasted: list[float] = []
    while len(seconds) < most and sum(seconds) < budget:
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


def _plain_seconds(step: Step, samples: Samples, plain_form: PlainForm) -> float | None:
    """The plain form's time for an epoch. None if that form fails, as for memory."""
    try:
        plain = plain_form(step.model, samples)
        return _plain_epoch_seconds(Step(plain, step.objective, samples, step.recipe, "eager"))
    except Disturbed:
        raise
    except FAULTS:
        return None


def _plain_epoch_seconds(step: Step) -> float:
    """Estimate an epoch's time from a few steps, which train the model."""
    total, size = sample_count(step.samples), step.batch_size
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
    return gradients * total / len(fitting) + seconds(step.update) * math.ceil(total / size)
