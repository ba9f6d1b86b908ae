from dataclasses import replace

import numpy as np
import pytest

from opbench.suites import kdv, kdv_nonlinear
from tests.suites.helpers import distances, streams


def disperse(equation, values):
    wavenumbers = 2 * np.pi / equation.domain_extent * np.arange(values.shape[-1] // 2 + 1)
    return np.fft.irfft(np.fft.rfft(values) * np.exp(1j * wavenumbers**3 * equation.end_time))


def test_the_published_kdv_is_almost_linear():
    initial, final = kdv.GENERATOR.generate(streams(100))
    assert distances(disperse(kdv.EQUATION, initial), final).mean() == pytest.approx(
        1.2e-3, rel=0.2
    )


def test_the_nonlinear_kdv_is_far_from_linear():
    initial, final = kdv_nonlinear.GENERATOR.generate(streams(4))
    assert distances(disperse(kdv_nonlinear.EQUATION, initial), final).mean() > 0.4


def test_the_checks_tell_a_converged_solution_from_a_crude_one():
    assert max(kdv_nonlinear.GENERATOR.measure(streams(1)).values()) < 1e-7
    crude = replace(kdv_nonlinear.GENERATOR, steps=50, solver_points=64).measure(streams(1))
    assert crude.pop("mass_drift") < 1e-14
    assert len(crude) == 4
    assert min(crude.values()) > 1e-6
