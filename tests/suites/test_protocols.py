import pickle
import subprocess
import sys

import numpy as np
import pytest

from opbench.data.cache import sample_streams
from opbench.suites import SUITES

# A value and the deviation of the first test sample's input, then of its target. If they change,
# raise the generator's version: otherwise old caches and old results would pass for new ones.
PINNED = [
    ("burgers", False, "f30779ae3e548b7a", [0.376866, 0.322313, 0.2618509, 0.2141047]),
    ("kdv", False, "05dbc78a6cb6c09f", [-0.01536626, 0.09973031, -0.09095549, 0.09967298]),
    ("kdv-nonlinear", False, "ba6d9fc51d621edc", [0.8244668, 0.6610395, 0.9736538, 0.6610395]),
    ("darcy", False, "aa8e93eccd074914", [4.0, 3.99983, 0.0103757, 0.003393041]),
    ("darcy", True, "d5a5a43bea3341b6", [12.0, 3.999929, 0.01037515, 0.003435879]),
]


@pytest.mark.parametrize(("name", "quick", "fingerprint", "values"), PINNED)
def test_a_fingerprint_stands_for_fixed_values(name, quick, fingerprint, values):
    dataset = SUITES[name].dataset(train_size=1, test_size=1, quick=quick)
    fields = dataset.generator.generate(sample_streams(name, "test", range(1)))
    found = [[field.flat[field.size // 3 + 10], field.std()] for field in fields]
    assert dataset.info.fingerprint == fingerprint
    np.testing.assert_allclose(np.ravel(found), values, rtol=1e-6)


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("name", [name for name, suite in SUITES.items() if suite.data])
def test_the_data_can_give_what_the_suite_asks_for(name, quick):
    suite = SUITES[name]
    protocol = suite.quick if quick else suite
    dataset = suite.dataset(
        train_size=protocol.train_size, test_size=protocol.test_size, quick=quick
    )
    assert set(protocol.resolutions) <= set(dataset.resolutions())
    assert set(protocol.models) <= set(suite.models)
    assert dataset.generator.equation == suite.equation
    assert dataset.info.citations
    assert pickle.loads(pickle.dumps(dataset)) == dataset


def test_quick_darcy_is_solved_on_a_small_grid_and_says_so():
    dataset = SUITES["darcy"].dataset(train_size=2, test_size=1, quick=True)
    inputs, targets = dataset.read("train", 29)
    assert "small grid" in dataset.info.notes[-1]
    assert inputs.shape == targets.shape == (2, 1, 29, 29)
    assert not targets[..., [0, -1], :].any() and not targets[..., [0, -1]].any()
    assert (targets[..., 1:-1, 1:-1] > 0).all()


def test_importing_the_suites_does_not_load_torch():
    script = "import sys, opbench.suites; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
