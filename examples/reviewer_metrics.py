# examples/reviewer_metrics.py
from torch import Tensor

import opbench


@opbench.metric(label="Mass error")
def mass(predictions: Tensor, targets: Tensor, inputs: Tensor) -> Tensor:
    """How much of the initial state's mass is gained or lost, as a share of its absolute mass."""
    change = (predictions - inputs).flatten(1).mean(1)
    return change.abs() / inputs.abs().flatten(1).mean(1)
