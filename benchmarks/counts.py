"""What one training step does, in figures that no machine's noise can move."""

import torch

from opbench.core.recipe import Recipe
from opbench.data.batches import take
from opbench.scoring.evaluate import mean_error
from opbench.training.engine.counter import FlopCounter, OperationCounter
from opbench.training.engine.step import Step

from . import OPERATORS, RECIPES, model_and_place
from .workloads import BATCH, Workload, workload

ERROR_STEPS = 20
# The batch size of the cases whose error is not tracked. Their counts need no more.
FEW_SAMPLES = 4


def flops(work: Workload) -> int:
    """The FLOPs of a step's matrix products and convolutions. FFTs are not counted."""
    with FlopCounter() as counter:
        work.step(work.batches()[0])
    return counter.products


def operator_calls(work: Workload) -> int:
    with OperationCounter() as counter:
        work.step(work.batches()[0])
    return counter.calls


def kernels(work: Workload) -> int:
    """The calls that do work in a step as a CUDA graph holds it: whole, and with fused Adam."""
    step = work.step
    if isinstance(step, Step):
        step = _as_captured(work, step.recipe).replayable
        step(work.batches()[0])
    with OperationCounter() as counter:
        step(work.batches()[0])
    return counter.kernels


def update_kernels(recipe: str) -> int:
    """The same for the update of FNO's weights alone, under one of `RECIPES`."""
    work = workload("fno", 256, samples=FEW_SAMPLES)
    step = _as_captured(work, Recipe(**RECIPES[recipe]))
    step(work.batches()[0])
    step.compute_gradients(work.batches()[0])
    with OperationCounter() as counter:
        step.update()
    return counter.kernels


def _as_captured(work: Workload, recipe: Recipe) -> Step:
    return Step(work.model, work.objective, work.samples, recipe, "tuned", replayed=True)


def saved_bytes(work: Workload) -> int:
    """The bytes that a batch's forward pass keeps for the backward one, apart from the weights."""
    weights = {weight.untyped_storage().data_ptr() for weight in work.model.parameters()}
    sizes = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        work.objective.losses(work.model, take(work.samples, slice(BATCH)))
    return sum(sizes.values())


def steady_figures(case: str) -> dict[str, float]:
    learns = case in OPERATORS
    work = workload(*model_and_place(case), samples=5 * BATCH if learns else FEW_SAMPLES)
    batches, figures = work.batches(), {}
    # A first step makes Adam's state, and fills caches.
    for index in range(ERROR_STEPS if learns else 1):
        work.step(batches[index % len(batches)])
    if learns:
        if (error := mean_error(work.model, work.objective, work.samples)) is None:
            raise RuntimeError(f"{case} diverged")
        figures["error"] = error
    counts = flops, operator_calls, saved_bytes, kernels
    return figures | {count.__name__: count(work) for count in counts}
