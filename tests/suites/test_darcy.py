from dataclasses import replace

import numpy as np
import pytest

from opbench.suites import darcy
from opbench.suites.darcy import diffusion_matrix, solve_diffusion
from tests.suites.helpers import streams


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


def test_darcy_samples_match_a_direct_solve():
    [coefficient], [solution] = replace(darcy.GENERATOR, points=22).generate(streams(1))
    direct = np.linalg.solve(diffusion_matrix(coefficient).toarray(), np.ones(400))
    np.testing.assert_allclose(solution, np.pad(direct.reshape(20, 20), 1), rtol=1e-8)


@pytest.mark.parametrize("value", [0.0, -1.0, np.nan])
def test_a_coefficient_that_is_not_positive_is_refused(value):
    with pytest.raises(ValueError, match="positive"):
        solve_diffusion(np.full((5, 5), value), 1.0)
