"""Scores given predictions, through an objective that plays them back."""

import torch
from torch import nn

from opbench import Task
from opbench.core.protocol import DataInfo, RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.scoring.evaluate import score_test_set
from opbench.scoring.metrics import METRICS
from opbench.training.model import Model


class Replay(Rollout):
    """The first static field is a sample's index, by which this finds the model's frames."""

    def predictions(self, model, batch):
        frames = model.frames[batch["inputs"][:, self.channels].flatten(1)[:, 0].long()]
        return frames.flatten(1, 2)[:, : batch["targets"].shape[1]]


def replay_of(found, true, mask=None, scales=(), lengths=()):
    """A model, its objective and its samples, from fields of (samples, frames, channels, *grid)."""
    count, frames, channels, *grid = true.shape
    static = torch.arange(count).float().view(-1, 1, *[1] * len(grid)).expand(-1, 1, *grid)
    if mask is not None:
        static = torch.cat([static, mask[:, None].float()], 1)
        found, true = (side.where(mask[:, None, None], 0) for side in (found, true))
    facts = {"history": 1, "has_mask": mask is not None, "lengths": lengths}
    task = Task(tuple(grid), channels + static.shape[1], channels, **facts)
    protocol = RolloutProtocol(history=1, horizon=frames)
    objective = Replay(Direct(scales, "rel_l2", task.mask_channel), protocol, Recipe(), channels)
    stored = {"inputs": static, "targets": torch.cat([true[:, :1] + 1, true], 1).flatten(1, 2)}
    model = Model(nn.Identity(), task, False, built_in=True)
    model.frames = found
    return model, objective, objective.scored_samples(stored)


def replayed(found, true, metrics, *, mask=None, scales=(), lengths=(), **options):
    metrics = [METRICS[one] if isinstance(one, str) else one for one in metrics]
    return score_test_set(*replay_of(found, true, mask, scales, lengths), metrics, **options)


def figures(*arguments, **options):
    """Each metric's figure, or else the kind of its failure."""
    scores = replayed(*arguments, **options).test_set.metrics
    return {name: one.failure.kind if one.failure else one.value for name, one in scores.items()}


def data_with(**facts):
    shape = {"grid": (8,), "in_channels": 1, "out_channels": 1, "periodic": True}
    return DataInfo(title="data", fingerprint="0", **shape, **facts)


def fields(*shape, seed=0):
    """Predictions and targets whose channels differ in their size and their mean."""
    generator = torch.Generator().manual_seed(seed)
    sizes = 3.0 ** torch.arange(shape[2]).view(-1, *[1] * (len(shape) - 3))
    true = sizes * (1 + torch.randn(shape, generator=generator))
    return true + 0.3 * torch.randn(shape, generator=generator), true
