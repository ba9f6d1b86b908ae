"""What one training step does, in figures that no machine's noise can move."""

import torch

from opbench.data.batches import take
from opbench.training.engine.counter import OperationCounter
from opbench.training.evaluate import mean_error
from opbench.training.flops import FlopCounter

from .workloads import BATCH, OBJECTIVE, Workload, workload

ERROR_STEPS = 20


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
        OBJECTIVE.losses(work.model, take(work.rows, slice(BATCH)))
    return sum(sizes.values())


def steady_figures(name: str) -> dict[str, float]:
    work = workload(name, 256, rows=5 * BATCH)
    batches = work.batches()
    for index in range(ERROR_STEPS):
        work.step(batches[index % len(batches)])
    error = mean_error(work.model, OBJECTIVE, work.rows)
    if error is None:
        raise RuntimeError(f"{name} diverged")
    return {
        "error": error,
        "flops": flops(work),
        "operator_calls": operator_calls(work),
        "saved_bytes": saved_bytes(work),
    }
