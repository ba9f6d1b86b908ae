# examples/reviewer_metrics.py
import opbench


@opbench.metric(label="Mass error")
def mass(predictions, targets, inputs):
    """How much of the initial state's mass is gained or lost, as a share of its absolute mass."""
    change = (predictions - inputs).flatten(1).mean(1)
    return change.abs() / inputs.abs().flatten(1).mean(1)
