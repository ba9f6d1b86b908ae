"""The control that predicts no change. An operator that does not beat it has learnt nothing."""

from torch import Tensor, nn

from opbench import Task, Unsupported, declare


class Persistence(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, inputs: Tensor, points: Tensor | None = None) -> Tensor:
        return self.task.newest(inputs)


@declare(label="Persistence", recipe={"normalise": False}, points="off-grid")
def build(task: Task) -> nn.Module:
    """Repeat the newest frame of a rollout, or the input of a pair."""
    if not task.history and task.in_channels - task.has_mask != task.out_channels:
        raise Unsupported("needs a rollout, or as many input channels as output channels")
    return Persistence(task)
