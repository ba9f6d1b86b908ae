from dataclasses import replace

import numpy as np
import pytest

from opbench.data.cache import sample_streams
from opbench.suites import SUITES, navier_stokes
from opbench.suites.navier_stokes import evolve
from tests.suites.helpers import distance, streams

X, Y = np.meshgrid(*[2 * np.pi * np.arange(64) / 64] * 2, indexing="ij")
VISCOUS = replace(navier_stokes.EQUATION, viscosity=1e-3)


def test_a_flow_from_rest_follows_its_forcing():
    damping = 8 * np.pi**2 * VISCOUS.viscosity
    forcing = 0.1 * (np.sin(X + Y) + np.cos(X + Y))
    for time, frame in enumerate(evolve(VISCOUS, np.zeros((64, 64)), 3), start=1):
        assert distance(frame, forcing * (1 - np.exp(-damping * time)) / damping) < 1e-12


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-7), ("float32", 1e-5)])
def test_advection_meets_the_values_of_another_scheme(precision, tolerance):
    initial = 0.3 * np.sin(X) * np.cos(2 * Y) + 0.2 * np.cos(3 * X + Y)
    final = evolve(VISCOUS, initial.astype(precision), 5)[-1]
    assert final.dtype == precision
    found = [np.sqrt(np.square(final).mean()), final[0, 0], final[16, 32]]
    assert found == pytest.approx([0.4170421, 0.3849908, -0.3163451], abs=tolerance)


def test_the_starting_vorticity_has_the_deviation_of_the_original_script():
    """A later port of it has half the variance, and gives 0.185."""
    values = replace(navier_stokes.GENERATOR.inputs, modes=32).draw(streams(1000), 32)
    assert np.abs(values.mean((1, 2))).max() < 1e-14
    assert values.std() == pytest.approx(0.262, rel=0.02)


def test_a_coarser_grid_starts_from_the_same_field():
    coarse, fine = (navier_stokes.GENERATOR.inputs.draw(streams(1), size) for size in (128, 256))
    assert 0 < distance(coarse, fine[:, ::2, ::2]) < 0.01


def test_the_default_flow_has_the_known_statistics():
    frames = replace(navier_stokes.GENERATOR, solver_points=64).trajectories(streams(8))
    sizes = np.sqrt(np.square(frames).mean((2, 3))).mean(0)
    assert sizes[[0, 4, 9, 14, 19]] == pytest.approx([0.27, 0.56, 1.0, 1.42, 1.76], abs=0.06)
    repeated = np.mean([distance(sample[9], sample[10:]) for sample in frames])
    assert repeated == pytest.approx(0.74, abs=0.05)


def test_a_frame_that_blows_up_is_solved_again_with_half_the_step(monkeypatch):
    [start] = 10 * navier_stokes.GENERATOR.inputs.draw(streams(1), 64).astype("float32")
    expected = evolve(navier_stokes.EQUATION, start, 1)
    assert distance(evolve(navier_stokes.EQUATION, start, 1, courant=4), expected) < 0.01
    monkeypatch.setattr(navier_stokes, "HALVINGS", 0)
    with pytest.raises(FloatingPointError):
        evolve(navier_stokes.EQUATION, start, 1, courant=4)


@pytest.mark.parametrize(
    ("settings", "points", "quick_points", "horizon"),
    [
        ({}, 256, 128, 10),
        ({"viscosity": 9e-5}, 256, 128, 10),
        ({"viscosity": 1e-4, "end_time": 30}, 128, 128, 20),
        ({"viscosity": 1e-3, "end_time": 50}, 64, 64, 40),
        ({"points": 256}, 256, 256, 10),
    ],
)
def test_the_grid_and_the_horizon_follow_the_options(settings, points, quick_points, horizon):
    suite = SUITES["navier-stokes"].adjusted(settings)
    assert suite.data.generator.solver_points == points
    quick = suite.dataset(train_size=1, test_size=1, quick=True)
    assert quick.generator.solver_points == quick_points
    assert ("small grid" in " ".join(quick.notes)) == (quick_points < points)
    assert (suite.rollout.history, suite.rollout.horizon) == (10, horizon)


def test_trajectories_are_read_as_targets_with_no_static_channel():
    suite = SUITES["navier-stokes"].adjusted({"viscosity": 1e-3, "end_time": 11})
    dataset = suite.dataset(train_size=2, test_size=1)
    assert (dataset.info.frames, dataset.info.time_step, dataset.info.in_channels) == (11, 1, 0)
    assert dataset.bytes_to_generate() == 3 * 11 * 64 * 64 * 4
    inputs, targets = dataset.read("train", 32)
    expected = dataset.generator.trajectories(sample_streams(suite.name, "train", range(2)))
    assert inputs.shape == (2, 0, 32, 32)
    np.testing.assert_array_equal(targets, expected[..., ::2, ::2])
