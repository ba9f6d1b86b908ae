"""What a run trains on, and what its record holds."""

from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import opbench
from tests.studies import (
    NEVER_DISTURBED,
    SMALL_SUITE,
    TINY,
    only_record,
    waves,
    weights,
)

pytestmark = pytest.mark.usefixtures("project")


def test_the_record_holds_the_curve_times_and_real_parameter_count(patient):
    opbench.run(models="net.py:build", **TINY)
    record = only_record()
    assert len(record.train_curve) == 3
    assert record.test_curve == {3: pytest.approx(record.mean(), rel=1e-5)}
    assert record.parameters == 8 + 8 + 2 * 12 + 5
    assert (record.timing.epochs_timed, record.timing.includes_warm_up) == (2, False)
    assert record.timing.peak_memory_bytes > 20 * 4 * 16 * 4
    # PyPI's builds have a suffix such as "+cu130" in `torch.__version__` alone.
    assert record.environment["torch"] == metadata.version("torch")


def test_the_test_samples_decide_nothing_about_training():
    opbench.run(models="net.py:build", **{**TINY, "normalise": True})
    data = waves()
    for array in data.values():
        array[-10:] *= 7
    np.savez("waves.npz", **data)
    opbench.run(models="net.py:build", **{**TINY, "normalise": True, "out": "other"})
    assert weights(only_record()) == weights(only_record("other"), "other")
    assert only_record().scores != only_record("other").scores


def test_validation_scores_the_last_tenth_of_the_training_samples_and_trains_without_them():
    opbench.run(models="net.py:build", validate=True, **TINY)
    np.savez("first.npz", **{name: array[:50] for name, array in waves().items()})
    opbench.run(models="net.py:build", **{**TINY, "data": "first.npz", "test_size": 5, "out": "b"})
    assert only_record().scores["test"]["rel_l2"] == only_record("b").scores["test"]["rel_l2"]


def test_validation_never_touches_a_suites_test_samples(monkeypatch):
    monkeypatch.setenv("OPBENCH_CACHE", str(Path("cache").resolve()))

    def generated_parts():
        return {part for part in ("train", "test") if any(Path("cache").rglob(f"*{part}*"))}

    options = {"models": "linear", "resolutions": 128, **SMALL_SUITE}
    opbench.run("kdv", validate=True, **options)
    assert generated_parts() == {"train"}
    opbench.run("kdv", **options | {"out": "tested"})
    assert generated_parts() == {"train", "test"}
    assert len(only_record().scores["test"]["rel_l2"]) == 2


def test_the_solver_is_scored_and_timed_at_several_step_sizes():
    Path("mine.py").write_text("from opbench_baselines.solver import build" + NEVER_DISTURBED)
    opbench.run("kdv", models="mine.py:build", resolutions=128, **SMALL_SUITE)
    record = only_record()
    assert len(record.variants) > 1
    assert record.variants.keys() == record.timing.variant_seconds.keys()


@pytest.mark.parametrize(
    "switch",
    ["torch.set_float32_matmul_precision('high')", "torch.backends.fp32_precision = 'tf32'"],
)
def test_an_operator_cannot_give_itself_tf32(switch):
    Path("quick.py").write_text(f"""
import torch
{switch}
class Net(torch.nn.Conv1d):
    def __init__(self, task):
        {switch}
        super().__init__(1, 1, 1)
    def forward(self, inputs):
        backends = torch.backends
        assert backends.cuda.matmul.fp32_precision != "tf32"
        assert backends.cudnn.conv.fp32_precision != "tf32"
        return super().forward(inputs)
""")
    assert list(opbench.run(models="quick.py:Net", **TINY).status) == ["ok"]
