"""Files of scattered points and structured meshes."""

import numpy as np
import pytest
import scipy.io
import torch

from opbench.config.options import FileOptions
from opbench.core.errors import InputError
from opbench.data.files.opening import Usual, open_files
from opbench.report.wording.files import reading_notes
from tests.data.files.infer.offered import offered
from tests.data.saved_files import (
    ONE_OF_EACH,
    assert_holds,
    noise,
    opened,
    printed,
    save,
    save_netcdf,
    tensors,
)

SAMPLES, POINTS = 10, 37
A, U, XY = noise(SAMPLES, 1, POINTS), noise(SAMPLES, 1, POINTS, seed=1), noise(SAMPLES, 2, POINTS)
SHARED = np.broadcast_to(XY[:1], XY.shape)


def beside(*parts):
    return np.concatenate(parts, 1)


def bent(samples, *grid):
    """(samples, dimension, *grid): a mesh that each sample bends in its own way."""
    nodes = np.stack(np.meshgrid(*(np.linspace(0, 1, size) for size in grid), indexing="ij"))
    sizes = np.linspace(0.02, 0.1, samples).reshape(-1, *[1] * nodes.ndim)
    return nodes + sizes * np.sin(5 * nodes[::-1])


def again(path, info, **options):
    return open_files(
        FileOptions(data=path, **options), Usual.of(info, True), train_size=None, test_size=None
    )


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_every_format_gives_the_same_points(tmp_path, name):
    dataset = opened(save(tmp_path, name, a=A[:, 0], u=U[:, 0], xy=XY.transpose(0, 2, 1)))
    assert_holds(dataset, beside(A, XY), U)
    info, trained = dataset.info, XY[:8]
    assert (info.in_channels, info.dimension, info.periodic) == (3, 2, False)
    assert (info.geometry.sharing, info.counts) == ("own", {POINTS: POINTS})
    assert dataset.resolutions() == list(dataset.default_resolutions()) == [POINTS]
    assert info.geometry.bounds == tuple(zip(trained.min((0, 2)), trained.max((0, 2)), strict=True))


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ({"coords": XY}, XY),
        ({"points": XY[0].T}, SHARED),
        ({"nodes": XY[0]}, SHARED),
        ({"x": XY[0].T}, SHARED),
        ({"pos": SHARED}, SHARED),
        ({"x": XY[0, 0], "y": XY[0, 1]}, SHARED),
        ({"x": XY[0, 0]}, SHARED[:, :1]),
        ({"x": np.sort(XY[:, 0])}, np.sort(XY[:, :1])),
        ({"xyz": beside(XY, A**2)}, beside(XY, A**2)),
    ],
    ids=lambda each: str({key: each[key].shape for key in each}) if isinstance(each, dict) else "",
)
def test_coordinates_are_found_by_their_names(tmp_path, places, expected):
    dataset = opened(path := save(tmp_path, a=A[:, 0], u=U[:, 0], **places))
    assert_holds(dataset, beside(A, expected), U)
    assert (dataset.info.geometry.sharing == "shared") == (expected == expected[0]).all()
    assert again(path, dataset.info).info == dataset.info


def test_coordinates_of_any_name_and_as_the_only_input(tmp_path):
    triangles = np.ones((SAMPLES, 50, 3), int)
    path = save(tmp_path, p=XY[:, 0], q=XY[:, 1], stress=beside(U, A), triangles=triangles)
    assert_holds(dataset := opened(path, points_key="p,q"), XY, beside(U, A))
    assert again(path, dataset.info).info == dataset.info
    path = save(tmp_path, xy=XY, stress=U[:, 0])
    for options in ({}, {"output_key": "stress"}, {"input_key": "xy", "output_key": "stress"}):
        assert_holds(opened(path, **options), XY, U)


