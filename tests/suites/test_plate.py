import sys
from dataclasses import replace

import numpy as np
import pytest

from opbench import InputError
from opbench.config.options import FileOptions
from opbench.data.cache import sample_streams
from opbench.data.files.opening import Usual, open_files
from opbench.report.figures.meshes import triangles_of
from opbench.study.export import export_suite
from opbench.suites import SUITES, plate
from opbench.suites.plate import Hole, Mesh, is_sound, mesh_around, solve_poisson
from tests.suites.helpers import distance, streams


def meshes(count, cells):
    for stream in streams(count):
        hole = plate.GENERATOR.inputs.draw(stream)
        yield hole, mesh_around(hole, cells, stream)


def sides(mesh):
    """(3, m), as complex numbers."""
    corners = (mesh.nodes[0] + 1j * mesh.nodes[1])[mesh.triangles]
    return np.roll(corners, 1, 0) - corners


def areas(mesh):
    return np.abs((sides(mesh)[0].conj() * sides(mesh)[1]).imag) / 2


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path))
    return SUITES["plate"].dataset(train_size=12, test_size=3)


@pytest.mark.parametrize("cells", [16, 32])
def test_meshes_cover_the_plate_with_well_shaped_triangles(cells):
    counts = []
    for hole, mesh in meshes(40, cells):
        assert hole.clearance(mesh.nodes).min() > -1e-12
        assert np.abs(np.angle(-sides(mesh) / np.roll(sides(mesh), 1, 0), deg=True)).min() > 10
        cut = np.pi * hole.radius**2 * (1 + sum(size**2 / 2 for _, size, _ in hole.lobes))
        assert 1 - areas(mesh).sum() == pytest.approx(cut, rel=0.02)
        counts.append(mesh.nodes.shape[1])
    assert len(set(counts)) > 1
    assert np.mean(counts) == pytest.approx(plate.GENERATOR.counts[cells], rel=0.01)


@pytest.mark.parametrize("cells", [16, 32])
def test_figures_find_the_mesh_from_its_nodes_alone(cells):
    for _, mesh in meshes(15, cells):
        found = triangles_of(mesh.nodes.T)
        assert set(map(frozenset, found)) == set(map(frozenset, mesh.triangles.T))


def test_a_mesh_with_a_triangle_missing_is_not_sound():
    [(hole, mesh)] = meshes(1, 16)
    boundary = hole.outline(1 / 32).shape[1] + 4 * 16
    assert is_sound(mesh, boundary)
    assert not is_sound(Mesh(mesh.nodes, mesh.triangles[:, 1:]), boundary)


def test_a_quadratic_is_reproduced_exactly():
    [(_, mesh)] = meshes(1, 32)
    x, y = mesh.nodes
    assert distance(solve_poisson(mesh, 0, lambda x, y: x**2 - y**2), x**2 - y**2) < 1e-13


@pytest.mark.parametrize(("cells", "expected"), [(16, 7e-5), (32, 1.1e-5), (64, 1.6e-6)])
def test_a_logarithm_is_approached_at_nearly_third_order(cells, expected):
    [(hole, mesh)] = meshes(1, cells)

    def logarithm(x, y):
        return np.log(np.hypot(x - hole.centre[0], y - hole.centre[1]))

    error = distance(solve_poisson(mesh, 0, logarithm), logarithm(*mesh.nodes))
    assert expected / 2 < error < 2 * expected


def test_the_solution_around_a_circle_has_the_known_integral():
    def integral(cells):
        mesh = mesh_around(Hole((0.5, 0.5), 0.2), cells, np.random.RandomState(0))
        return solve_poisson(mesh, 1)[mesh.triangles].mean(0) @ areas(mesh)

    # The rule on the corners is of second order, so its error can be extrapolated away.
    assert (4 * integral(64) - integral(32)) / 3 == pytest.approx(0.00884, rel=2e-3)


def test_every_resolution_has_the_same_plates(dataset):
    coarse, fine = (dataset.read("test", cells) for cells in (16, 32))
    for index, stream in enumerate(sample_streams("plate", "test", range(3))):
        hole = plate.GENERATOR.inputs.draw(stream)
        for cells, (nodes, values) in ((16, coarse), (32, fine)):
            [nodes], [[values]] = nodes[index : index + 1], values[index : index + 1]
            on_hole = np.abs(hole.clearance(nodes)) < 1e-6
            assert on_hole.sum() == hole.outline(0.5 / cells).shape[1]
            np.testing.assert_array_equal(values == 0, on_hole | (nodes % 1 == 0).any(0))
            assert 0.015 < values.max() < 0.04


def test_only_what_a_study_needs_is_generated(dataset, tmp_path):
    dataset = dataset.needed_at([16], [32])
    assert dataset.info.is_unequal and dataset.bytes_to_generate() and not any(tmp_path.iterdir())
    dataset.prepare(("train", "test"), lambda *_: None)
    assert sorted(path.name[:-13] for path in dataset.folder.glob("*.chunk")) == [
        "test-s16-000000",
        "test-s32-000000",
        "train-s16-000000",
        "train-s16-000010",
    ]
    assert not dataset.bytes_to_generate()


def test_validation_scores_the_last_training_samples(dataset):
    held = SUITES["plate"].dataset(train_size=12, test_size=3, validation=True).read("test", 16)
    np.testing.assert_array_equal(held.targets[:1], dataset.read("train", 16).targets[11:])


def test_an_export_is_read_back_as_the_same_samples(dataset, tmp_path):
    file = tmp_path / "samples.npz"
    export_suite(replace(plate.SUITE, resolutions=(16,)), file, train_size=12, test_size=3)
    read = open_files(FileOptions(data=file), Usual(), train_size=None, test_size=3)
    for found, made in zip(
        read.read("test", *read.resolutions()), dataset.read("test", 16), strict=True
    ):
        np.testing.assert_array_equal(found[2:], made[2:])


def test_a_missing_extra_is_named(dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "skfem", None)
    with pytest.raises(InputError, match=r"extra \[plate\]"):
        dataset.prepare(("train",), lambda *_: None)
