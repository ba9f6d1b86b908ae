"""The figures of a rollout's frames."""

import numpy as np
import pytest

from opbench.report.figures.films import Films, film_figures
from tests.report.shapes import HORIZON, cloud, in_time, rolled, rollout_study


def test_a_blow_up_sets_no_colour_scale(scene_of):
    films = Films.of(scene_of(rollout_study()))
    assert films.difference_scale.high == pytest.approx(0.045 * HORIZON)
    assert films.field_scale.high <= 1


def test_a_space_time_plot_sorts_its_points_and_stops_at_a_blow_up(scene_of):
    nodes = cloud(1, 30)
    shared = in_time(nodes=nodes)
    scene = scene_of(
        [rolled(n, shared, blow_up=b, nodes=nodes) for n, b in (("a", 4), ("b", None))]
    )
    (picture,) = film_figures(scene)
    truth, prediction = (axes.collections[0].get_array() for axes in picture.figure.axes[:2])
    steps = np.arange(1, HORIZON + 1)[:, None]
    assert np.allclose(truth, np.sin(6 * np.sort(nodes[:, 0]) - steps / 2))
    assert list(np.ma.getmaskarray(prediction).all(1)) == [False] * 3 + [True] * 5
