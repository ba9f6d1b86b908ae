"""How an operator is called on points, and samples that differ in their number."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import opbench
from opbench.core.contract import ScatteredTask
from opbench.core.domain import Points
from opbench.core.recipe import Recipe
from opbench.data.batches import is_streamed, samples_on
from opbench.data.dataset import Block, Pairs, gathered_unequal
from opbench.objectives.direct import Direct
from opbench.scoring.evaluate import score_test_set
from opbench.scoring.metrics import with_stored
from opbench.training.engine.step import Step
from opbench.training.model import build_model

BOUNDS = ((10.0, 14.0), (-1.0, 1.0))
SCATTERED = ScatteredTask(in_channels=3, points=Points(BOUNDS, 12))
BENT = opbench.Task((3, 4), 3, periodic=False, points=Points(BOUNDS, 12))


class Pooling(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.task, self.calls = task, []
        count = task.in_channels + (task.dimension if task.points else 0)
        self.lift, self.head = nn.Linear(count, 8), nn.Linear(8, 1)

    def forward(self, *given):
        self.calls.append(given)
        hidden = self.lift(torch.cat(given, 1).movedim(1, -1)).tanh()
        return self.head(hidden * hidden.mean(1, keepdim=True)).movedim(-1, 1)


def built(task, points=True, normalise=False):
    build = opbench.declare(points=points)(lambda task: Pooling(task))
    return build_model(build, task, {}, seed=0, normalise=normalise)


@pytest.mark.parametrize(
    ("task", "points", "shapes"),
    [
        (SCATTERED, True, [(2, 1, 12), (2, 2, 12)]),
        (SCATTERED, "off-grid", [(2, 1, 12), (2, 2, 12)]),
        (replace(SCATTERED, in_channels=2), True, [(2, 0, 12), (2, 2, 12)]),
        (BENT, True, [(2, 1, 12), (2, 2, 12)]),
        (BENT, "off-grid", [(2, 3, 3, 4)]),
        (BENT, False, [(2, 3, 3, 4)]),
        (opbench.Task((3, 4)), True, [(2, 1, 12), (2, 2, 12)]),
    ],
)
def test_an_operator_is_called_as_it_declares_and_as_its_task_says(task, points, shapes):
    model = built(task, points)
    assert model(torch.rand(2, task.in_channels, *task.shape)).shape == (2, 1, *task.shape)
    assert [each.shape for each in model.operator.calls[0]] == shapes
    assert (model.operator.task.in_channels, model.operator.task.dimension) == (shapes[0][1], 2)


@pytest.mark.parametrize(("periodic", "last"), [(True, [2 / 3, 3 / 4]), (False, [1, 1])])
def test_a_grids_coordinates_follow_its_rule_for_the_end(periodic, last):
    model = built(opbench.Task((3, 4), periodic=periodic))
    model(torch.rand(1, 1, 3, 4))
    points = model.operator.calls[0][1][0]
    assert points[:, -1].tolist() == pytest.approx(last)
    assert points[0, 1] == 0 < points[1, 1]


def test_a_grid_operator_is_refused_scattered_points_though_it_never_asks_for_the_grid():
    with pytest.raises(opbench.Unsupported, match="needs a grid"):
        built(SCATTERED, points=False)
    with pytest.raises(opbench.Unsupported, match="needs a grid"):
        _ = SCATTERED.grid


def test_normalising_puts_the_points_in_the_unit_cube_and_keeps_their_shape():
    model = built(SCATTERED, normalise=True)
    model.fit_to({"inputs": torch.rand(4, 3, 12), "targets": torch.rand(4, 1, 12)})
    model(torch.rand(1, 1, 2), torch.tensor([BOUNDS]))
    assert model.operator.calls[0][1].tolist() == [[[0, 1], [0, 0.5]]]
    assert model.operator.task.points.bounds == ((0, 1), (0, 0.5))


def test_calling_a_model_without_its_points_is_an_error():
    with pytest.raises(opbench.InputError, match="the last 2 are points"):
        built(SCATTERED, normalise=True)(torch.rand(1, 1, 12))


@pytest.mark.parametrize("held", [True, False])
def test_unequal_samples_give_exactly_the_result_of_taking_them_one_at_a_time(held):
    generator = np.random.default_rng(0)
    samples = [
        Pairs(*(generator.random((1, each, count), np.float32) for each in (3, 1)))
        for count in (7, 30, 12)
    ]
    blocks = [Block(np.array([place]), each) for place, each in enumerate(samples)]
    ragged = samples_on(gathered_unequal(reversed(blocks), 3, held))
    assert is_streamed(ragged) != held
    model = built(SCATTERED)
    alone, errors = copy.deepcopy(model.operator), []
    for inputs, targets in (map(torch.from_numpy, each) for each in samples):
        error = (alone(inputs[:, :1], inputs[:, 1:]) - targets).norm() / targets.norm()
        error.backward()
        errors.append(error.item())

    Step(model, Direct(), ragged, Recipe(), "eager").compute_gradients(torch.arange(3))
    for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-6, atol=1e-8)
    _, scores, diagnostics, _ = score_test_set(
        model, Direct(), ragged, with_stored([]), diagnose=True
    )
    assert scores["rel_l2"] == pytest.approx(errors, rel=1e-6)
    assert "rel_h1" not in scores
    assert (diagnostics.error_spectrum, diagnostics.first.shape) == ([], (7,))
    assert np.allclose(diagnostics.first.points, samples[0].inputs[0, 1:], rtol=1e-5)

    seen = []
    model.operator.fit_training_rows = lambda *lists: seen.extend(lists)
    model.fit_to(ragged)
    assert [[tuple(sample.shape) for sample in side] for side in seen] == [
        [(channels, count) for count in (7, 30, 12)] for channels in (1, 1, 2)
    ]
