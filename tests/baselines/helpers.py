"""What the tests of several operators share."""

import numpy as np
import torch

from opbench.core.contract import ScatteredTask, Task
from opbench.core.domain import Points


def golden(shared, name):
    with np.load(shared / "reference" / f"{name}.npz") as arrays:
        return {key: torch.from_numpy(arrays[key]) for key in arrays}


def affine(arrays, theirs, ours):
    """One affine map of a golden file, as entries of a state_dict."""
    return {f"{ours}.weight": arrays[f"{theirs}.W"], f"{ours}.bias": arrays[f"{theirs}.b"]}


def affines(arrays, theirs, ours, count):
    """The first `count` affine maps of a golden perceptron; ours has activations in between."""
    state = {}
    for index in range(count):
        state |= affine(arrays, f"{theirs}.{index}", f"{ours}.{2 * index}")
    return state


def assert_matches(actual, expected, tolerance=1e-10):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


def noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def scrambled(module):
    """In float64, with weights large enough for every term to matter."""
    module.double()
    with torch.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            parameter.copy_(0.4 * noise(*parameter.shape, seed=seed + 1))
    return module


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def assert_fast_equals_plain(build, task, **options):
    """Outputs, and gradients for the input and every weight."""
    fast = scrambled(build(task, **options))
    plain = build(task, plain=True, **options).double()
    plain.load_state_dict(fast.state_dict())
    assert fast.fast_form
    assert plain.fast_form is None

    inputs = noise(3, task.in_channels, *task.grid).requires_grad_()
    results = []
    for model in (fast, plain):
        outputs = model(inputs)
        assert outputs.shape == (3, task.out_channels, *task.grid)
        direction = noise(*outputs.shape, seed=1)
        gradients = torch.autograd.grad(outputs, [inputs, *model.parameters()], direction)
        results.append([outputs, *gradients])
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


def assert_forms_agree(build, task, *arguments, **options):
    """The same from one seed's start and in float32, for models that also have complex weights."""
    results = []
    for plain in (False, True):
        torch.manual_seed(0)
        model = build(task, plain=plain, **options)
        assert bool(getattr(model, "fast_form", None)) != plain
        given = [argument.float().requires_grad_() for argument in arguments]
        outputs = model(*given)
        direction = noise(*outputs.shape, seed=1).float()
        gradients = torch.autograd.grad(outputs, [*given, *model.parameters()], direction)
        results.append((dict(model.named_parameters()), [outputs, *gradients]))
    (fast_weights, fast), (plain_weights, plain) = results
    torch.testing.assert_close(fast_weights, plain_weights, rtol=0, atol=0)
    for one, other in zip(fast, plain, strict=True):
        assert one.shape == other.shape
        assert (one - other).norm() <= 1e-4 * other.norm()


def wave(frequencies, grid):
    axes = torch.meshgrid(*(torch.arange(size) / size for size in grid), indexing="ij")
    phase = sum(frequency * axis for frequency, axis in zip(frequencies, axes, strict=True))
    return torch.cos(2 * torch.pi * phase + 0.3)


def assert_same_outputs_and_gradients(first, second, inputs):
    results = []
    for model in (first, second):
        outputs = model(inputs)
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), model.parameters())])
    for one, other in zip(*results, strict=True):
        assert (one - other).norm() <= 1e-4 * other.norm()


def assert_step_needs_no_values(model, task):
    """The meta device holds shapes only, so a read-back or a data-dependent shape raises."""
    model.to("meta")
    inputs = torch.empty(2, task.in_channels, *task.grid, device="meta")
    subset = getattr(model, "forward_subset", None)
    (subset(inputs)[0] if subset else model(inputs)).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def graph_convolution(arrays, theirs, ours):
    """A golden κ reads (xⱼ, xᵢ, aⱼ, aᵢ), and ours (aⱼ, xⱼ, aᵢ, xᵢ)."""
    state = affine(arrays, theirs, f"{ours}.pointwise")
    state |= affines(arrays, f"{theirs}.kappa", f"{ours}.hidden", 2)
    state[f"{ours}.hidden.0.weight"] = state[f"{ours}.hidden.0.weight"][:, [2, 0, 3, 1]]
    last = [arrays[f"{theirs}.kappa.2.W"], arrays[f"{theirs}.kappa.2.b"][..., None]]
    return state | {f"{ours}.matrices": torch.cat(last, dim=2).permute(2, 1, 0)}


def graph_lift_and_head(arrays):
    """A golden lift reads (x, a), and ours (a, x)."""
    lift = {"lift.weight": arrays["lift.W"].flip(1), "lift.bias": arrays["lift.b"]}
    return lift | affines(arrays, "head", "head", 2)


def fold_offsets(convolution, reach):
    """Rewrite weights for (aⱼ, (xⱼ − xᵢ) / reach, aᵢ, xᵢ) as weights for (aⱼ, xⱼ, aᵢ, xᵢ)."""
    weight = convolution.hidden[0].weight.data
    weight[:, 1] /= reach
    weight[:, 3] -= weight[:, 1]


def points_task(dimension, in_channels=1, out_channels=1, count=60, sharing="own", grid=None):
    """The task of an operator that is called with points in the unit cube."""
    points = Points(((0.0, 1.0),) * dimension, count, sharing)
    fields = {"in_channels": in_channels, "out_channels": out_channels, "points": points}
    return Task(grid, **fields) if grid else ScatteredTask(**fields)


def uniform(*shape, seed=0):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
