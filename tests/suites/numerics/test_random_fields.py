from dataclasses import replace

import numpy as np
import pytest
from scipy.fft import dctn

from opbench.suites import burgers, darcy, kdv, kdv_nonlinear
from tests.suites.helpers import streams


@pytest.mark.parametrize(
    ("suite", "deviation"), [(burgers, 0.594), (kdv, 0.274), (kdv_nonlinear, 4 * 0.274)]
)
def test_inputs_have_zero_mean_and_the_stated_deviation(suite, deviation):
    values = replace(suite.GENERATOR.inputs, modes=20).draw(streams(1000), 64)
    assert np.abs(values.mean(axis=1)).max() < 1e-14
    assert values.std() == pytest.approx(deviation, rel=0.04)


def test_burgers_inputs_have_the_stated_spectrum_and_stop_at_mode_20():
    spectrum = np.fft.rfft(burgers.GENERATOR.inputs.draw(streams(1000), 64)) / 32
    amplitudes = np.sqrt(2) * 25 / ((2 * np.pi * np.arange(1, 21)) ** 2 + 25)
    for part in (spectrum.real, spectrum.imag):
        np.testing.assert_allclose(part[:, 1:21].std(axis=0), amplitudes, rtol=0.1)
    assert np.abs(spectrum[:, 21:]).max() < 1e-14


@pytest.mark.parametrize(
    ("series", "coarse", "fine"),
    [(burgers.GENERATOR.inputs, 40, 80), (darcy.GENERATOR.inputs, 8, 15)],
)
def test_a_stream_gives_the_same_field_on_every_grid(series, coarse, fine):
    values = series.draw(streams(2), fine)
    strided = values[:, *[slice(None, None, 2)] * (values.ndim - 1)]
    np.testing.assert_allclose(series.draw(streams(2), coarse), strided, atol=1e-13)


def test_the_darcy_field_has_the_stated_spectrum():
    values = replace(darcy.GENERATOR.inputs, modes=4).draw(streams(1000), 9)
    deviations = dctn(values, type=1, axes=(1, 2), norm="forward").std(axis=0)[:4, :4]
    modes = np.arange(4)
    weights = np.where(modes == 0, 1, np.sqrt(0.5))
    expected = np.outer(weights, weights) / (np.pi**2 * (modes[:, None] ** 2 + modes**2) + 9)
    expected[0, 0] = 0
    np.testing.assert_allclose(deviations, expected, rtol=0.1, atol=1e-14)


def test_darcy_has_two_phases_in_equal_parts():
    coefficients, _ = replace(darcy.GENERATOR, points=15).generate(streams(20))
    assert set(np.unique(coefficients)) == {4, 12}
    assert (coefficients == 12).mean() == pytest.approx(0.5, abs=0.05)
