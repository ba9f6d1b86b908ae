"""Fields drawn on meshes and points."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from opbench.core.scores import Example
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


def test_a_mask_is_left_blank_on_a_grid_and_sets_no_scale():
    inside = np.arange(12) % 4 != 0
    values = np.where(inside, 5.0 + np.arange(12), 0).tolist()
    shown = Example(
        sample=0, shape=(3, 4), input=[], truth=values, prediction=values, mask=inside.tolist()
    )
    scale, axes = field_scale(visible(shown, values)), Figure().add_subplot()
    draw_field(axes, shown, values, scale, "")
    assert (scale.low, scale.high) == (6, 16)
    assert (axes.images[0].get_array().mask.ravel() == ~inside).all()
    assert (np.isnan(field_images(shown, [np.array(values)], scale)[0]).ravel() == ~inside).all()


@pytest.mark.parametrize("scattered", [False, True])
def test_a_mask_is_left_blank_on_a_mesh(scattered):
    nodes = np.stack(np.meshgrid(*[np.linspace(0, 1, 12)] * 2, indexing="ij"), -1)
    x = nodes[..., 0].ravel()
    shown = example(nodes.reshape(-1, 2) if scattered else nodes, 0.1)
    shown = shown.replaced(mask=(x > 0.5).tolist())
    (image,) = field_images(shown, [x], field_scale(visible(shown, x)))
    middle = image[len(image) // 2]
    assert np.isnan(middle[: len(middle) // 2]).all()
    assert np.isfinite(middle[len(middle) * 6 // 10 : len(middle) * 9 // 10]).all()


def test_a_meshs_own_cells_show_a_hole_that_its_points_do_not():
    nodes = np.stack(np.meshgrid(*[np.arange(4.0)] * 2, indexing="ij"), -1).reshape(-1, 2)
    corners = [4 * i + j for i in range(3) for j in range(3) if (i, j) != (1, 1)]
    # The second of each pair is clockwise.
    cells = [cell for n in corners for cell in ((n, n + 4, n + 5), (n, n + 1, n + 5))]
    plain = example(nodes, 0.1)
    for shown, has_hole in ((plain, False), (plain.replaced(triangles=cells), True)):
        (image,) = field_images(shown, [nodes[:, 0]], field_scale(nodes[:, 0]))
        assert np.isnan(image[len(image) // 2, len(image) // 2]) == has_hole
    assert len(flat_mesh(shown).outline) == 12 + 4
