"""Each generated suite's standard shifted set is a real shift, and is solved as accurately."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

from opbench import InputError
from opbench.suites import SUITES, darcy, navier_stokes, plate
from opbench.suites.numerics.integrators import integrate
from tests.suites.helpers import distance, streams


def generators(name, quick=False):
    suites = SUITES[name], SUITES[name].adjusted(SUITES[name].shifted)
    return [suite.data_for(quick=quick).generator for suite in suites]


@pytest.mark.parametrize("name", [name for name, suite in SUITES.items() if suite.data])
def test_every_generated_suite_has_a_shift_on_its_own_grid(name):
    usual, shifted = generators(name)
    assert usual != shifted
    assert (usual.points, usual.frame_count) == (shifted.points, shifted.frame_count)


def test_burgers_has_twice_the_amplitude_and_meets_a_converged_integrator():
    usual, shifted = generators("burgers")
    initial, final = (side[:, ::8] for side in shifted.generate(streams(2)))
    assert np.allclose(initial, 2 * usual.generate(streams(2))[0][:, ::8])
    assert distance(integrate(shifted.equation, initial, steps=1000), final) < 1e-6


def test_burgers_refuses_a_reynolds_number_that_it_cannot_solve():
    with pytest.raises(InputError, match=r"viscosity of 0\.01 or more"):
        SUITES["burgers"].adjusted({"amplitude": 2, "viscosity": 0.005})


def test_kdv_is_rougher_and_still_almost_linear():
    usual, shifted = generators("kdv")
    initial, final = shifted.generate(streams(2))
    gains = np.abs(np.fft.rfft(initial) / np.fft.rfft(usual.generate(streams(2))[0]))
    assert gains[:, 1] == pytest.approx(1, 1e-5) and (gains[:, 20] > 3).all()
    dispersed = np.fft.irfft(np.fft.rfft(initial) * np.exp(shifted.equation.linear_part(8192)))
    assert distance(dispersed, final) < 0.003


def test_the_taller_solitons_pass_the_suites_own_checks():
    assert max(generators("kdv-nonlinear")[1].measure(streams(1)).values()) < 1e-7


def test_darcy_has_more_interfaces_and_meets_a_direct_solve():
    usual, shifted = generators("darcy", quick=True)
    (fine, pressures), coarse = shifted.generate(streams(4)), usual.generate(streams(4))[0]
    assert np.count_nonzero(np.diff(fine)) > 1.5 * np.count_nonzero(np.diff(coarse))
    direct = spsolve(darcy.diffusion_matrix(fine[0]).tocsc(), np.ones(83**2))
    assert distance(pressures[0, 1:-1, 1:-1].ravel(), direct) < 1e-8


def test_kuramoto_starts_smooth_and_its_step_is_converged():
    shifted = replace(generators("kuramoto")[1], frames=12)
    frames = shifted.trajectories(streams(1))
    assert np.abs(np.fft.rfft(frames[0, 0]))[11:].max() < 1e-10
    halved = replace(shifted, longest_step=shifted.longest_step / 2).trajectories(streams(1))
    assert distance(frames, halved) < 1e-6


@pytest.mark.parametrize("quick", [False, True])
def test_the_flow_is_solved_on_a_converged_grid_under_either_preset(quick):
    shifted = generators("navier-stokes", quick)[1]
    assert shifted.solver_points >= navier_stokes.CONVERGED_POINTS[shifted.equation.viscosity]


def test_the_plates_holes_are_all_smaller_and_the_coarsest_mesh_resolves_them():
    pytest.importorskip("skfem")
    usual, shifted = generators("plate")
    assert shifted.inputs.radius[1] < usual.inputs.radius[0]
    for stream in streams(20):
        plate.mesh_around(shifted.inputs.draw(stream), 16, stream)
    coarse, fine = (shifted.meshed(streams(1), cells)[0][2].max() for cells in (16, 32))
    assert coarse == pytest.approx(fine, 0.01)
