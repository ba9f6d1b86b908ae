"""What a file's coordinates say about a grid: whether it is uniform, and how long its sides are."""

import numpy as np
import pytest

from tests.data.saved_files import noise, opened, save, save_netcdf

X, Y = np.linspace(0, 4, 17), np.linspace(2, 3, 9)


def pair(*grid):
    return {"a": noise(6, *grid), "u": noise(6, *grid, seed=1)}


@pytest.mark.parametrize(
    "places",
    [
        {"x": X, "y": Y},
        {"x": Y, "y": X},
        {"lat": X[::-1], "lon": Y},
        {"x": np.tile(X, (6, 1)), "y": np.tile(Y, (6, 1))},
        dict(zip("XY", np.meshgrid(X, Y, indexing="ij"), strict=True)),
        {"grid": np.stack(np.meshgrid(X, Y, indexing="ij"), -1)},
        {"x": np.arange(18) / 4, "y": np.arange(10) / 8},
    ],
    ids=["vectors", "named the other way", "falling", "repeated", "meshgrid", "one array", "edges"],
)
def test_a_rectangle_has_the_lengths_of_its_coordinates(tmp_path, places):
    path = save(tmp_path, **pair(17, 9), **places)
    assert opened(path, periodic=False).info.lengths == (4, 1)
    assert opened(path, periodic=True).info.lengths == (17 / 4, 9 / 8)


def test_netcdf_names_the_axis_of_each_coordinate(tmp_path):
    names = {"a": ["sample", "y", "x"], "u": ["sample", "y", "x"], "x": ["x"], "y": ["y"]}
    save_netcdf(tmp_path / "flat.nc", pair(17, 17) | {"x": X, "y": X / 4}, dimensions=names)
    assert opened(tmp_path / "flat.nc", periodic=False).info.lengths == (1, 4)


def test_the_unit_cube_and_unknown_domains_store_no_lengths(tmp_path):
    assert opened(save(tmp_path, **pair(17), x=X), periodic=False).info.lengths == (4,)
    for places in ({}, {"x": X / 4}, {"x": X**2}):
        assert opened(save(tmp_path, **pair(17), **places), periodic=False).info.lengths == ()
    rising = np.cumsum(np.abs(noise(6, 17)), 1)
    assert opened(save(tmp_path, x=rising, y=noise(6, 17))).info.lengths == ()


@pytest.mark.parametrize("share", [0.024, 0.005])
def test_steps_that_are_nearly_even_still_move_the_points(tmp_path, share):
    x = np.cumsum(1 + share * np.sin(2 * np.pi * np.arange(32) / 32))
    inputs = opened(save(tmp_path, **pair(32), x=x)).read("train", 32).inputs
    np.testing.assert_array_equal(inputs[0, 1], x.astype("f4"))
    assert opened(save(tmp_path, **pair(32, 17), x=x, y=X)).info.geometry


def test_coordinates_that_were_printed_or_summed_are_even(tmp_path):
    x = 2 * np.pi * np.arange(1024) / 1024
    for stored in ([float(f"{one:g}") for one in x], np.cumsum(np.full(1024, x[1], "f4"))):
        assert not opened(save(tmp_path, **pair(1024), x=np.array(stored))).info.geometry