def test_points_with_their_samples_last(tmp_path):
    xy = XY[:1] + XY / 20
    path = save(tmp_path, xy=xy.T, stress=U[:, 0].T)
    assert list(offered(path)) == ["--axes nx", "--axes xn"]
    assert_holds(dataset := opened(path, axes="xcn"), xy, U)
    assert again(path, dataset.info).info == dataset.info
    named = {"Random_UnitCell_XY_10": XY.T, "Random_UnitCell_sigma_10": U[:, 0].T}
    assert_holds(opened(save(tmp_path, "folder", **named)), XY, U)
    path = save(tmp_path, xy=XY[0].T, a=A[:, 0].T, u=U[:, 0].T)
    assert_holds(opened(path, points_key="xy"), beside(A, SHARED), U)


COUNTS = [9, 30, 12, 30, 17, 8, 21, 11, 37, 14]


def unequal_samples():
    return [
        {"xy": XY[sample, :, :count].T, "a": A[sample, 0, :count], "u": U[sample, 0, :count]}
        for sample, count in enumerate(COUNTS)
    ]


def save_unequal(folder, form, samples):
    if form == "groups":
        arrays = {
            f"s{at}/{key}": each
            for at, sample in enumerate(samples)
            for key, each in sample.items()
        }
        return save(folder, "plain.h5", **arrays)
    if form == "files":
        for at, sample in enumerate(samples):
            np.savez(folder / f"case{at}.npz", **sample)
        return folder
    if form == "cells":
        cells = {
            key: np.array([*(sample[key] for sample in samples), None], object)[:-1]
            for key in samples[0]
        }
        scipy.io.savemat(folder / "cells.mat", cells)
        return folder / "cells.mat"
    listed = [tensors(sample) for sample in samples]
    lists = {key: [sample[key] for sample in listed] for key in samples[0]}
    torch.save(listed if form == "dictionaries" else lists, folder / "samples.pt")
    return folder / "samples.pt"


@pytest.mark.parametrize("form", ["groups", "files", "cells", "dictionaries", "lists"])
def test_samples_that_differ_in_their_number_of_points(tmp_path, form):
    dataset = opened(save_unequal(tmp_path, form, unequal_samples()))
    assert (dataset.info.geometry.sharing, dataset.info.counts) == ("unequal", {37: 17})
    for part, numbers in {"train": range(8), "test": range(8, 10)}.items():
        pairs = dataset.read(part, 37)
        for place, sample in enumerate(numbers):
            for found, expected in zip(pairs, (beside(A, XY), U), strict=True):
                np.testing.assert_array_equal(
                    found[place : place + 1], expected[sample : sample + 1, :, : COUNTS[sample]]
                )


def test_a_file_for_each_sample_with_a_vector_for_each_axis(tmp_path):
    samples = [
        {"x": each["xy"][:, 0], "y": each["xy"][:, 1], "u": each["u"]} for each in unequal_samples()
    ]
    folder = save_unequal(tmp_path, "files", samples)
    for options in ({}, {"points_key": "x,y", "output_key": "u"}):
        inputs = opened(folder, **options).read("train", 37).inputs
        np.testing.assert_array_equal(inputs[1:2], XY[1:2, :, :30])


def test_points_and_values_must_match_in_number(tmp_path):
    with pytest.raises(InputError, match="does not match"):
        opened(save(tmp_path, stress=U[:, 0, 1:], xy=XY))
    samples = unequal_samples()
    samples[3]["u"] = samples[3]["u"][:-1]
    with pytest.raises(InputError, match=r"sample 3 .* 30 points .* do not match the 29 values"):
        opened(save_unequal(tmp_path, "groups", samples))
    for xy in (XY[0, :, 1:].T, XY[..., 1:], XY[1:]):
        path = save(tmp_path, a=A[:, 0], u=U[:, 0], xy=xy)
        for options in ({}, {"points_key": "xy"}):
            with pytest.raises(InputError, match="does not match"):
                opened(path, **options)


@pytest.mark.parametrize(
    ("xy", "message"),
    [
        (
            np.where(np.arange(SAMPLES)[:, None, None] == 6, np.nan, XY),
            r"sample 6 .* 'xy' holds NaN",
        ),
        (np.where(np.arange(POINTS) == 6, np.nan, XY[0]), ": 'xy' holds NaN"),
        (XY.astype("f8") * 50 + [[5e5], [5e6]], "subtract that offset"),
        (XY.astype("f8") / 1000 + [[0], [5e6]], "subtract that offset"),
    ],
    ids=["sample", "shared", "coarse", "collapsed"],
)
def test_coordinates_that_cannot_serve(tmp_path, xy, message):
    with pytest.raises(InputError, match=message):
        opened(save(tmp_path, a=A[:, 0], u=U[:, 0], xy=xy))


