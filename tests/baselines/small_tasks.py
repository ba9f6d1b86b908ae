"""Each kind of domain, with small models and made-up samples, for the tests of the GPU's path."""

import inspect

import torch

from opbench import Task
from opbench.config.names import registered
from opbench.core.contract import ScatteredTask
from opbench.core.domain import Points
from opbench.core.protocol import RolloutProtocol
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.training.model import build_model

PLACES = {
    "1-D": Task((32,)),
    "2-D": Task((16, 16), periodic=False),
    "3-D": Task((8, 8, 8)),
    "mesh": Task((16, 16), 3, periodic=False, points=Points(((0.0, 1.0),) * 2, 256)),
    "points": ScatteredTask(in_channels=3, points=Points(((0.0, 1.0),) * 2, 64)),
}
ROLLOUT = {"unroll": 2, "pushforward": 1, "noise": 0.1}
# Wherever an operator has such an option. More would run the same lines, and cost time.
SMALL = {"layers": 2, "width": 16, "modes": 4, "n_modes": 4}
TRAINED = [name for name in registered() if name not in ("linear", "solver", "persistence")]


def model_of(build, task, **options):
    small = {key: SMALL[key] for key in SMALL if key in inspect.signature(build).parameters}
    return build_model(build, task, small | options, seed=0, normalise=True)


def made_up_problem(task, recipe, count):
    """A task, an objective and made-up samples. They are a rollout's if the recipe unrolls."""
    objective, frames = Direct((2.0,), recipe.loss), 1
    generator = torch.Generator().manual_seed(0)
    inputs = torch.rand(count, task.in_channels, *task.shape, generator=generator)
    if recipe.unroll > 1:
        objective, frames = Rollout(objective, RolloutProtocol(history=1, horizon=3), recipe, 1), 4
        inputs, task = inputs[:, 1:], type(task)(**vars(task) | {"history": 1})
    targets = torch.rand(count, frames, *task.shape, generator=generator)
    return task, objective, {"inputs": inputs, "targets": targets}
