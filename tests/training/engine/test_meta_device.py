"""Every built-in's step could be captured, as far as the `meta` device shows; and it does show."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from opbench import Task, Unsupported
from opbench.core.contract import declaration_of
from opbench.core.recipe import Recipe
from opbench.training.engine import meta_device as meta
from opbench.training.engine.counter import OperationCounter
from opbench.training.engine.meta_device import META, Obstacle, obstacles_to_capture
from opbench.training.model import build_model
from tests.baselines.small_tasks import PLACES, ROLLOUT, TRAINED, made_up_problem, model_of
from tests.studies import built_in


def obstacles(build, task=PLACES["1-D"], options=None, **fields):
    recipe = Recipe(**{"batch_size": 3} | fields)
    task, objective, stored = made_up_problem(task, recipe, 3)
    return obstacles_to_capture(model_of(build, task, **options or {}), objective, stored, recipe)


def places_of(name):
    """Those that it claims. Only an operator on points has code of its own for a mesh."""
    build, taken = built_in(name), {}
    for place, task in PLACES.items():
        if place != "mesh" or declaration_of(build).points is True:
            try:
                model_of(build, task)
            except Unsupported:
                continue
            taken[place] = task
    assert taken
    return taken


@pytest.mark.parametrize("optimiser", ["soap", "muon"])
def test_the_other_optimisers_an_average_and_micro_batches_are_no_obstacle(optimiser):
    fields = {"optimiser": optimiser, "ema": 0.9, "micro_batch": 2, "schedule": "one-cycle"}
    assert obstacles(built_in("fno"), **fields) == []


@pytest.mark.parametrize("name", TRAINED)
def test_a_built_in_has_no_obstacle_anywhere_nor_in_a_rollout(name):
    build, places = built_in(name), places_of(name)
    found = {place: obstacles(build, task, clip=1.0) for place, task in places.items()}
    for place in {next(iter(places)), "points"} & {*places}:
        found[f"{place} rollout"] = obstacles(build, places[place], **ROLLOUT)
    assert {place: list(map(str, each)) for place, each in found.items() if each} == {}


@pytest.mark.parametrize("name", TRAINED)
def test_a_built_in_can_be_called_and_then_moved(name):
    task = next(iter(places_of(name).values()))
    model, inputs = model_of(built_in(name), task), torch.rand(2, task.in_channels, *task.shape)
    with torch.no_grad():
        model(inputs)
        assert model.to(META)(inputs.to(META)).is_meta


@pytest.mark.parametrize(
    "fields",
    [
        {"optimiser": "adamw", "schedule": "cosine", "warmup": 0.2},
        {"schedule": "one-cycle"},
        {"optimiser": "adamw", "schedule": "one-cycle", "clip": 0.1},
        {"schedule": "constant", "weight_decay": 0.0, "loss": "rel_h1"},
        {"loss": "mse", "precision": "tf32"},
        {"precision": "bfloat16"},
        {"loss": "rel_h1", **ROLLOUT},
    ],
    ids=str,
)
def test_no_part_of_the_recipe_is_an_obstacle(fields):
    for place in ("1-D", "2-D"):
        assert obstacles(built_in("fno"), PLACES[place], {"layers": 1}, **fields) == []


@pytest.mark.parametrize("name", ["fno", "mcno", "lno"])
def test_a_batch_of_one_sample_has_only_the_products_that_a_worker_keeps_from_triton(name):
    assert {each.what for each in obstacles(built_in(name), batch_size=1)} <= {meta.OUTER_PRODUCT}


def test_gno_scores_a_fine_grid_in_few_calls_off_the_cpu():
    model = build_model(built_in("gno"), Task((8192,)), {}, seed=0, normalise=False).to(META)
    with torch.no_grad(), OperationCounter() as counter:
        model.eval()(torch.empty(20, 1, 8192, device=META))
    assert counter.calls < 500


def test_a_list_of_edges_cannot_be_captured():
    """Its length depends on the draw, which is why the fast form has dense tiles."""
    found = obstacles(built_in("gno"), options={"plain": True})
    assert meta.SHAPES in {each.what for each in found}


HABITS = [
    (meta.COPIES, lambda x, net: x * torch.linspace(0, 1, 32).to(x.device)),
    (meta.COPIES, lambda x, net: x * torch.from_numpy(np.ones(32, "float32")).to(x)),
    (meta.COPIES, lambda x, net: x * torch.randn(()).mul(0).type_as(x)),
    (meta.COPIES, lambda x, net: x[..., torch.arange(32)]),
    (meta.COPIES, lambda x, net: x * torch.empty_like(x).copy_(net.loose)),
    (meta.LITERAL, lambda x, net: x * torch.tensor([2.0], device=x.device)),
    (meta.LITERAL, lambda x, net: x * x.new_tensor(2.0)),
    (meta.LITERAL, lambda x, net: x * torch.as_tensor(np.float32(2), device=x.device)),
    (meta.LIST_INDEX, lambda x, net: x[:, [0]]),
    (meta.READS, lambda x, net: x * x.max().item()),
    (meta.READS, lambda x, net: x * len(x.flatten().tolist())),
    (meta.READS, lambda x, net: x * len(x.cpu())),
    (meta.READS, lambda x, net: x if x.sum() > 0 else -x),
    (meta.READS, lambda x, net: x @ torch.linalg.inv(torch.eye(32, device=x.device))),
    (meta.READS, lambda x, net: x * net.weight.prod()),
    (meta.READS, lambda x, net: x * net.weight.cumprod(0)),
    (meta.SHAPES, lambda x, net: x * x[x > 0].mean()),
    (meta.SHAPES, lambda x, net: x * len(x.nonzero())),
    (meta.SHAPES, lambda x, net: x * x.detach().unique().mean()),
    (meta.MIXES, lambda x, net: x * net.loose),
    (meta.TO_NUMPY, lambda x, net: x * len(x.detach().numpy())),
    (meta.OUTER_PRODUCT, lambda x, net: (x.mT @ x).mean(1, keepdim=True)),
    (None, lambda x, net: x * torch.linspace(0, 1, 32, device=x.device)),
    (None, lambda x, net: x * torch.tensor(2.0) * torch.as_tensor(x)),
    (None, lambda x, net: x * net.cached(x)),
    (None, lambda x, net: x * net.fitted),
    (None, lambda x, net: x[..., torch.arange(32, device=x.device)] + torch.randn_like(x)),
    (None, lambda x, net: x * x.detach().prod()),
    (None, lambda x, net: torch.where(x > 0, x, 0)),
]


class Habitual(nn.Conv1d):
    def __init__(self, task, *, habit):
        super().__init__(1, 1, 1)
        self.habit, self.loose, self.cache = habit, torch.ones(32), None

    def fit_training_rows(self, inputs, targets):
        self.fitted = inputs.mean(0)

    def cached(self, x):
        if self.cache is None:
            self.cache = torch.tensor([x.max().item()]).to(x.device)
        return self.cache

    def forward(self, inputs):
        return self.habit(super().forward(inputs), self)


@pytest.mark.parametrize(("what", "habit"), HABITS)
def test_a_habit_is_found_at_its_line(what, habit):
    line = f"test_meta_device.py:{habit.__code__.co_firstlineno}"
    found = obstacles(Habitual, options={"habit": habit})
    assert found[:1] == ([Obstacle(what, line)] if what else [])


def test_the_usual_guards_hide_nothing_behind_them():
    def habit(x, net):
        assert not x.isnan().any()
        assert x.isfinite().all()
        return x[:, [0]]

    found = obstacles(Habitual, options={"habit": habit})
    assert [each.what for each in found] == [meta.READS, meta.READS, meta.LIST_INDEX]


def refuses(x, net):
    assert x.max().item() < 0.5
    return x


def iterates(x, net):
    while x.norm() > 1e-3:
        x = x / 2
    return x


@pytest.mark.parametrize("habit", [refuses, iterates])
def test_a_step_that_made_up_values_derail_keeps_what_was_found(habit):
    line = f"test_meta_device.py:{habit.__code__.co_firstlineno + 1}"
    found = obstacles(Habitual, options={"habit": habit})
    assert found == [Obstacle(meta.READS, line), Obstacle(meta.UNSEEN)]


def test_a_product_in_the_backward_pass_is_traced_to_its_forward_line():
    def habit(x, net):
        return x * (x @ x.mT)

    line = f"the gradient of test_meta_device.py:{habit.__code__.co_firstlineno + 1}"
    assert obstacles(Habitual, options={"habit": habit}) == [Obstacle(meta.OUTER_PRODUCT, line)]


@pytest.mark.parametrize(
    ("what", "habit"),
    [
        (meta.DRAWS, lambda x, net: x * random.random()),
        (meta.COUNTS, lambda x, net: setattr(net, "calls", getattr(net, "calls", 0) + 1) or x),
    ],
)
def test_what_a_replay_would_leave_out_is_found(what, habit):
    assert obstacles(Habitual, options={"habit": habit}) == [Obstacle(what)]


def test_a_gradient_that_fused_adam_would_refuse_is_found():
    def build(task):
        def transpose(weight):
            weight.grad = weight.grad.mT.contiguous().mT

        class Transposing(nn.Linear):
            def forward(self, inputs):
                self.weight.register_post_accumulate_grad_hook(transpose)
                return super().forward(inputs)

        return Transposing(32, 32)

    assert [each.what for each in obstacles(build)] == [meta.STRIDES]
