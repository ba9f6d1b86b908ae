"""Stored results are reused by version number, so no result may change without a new number.

If this fails after a deliberate change, raise the operator's `version`, or `TRAINING_VERSION` for
a change to the harness, and run `python tests/pins.py`.
"""

import json

import pytest

from tests.pins import BUILT_INS, FILE, short_results

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("model", BUILT_INS)
def test_a_version_keeps_its_results(project, model):
    pins, results = json.loads(FILE.read_text()), short_results(model, project)
    assert results
    for name, numbers in results.items():
        # Room for another processor's rounding, which Adam magnifies.
        assert numbers == pytest.approx(pins[name], rel=1e-3, abs=2e-6), name
