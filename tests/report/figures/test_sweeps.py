"""The figures of a sweep."""

import numpy as np
import pytest

from opbench.report import View
from opbench.report.comparison import compare
from opbench.report.figures.gallery import draw_figures
from opbench.report.figures.sweeps import sweep_figures
from opbench.report.folders import read_folder
from tests.report.synthetic import sizes, swept, timing


def test_sweep_figures_have_bands_over_seeds(scene_of):
    records = [
        swept(n, seed=seed, error=(1 + seed) / n, timing=timing(n / 100, device=device))
        for n, device in ((100, "CPU"), (25, "CPU"), (50, "GPU"))
        for seed in (0, 1)
    ]
    errors, times = (picture.figure.axes[0] for picture in sweep_figures(scene_of(records)))
    assert errors.get_xlabel() == "N"
    np.testing.assert_allclose(errors.lines[0].get_xydata(), [[25, 0.06], [50, 0.03], [100, 0.015]])
    band = errors.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (0.01, 0.08)
    np.testing.assert_allclose(times.lines[0].get_ydata(), [0.25, np.nan, 1.0])


@pytest.mark.parametrize(
    ("values", "ticks"), [([True, False], ["false", "true"]), (["$a$", None], ["$a$", "none"])]
)
def test_a_sweep_over_names_has_a_tick_for_each(scene_of, values, ticks):
    errors, _ = sweep_figures(scene_of([swept(value, "kind") for value in values]))
    assert [label.get_text() for label in errors.figure.axes[0].get_xticklabels()] == ticks


@pytest.mark.parametrize(
    ("option", "values", "scale"),
    [
        ("learning_rate", [1e-4, 1e-3], "log"),
        ("epochs", [100, 200], "linear"),
        ("optimiser", ["adam", "adamw"], "linear"),
    ],
)
def test_models_swept_over_one_field_share_a_figure(scene_of, option, values, scale):
    scene = scene_of([swept(value, option, name) for value in values for name in ("fno", "mine")])
    errors, _ = sweep_figures(scene)
    assert [text.get_text() for text in errors.figure.legends[0].texts] == [
        "FNO, s=256",
        "MINE, s=256",
    ]
    assert errors.figure.axes[0].get_xscale() == scale
    assert len({scene.style(model).colour for model in scene.results.models}) == 4


def test_a_sweep_across_protocols_has_a_curve_for_each_model(scene_of, tmp_path):
    sources = {name: read_folder(folder) for name, folder in sizes(tmp_path).items()}
    errors, times = draw_figures(compare(sources, View(), (), "train_size"), "rel_l2")
    (axes,) = errors.figure.axes
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlabel()) == ("log", "log", "train_size")
    expected = [[size, 2.25 / size] for size in (100, 300, 1000)]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), expected)
    assert list(times.figure.axes[0].lines[1].get_ydata()) == [20, 60, 200]
