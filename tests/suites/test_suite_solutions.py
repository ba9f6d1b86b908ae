from dataclasses import replace
from math import factorial

import numpy as np
import pytest
from scipy.integrate import quad

from opbench.data.cache import sample_streams
from opbench.suites import SUITES, burgers, darcy, kdv, kdv_nonlinear
from opbench.suites.numerics.elliptic import diffusion_matrix, solve_diffusion
from opbench.suites.numerics.integrators import integrate, phi, refine


def distance(values, truth):
    return np.linalg.norm(values - truth, axis=-1) / np.linalg.norm(truth, axis=-1)


def streams(count):
    return sample_streams("tests", "train", range(count))


def disperse(equation, values):
    wavenumbers = 2 * np.pi / equation.domain_extent * np.arange(values.shape[-1] // 2 + 1)
    return np.fft.irfft(np.fft.rfft(values) * np.exp(1j * wavenumbers**3 * equation.end_time))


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
        distance(integrate(equation, soliton(0), steps=n), soliton(2)) for n in (200, 400)
    )
    assert fine < 1e-7
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.4)


@pytest.mark.parametrize("size", [15, 16])
def test_refining_keeps_the_coarse_values(size):
    values = np.random.default_rng(0).standard_normal(size)
    np.testing.assert_allclose(refine(values, 4 * size)[::4], values, atol=1e-14)


def test_cole_hopf_matches_a_converged_integrator_even_on_a_huge_input():
    initial = burgers.GENERATOR.inputs.draw(streams(2), 1024)
    # Its φ spans 15 orders of magnitude.
    initial[1] += 3.5 * np.sin(2 * np.pi * np.arange(1024) / 1024)
    stepped = integrate(burgers.EQUATION, initial, steps=1000)
    assert distance(burgers.cole_hopf(burgers.EQUATION, initial), stepped).max() < 1e-8


def test_burgers_reproduces_the_published_rows(shared):
    rows = np.load(shared / "samples" / "burgers_R10_rows1948-1951.npz")
    initial = rows["a"][:, :: 8192 // burgers.GENERATOR.solver_points].astype(float)
    for row, final in enumerate(refine(burgers.cole_hopf(burgers.EQUATION, initial), 8192)):
        assert distance(final[rows[f"u_index_{row}"]], rows[f"u_value_{row}"]) < 2e-4


def test_the_published_kdv_is_almost_linear():
    initial, final = kdv.GENERATOR.generate(streams(100))
    assert distance(disperse(kdv.EQUATION, initial), final).mean() == pytest.approx(1.2e-3, rel=0.2)


def test_the_nonlinear_kdv_is_far_from_linear():
    initial, final = kdv_nonlinear.GENERATOR.generate(streams(4))
    assert distance(disperse(kdv_nonlinear.EQUATION, initial), final).mean() > 0.4


def test_the_checks_tell_a_converged_solution_from_a_crude_one():
    assert max(kdv_nonlinear.GENERATOR.measure(streams(1)).values()) < 1e-7
    crude = replace(kdv_nonlinear.GENERATOR, steps=50, solver_points=64).measure(streams(1))
    assert crude.pop("mass_drift") < 1e-14
    assert len(crude) == 4
    assert min(crude.values()) > 1e-6


def test_darcy_is_of_second_order_on_a_manufactured_solution():
    def error(cells):
        x, y = np.meshgrid(
            np.linspace(0, 1, cells + 1), np.linspace(0, 1, 2 * cells + 1), indexing="ij"
        )
        coefficient = 1 + x + 2 * y**2
        exact = np.sin(np.pi * x) * np.sin(2 * np.pi * y)
        slope_x = np.pi * np.cos(np.pi * x) * np.sin(2 * np.pi * y)
        slope_y = 2 * np.pi * np.sin(np.pi * x) * np.cos(2 * np.pi * y)
        forcing = 5 * np.pi**2 * coefficient * exact - slope_x - 4 * y * slope_y
        return np.abs(solve_diffusion(coefficient, forcing) - exact).max()

    errors = np.array([error(cells) for cells in (8, 16, 32)])
    assert errors[-1] < 1e-3
    np.testing.assert_allclose(np.log2(errors[:-1] / errors[1:]), 2, atol=0.05)


def test_darcy_rows_match_a_direct_solve():
    [coefficient], [solution] = replace(darcy.GENERATOR, points=22).generate(streams(1))
    direct = np.linalg.solve(diffusion_matrix(coefficient).toarray(), np.ones(400))
    np.testing.assert_allclose(solution, np.pad(direct.reshape(20, 20), 1), rtol=1e-8)


@pytest.mark.parametrize("value", [0.0, -1.0, np.nan])
def test_a_coefficient_that_is_not_positive_is_refused(value):
    with pytest.raises(ValueError, match="positive"):
        solve_diffusion(np.full((5, 5), value), 1.0)


@pytest.mark.parametrize(("viscosity", "end_time"), [(0.005, 1), (0.02, 0.01), (1, 2)])
def test_burgers_is_resolved_over_the_range_of_its_options(viscosity, end_time):
    generator = (
        SUITES["burgers"].adjusted({"viscosity": viscosity, "end_time": end_time}).data.generator
    )
    initial, final = generator.generate(sample_streams("burgers", "train", range(2)))
    stepped = integrate(generator.equation, initial, steps=int(2000 * end_time))
    assert np.linalg.norm(stepped - final) < 1e-5 * np.linalg.norm(final)
