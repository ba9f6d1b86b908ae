import numpy as np
import pytest

from opbench.data.cache import sample_streams
from opbench.suites import SUITES, burgers
from opbench.suites.numerics.integrators import integrate, refine
from tests.suites.helpers import distances, streams


def test_cole_hopf_matches_a_converged_integrator_even_on_a_huge_input():
    initial = burgers.GENERATOR.inputs.draw(streams(2), 1024)
    # Its φ spans 15 orders of magnitude.
    initial[1] += 3.5 * np.sin(2 * np.pi * np.arange(1024) / 1024)
    stepped = integrate(burgers.EQUATION, initial, steps=1000)
    assert distances(burgers.cole_hopf(burgers.EQUATION, initial), stepped).max() < 1e-8


def test_burgers_reproduces_the_published_samples(shared):
    published = np.load(shared / "samples" / "burgers_R10_rows1948-1951.npz")
    initial = published["a"][:, :: 8192 // burgers.GENERATOR.solver_points].astype(float)
    for index, final in enumerate(refine(burgers.cole_hopf(burgers.EQUATION, initial), 8192)):
        assert distances(final[published[f"u_index_{index}"]], published[f"u_value_{index}"]) < 2e-4


@pytest.mark.parametrize(("viscosity", "end_time"), [(0.005, 1), (0.02, 0.01), (1, 2)])
def test_burgers_is_resolved_over_the_range_of_its_options(viscosity, end_time):
    generator = (
        SUITES["burgers"].adjusted({"viscosity": viscosity, "end_time": end_time}).data.generator
    )
    initial, final = generator.generate(sample_streams("burgers", "train", range(2)))
    stepped = integrate(generator.equation, initial, steps=int(2000 * end_time))
    assert np.linalg.norm(stepped - final) < 1e-5 * np.linalg.norm(final)
