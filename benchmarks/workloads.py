"""Training steps to measure: the harness's own, and their peers in a plain Adam loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from opbench import Task
from opbench.contract import declaration_of
from opbench.operators.registry import Operator
from opbench.store.protocol import Recipe
from opbench.suites import SUITES
from opbench.training.devices import configured
from opbench.training.engine.cuda_graphs import make_step
from opbench.training.model import Model, Rows, build_model

from . import STOCK

BATCH = Recipe().batch_size


class Workload(NamedTuple):
    model: Model
    rows: Rows
    # One step on these row numbers.
    step: Callable[[Tensor], None]

    def batches(self) -> tuple[Tensor, ...]:
        return torch.arange(len(self.rows.inputs), device=self.rows.inputs.device).split(BATCH)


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


@contextmanager
def workload(
    name: str, resolution: int, *, rows: int = BATCH, plain: bool = False, device: str = "cpu"
) -> Iterator[Workload]:
    """An operator on Burgers' training rows. The stock FNO and plain forms get the plain loop."""
    source = SUITES["burgers"].source(train_size=rows, test_size=1)
    source.prepare(("train",), lambda done, total: None)
    data = Rows(*(torch.from_numpy(each).to(device) for each in source.read("train", resolution)))
    build = stock_fno if name == STOCK else Operator(name)
    declared, tuned = declaration_of(build), not plain and name != STOCK
    recipe = Recipe(learning_rate=declared.learning_rate or Recipe().learning_rate)
    options = {"plain": True} if plain and name != STOCK else {}
    with configured(data.inputs.device, tuned=tuned):
        task, normalise = Task((resolution,)), bool(declared.normalise)
        model = build_model(build, task, options, seed=0, normalise=normalise)
        model.to(device).fit(data)
        if tuned:
            step = make_step(model, data, recipe, "tuned")
            step.prepare()
            yield Workload(model, data, step)
        else:
            yield Workload(model, data, _plain_loop(model, data, recipe))


def _plain_loop(model: Model, rows: Rows, recipe: Recipe) -> Callable[[Tensor], None]:
    adam = torch.optim.Adam(
        model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )

    def step(batch: Tensor) -> None:
        adam.zero_grad()
        model.loss(rows.inputs[batch], rows.targets[batch]).backward()
        adam.step()

    return step
