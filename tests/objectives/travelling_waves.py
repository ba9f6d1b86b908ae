"""Travelling waves and models that act on them in known ways, for the tests of rollouts."""

import numpy as np
import torch
from torch import nn

from opbench import Task
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.batches import samples_on
from opbench.data.dataset import Pairs
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.training.model import Model

POINTS = 64


class Acting(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action, self.gain = action, nn.Parameter(torch.tensor(1.0))

    def forward(self, inputs):
        return self.gain * self.action(inputs)


def waves(frames, frequencies=(1,), samples=3):
    """Each moves one point to the right in a step."""
    places = np.arange(POINTS) - np.arange(frames)[:, None] + 5 * np.arange(samples)[:, None, None]
    values = sum(np.sin(2 * np.pi * each * places / POINTS) for each in frequencies)
    return samples_on(Pairs(np.zeros((samples, 0, POINTS), np.float32), values.astype(np.float32)))


def rollout(history=1, horizon=1, channels=1, scales=(), **recipe):
    protocol = RolloutProtocol(history=history, horizon=horizon)
    return Rollout(Direct(scales), protocol, Recipe(**recipe), channels)


def model_of(action, history=1, channels=1, static=0, normalise=False):
    task = Task((POINTS,), history * channels + static, channels, history=history)
    return Model(Acting(action), task, normalise)
