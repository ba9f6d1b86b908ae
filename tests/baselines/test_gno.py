import pytest
import torch

from opbench import Task
from opbench_baselines import gno
from opbench_baselines.layers.network import coordinates, with_coordinates
from tests.baselines.helpers import (
    assert_fast_equals_plain,
    assert_matches,
    assert_step_needs_no_values,
    fold_offsets,
    golden,
    graph_convolution,
    graph_lift_and_head,
    noise,
    parameter_count,
    points_task,
    scrambled,
    uniform,
)

SMALL = {"width": 3, "kernel_width": 7, "head_width": 8, "layers": 3, "nodes": 8, "radius": 0.3}

both_samplings = pytest.mark.parametrize("sampling", ["random", "even"])


def small(size, **options):
    return scrambled(gno.build(Task((size,)), **SMALL | options))


def on_points(model, inputs, points):
    features = with_coordinates(inputs, model.task).take_along_dim(points[..., None], dim=1)
    return model.on_graphs(features).mT


@pytest.mark.parametrize("plain", [False, True])
def test_reproduces_the_authors_outputs(shared, plain):
    arrays = golden(shared, "gno")
    sizes = {"width": 8, "kernel_width": 24, "head_width": 24, "nodes": 16, "radius": 0.2}
    model = gno.build(Task((64,)), offsets=False, plain=plain, **gno.AUTHORS_SIZES | sizes).double()
    model.load_state_dict(
        graph_lift_and_head(arrays) | graph_convolution(arrays, "C", "convolution")
    )
    inputs = arrays["a"][:, None]
    assert_matches(on_points(model, inputs, arrays["nodes"])[:, 0], arrays["output"])
    for points in arrays["eval.partition"].unbind(1):
        expected = arrays["eval.output"].gather(1, points)
        assert_matches(on_points(model, inputs, points)[:, 0], expected)


@both_samplings
@pytest.mark.parametrize("task", [Task((5,)), Task((16,)), Task((21,), 2, 3, periodic=False)])
def test_fast_equals_plain(task, sampling):
    assert_fast_equals_plain(gno.build, task, sampling=sampling, **SMALL)


def test_offsets_only_change_the_first_layers_variables():
    model, authors = small(16, offsets=True), small(16, offsets=False)
    fold_offsets(authors.convolution, reach=0.3)
    assert_matches(model(noise(2, 1, 16)), authors(noise(2, 1, 16)))


def test_is_permutation_equivariant():
    model, inputs, order = small(16), noise(1, 1, 16), noise(16).argsort()
    expected = on_points(model, inputs, torch.arange(16)[None])[..., order]
    assert_matches(on_points(model, inputs, order[None]), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_one_application_reaches_the_radius_and_no_further(dtype):
    model = small(16, layers=1, nodes=16, radius=0.2).to(dtype)
    model.head = torch.nn.Linear(3, 1, dtype=dtype)
    jacobian = torch.autograd.functional.jacobian(model, noise(1, 1, 16).to(dtype)).view(16, 16)
    # Three steps of 1/15 are exactly the radius.
    assert torch.equal(jacobian != 0, (torch.arange(16)[:, None] - torch.arange(16)).abs() <= 3)


@both_samplings
@pytest.mark.parametrize("size", [5, 8, 21])
def test_training_graphs_are_seeded_distinct_and_unbiased(size, sampling):
    model, inputs = small(size, sampling=sampling), noise(1000, 1, size)
    torch.manual_seed(0)
    predictions, points = model.forward_subset(inputs)
    torch.manual_seed(0)
    assert torch.equal(model.forward_subset(inputs)[1], points)
    assert_matches(predictions, on_points(model, inputs, points))
    assert (points.sort().values.diff() > 0).all()
    shares = points.flatten().bincount() / 1000
    assert_matches(shares, torch.full((size,), min(8 / size, 1.0)), 0.15)


@both_samplings
@pytest.mark.parametrize("size", [5, 9, 16, 21, 47])
def test_evaluation_gives_each_point_its_value_in_a_full_graph(size, sampling, monkeypatch):
    monkeypatch.setattr(gno, "_CPU_CHUNK", 1500)
    model, inputs = small(16, sampling=sampling), noise(2, 1, size)
    count = min(8, size)
    expected = torch.full_like(inputs, torch.nan)
    for points in reversed(gno.covering(size, count, sampling).split(count)):
        assert len(points.unique()) == count
        expected[..., points] = on_points(model, inputs, points[None])
    assert_matches(model(inputs), expected)


@both_samplings
def test_evaluation_is_repeatable_and_leaves_the_generator_alone(sampling):
    model, inputs = small(27, sampling=sampling).eval(), noise(3, 1, 27)
    before = torch.get_rng_state()
    outputs = model(inputs)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(small(27, sampling=sampling).eval()(inputs), outputs)
    assert_matches(model(inputs[1:2]), outputs[1:2])


def test_notes_appear_unless_the_options_are_the_authors():
    with torch.device("meta"):
        model = gno.build(
            Task((256,)), radius=0.2, sampling="random", offsets=False, **gno.AUTHORS_SIZES
        )
        reduced, radius, spacing, offsets = gno.build(Task((256,))).table_notes
    assert parameter_count(model) == 4_798_209
    assert not model.table_notes
    assert "reduced size" in reduced
    assert radius == "Radius 0.25 instead of 0.2."
    assert "evenly spaced" in spacing
    assert "offset" in offsets


@both_samplings
def test_step_needs_no_values(sampling):
    assert_step_needs_no_values(gno.build(Task((16,)), sampling=sampling, **SMALL), Task((16,)))


@pytest.mark.parametrize("grid", [(5, 6), (3, 4, 3)])
def test_a_grid_and_its_points_in_any_order_give_the_same(grid):
    task, sizes = Task(grid, 3, 2, periodic=False), {"width": 4, "nodes": 7, "radius": 0.6}
    assert_fast_equals_plain(gno.build, task, **sizes)
    on_grid = scrambled(gno.build(task, **sizes))
    scattered = scrambled(gno.build(points_task(len(grid), 3, 2), **sizes))
    inputs = noise(2, 3, *grid)
    points = coordinates(grid, grid, False).T.expand(2, -1, -1)
    order = torch.randperm(points.shape[2])
    outputs = scattered(inputs.flatten(2)[..., order], points[..., order])
    assert_matches(outputs, on_grid(inputs).flatten(2)[..., order])


def test_a_subset_of_scattered_points_names_the_points_that_it_predicts():
    model = scrambled(gno.build(points_task(2), width=4, nodes=20))
    inputs, points = noise(2, 1, 20), uniform(2, 2, 20)
    outputs, indices = model.forward_subset(inputs, points)
    assert_matches(outputs, model(inputs, points).take_along_dim(indices[:, None], 2))
