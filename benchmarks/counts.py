"""What one training step does, in figures that no machine's noise can move."""

import torch

from opbench.data.batches import take
from opbench.scoring.evaluate import mean_error
from opbench.training.engine.counter import OperationCounter
from opbench.training.timing.flops import FlopCounter

from . import OPERATORS, model_and_place
from .workloads import BATCH, Workload, workload

ERROR_STEPS = 20
# The batch of a case without an error, whose counts need no more.
FEW_ROWS = 4


def flops(work: Workload) -> int:
    """Of the matrix products and convolutions in a step. FFTs are not counted."""
    with FlopCounter() as counter:
        work.step(work.batches()[0])
    return counter.products


def operator_calls(work: Workload) -> int:
    with OperationCounter() as counter:
        work.step(work.batches()[0])
    return counter.calls


def saved_bytes(work: Workload) -> int:
    """Of the tensors that a batch's forward pass keeps for the backward one, weights apart."""
    weights = {each.untyped_storage().data_ptr() for each in work.model.parameters()}
    sizes = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        work.objective.losses(work.model, take(work.rows, slice(BATCH)))
    return sum(sizes.values())


def steady_figures(case: str) -> dict[str, float]:
    learns = case in OPERATORS
    work = workload(*model_and_place(case), rows=5 * BATCH if learns else FEW_ROWS)
    batches, figures = work.batches(), {}
    # A first step makes Adam's state, and fills caches.
    for index in range(ERROR_STEPS if learns else 1):
        work.step(batches[index % len(batches)])
    if learns:
        if (error := mean_error(work.model, work.objective, work.rows)) is None:
            raise RuntimeError(f"{case} diverged")
        figures["error"] = error
    return figures | {each.__name__: each(work) for each in (flops, operator_calls, saved_bytes)}
