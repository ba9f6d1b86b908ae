"""Meshes and points in tables and figures, and the published errors beside them."""

import numpy as np
import pandas as pd
import pytest

from opbench.core.recipe import Recipe
from opbench.report import Quoted, View, write_report, write_tables
from opbench.report.figures.raster import raster_of
from opbench.report.literature import BENCHMARKS, published_errors
from tests.report.shapes import (
    airfoil,
    cloud,
    example,
    in_time,
    mesh_study,
    meshed,
    on_mesh,
    pipe,
    plate,
    rolled,
)
from tests.report.synthetic import caption_in, cells, protocol, record, save


def drawn(nodes):
    """The raster, and each pixel's coordinates, as interpolating those of the nodes gives them."""
    raster = raster_of(example(nodes, 0.1))
    return raster, *(raster.image(axis) for axis in nodes.reshape(-1, 2).T)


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
    raster, x, _ = drawn(nodes)
    scale = np.ptp(raster.places[:, 0]) / np.ptp(nodes[:, 0])
    centre = raster.places[0] + scale * (0.5 - nodes[0]) * (1, -1)
    rows, columns = np.indices(x.shape)
    distance = np.hypot(columns - centre[0], rows - centre[1]) / scale
    assert np.isnan(x[distance < 0.85 * radius]).all()
    assert not np.isnan(x[(distance >= radius + 0.05) & (distance < 0.38)]).any()


def test_a_mesh_is_drawn_in_place_with_equal_aspect():
    raster, x, y = drawn(pipe())
    assert raster.aspect == pytest.approx(10 / 2, rel=0.15)
    assert not raster.zoomed
    right, up = np.nanmedian(np.diff(x, axis=1)), -np.nanmedian(np.diff(y, axis=0))
    assert [right, up] == pytest.approx([10 / 234] * 2, rel=0.01)
    # A bent pipe of width 1 fills half of its box.
    assert np.isfinite(x).sum() * right * up == pytest.approx(10, rel=0.1)


