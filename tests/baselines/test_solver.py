from functools import cache

import numpy as np
import pytest
import torch

from opbench import Task, Unsupported
from opbench.core.contract import declaration_of
from opbench.data.cache import sample_streams
from opbench.suites import SUITES, burgers, kdv
from opbench.suites.numerics.integrators import integrate
from opbench_baselines.solver import build, resampled


@cache
def samples(name, quick=False):
    data = SUITES[name].quick_data if quick else SUITES[name].data
    fields = data.generator.generate(sample_streams(name, "train", range(1)))
    return [torch.from_numpy(field[:, None]).float() for field in fields]


def solver(name, resolution, **options):
    suite = SUITES[name]
    history = suite.rollout.history if suite.rollout else 0
    task = Task(
        (resolution,) * suite.data.generator.dimensions,
        periodic=suite.periodic,
        equation=suite.equation,
        in_channels=history or 1,
        history=history,
    )
    return build(task, **declaration_of(build).defaults_for.get(name, {}) | options)


@pytest.mark.parametrize(
    ("name", "bound"), [("burgers", 1e-4), ("kdv", 2e-3), ("kdv-nonlinear", 5e-4), ("darcy", 0.03)]
)
def test_the_default_solves_each_suite_at_every_resolution(name, bound):
    suite = SUITES[name]
    end = 0 if suite.periodic else 1
    for resolution in suite.resolutions:
        stride = (suite.data.generator.points - end) // (resolution - end)
        strided = [slice(None, None, stride)] * suite.data.generator.dimensions
        inputs, targets = (field[..., *strided] for field in samples(name))
        outputs = solver(name, resolution)(inputs)
        assert (outputs.dtype, outputs.shape) == (torch.float32, targets.shape)
        assert (outputs - targets).norm() / targets.norm() < bound


def rollout_error(name, resolution, **options):
    history, horizon = SUITES[name].rollout.history, SUITES[name].rollout.horizon
    frames = samples(name, quick=name == "navier-stokes")[1][:, 0]
    strided = [slice(None, None, frames.shape[-1] // resolution)] * (frames.ndim - 2)
    frames = frames[:, : history + horizon, *strided]
    model, made = solver(name, resolution, **options), frames[:, :history]
    for _ in range(horizon):
        made = torch.cat([made, model(made[:, -history:])], 1)
    return ((made - frames).norm() / frames[:, history:].norm()).item()


@pytest.mark.parametrize(
    ("name", "resolution", "bound"),
    [
        ("kuramoto", 128, 0.02),
        ("kuramoto", 256, 0.02),
        ("navier-stokes", 32, 0.25),
        ("navier-stokes", 64, 0.12),
    ],
)
def test_the_default_rolls_out_at_every_resolution(name, resolution, bound):
    assert rollout_error(name, resolution) < bound


def test_a_finer_grid_buys_accuracy():
    errors = [
        rollout_error("navier-stokes", 32, refinement=factor) for factor in (0.25, 0.5, 1, 1.5)
    ]
    assert errors == sorted(set(errors), reverse=True)


@pytest.mark.parametrize("size", [7, 12, 27])
def test_resampling_keeps_the_waves_that_both_grids_hold(size):
    def waves(points):
        x = 2 * torch.pi * torch.arange(points, dtype=torch.float64) / points
        return (1 + torch.sin(3 * x[:, None] - 2 * x) + torch.cos(x))[None, None]

    torch.testing.assert_close(resampled(waves(16), size), waves(size))


@pytest.mark.parametrize("points", [45, 48])
def test_the_solver_is_the_numpy_scheme_on_whatever_grid_it_is_given(points):
    initial = burgers.GENERATOR.inputs.draw(sample_streams("tests", "train", range(2)), points)
    model = build(Task((256,), equation=burgers.EQUATION), steps=5)
    outputs = model(torch.from_numpy(initial[:, None]))
    np.testing.assert_allclose(
        outputs[:, 0], integrate(burgers.EQUATION, initial, steps=5), atol=1e-12
    )


@pytest.mark.parametrize("equation", [burgers.EQUATION, kdv.EQUATION])
def test_no_imaginary_zero_or_nyquist_bin_reaches_an_inverse_fft(equation, monkeypatch):
    original, edges = torch.fft.irfft, []

    def recording(spectrum, points):
        edges.append(spectrum[..., :: points // 2].imag.abs().max())
        return original(spectrum, points)

    monkeypatch.setattr(torch.fft, "irfft", recording)
    inputs = torch.randn(2, 1, 16, generator=torch.Generator().manual_seed(0))
    build(Task((16,), equation=equation), steps=2)(inputs)
    assert edges == [0] * 9


@pytest.mark.parametrize(
    ("name", "phrase"),
    [("kdv", "not converged"), ("kdv-nonlinear", "own scheme"), ("darcy", "own scheme")],
)
def test_the_solver_says_when_the_targets_favour_it(name, phrase):
    assert phrase in " ".join(solver(name, 16).table_notes)


@pytest.mark.parametrize("name", ["burgers", "kdv", "darcy", "kuramoto", "navier-stokes"])
def test_the_solver_has_no_weights_and_only_darcy_needs_the_cpu(name):
    model = solver(name, 16)
    assert not model.state_dict()
    assert getattr(model, "cpu_only", False) == (name == "darcy")


@pytest.mark.parametrize(
    "task",
    [
        Task((16,)),
        Task((16,), equation="heat"),
        Task((16,), periodic=False, equation=burgers.EQUATION),
        Task((16, 16), equation=burgers.EQUATION),
        Task((16,), in_channels=2, equation=burgers.EQUATION),
    ],
)
def test_the_solver_refuses_what_it_has_no_method_for(task):
    with pytest.raises(Unsupported):
        build(task)