def test_two_sets_of_coordinates_ask(tmp_path):
    path = save(tmp_path, a=A[:, 0], u=U[:, 0], xy=XY, mesh_nodes=SHARED)
    assert list(offered(path))[:2] == ["--points-key mesh_nodes", "--points-key xy"]
    assert_holds(opened(path, points_key="xy"), beside(A, XY), U)


def test_test_samples_on_other_points(tmp_path):
    a, u, xy = A[:4, 0, :20], U[:4, 0, :20], 9 * XY[1, :, :20]
    path = save(tmp_path, a=A[:, 0], u=U[:, 0], xy=XY[0])
    parts = {"a_train": A[:, 0], "u_train": U[:, 0], "xy_train": XY[0]}
    for dataset in (
        opened(path, test_data=save(tmp_path / "other", a=a, u=u, xy=xy)),
        opened(save(tmp_path / "one", **parts, a_test=a, u_test=u, xy_test=xy)),
    ):
        inputs = dataset.read("test", POINTS).inputs
        np.testing.assert_array_equal(inputs, beside(a[:, None], np.tile(xy, (4, 1, 1))))
        geometry = dataset.info.geometry
        assert (geometry.sharing, geometry.bounds[0][1]) == ("own", XY[0, 0].max())
    with pytest.raises(InputError, match="test samples need coordinates"):
        opened(path, test_data=save(tmp_path / "other", a=a, u=u))
    split = {"a_train": A[:6, 0], "u_train": U[:6, 0], "a_test": A[6:, 0], "u_test": U[6:, 0]}
    assert_holds(opened(save(tmp_path, **split, xy=XY[0])), beside(A, SHARED), U)


