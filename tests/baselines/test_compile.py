"""Every built-in with weights is one graph to `torch.compile`, in both forms and both passes."""

import inspect
from contextlib import suppress

import pytest
import torch

from opbench import Task, Unsupported
from opbench_baselines.layers.network import constant, coordinates
from tests.baselines.small_tasks import PLACES, TRAINED, model_of
from tests.studies import built_in

GRIDS = {1: Task((8,)), 2: Task((8, 8), periodic=False), 3: Task((4, 5, 4))}
# These run other code than in a plane.
OTHER_DIMENSIONS = {"mwt": [1], "wno": [1], "lno": [1], "mgno": [1], "uno": [3]}
SCORED_OTHERWISE = ("gino", "gno")
SHALLOW = {"blocks": 1, "levels": 1, "units": 1, "neck_units": 1, "cycles": 1}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def models_of(name):
    build = built_in(name)
    own = inspect.signature(build).parameters
    tasks = [*(GRIDS[count] for count in (2, *OTHER_DIMENSIONS.get(name, ()))), PLACES["points"]]
    models = []
    for task in tasks:
        for form in [{}, {"plain": True}] if "plain" in own else [{}]:
            with suppress(Unsupported):
                options = {key: SHALLOW[key] for key in SHALLOW.keys() & own} | form
                models.append(model_of(build, task, **options))
    assert models
    return models


@pytest.mark.external  # Tracing them all takes about two minutes.
@pytest.mark.parametrize("name", TRAINED)
def test_a_built_in_traces_whole_and_keeps_its_results(name):
    for model in models_of(name):
        torch.compiler.reset()
        inputs = torch.rand(2, model.task.in_channels, *model.task.shape)
        model.fit_to({"inputs": inputs, "targets": inputs[:, :1]})

        def predict(inputs, model=model):
            return model.on_subset(inputs)[0] if model.declared("forward_subset") else model(inputs)

        results = []
        for call in (torch.compile(predict, fullgraph=True, backend="aot_eager"), predict):
            torch.manual_seed(0)
            outputs = call(inputs)
            loss = outputs.square().sum()
            gradients = torch.autograd.grad(loss, model.trainable, materialize_grads=True)
            results.append(torch.cat([outputs.flatten(), *(g.flatten() for g in gradients)]))
        assert (results[0] - results[1]).norm() <= 1e-4 * results[1].norm()
        if name in SCORED_OTHERWISE:
            scored = torch.compile(model.eval(), fullgraph=True, backend="eager")(inputs)
            torch.testing.assert_close(scored, model(inputs))


def test_a_compiled_call_gets_the_constants_of_each_grid():
    def placed(values):
        grid = tuple(values.shape)
        places = [constant(coordinates, grid, grid, wraps, like=values) for wraps in (False, True)]
        return values[:, None] * places[0] + places[1]

    compiled = torch.compile(placed, fullgraph=True, backend="aot_eager")
    for size in (3, 5, 6):
        values = torch.rand(size)
        assert torch.equal(compiled(values), placed(values))
