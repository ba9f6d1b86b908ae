"""The curves along a family of test sets, and figures of a metric where higher is better."""

from dataclasses import replace

import pytest

from opbench.report.figures.families import family_figures
from opbench.report.figures.tradeoffs import training_figure
from tests.report.synthetic import record, reviewed_study, scored, timing, with_test


def test_a_familys_curve_starts_from_the_usual_test_set(scene_of):
    (picture,) = family_figures(scene_of(reviewed_study(), models=["linear"]))
    noises, errors = picture.figure.axes[0].lines[0].get_data()
    assert (picture.name, list(noises)) == ("test-noisy", [0, 0.01, 0.03, 0.1])
    assert list(errors) == pytest.approx([0.4 + noise / 6 for noise in noises])


def test_a_family_of_files_has_a_point_for_each(scene_of):
    run = record()
    for name in ("a.npz", "b.npz"):
        keys = {"settings": {"data": f"files/{name}"}, "varied": "data"}
        run = with_test(run, f"other[data={name}]", 0.1, **keys)
    (picture,) = family_figures(scene_of([run]))
    assert [tick.get_text() for tick in picture.figure.axes[0].get_xticklabels()] == [
        "a.npz",
        "b.npz",
    ]


def test_the_front_takes_the_higher_figure_on_a_linear_axis(scene_of):
    runs = {"fno": (1.0, -0.5), "mcno": (2.0, 0.9), "wno": (3.0, 0.1)}
    records = [
        scored(record(name, timing=timing(seconds)), "r2", figure, higher_is_better=True)
        for name, (seconds, figure) in runs.items()
    ]
    axes = training_figure(replace(scene_of(records), metric="r2")).figure.axes[0]
    assert axes.lines[0].get_xydata().tolist() == [[1.0, -0.5], [2.0, 0.9]]
    assert axes.get_yscale() == "linear" and axes.get_ylim()[0] < -0.5
