import torch
from torch import nn

import opbench

RESIDUAL = True


@opbench.declare(search={"width": (3, 4, 6)}, size_option="width")
class Net(nn.Module):
    table_notes = ("Its gain rises with the steps that it has taken.",)

    def __init__(self, task, *, width: int = 4, slope: float = 0.1):
        super().__init__()
        self.lift = nn.Conv1d(task.in_channels, width, 3, padding=1, padding_mode="circular")
        self.head = nn.Conv1d(width, task.out_channels, 1)
        self.slope = slope
        # Neither is in the state_dict, and the output depends on both.
        self.steps = 0
        self.register_buffer("level", torch.zeros(()), persistent=False)

    def forward(self, inputs):
        hidden = nn.functional.leaky_relu(self.lift(inputs), self.slope)
        if self.training:
            self.steps += 1
            self.level.lerp_(hidden.detach().mean(), 0.1)
        outputs = (1 + self.steps / (self.steps + 10)) * self.head(hidden - self.level)
        return outputs + inputs[:, :1] if RESIDUAL else outputs
