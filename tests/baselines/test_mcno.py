import pytest
import torch

from opbench import Task
from opbench_baselines import mcno
from opbench_baselines.layers.sampling import draw_by_importance, draw_points
from tests.baselines.helpers import (
    affine,
    affines,
    assert_matches,
    golden,
    noise,
    parameter_count,
    scrambled,
)

SMALL = {"width": 9, "samples": 7, "head_width": 5}


@pytest.mark.parametrize("plain", [False, True])
def test_reproduces_the_authors_outputs(shared, plain):
    arrays = golden(shared, "mcno")
    model = mcno.build(Task((64,)), width=8, samples=12, head_width=16, plain=plain).double()
    state = affine(arrays, "lift", "lift") | affines(arrays, "head", "head", 2)
    for index in range(4):
        state |= affine(arrays, f"layer{index}", f"pointwise.{index}")
        state[f"kernels.{index}.phi"] = arrays[f"layer{index}.phi"].permute(2, 0, 1)
        state[f"kernels.{index}.points"] = arrays[f"layer{index}.y"][:, None] / 64
        state[f"kernels.{index}.importance"] = torch.ones(12)
    model.load_state_dict(state)
    assert_matches(model(arrays["a"][:, None])[:, 0], arrays["output"])
    assert_matches(model.kernels[0](arrays["layer0.v"].mT, (64,)).mT, arrays["layer0.Kv"])


def test_has_the_papers_size_and_start():
    model = mcno.build(Task((256,)))
    assert parameter_count(model) == 1_663_681
    torch.testing.assert_close(model.kernels[0].phi.norm(dim=0), torch.ones(64, 64))


def test_kernel_agrees_with_explicit_loops():
    kernel = scrambled(mcno.build(Task((10,)), width=3, samples=4)).kernels[0]
    hidden = noise(1, 10, 3)
    at_knots = torch.zeros(3, 3, dtype=torch.float64)
    for phi, point in zip(kernel.phi, kernel.points, strict=True):
        value = hidden[0, round(float(point) * 10)]
        at_knots += torch.outer(value @ phi, value) / 4
    for point in range(10):
        position = min(max((point + 0.5) * 3 / 10 - 0.5, 0), 2)
        left = min(int(position), 1)
        expected = at_knots[left].lerp(at_knots[left + 1], position - left)
        assert_matches(kernel(hidden, (10,))[0, point], expected)


def test_kernel_is_quadratic_and_reads_only_its_points():
    kernel = scrambled(mcno.build(Task((32,)), **SMALL)).kernels[0]
    hidden = noise(2, 32, 9)
    assert_matches(kernel(3 * hidden, (32,)), 9 * kernel(hidden, (32,)))
    sampled = (kernel.points[:, 0] * 32).round().long()
    elsewhere = noise(2, 32, 9, seed=1)
    elsewhere[:, sampled] = hidden[:, sampled]
    assert torch.equal(kernel(elsewhere, (32,)), kernel(hidden, (32,)))


@pytest.mark.parametrize("task", [Task((24,), 2, 3), Task((11, 7), 1, 2, periodic=False)])
@pytest.mark.parametrize(
    "options",
    [{}, {"sampling": "importance", "knots": 5}, {"periodic_knots": True, "activation": "gelu"}],
)
def test_fast_form_equals_plain(task, options):
    inputs = noise(3, task.in_channels, *task.grid).requires_grad_()
    fast = scrambled(mcno.build(task, **SMALL, **options))
    if fast.fit_training_rows:
        fast.fit_training_rows(inputs.detach(), None)
    plain = mcno.build(task, **SMALL, **options, plain=True).double()
    plain.load_state_dict(fast.state_dict())
    results = []
    for model in (fast, plain):
        outputs = model(inputs)
        direction = noise(*outputs.shape, seed=1)
        results.append(
            [outputs, *torch.autograd.grad(outputs, [inputs, *model.parameters()], direction)]
        )
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("task", "finer"), [(Task((16,)), (64,)), (Task((5, 5), periodic=False), (17, 17))]
)
def test_on_a_finer_grid_it_gives_the_same_values_at_the_shared_points(task, finer):
    model = scrambled(mcno.build(task, **SMALL))
    inputs = noise(2, 1, *finer)
    shared_points = (..., *[slice(None, None, 4)] * len(finer))
    assert_matches(model(inputs)[shared_points], model(inputs[shared_points]))


def test_on_a_coarser_grid_it_approximates_its_own_output():
    model = scrambled(mcno.build(Task((512,)), **SMALL))
    inputs = torch.sin(torch.arange(512, dtype=torch.float64) * 2 * torch.pi / 512)[None, None]
    assert_matches(model(inputs[..., ::4]), model(inputs)[..., ::4], tolerance=2e-3)


def test_periodic_knots_join_the_two_ends():
    kernel = scrambled(mcno.build(Task((90,)), **SMALL, periodic_knots=True)).kernels[0]
    values = kernel(noise(1, 90, 9), (90,))[0]
    assert_matches(values[0] - values[-1], values[1] - values[0])
    assert not torch.allclose(values[0], values[1])


@pytest.mark.parametrize("sampling", ["stratified", "even"])
def test_spread_samples_put_one_point_in_each_cell(sampling):
    torch.manual_seed(0)
    assert (draw_points(sampling, 8, (64,))[:, 0] // 8).tolist() == list(range(8))
    cells = {tuple(point) for point in (draw_points(sampling, 16, (20, 20)) // 5).tolist()}
    assert len(cells) == 16


def test_importance_weights_leave_the_mean_unbiased():
    torch.manual_seed(0)
    size = torch.linspace(0, 1, 50) ** 2
    indices, weights = draw_by_importance(100_000, size.expand(4, 1, 50))
    assert indices.double().mean() > 33
    values = torch.linspace(1, 3, 50)
    assert float((weights * values[indices[:, 0]]).mean()) == pytest.approx(2, rel=0.02)
