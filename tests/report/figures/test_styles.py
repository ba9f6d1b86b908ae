"""The models' colours, markers and legends."""

import math

from matplotlib.colors import to_rgb

from opbench.report.figures.curves import resolution_figure
from tests.report.synthetic import record


def test_every_model_has_its_own_style_and_a_legend_inside_the_figure(scene_of):
    labels = ["_hidden", "W" * 60, *(f"operator {number}" for number in range(28))]
    scene = scene_of([record(label) for label in labels] + [record("mcno")])
    assert len({style.colour for style in scene.styles.values()}) == 31
    figure = resolution_figure(scene).figure
    (legend,) = figure.legends
    assert len(legend.texts) == 31
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


def test_a_users_colour_is_far_from_every_built_in_beside_it(scene_of):
    names = ["mcno", "fno", "wno", "mwt", "gno", "lno", "mgno", "galerkin", "unet", "deeponet"]
    styles = scene_of([record(name) for name in [*names, "mine"]]).styles
    mine = to_rgb(styles.pop("mine").colour)
    assert min(math.dist(mine, to_rgb(style.colour)) for style in styles.values()) > 0.3


def test_a_highlighted_model_is_thicker_and_on_top(scene_of):
    scene = scene_of([record("fno"), record("mcno")], highlight=("fno",))
    fno, mcno = resolution_figure(scene).figure.axes[0].lines
    assert fno.get_linewidth() > 2 * mcno.get_linewidth()
    assert fno.get_zorder() > mcno.get_zorder()
