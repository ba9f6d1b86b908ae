"""The figures of error against resolution, epoch and step."""

import numpy as np

from opbench.core.errors import Failure
from opbench.report.figures.curves import learning_figure, resolution_figure, step_figure
from tests.report.shapes import rollout_study
from tests.report.synthetic import record

DIVERGED = Failure(kind="loss_not_finite", step=3, message="nan")


def test_a_cell_with_a_diverged_seed_is_a_gap_and_zero_is_on_the_axis(scene_of):
    records = [record("fno", s, seed, 0.01 + 0.02 * seed) for s in (64, 256) for seed in (0, 1)]
    records += [record("fno", 128), record("fno", 128, 1, failure=DIVERGED)]
    records += [record("linear", 64, error=0.0), record("mcno", 64, error=1e3)]
    (axes,) = resolution_figure(scene_of(records)).figure.axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [0.02, np.nan, 0.02])
    low, high = axes.get_ylim()
    assert low < 0 < 1e3 < high


def test_a_diverged_seed_keeps_its_learning_curve(scene_of):
    diverged = record(seed=1, failure=DIVERGED, train_curve=[1.0, 1e38])
    axes = learning_figure(scene_of([record(), diverged])).figure.axes[0]
    assert list(axes.lines[1].get_ydata()) == [1.0, 1e38]
    assert [text.get_text() for text in axes.texts] == ["diverged"]


def test_a_blow_up_ends_its_curve_with_a_mark_and_sets_no_scale(scene_of):
    scene = scene_of(rollout_study())
    for axes in step_figure(scene).figure.axes:
        crosses = [line.get_xydata()[0] for line in axes.lines if line.get_marker() == "X"]
        assert sorted(step for step, _ in crosses) == [0, 2, 4]
        low, high = axes.get_ylim()
        assert all(low <= value <= high < 5 for _, value in crosses)
