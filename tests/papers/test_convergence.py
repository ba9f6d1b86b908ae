import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

from opbench.papers.mcno import convergence


@pytest.mark.parametrize("x", [0.0, 0.3, 1.0])
def test_the_exact_integral_agrees_with_quadrature(x):
    at = np.array([x])
    value, _ = quad(lambda y: convergence.integrand(at, np.array([y])).item(), 0, 1, points=[x])
    assert convergence.exact_integral(at).item() == pytest.approx(value, rel=1e-10)


def test_the_integrand_has_the_constants_that_the_bounds_assume():
    y = np.linspace(0, 1, 501)
    values = convergence.integrand(y, y)
    assert values.max() == 1
    assert np.abs(np.diff(values) / np.diff(y)).max() <= 1 + convergence.DECAY


@pytest.mark.parametrize("dimension", convergence.DIMENSIONS)
def test_the_monte_carlo_error_falls_as_the_root_within_its_bound(dimension):
    series = convergence.sampling_error(dimension)
    assert series.slope() == pytest.approx(-0.5, abs=0.05)
    assert np.all(np.less(series.errors, series.bounds))


@pytest.mark.parametrize("dimension", convergence.DIMENSIONS)
def test_the_bias_falls_at_twice_the_rate_of_its_bound(dimension):
    series = convergence.grid_bias(dimension)
    assert series.slope(of_bound=True) == pytest.approx(-1 / dimension)
    assert series.slope() == pytest.approx(-2 / dimension, rel=0.05)
    assert np.all(np.less(series.errors, series.bounds))


def test_measure_writes_the_same_files_each_time(tmp_path):
    texts = [convergence.measure(tmp_path / name) for name in ("first", "second")]
    assert texts[0] == texts[1]
    for suffix in ("csv", "tex", "pdf", "png"):
        first, second = tmp_path.glob(f"*/convergence.{suffix}")
        assert first.read_bytes() == second.read_bytes()
    frame = pd.read_csv(tmp_path / "first/convergence.csv")
    assert set(frame["dimension"]) == {1, 2, 3}
    assert all(f"{-slope:.2f}" in texts[0] for slope in frame["slope"])
