"""What a user's suite may return beside plain fields: numbers, a mask and a forcing."""

import numpy as np
import pytest

from opbench import InputError
from opbench.core.contract import SuiteDeclaration
from opbench.jobs.suite_samples import sample_of

PAIRS = SuiteDeclaration(resolutions=(16,), periodic=True)
STEPS = SuiteDeclaration(resolutions=(16,), periodic=True, history=1)
A, ONES = np.arange(1.0, 17), np.ones(16)
FRAMES, INSIDE = np.stack([A, 2 * A, 3 * A]), A < 9


@pytest.mark.parametrize(
    ("given", "channels"),
    [
        ((A, 0.5), [A, 0.5 * ONES]),
        ([2, A, np.float64(3)], [2 * ONES, A, 3 * ONES]),
        ((FRAMES, np.array([4, 5])), [*FRAMES, 4 * ONES, 5 * ONES]),
        ((FRAMES, FRAMES), [*FRAMES, *FRAMES]),
        (0.5, [0.5 * ONES]),
        (A.tolist(), [A]),
    ],
)
def test_a_number_becomes_a_constant_channel_in_its_place(given, channels):
    for made, declared in ((given, A), PAIRS), ((given, FRAMES), STEPS):
        inputs = sample_of(made, declared, "mine").inputs
        assert np.array_equal(inputs, channels) and inputs.dtype == np.float32


def test_numbers_fill_a_plane_and_may_be_outputs():
    plane = np.outer(A, A[:5])
    sample = sample_of((3, (plane, 7)), PAIRS, "mine")
    assert np.array_equal(sample.inputs, [0 * plane + 3])
    assert np.array_equal(sample.targets, [plane, 0 * plane + 7])


@pytest.mark.parametrize("forcing", [[4, 5, 6], np.outer([4, 5, 6], ONES)])
def test_the_forcing_comes_first_the_mask_last_and_all_is_zero_outside(forcing):
    frames = np.where(INSIDE, FRAMES, np.nan)
    made = {"input": 9, "output": frames, "mask": INSIDE, "forcing": forcing}
    sample = sample_of(made, STEPS, "mine")
    assert np.array_equal(sample.inputs, np.outer([4, 5, 6, 9, 1], INSIDE))
    assert np.array_equal(sample.targets[:, 0], FRAMES * INSIDE)
    assert (sample.has_mask, sample.forcing_channels) == (True, 1)


@pytest.mark.parametrize(
    ("made", "declared", "message"),
    [
        ((A, 0.5, A), PAIRS, r"as \(\(a, viscosity\), u\)"),
        (((A[1:], 0.5), A), PAIRS, r"\(\(15,\), \(\)\) and \(16,\)"),
        ((A, 0.5), PAIRS, r"shapes \(16,\) and \(\)"),
        (((A, "thick"), A), PAIRS, "real arrays, and gave a str"),
        (((A, 1j), A), PAIRS, "real arrays, and gave complex"),
        ((A, FRAMES, INSIDE), STEPS, "goes in a dictionary"),
        ({"input": A, "target": A}, PAIRS, "should give input and output"),
        ({"input": A, "output": A, "forcing": A}, PAIRS, "a history or a horizon"),
        ({"input": A, "output": A, "mask": INSIDE[1:]}, PAIRS, r"mask of shape \(15,\)"),
        ({"input": A, "output": A, "mask": A}, PAIRS, "true and false"),
        ({"input": A, "output": A * ~INSIDE, "mask": INSIDE}, PAIRS, "a target of zero"),
        ({"output": FRAMES, "forcing": FRAMES[1:]}, STEPS, "each of the 3 frames"),
        ({"output": FRAMES, "forcing": FRAMES[:, 1:]}, STEPS, r"forcing of shape \(3, 15\)"),
        ({"output": FRAMES, "forcing": 1}, STEPS, r"forcing of shape \(\)"),
    ],
)
def test_what_is_wrong_is_named(made, declared, message):
    with pytest.raises(InputError, match=f"the suite mine .*{message}"):
        sample_of(made, declared, "mine")