def test_a_far_field_is_cut_off_and_the_profile_is_empty():
    raster, x, y = drawn(airfoil())
    assert raster.zoomed
    assert 1 < np.nanmax(x) - np.nanmin(x) < 4
    assert np.isnan(x[len(x) // 2]).mean() > 0.3
    assert np.isfinite(y[5:20, 5:-5]).all()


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
    image = raster_of(example(nodes, 0.1)).image(np.full(nodes[..., 0].size, 7.0))
    assert np.nanmin(image) == pytest.approx(7) == np.nanmax(image)


def test_a_metric_that_needs_a_grid_is_absent_everywhere(tmp_path):
    nodes = plate(12)
    shared = on_mesh(nodes, counts={12: 170, 24: 600})
    transfer = {24: {"rel_l2": 0.2, "max_error": 0.3}}
    mesh = save(
        tmp_path / "mesh",
        [meshed(n, shared, nodes, len(n) / 50, 12, transfer) for n in ("a", "bb")],
    )
    assert not write_report(mesh, "rel_h1").problems
    for name in ("table", "table-transfer"):
        assert cells(mesh / f"{name}.md")["A"][-1] == "n/a<sup>a</sup>"
        assert "n/a: needs a uniform grid" in (mesh / f"{name}.tex").read_text()
    assert set(pd.read_csv(mesh / "results.csv", keep_default_na=False).test_rel_h1) == {"n/a"}
    assert list(pd.read_csv(mesh / "results.csv").points) == [170, 170]
    figures = {path.stem for path in mesh.glob("figures/*.png")}
    assert figures == {"error-inference", "learning-curves", "predictions", "sample"}
    assert "about 170 points at s=12, about 600 points at s=24" in caption_in(
        mesh / "table-transfer.tex"
    )
    assert "grid of" not in (mesh / "setup.tex").read_text()

    grid = save(tmp_path / "grid", [record("a", error=0.2), record("bb", error=0.1)])
    write_tables({"mesh": mesh, "grid": grid}, "rel_h1", out=tmp_path)
    assert cells(tmp_path / "table.md")["BB"][-1] == "**1.00**"


def foil(**fields):
    published = {"recipe": {"published": True}}
    usual = {"suite": "airfoil", "generated": False, "test_size": 200, "data": published}
    return mesh_study(airfoil((5, 4)), **usual | {"grid": (221, 51)} | fields)


def darcy(resolutions=(43, 85), phases=(4.0, 12.0), **fields):
    shared = protocol((421, 421), suite="darcy", data={"recipe": {"phases": phases}}, **fields)
    return [record(n, s, error=len(n), protocol=shared) for n in ("a", "bb") for s in resolutions]


def flow(viscosity=1e-5, horizon=10, **fields):
    data = {"recipe": {"equation": {"viscosity": viscosity}, "solver_points": 128}}
    return [
        rolled("fno", in_time((64, 64), 10, horizon, data=data, suite="navier-stokes"), **fields)
    ]


def quoted_in(directory):
    table = cells(directory / "table.md")
    return {
        name.partition(" (quoted)")[0]: row for name, row in table.items() if "(quoted)" in name
    }


def test_published_errors_stand_under_their_resolution_unranked_and_cited(tmp_path):
    write_tables(save(tmp_path, darcy(cuts=("3 epochs instead of 500",))))
    assert quoted_in(tmp_path)["Transolver"] == ["", "", "", "*0.0057*"]
    assert cells(tmp_path / "table.md")["A"][-1] == "**1.0000**"
    caption = caption_in(tmp_path / "table.tex")
    assert "3 epochs instead of 500" in caption
    assert "new draws" in caption
    assert (
        "tested on 200; the measured ones on 1000 and 100" in (tmp_path / "setup.tex").read_text()
    )
    for key in ("wu2024transolver", "lamo-readme", "transolverplus-readme"):
        assert rf"\cite{{{key}}}" in (tmp_path / "table.tex").read_text()
        assert f"{{{key}," in (tmp_path / "references.bib").read_text()
    assert len(pd.read_csv(tmp_path / "results.csv")) == 4


@pytest.mark.parametrize(
    "records",
    [
        lambda: darcy((43, 141)),
        lambda: darcy(phases=(3, 12)),
        lambda: darcy(validation=True),
        lambda: darcy(generated=False),
        lambda: foil(data={}),
        lambda: foil(recipe=Recipe(weigh_channels=True)),
        lambda: flow(viscosity=1e-3),
        lambda: flow(horizon=5),
        lambda: flow(resolution=32),
    ],
)
def test_published_errors_stand_beside_no_other_problem(tmp_path, records):
    write_tables(save(tmp_path, records()))
    assert not quoted_in(tmp_path)
    assert "transolver" not in (tmp_path / "references.bib").read_text()


@pytest.mark.parametrize("asked", [{"metric": "max_error"}, {"view": View(models=["fno"])}])
def test_another_metric_or_chosen_rows_leave_them_out(tmp_path, asked):
    write_tables(save(tmp_path, foil()), **asked)
    assert not quoted_in(tmp_path)


def test_the_overview_quotes_each_problem_beside_the_users_own_quotations(tmp_path):
    studies = {"wing": foil(), "flow": flow(), "other": [record("fno")]}
    folders = {name: save(tmp_path / name, records) for name, records in studies.items()}
    view = View(quoted=[Quoted(label="Mine", errors={"other": 0.5})])
    write_tables(folders, out=tmp_path, view=view)
    quoted = quoted_in(tmp_path)
    assert quoted["Transolver"] == ["*0.0053*", "*0.0900*", "–", ""]
    assert quoted["Mine"] == ["–", "–", "*0.5*", ""]
    text = (tmp_path / "table.md").read_text("utf-8")
    assert "For flow: The quoted rows mix training modes" in text
    assert "For flow: The measured rows are on new draws" in text
    assert "128 points a side instead of 256" in text


def test_the_published_errors_are_those_of_the_fact_sheets(shared):
    """The two sheets order their columns differently."""
    sheets = {
        "problems.md": list(BENCHMARKS),
        "operators.md": ["darcy", "navier-stokes", "elasticity", "airfoil", "pipe", "plasticity"],
    }
    checked = set()
    for name, suites in sheets.items():
        for line in (shared / name).read_text("utf-8").splitlines():
            label, *figures = [cell.strip() for cell in line.split("|")[1:-1]] or [""]
            for suite, figure in zip(suites, figures * (len(figures) == 6), strict=False):
                for ours, _, error in published_errors(suite):
                    if ours == label:
                        assert error == f"0{figure}"
                        checked.add(label)
    assert len(checked) == 11
