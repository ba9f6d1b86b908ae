from math import factorial

import numpy as np
import pytest
from scipy.integrate import quad

from opbench.suites import kdv
from opbench.suites.numerics.integrators import integrate, phi, refine
from tests.suites.helpers import distances


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("z", [0, 1e-9j, -1e-4, 0.999j, 1.001j, -1.001, -30, 20j])
def test_phi_matches_its_integral(order, z):
    expected, _ = quad(
        lambda t: np.exp((1 - t) * z) * t ** (order - 1) / factorial(order - 1),
        0,
        1,
        complex_func=True,
    )
    assert phi(order, np.array(z, complex)) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("points", [255, 256])
def test_a_soliton_travels_unchanged_with_fourth_order_error(points):
    equation = kdv.KortewegDeVries(domain_extent=48.0, end_time=2.0)
    x = np.arange(points) * 48 / points

    def soliton(time, speed=1.5):
        return 3 * speed / np.cosh(np.sqrt(speed) / 2 * (x - 22 - speed * time)) ** 2

    coarse, fine = (
        distances(integrate(equation, soliton(0), steps=n), soliton(2)) for n in (200, 400)
    )
    assert fine < 1e-7
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.4)


@pytest.mark.parametrize("size", [15, 16])
def test_refining_keeps_the_coarse_values(size):
    values = np.random.default_rng(0).standard_normal(size)
    np.testing.assert_allclose(refine(values, 4 * size)[::4], values, atol=1e-14)
