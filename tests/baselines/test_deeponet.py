import pytest
import torch

from opbench import Task, Unsupported
from opbench_baselines.deeponet import build, sensor_indices

TASKS = [
    Task((16,)),
    Task((21,), in_channels=2, out_channels=3, periodic=False),
    Task((9, 16), in_channels=3, out_channels=2),
    Task((13, 13), periodic=False),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fitted(task, samples=12, **options):
    model = build(task, width=8, rank=4, **options)
    inputs = torch.randn(samples, task.in_channels, *task.grid)
    targets = torch.randn(samples, task.out_channels, *task.grid) + 3
    model.fit_training_rows(inputs, targets)
    return model, inputs, targets


@pytest.mark.parametrize("pod", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_every_weight_counts_and_the_state_restores_the_fit(task, pod):
    model, inputs, targets = fitted(task, pod=pod, sensors=10)
    outputs = model(inputs)
    assert outputs.shape == targets.shape
    outputs.square().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())
    fresh = build(task, width=8, rank=4, pod=pod, sensors=10)
    fresh.load_state_dict(model.state_dict())
    assert torch.equal(fresh(inputs), outputs)


@pytest.mark.parametrize("pod", [False, True])
def test_outputs_vary_within_as_many_functions_as_the_rank(pod):
    model, inputs, _ = fitted(Task((16,)), pod=pod)
    outputs = model.double()(inputs.double())[:, 0]
    assert torch.linalg.matrix_rank(outputs - outputs[0], rtol=1e-9) == 4


@pytest.mark.parametrize("samples", [3, 12])
def test_the_pod_basis_is_orthogonal_and_the_best_of_its_rank(samples):
    model, _, targets = fitted(Task((16,), out_channels=2), samples, pod=True)
    basis = model.trunk.basis.flatten(1)[:samples]
    basis = basis / basis[0].norm()
    torch.testing.assert_close(basis @ basis.T, torch.eye(len(basis)))
    centred = (targets - targets.mean(dim=0)).flatten(1)
    leading = torch.linalg.svdvals(centred)[:4]
    torch.testing.assert_close((centred @ basis.T).norm(), leading.norm())


def test_sensors_are_spread_evenly_and_reach_the_boundary():
    assert sensor_indices((16,), 4, True).tolist() == [0, 4, 8, 12]
    assert sensor_indices((5,), 9, False).tolist() == [0, 1, 2, 3, 4]
    assert sensor_indices((2, 7), 3, False).tolist() == [0, 3, 6, 7, 10, 13]


def test_deeponet_says_when_it_reads_only_some_points():
    assert not build(Task((16,)), sensors=16).table_notes
    assert "at most 8 points" in build(Task((16,)), sensors=8).table_notes[0]


def test_another_grid_is_refused():
    with pytest.raises(Unsupported, match="training grid"):
        build(Task((16,)))(torch.zeros(1, 1, 32))
