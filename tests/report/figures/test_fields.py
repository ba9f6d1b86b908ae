"""Fields drawn on meshes and points."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from opbench.report.figures.fields import (
    aspect_of,
    difference_scale,
    draw_field,
    field_images,
    field_scale,
    view_sentences,
    visible,
)
from opbench.report.figures.meshes import flat_mesh
from tests.report.shapes import airfoil, cloud, example, pipe, plate


def drawn(nodes):
    """An image of each pixel's x and one of its y, interpolated from those of the nodes."""
    shown = example(nodes, 0.1)
    for coordinate in nodes.reshape(-1, 2).T:
        scale = field_scale(visible(shown, coordinate))
        (image,) = field_images(shown, [coordinate], scale)
        yield scale.low + image * (scale.high - scale.low)


def panel(nodes, values, scale):
    """A function that gives the colour, with its opacity, that a figure has at each position."""
    figure = Figure(figsize=(3, 3), dpi=100, frameon=False)
    canvas, axes = FigureCanvasAgg(figure), figure.add_axes((0, 0, 1, 1))
    draw_field(axes, example(nodes, 0.1), values, scale, "")
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1] / 255

    def colours(positions):
        columns, lines = axes.transData.transform(positions).astype(int).T
        return pixels[lines, columns]

    return colours


def graded():
    rng = np.random.default_rng(0)
    turned = (0.2 + rng.exponential(0.1, 1000)) * np.exp(2j * np.pi * rng.random(1000))
    nodes = 0.5 + np.stack([turned.real, turned.imag], 1)
    return nodes[((nodes > 0) & (nodes < 1)).all(1)]


@pytest.mark.parametrize(
    ("nodes", "radius"),
    [
        (plate(16, 0.12), 0.12),
        (plate(32), 0.16),
        (plate(96), 0.16),
        (graded(), 0.2),
        (cloud(2, 1500), 0),
    ],
    ids=["coarse", "fine", "subset", "graded", "solid"],
)
def test_a_hole_is_left_empty_and_nothing_else_is(nodes, radius):
    colours = panel(nodes, nodes[:, 0], field_scale(nodes[:, 0]))
    positions = 0.12 + np.indices((200, 200)).reshape(2, -1).T * 0.76 / 200
    distance = np.hypot(*(positions - 0.5).T)
    assert not colours(positions[distance < 0.85 * radius])[:, 3].any()
    assert colours(positions[(distance >= radius + 0.05) & (distance < 0.38)])[:, 3].all()


def test_a_mesh_is_drawn_in_place_with_equal_aspect():
    shown = example(pipe(), 0.1)
    assert aspect_of(shown) == pytest.approx(10 / 2, rel=0.15)
    assert not flat_mesh(shown).zoomed
    x, y = drawn(pipe())
    lines, columns = np.nonzero(np.isfinite(x + y))
    right, up = (
        np.polyfit(columns, x[lines, columns], 1)[0],
        -np.polyfit(lines, y[lines, columns], 1)[0],
    )
    assert right == pytest.approx(up, rel=0.02)
    assert right * x.shape[1] == pytest.approx(10, rel=0.04)
    # A bent pipe of width 1 fills half of its box.
    colours = panel(pipe(), shown.truth, field_scale(shown.truth))
    box = cloud(2, 10_000) * (10, 2) - (0, 0.5)
    assert colours(box)[:, 3].mean() == pytest.approx(0.5, rel=0.1)


def test_a_far_field_is_cut_off_and_the_profile_is_empty():
    assert "The far field is cut off." in view_sentences(example(airfoil(), 0.1))
    x, y = drawn(airfoil())
    assert 1 < np.nanmax(x) - np.nanmin(x) < 4
    assert np.isnan(x[len(x) // 2]).mean() > 0.3
    assert np.isfinite(y[3:10, 3:-3]).all()


def test_a_difference_is_white_where_it_changes_sign_between_two_nodes():
    nodes = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
    colours = panel(nodes, 2 * nodes[:, 0] - 1, difference_scale(1))
    assert colours([[0.5, 0.3]]).min() > 0.9


@pytest.mark.parametrize(
    "nodes",
    [
        cloud(2, 1),
        cloud(2, 3),
        np.zeros((9, 2)),
        cloud(1, 40).repeat(2, 1),
        cloud(3),
        cloud(3, 48).reshape(6, 8, 3),
    ],
    ids=["one", "three", "coincident", "line", "space", "plane in space"],
)
def test_any_points_can_be_drawn(nodes):
    values = np.full(nodes[..., 0].size, 7.0)
    (image,) = field_images(example(nodes, 0.1), [values], field_scale([0, 10]))
    assert [np.nanmin(image), np.nanmax(image)] == pytest.approx([0.7, 0.7], abs=0.01)
