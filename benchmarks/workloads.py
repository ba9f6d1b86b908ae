"""Training steps to measure: the harness's own, and their peers in a plain Adam loop."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from opbench import Task
from opbench.contract import declaration_of
from opbench.data.batches import Rows, device_of, row_count, rows_on, take
from opbench.objectives.direct import Direct
from opbench.registry import find_operator
from opbench.suites import SUITES
from opbench.training.devices import set_up, use_standard_settings
from opbench.training.fit import first_step, fit_without_gradients
from opbench.training.host import become_worker
from opbench.training.model import Model, build_model
from opbench.training.recipe import Recipe
from opbench.training.rehearsal import rehearse

from . import STOCK

BATCH = Recipe().batch_size
OBJECTIVE = Direct()


class Workload(NamedTuple):
    model: Model
    rows: Rows
    # One step on these row numbers.
    step: Callable[[Tensor], None]

    def batches(self) -> tuple[Tensor, ...]:
        return torch.arange(row_count(self.rows), device=device_of(self.rows)).split(BATCH)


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


def workload(
    name: str, resolution: int, *, rows: int = BATCH, plain: bool = False, device: str = "cpu"
) -> Workload:
    """An operator on Burgers' training rows. The stock FNO and plain forms get the plain loop.

    It sets the process up as a worker would be, for good.
    """
    dataset = SUITES["burgers"].dataset(train_size=rows, test_size=1)
    pairs = dataset.read("train", resolution)
    build = stock_fno if name == STOCK else _built_in(name)
    declared, tuned = declaration_of(build), not plain and name != STOCK
    recipe = Recipe(learning_rate=declared.recipe.get("learning_rate", Recipe().learning_rate))
    options = {"plain": True} if plain and name != STOCK else {}
    become_worker()
    set_up(
        place := torch.device(device, 0) if device == "cuda" else torch.device(device), tuned=tuned
    )
    use_standard_settings()

    def built() -> Model:
        task, normalise = Task((resolution,)), bool(declared.recipe.get("normalise"))
        return build_model(build, task, options, seed=0, normalise=normalise)

    if not tuned:
        fit_without_gradients(model := built(), OBJECTIVE, data := rows_on(pairs, place))
        return Workload(model, data, _plain_loop(model, data, recipe))
    fit_without_gradients(spare := built(), OBJECTIVE, data := rows_on(pairs))
    traits = rehearse(spare, OBJECTIVE, take(data, slice(2)), recipe, rows)
    step = first_step(built(), OBJECTIVE, rows_on(pairs, place), recipe, "tuned", traits)
    assert step
    step.prepare()
    return Workload(step.model, step.rows, step)


def _built_in(name: str) -> Callable[..., nn.Module]:
    with find_operator(name).imported() as code:
        return code.build


def _plain_loop(model: Model, rows: Rows, recipe: Recipe) -> Callable[[Tensor], None]:
    adam = torch.optim.Adam(
        model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )

    def step(batch: Tensor) -> None:
        adam.zero_grad()
        OBJECTIVE.losses(model, take(rows, batch)).sum().backward()
        adam.step()

    return step
