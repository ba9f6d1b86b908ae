from torch import nn


def build(task):
    return nn.Sequential(
        nn.Conv1d(task.in_channels, 2, 1), nn.LeakyReLU(0.3), nn.Conv1d(2, task.out_channels, 1)
    )
