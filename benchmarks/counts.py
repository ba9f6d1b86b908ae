"""What one training step does, in figures that no machine's noise can move."""

import math
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from opbench.data.batches import take
from opbench.training.engine.counter import OperationCounter
from opbench.training.evaluate import mean_error

from .workloads import BATCH, OBJECTIVE, Workload, workload

ERROR_STEPS = 20


def _accumulated_product(total: Any, left: Any, right: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(left) * right[-1]


def flops(work: Workload) -> int:
    """Of the matrix products and convolutions in a step. FFTs are not counted."""
    in_place = dict.fromkeys([torch.ops.aten.addmm_, torch.ops.aten.baddbmm_], _accumulated_product)
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        work.step(work.batches()[0])
    return counter.get_total_flops()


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
