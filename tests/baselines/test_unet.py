import pytest
import torch

from opbench import Task, Unsupported
from opbench_baselines.unet import build, halvings, stencil

TASKS = [
    Task((16,)),
    Task((21,), in_channels=2, out_channels=3, periodic=False),
    Task((9, 16), in_channels=3, out_channels=2),
    Task((13, 13), periodic=False),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("coarsest", [1, 8])
@pytest.mark.parametrize("task", TASKS)
def test_every_weight_counts_on_any_grid(task, coarsest):
    model = build(task, width=4, max_width=8, coarsest=coarsest)
    outputs = model(torch.randn(2, task.in_channels, *task.grid))
    assert outputs.shape == (2, task.out_channels, *task.grid)
    outputs.square().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_the_depth_follows_the_grid():
    grids = [(4,), (8,), (9,), (16,), (17,), (8192,), (5, 43)]
    assert [halvings(grid, 8) for grid in grids] == [0, 0, 1, 1, 2, 10, 3]


@pytest.mark.parametrize("task", [Task((1024,)), Task((211,), periodic=False)])
def test_the_first_output_sees_the_whole_input(task):
    inputs = torch.randn(1, 1, *task.grid, dtype=torch.float64, requires_grad=True)
    build(task, width=4, max_width=4).double()(inputs)[0, 0, 0].backward()
    assert inputs.grad.all()


@pytest.mark.parametrize("periodic", [False, True])
def test_stencils_wrap_only_on_a_periodic_grid(periodic):
    inputs = torch.randn(1, 1, 16, requires_grad=True)
    stencil(Task((16,), periodic=periodic), 1, 1)(inputs)[0, 0, 0].backward()
    assert bool(inputs.grad[0, 0, -1]) == periodic


def test_another_grid_is_refused():
    with pytest.raises(Unsupported, match="training grid"):
        build(Task((16,)))(torch.zeros(1, 1, 32))
