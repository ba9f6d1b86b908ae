from pathlib import Path

import pytest

import opbench
from tests.studies import CHECKPOINT_EVERY_STEP, LONGER, NET, NEVER_DISTURBED, only_record, weights


@pytest.fixture
def assert_ends_as_if_uninterrupted(project):
    """Finishes the study in `out`, and compares its run with one that was never interrupted."""
    Path("net.py").write_text(NET + CHECKPOINT_EVERY_STEP + NEVER_DISTURBED)
    opbench.run(**{**LONGER, "out": "straight"})

    def check(resumed=True):
        opbench.run(**LONGER)
        record, straight = only_record(), only_record("straight")
        assert bool(record.resumed_from_epoch) == resumed
        assert weights(record) == weights(straight, "straight")
        assert (record.scores, record.train_curve) == (straight.scores, straight.train_curve)
        assert not record.timing.includes_warm_up
        assert not list(Path("out/work").glob("*checkpoint*"))

    return check