@pytest.mark.parametrize("grid", [(9, 13), (9, 9), (7, 7, 9)])
def test_a_structured_mesh_keeps_its_grid(tmp_path, grid):
    nodes, a, u = bent(SAMPLES, *grid), noise(SAMPLES, 1, *grid), noise(SAMPLES, 1, *grid, seed=1)
    axes = dict(zip("XYZ", nodes.swapaxes(0, 1), strict=False))
    assert_holds(dataset := opened(save(tmp_path, Q=u[:, 0], **axes)), nodes, u)
    coarse = (..., *[slice(None, None, 2)] * len(grid))
    assert_holds(dataset, nodes[coarse], u[coarse], resolution=grid[0] // 2 + 1)
    assert (dataset.info.counts, dataset.info.periodic) == ({}, False)
    shared = {key: each[3] for key, each in axes.items()}
    for places in (shared, {"mesh": np.moveaxis(nodes[3], 0, -1)}):
        dataset = opened(save(tmp_path, a=a[:, 0], u=u[:, 0], **places))
        assert_holds(dataset, beside(a, nodes[[3] * SAMPLES]), u)


@pytest.mark.parametrize("order", ["xy", "yx"])
def test_a_grid_with_uneven_axes_is_a_structured_mesh(tmp_path, order):
    axes = {"x": np.linspace(0, 1, 9), "y": np.linspace(0, 1, 13) ** 2}
    nodes = dict(zip(order, np.meshgrid(*map(axes.get, order), indexing="ij"), strict=True))
    a, u = (noise(SAMPLES, 1, *nodes["x"].shape, seed=seed) for seed in range(2))
    dataset = opened(save(tmp_path, a=a[:, 0], u=u[:, 0], **axes))
    assert_holds(dataset, beside(a, np.tile([nodes["x"], nodes["y"]], (SAMPLES, 1, 1, 1))), u)
    assert "structured mesh, the same in every sample" in printed(dataset)


def test_uniform_coordinates_and_unused_fields_leave_a_grid_a_grid(tmp_path):
    lengths = np.linspace(60, 70, SAMPLES)[:, None]
    line = np.linspace(0, 1, POINTS)
    for x in (lengths * line, (100 + line / 400).astype("f4"), line.round(2)):
        assert not opened(save(tmp_path, a=A[:, 0], u=U[:, 0], x=x)).info.geometry
    a, u, x, y = (noise(SAMPLES, 8, 8, seed=seed) for seed in range(4))
    dataset = opened(save(tmp_path, a=a, u=u, x=x, y=y), input_key="a", output_key="u")
    assert not dataset.info.geometry


def test_one_uneven_axis_without_the_others_is_not_taken_as_uniform(tmp_path):
    fields = {"a": noise(SAMPLES, 8, 12), "u": noise(SAMPLES, 8, 12, seed=1)}
    np.savez(path := tmp_path / "wall.npz", **fields, y=np.linspace(0, 1, 12) ** 2)
    with pytest.raises(InputError, match=r"'y'.* spaces an axis unevenly"):
        opened(path, axes="nxy")
    assert opened(path, axes="nxy", points_key="none").info.geometry is None


def test_an_uneven_line_is_points_except_in_an_older_folder(tmp_path):
    path = save(tmp_path, a=A[:, 0], u=U[:, 0], x=np.arange(POINTS) ** 2.0)
    assert opened(path).info.counts == {POINTS: POINTS}
    older = opened(path, points_key="none").info
    assert older.fingerprint == opened(save(tmp_path / "b", a=A[:, 0], u=U[:, 0])).info.fingerprint
    assert again(path, older).info == older
    assert "not evenly spaced" in next(reading_notes(older, validation=False))
    with pytest.raises(InputError, match="--points-key none"):
        opened(path, periodic=True)


@pytest.mark.parametrize("samples", [1, SAMPLES])
def test_rigno(tmp_path, samples):
    u, xy = noise(SAMPLES, 5, POINTS, 2), XY if samples > 1 else SHARED
    x, c = XY[:samples, None].swapaxes(2, 3), A[..., None]
    frames = u.swapaxes(2, 3)
    save_netcdf(path := tmp_path / "wave.nc", {"u": u, "c": np.repeat(c, 5, 1), "x": x})
    assert_holds(opened(path), beside(frames[:, 0], A, xy), frames[:, -1])
    assert_holds(
        opened(path, trajectories=True), beside(A, xy), frames.reshape(SAMPLES, 10, POINTS)
    )
    save_netcdf(path := tmp_path / "steady.nc", {"u": u[:, :1], "c": c, "x": x})
    assert_holds(opened(path), beside(A, xy), frames[:, 0])
    save_netcdf(path := tmp_path / "forced.nc", {"u": u, "c": u[..., :1] ** 2, "x": x})
    with pytest.raises(InputError, match="varies in time"):
        opened(path, trajectories=True)


def test_trajectories_on_points(tmp_path):
    u, nu = noise(SAMPLES, 20, POINTS), noise(SAMPLES)
    path = save(tmp_path, u=u, nu=nu, xy=XY)
    assert_holds(opened(path, trajectories=True), XY, u)
    numbers = nu[:, None, None] * np.ones(POINTS)
    assert_holds(opened(path, trajectories=True, input_key="u,nu"), beside(numbers, XY), u)
    readings = offered(path, points_key="xy").values()
    assert {one.info.reading.train.targets[0].axes for one in readings} >= {"ncx", "ntx"}
    assert_holds(opened(path, output_axes="ntx"), beside(u[:, :1], XY), u[:, -1:])
    moving = save(tmp_path, u=u[:, :6], xy=noise(SAMPLES, 6, POINTS, 2))
    with pytest.raises(InputError, match="does not match"):
        opened(moving, trajectories=True)
    samples = [
        {"xy": each["xy"], "u": u[at, :, : COUNTS[at]]} for at, each in enumerate(unequal_samples())
    ]
    dataset = opened(save_unequal(tmp_path, "groups", samples), trajectories=True)
    np.testing.assert_array_equal(dataset.read("train", 37).targets[2:3], u[2:3, :, :12])
