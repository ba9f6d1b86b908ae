"""Counts a model's peak memory and FLOPs. No clock is read, so a busy machine changes neither."""

from collections.abc import Callable
from contextlib import suppress

import torch

from ...core.errors import FAULTS
from ...core.record import Costs
from ...data.batches import Batch, Samples, first_batches, index_device
from ...objectives.objective import Objective
from ..engine.counter import FlopCounter, OperationCounter, unfused_layers
from ..engine.step import Step
from ..model import Model
from ..state.members import held_values
from ..state.snapshot import preserved

# Gives a model without any specialised kernel, fitted to the samples.
PlainForm = Callable[[Model, Samples], Model]


def costs_of(
    model: Model,
    objective: Objective,
    samples: Samples,
    batch_size: int,
    step: Step | None,
    plain_form: PlainForm,
) -> Costs:
    """A model's costs. It is left as it was. If its plain form fails, there are no FLOPs."""
    with preserved(model):
        memory = _peak_memory(model, objective, first_batches(samples, batch_size)[0], step)
        flops = None
        if model.trainable:
            with suppress(*FAULTS):
                flops = _flops(plain_form(model, samples), objective, samples)
    return Costs(peak_memory_bytes=memory, flops=flops)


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


def _peak_memory(model: Model, objective: Objective, batch: Batch, step: Step | None) -> int:
    """The most bytes held during a step. Tensors are counted one by one, to leave the data out."""
    tensors = (*model.parameters(), *model.buffers())
    held = sum(held_values(tensor).nbytes for tensor in tensors)
    if step is None:
        inputs = batch["inputs"].clone()
        model.eval()
        with torch.no_grad():
            # A first pass may fill a cache.
            model(inputs.clone())
            with OperationCounter() as counter:
                objective.infer(model, inputs)
        return held + inputs.nbytes + counter.peak_bytes
    model.train()
    with OperationCounter() as counter:
        step.compute_gradients(torch.arange(step.batch_size, device=index_device(step.resident)))
    moments = sum(tensor.nbytes for tensor in step.tensors().values())
    return held + moments + counter.peak_bytes
