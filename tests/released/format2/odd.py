"""Models that each give a record a status or a sentence."""

import torch
from torch import nn

import opbench


def failing(task):
    raise RuntimeError("this model cannot be built")


def skipping(task):
    raise opbench.Unsupported("it needs a 3-D grid")


class Plain(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.layer = nn.Conv1d(task.in_channels, task.out_channels, 3, padding=1)

    def forward(self, inputs):
        return self.layer(inputs)


@opbench.declare(recipe={"learning_rate": 1e30})
class Diverging(Plain):
    def forward(self, inputs):
        return self.layer(inputs).exp()


class Exploding(Plain):
    def forward(self, inputs):
        return self.layer(inputs) + 8 * inputs[:, -1:]


@opbench.declare(
    label="Quirky",
    citation="@misc{quirky2024, title={Quirky}, author={Nobody, A.}, year={2024}}",
    recipe={"optimiser": "adamw", "clip": 0.1},
)
class Quirky(Plain):
    def __init__(self, task):
        super().__init__(task)
        self.norm = nn.BatchNorm1d(task.in_channels)
        self.spare = nn.Parameter(torch.zeros(3))
        self.hidden = [nn.Conv1d(task.out_channels, task.out_channels, 1)]

    def forward(self, inputs):
        return self.hidden[0](self.layer(self.norm(inputs)))

    def extra_loss(self):
        return 0.01 * self.layer.weight.square().sum()


class Subset(Plain):
    """Also tied to its grid."""

    def __init__(self, task):
        super().__init__(task)
        self.size = task.grid[0]

    def forward(self, inputs):
        if inputs.shape[-1] != self.size:
            raise opbench.Unsupported("it is tied to its grid")
        return self.layer(inputs)

    def forward_subset(self, inputs):
        indices = torch.arange(0, self.size, 2, device=inputs.device)
        return self(inputs)[..., ::2], indices.expand(len(inputs), -1)
