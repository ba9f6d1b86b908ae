"""What is judged from the values: whether the grid is periodic, and the samples are sorted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid

from opbench.suites import SUITES
from tests.data.saved_files import noise, notes, opened, printed, save, smooth

seeds = st.integers(0, 1000)
grids = st.sampled_from([(32,), (64,), (1000,), (32, 32), (24, 48)])


def is_periodic(folder, a, u, **options):
    return opened(save(folder, a=a, u=u), **options).info.periodic


@given(
    seed=seeds,
    grid=grids,
    samples=st.sampled_from([20, 100]),
    scale=st.sampled_from([1e-20, 1, 1e9]),
)
def test_a_whole_period_is_periodic_and_any_other_length_is_not(
    tmp_path_factory, seed, grid, samples, scale
):
    folder = tmp_path_factory.mktemp("saved")
    # The last holds both ends of one period.
    for length in (1, 0.6, grid[0] / (grid[0] - 1))[: 2 + (len(set(grid)) == 1)]:
        a = scale * smooth(samples, *grid, seed=seed, length=length)
        assert is_periodic(folder, a, a * np.abs(a / scale)) == (length == 1)


def test_one_channel_or_one_axis_that_does_not_wrap_decides(tmp_path):
    a = noise(40, 64)
    assert is_periodic(tmp_path, a, np.roll(a, 3, 1))
    assert not is_periodic(tmp_path, a, np.cumsum(a, 1))
    assert is_periodic(tmp_path, a, np.cumsum(a, 1), periodic=True)
    waves = smooth(20, 32, 32)
    assert not is_periodic(tmp_path, waves, waves * np.linspace(1, 3, 32))


def test_fields_that_vanish_at_both_ends_are_not_periodic(tmp_path):
    sines = np.sin(np.pi * np.arange(1, 6)[:, None] * np.linspace(0, 1, 64))
    assert not is_periodic(tmp_path, noise(40, 5) @ sines, noise(40, 5, seed=1) @ sines)


def test_shocks_and_a_channel_of_coordinates_leave_a_grid_periodic(tmp_path):
    shocks = np.sign(waves := smooth(60, 256)) + waves
    ramp = np.broadcast_to(np.linspace(0, 1, 256), waves.shape)
    assert is_periodic(tmp_path, np.stack([waves, ramp], 1), shocks)


def test_where_nothing_shows_only_a_line_is_periodic(tmp_path):
    assert not is_periodic(tmp_path, noise(20, 17, 17), noise(20, 17, 17, seed=1))


def test_the_test_samples_have_no_say_in_periodicity(tmp_path):
    a = np.concatenate([smooth(20, 32), smooth(80, 32, length=0.6)])
    assert is_periodic(tmp_path, a, a**2, train_size=20, test_size=80)


@pytest.mark.parametrize("name", ["burgers", "kdv", "darcy"])
def test_the_suites_own_samples_are_judged_rightly_and_as_unsorted(tmp_path, name):
    suite = SUITES[name]
    generated = suite.dataset(train_size=50, test_size=1, quick=True)
    a, u = generated.read("train", suite.quick.resolutions[0])
    dataset = opened(save(tmp_path, a=a, u=u))
    assert (dataset.info.periodic, "sorted" in printed(dataset)) == (suite.periodic, False)


def evolved(parameters, kind):
    spectrum, k = np.fft.rfft(smooth(len(parameters), 64)), np.arange(33)
    factors = np.exp({"diffusion": -(k**2), "advection": -1j * k}[kind] * parameters[:, None])
    return {"a": np.fft.irfft(spectrum), "u": np.fft.irfft(spectrum * factors)}


@pytest.mark.parametrize("kind", ["diffusion", "advection"])
@pytest.mark.parametrize("values", [np.linspace(0.05, 1, 200), np.repeat([1, 0.5, 0.1, 0.05], 50)])
def test_sorted_samples_are_noticed_with_or_without_their_parameter(tmp_path, kind, values):
    arrays = evolved(values, kind)
    dataset = opened(path := save(tmp_path, **arrays))
    assert "seem sorted" in printed(dataset) and "--shuffle" in printed(dataset)
    assert "extrapolation" in notes(dataset)[0]
    assert "sorted" not in printed(opened(path, shuffle=0))
    assert "sorted by 'nu'" in printed(opened(save(tmp_path, **arrays, nu=values)))


@given(seed=seeds, samples=st.integers(12, 300))
def test_samples_in_no_order_are_not_called_sorted(tmp_path_factory, seed, samples):
    values = np.random.default_rng(seed).uniform(0.05, 1, samples)
    arrays = evolved(values, "diffusion") | {"nu": values, "index": np.arange(samples)}
    assert "sorted" not in printed(opened(save(tmp_path_factory.mktemp("saved"), **arrays)))


@pytest.mark.parametrize("points", [32, 257])
def test_an_antiderivative_of_a_periodic_field_is_pinned_and_a_sine_series_is_not(tmp_path, points):
    a = smooth(60, points)
    a -= a.mean(1, keepdims=True)
    assert not is_periodic(tmp_path, a, cumulative_trapezoid(a, initial=0))
    sines = np.sin(2 * np.pi * np.arange(1, 5)[:, None] * np.arange(points) / points)
    assert is_periodic(tmp_path, noise(60, 4) @ sines, noise(60, 4, seed=1) @ sines)


@given(seed=seeds, grid=grids)
def test_a_thresholded_periodic_field_is_periodic(tmp_path_factory, seed, grid):
    a = smooth(100, *grid, seed=seed)
    assert is_periodic(tmp_path_factory.mktemp("saved"), 3.0 + 9 * (a > 0), a)


@pytest.mark.parametrize("grid", [(32,), (32, 32)])
@pytest.mark.parametrize("length", [1, 0.6])
def test_only_lines_inside_a_mask_show_whether_the_grid_wraps(tmp_path, grid, length):
    a = smooth(40, *grid, length=length)
    own, coast = np.ones(a.shape, bool), np.ones(grid, bool)
    own[::2, :3] = coast[:4] = False
    # A line with a masked end shows nothing, and so passes for periodic.
    for mask, expected in ((own, length == 1), (coast, length == 1 or len(grid) == 1)):
        path = save(tmp_path, a=a, u=np.where(mask, 3 + a, np.nan), wet=mask)
        assert opened(path, mask_key="wet").info.periodic == expected
