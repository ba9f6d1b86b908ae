"""Training steps to measure: the harness's own, and their peers in a plain Adam loop."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from opbench import Task
from opbench.core.contract import ScatteredTask, declaration_of
from opbench.core.domain import Points
from opbench.core.host import become_worker
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.batches import Samples, device_of, sample_count, samples_on, take
from opbench.data.dataset import Pairs
from opbench.objectives.direct import Direct
from opbench.objectives.objective import Objective
from opbench.objectives.rollout import Rollout
from opbench.plugins.registry import find_plugin
from opbench.plugins.signatures import arguments_for, parameters_of
from opbench.suites import SUITES
from opbench.training.devices import set_up, use_standard_settings
from opbench.training.engine.step_search import choose_step_plan
from opbench.training.fit import first_step, fit_without_gradients
from opbench.training.model import Model, build_model
from opbench.training.traits import find_traits

from . import STOCK
from .users_models import MODELS

BATCH = Recipe().batch_size
OBJECTIVE = Direct()
HISTORY, UNROLL = 10, 2


class Workload(NamedTuple):
    model: Model
    objective: Objective
    samples: Samples
    # Takes one step on the samples with these indices.
    step: Callable[[Tensor], None]

    def batches(self) -> tuple[Tensor, ...]:
        return torch.arange(sample_count(self.samples), device=device_of(self.samples)).split(BATCH)


def stock_fno(task: Task) -> nn.Module:
    """`neuraloperator`'s FNO in the classic configuration, with nothing of opbench's in it."""
    from neuralop.models import FNO

    return FNO(
        n_modes=(30,),
        in_channels=task.in_channels,
        out_channels=task.out_channels,
        hidden_channels=64,
        lifting_channel_ratio=0,
        projection_channel_ratio=2,
        use_channel_mlp=False,
        non_linearity=nn.functional.relu,
    )


def task_of(place: str) -> Task:
    """The task named "256", "64x64", "64x64 rollout" (of ten frames) or "1024 points" (in 2-D)."""
    sizes, _, kind = place.partition(" ")
    shape = tuple(map(int, sizes.split("x")))
    if kind == "points":
        return ScatteredTask(in_channels=3, points=Points(((0.0, 1.0),) * 2, shape[0]))
    return Task(shape, HISTORY, history=HISTORY) if kind == "rollout" else Task(shape)


def _pairs(task: Task, samples: int) -> Pairs:
    """Burgers' training samples on a line, and made-up ones elsewhere."""
    if task == Task(task.shape[:1]):
        return (
            SUITES["burgers"].dataset(train_size=samples, test_size=1).read("train", task.grid[0])
        )
    channels = (0, task.history + UNROLL) if task.history else (task.in_channels, 1)
    generator = np.random.default_rng(0)
    return Pairs(*(generator.random((samples, n, *task.shape), np.float32) for n in channels))


def workload(
    name: str,
    place: int | str,
    *,
    samples: int = BATCH,
    plain: bool = False,
    device: str = "cpu",
    steps: int = 0,
    optimiser: str = "adam",
) -> Workload:
    """An operator on a task. The stock FNO, and any with `plain`, gets the plain loop.

    The step plan is chosen as for a run of `steps` steps. This sets the process up like a worker,
    which cannot be undone.
    """
    task, tuned = task_of(str(place)), not plain and name != STOCK
    build = stock_fno if name == STOCK else MODELS.get(name) or _built_in(name)
    declared, own = declaration_of(build), parameters_of(build)
    kinds = (f"{task.dimension}-D", "" if task.has_grid else "points")
    settings = {
        key: value for kind in kinds for key, value in declared.defaults_for.get(kind, {}).items()
    }
    options = {key: value for key, value in (settings | {"plain": plain}).items() if key in own}
    recipe = Recipe(
        learning_rate=declared.recipe.get("learning_rate", Recipe().learning_rate),
        optimiser=optimiser,
        unroll=UNROLL if task.history else 1,
    )
    protocol = RolloutProtocol(history=task.history, horizon=UNROLL)
    objective: Objective = Rollout(OBJECTIVE, protocol, recipe, 1) if task.history else OBJECTIVE
    pairs = _pairs(task, samples)
    become_worker()
    set_up(
        where := torch.device(device, 0) if device == "cuda" else torch.device(device), tuned=tuned
    )
    use_standard_settings()
    data = objective.training_samples(samples_on(pairs, where))

    def built() -> Model:
        normalise = bool(declared.recipe.get("normalise"))
        return build_model(build, task, arguments_for(own, options), seed=0, normalise=normalise)

    if not tuned:
        fit_without_gradients(model := built(), objective, data)
        return Workload(model, objective, data, _plain_loop(model, objective, data, recipe))
    fit_without_gradients(
        spare := built(), objective, held := objective.training_samples(samples_on(pairs))
    )
    traits = find_traits(spare, objective, take(held, slice(2)), recipe, samples)
    step = first_step(built(), objective, data, recipe, "tuned", traits)
    assert step
    choose_step_plan(step, traits, steps, None)
    step.prepare()
    return Workload(step.model, objective, step.samples, step)


def _built_in(name: str) -> Callable[..., nn.Module]:
    with find_plugin(name).imported() as code:
        return code.build


def _plain_loop(
    model: Model, objective: Objective, samples: Samples, recipe: Recipe
) -> Callable[[Tensor], None]:
    adam = torch.optim.Adam(
        model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )

    def step(batch: Tensor) -> None:
        adam.zero_grad()
        objective.losses(model, take(samples, batch)).sum().backward()
        adam.step()

    return step
