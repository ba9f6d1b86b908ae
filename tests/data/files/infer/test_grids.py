"""Keys, axes and times: the field's usual files need no option, and unclear ones ask for one."""

import re

import numpy as np
import pytest
import torch

from opbench.core.errors import InputError
from tests.data.files.infer.offered import offered
from tests.data.saved_files import assert_holds, noise, opened, printed, save, smooth


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_original_burgers(tmp_path, name):
    keys = ["a", "a_smooth", "a_smooth_x", "a_x", "u"]
    arrays = {key: noise(20, 64, seed=seed).astype("f8") for seed, key in enumerate(keys)}
    path = save(tmp_path, name, **arrays)
    assert_holds(opened(path), arrays["a"][:, None], arrays["u"][:, None])
    smooth = opened(path, input_key="a_smooth")
    assert_holds(smooth, arrays["a_smooth"][:, None], arrays["u"][:, None])


def test_deepxde_coordinates_are_not_an_input(tmp_path):
    u, points = noise(12, 12, 12), np.arange(12.0)
    x, t = np.meshgrid(points, points)
    assert_holds(opened(save(tmp_path, u=u, x=x, t=t)), u[:, :1], u[:, -1:])
    # Vectors of one length do not say which axis is time.
    assert {"--axes ntx", "--axes nxt"} <= offered(save(tmp_path, u=u, x=points, t=points)).keys()
    time_last = save(tmp_path, u=u.transpose(0, 2, 1), x=x.T, t=t.T)
    assert_holds(opened(time_last), u[:, :1], u[:, -1:])


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_navier_stokes(tmp_path, name):
    a, u = noise(10, 16, 16), noise(10, 16, 16, 5)
    path = save(tmp_path, name, a=a, u=u, t=np.arange(5.0))
    assert_holds(opened(path), a[:, None], u[:, None, ..., -1])
    assert_holds(opened(path, times=(0, 2)), a[:, None], u[:, None, ..., 2])
    with pytest.raises(InputError, match="add --input-key u"):
        opened(path, times=(1, 3))
    later = opened(path, input_key="u", times=(1, 3))
    assert_holds(later, u[:, None, ..., 1], u[:, None, ..., 3])


def test_neuraloperator_burgers(shared):
    path = shared / "samples" / "burgers_test_16.pt"
    y = torch.load(path, weights_only=True)["y"].numpy()
    assert_holds(opened(path), y[:, :1], y[:, -1:])
    assert_holds(opened(path, times=(3, 5)), y[:, [3]], y[:, [5]])


def test_neuraloperator_darcy(shared):
    paths = [shared / "samples" / f"darcy_{part}_16.pt" for part in ("train", "test")]
    files = [torch.load(path, weights_only=True) for path in paths]
    dataset = opened(paths[0], test_data=paths[1])
    assert_holds(dataset, *(np.concatenate([file[key] for file in files])[:, None] for key in "xy"))
    assert (dataset.train_size, dataset.test_size, dataset.info.periodic) == (1000, 50, False)


@pytest.mark.parametrize("form", ["vectors", "mesh", "mesh in every sample"])
def test_coordinates_do_not_compete_with_data(tmp_path, form):
    points = np.arange(8.0)
    x, y = (points, points) if form == "vectors" else np.meshgrid(points, points)
    if form == "mesh in every sample":
        x, y = np.tile(x, (8, 1, 1)), np.tile(y, (8, 1, 1))
    u = noise(8, 6, 8, 8)
    pair = save(tmp_path, "v5.mat", coeff=u[:, 0], sol=u[:, -1], x=x, y=y)
    assert_holds(opened(pair), u[:, :1], u[:, -1:])
    assert_holds(opened(save(tmp_path, "v5.mat", u=u, x=x, y=y)), u[:, :1], u[:, -1:])
    with pytest.raises(InputError, match="--input-key"):
        opened(save(tmp_path, "v5.mat", f=u[:, 0], g=u[:, -1], x=x, y=y))


def test_two_times_or_two_channels(tmp_path):
    a, u = noise(10, 1, 16), noise(10, 2, 16)
    path = save(tmp_path, a=a, u=u, t=np.array([0.0, 1.0]))
    with pytest.raises(InputError, match="cannot tell the axes"):
        opened(path)
    assert_holds(opened(path, axes="ncx"), a, u)
    assert_holds(opened(path, output_axes="ntx"), a, u[:, 1:])


def test_short_trajectory_that_starts_with_the_input(tmp_path):
    y = noise(10, 3, 16)
    assert_holds(opened(save(tmp_path, x=y[:, 0], y=y)), y[:, :1], y[:, -1:])
    square = noise(10, 16, 16)
    time_last = save(tmp_path, x=square[:, 0], y=square.transpose(0, 2, 1))
    assert_holds(opened(time_last), square[:, :1], square[:, -1:])


@pytest.mark.parametrize(
    ("shapes", "options", "grid", "channels"),
    [
        ({"a": (8, 32), "u": (8, 32)}, {"axes": "nxy"}, (8, 32), (1, 1)),
        ({"a": (32,), "u": (12, 32)}, {"output_axes": "ncx"}, (32,), (1, 12)),
        ({"a": (8, 16, 16), "u": (8, 16, 16)}, {"axes": "nxyz"}, (8, 16, 16), (1, 1)),
        ({"u": (20, 32)}, {"axes": "nxt"}, (20,), (1, 1)),
        ({"a": (6, 32), "u": (6, 32)}, {"axes": "ncx"}, (32,), (6, 6)),
        ({"a": (32,), "u": (6, 32)}, {"output_axes": "ncx"}, (32,), (1, 6)),
        ({"a": (32,), "u": (6, 32)}, {"axes": "ntx"}, (32,), (1, 1)),
        ({"a": (32,), "u": (6, 32)}, {"times": (0, 2)}, (32,), (1, 1)),
        ({"a": (20, 32), "u": (32,)}, {"axes": "ncx"}, (32,), (20, 1)),
        ({"a": (20, 32), "u": (32, 20)}, {"axes": "ntx", "output_axes": "nxc"}, (32,), (1, 20)),
        ({"a": (8, 8), "u": (8, 8, 8)}, {"output_axes": "nxyt"}, (8, 8), (1, 1)),
        ({"u": (32, 20)}, {"axes": "nxt"}, (32,), (1, 1)),
        ({"u": (16, 16)}, {"axes": "ntx"}, (16,), (1, 1)),
        ({"u": (16, 16, 3)}, {"axes": "ntxc"}, (16,), (3, 3)),
        ({"u": (8, 16, 3)}, {"axes": "nxyt"}, (8, 16), (1, 1)),
        ({"g": (16,), "u": (2, 16)}, {"input_key": "g", "output_key": "u"}, (16,), (1, 2)),
        ({"a": (16,), "u": (16,), "x": (8,), "y": (8,)}, {"output_key": "y"}, (8,), (1, 1)),
    ],
)
def test_unclear_file_asks_and_an_option_settles_it(tmp_path, shapes, options, grid, channels):
    arrays = {key: noise(10, *shape, seed=ord(key)) for key, shape in shapes.items()}
    path = save(tmp_path, **arrays)
    with pytest.raises(InputError, match=r"cannot tell.*'u' \(10, .*--(axes|input-key)"):
        opened(path)
    info = opened(path, **options).info
    assert (info.grid, (info.in_channels, info.out_channels)) == (grid, channels)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({"a": (10, 16), "u": (11, 16)}, {}, "has 10 samples but .* has 11"),
        ({"a": (10, 16), "u": (10, 32)}, {}, "different grids"),
        ({"a": (10, 16), "u": (10, 32)}, {"axes": "nx"}, "different grids"),
        ({"a": (10, 8, 8), "u": (10, 16, 16)}, {}, "different grids"),
        ({"a": (0, 16), "u": (0, 16)}, {}, "does not hold samples of values"),
        (
            {"a": (10, 16), "b": (9,), "u": (10, 16)},
            {"input_key": "a,b"},
            r"'b' \(9,\) has 9 samples but .* has 10",
        ),
        ({"a": (10, 16), "u": (10, 16)}, {"input_key": "b"}, r"no array 'b'.*'a' \(10, 16\)"),
        ({"a": (10, 16), "u": (10, 16)}, {"input_key": "u"}, "no time axis"),
        ({"a": (10, 16), "u": (10, 16)}, {"times": (0, 1)}, "--times needs a time axis"),
        ({"a": (10, 16), "u": (10, 16)}, {"axes": "ntx"}, "axes that were given do not fit"),
        ({"a": (10, 16), "u": (10, 16)}, {"axes": "nz"}, "each other letter once"),
        ({"u": (10, 5, 16)}, {"axes": "nxx"}, "each other letter once"),
        ({"u": (10, 5, 16)}, {"axes": "n1x"}, "axes that were given do not fit"),
        ({"u": (10, 5, 16)}, {"axes": "ncx"}, "axes that were given do not fit"),
        ({"u": (10, 5, 16)}, {"times": (4, -1)}, "at the same time"),
        ({"u": (10, 5, 16)}, {"times": (0, 5)}, "times 0 to 4, and no time 5"),
        ({"u": (10, 5, 16)}, {"times": (-6, 1)}, "no time -6"),
        (
            {"u": (10, 5, 16)},
            {"axes": "ntx", "output_axes": "nxt"},
            "axes that were given do not fit",
        ),
    ],
)
def test_arrays_or_options_that_give_no_layout_are_refused(tmp_path, shapes, options, message):
    path = save(tmp_path, **{key: noise(*shape) for key, shape in shapes.items()})
    with pytest.raises(InputError, match=message):
        opened(path, **options)


def test_neuraloperator_darcy_on_two_grids(shared):
    train, coarse, fine = (
        shared / "samples" / f"darcy_{name}.pt" for name in ("train_16", "test_16", "test_32")
    )
    dataset = opened(train, test_data=fine)
    for resolution, path in {16: coarse, 32: fine}.items():
        targets = torch.load(path, weights_only=True)["y"].numpy()
        np.testing.assert_array_equal(dataset.read("test", resolution).targets[:, 0], targets)


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat", "plain.npz"])
def test_coordinates_settle_which_axis_is_the_samples(tmp_path, name):
    a, u = smooth(50, 128).T, smooth(50, 128, seed=1).T
    for size, expected in {128: (a.T, u.T), 50: (a, u)}.items():
        dataset = opened(save(tmp_path, name, a=a, u=u, x=np.linspace(0, 1, size)[:, None]))
        assert_holds(dataset, *(each[:, None] for each in expected))
        assert "Not used" not in printed(dataset)


def test_coordinates_settle_rectangles_and_times(tmp_path):
    a, u = noise(6, 9, 10), noise(6, 9, 10, seed=1)
    path = save(tmp_path, a=a, u=u, x=np.arange(6.0), y=np.arange(9.0))
    assert_holds(opened(path), *(each.transpose(2, 0, 1)[:, None] for each in (a, u)))
    u = noise(10, 20, 32)
    assert_holds(
        opened(save(tmp_path, u=u, x=np.arange(20.0))), u[:, None, :, 0], u[:, None, :, -1]
    )


def test_repeated_coordinates_are_never_an_input(tmp_path):
    path = save(tmp_path, x=np.tile(np.linspace(0, 1, 32), (10, 1)), y=noise(10, 32))
    with pytest.raises(InputError, match="--input-key"):
        opened(path)


def test_the_axis_that_wraps_is_space(tmp_path):
    times = np.linspace(0, 0.4, 40)[:, None]
    phases = np.random.default_rng(0).random((10, 1, 1))
    u = np.sin(2 * np.pi * (np.arange(32) / 32 - times + phases))
    for stored in (u, u.transpose(0, 2, 1)):
        assert_holds(opened(save(tmp_path, u=stored)), u[:, :1], u[:, -1:])


@pytest.mark.parametrize("grid", [(16, 32), (8, 8, 8), (16, 24, 20)])
def test_rectangles_and_cubes_need_no_option(tmp_path, grid):
    a, u = noise(5, *grid), noise(5, 2, *grid)
    assert_holds(opened(save(tmp_path, a=a, u=u)), a[:, None], u)


@pytest.mark.parametrize(
    "shapes",
    [
        {"xy": (972, 2)},
        {"coords": (30, 972, 2)},
        {"x": (972, 2)},
        {"points": (2, 972)},
        {"x": (972,), "y": (972,)},
        {"x": (30, 972)},
        {"where": (972, 2)},
    ],
    ids=str,
)
def test_scattered_points_are_never_a_grid(tmp_path, shapes):
    places = {key: noise(*shape, seed=len(key)) for key, shape in shapes.items()}
    path = save(tmp_path, a=noise(30, 972, 2), u=noise(30, 972, 2, seed=1), **places)
    if "where" in shapes or shapes == {"x": (30, 972)}:
        with pytest.raises(InputError, match=r"972 points at scattered coordinates.*--points-key"):
            opened(path)
        assert not opened(path, points_key="none").info.geometry
        assert opened(path, points_key=min(shapes)).info.counts == {972: 972}
    else:
        assert opened(path).info.dimension == opened(path, axes="nxc").info.dimension == 2


def test_unused_arrays_are_named_and_can_be_channels(tmp_path):
    a, f, u = (noise(10, 1, 16, seed=seed) for seed in range(3))
    nu, more, mask, x = noise(10), noise(10, 3), noise(16), np.arange(16.0)
    path = save(tmp_path, "v5.mat", a=a, f=f[:, 0], nu=nu, more=more, mask=mask, x=x, u=u)
    (line,) = [each for each in printed(opened(path)).splitlines() if "each sample: " in each]
    assert re.findall(r"'(\w+)'", line) == ["f", "more", "nu"]
    spread = [nu[:, None, None], more[:, :, None], mask[None, None]]
    spread = [np.broadcast_to(each, (10, each.shape[1], 16)) for each in spread]
    dataset = opened(path, input_key="a,f,nu,more,mask")
    assert_holds(dataset, np.concatenate([a, f, *spread], axis=1), u)
    assert "Not used" not in printed(dataset)
    assert "scored: 'mask' (1, 16) (--mask-key)" in printed(opened(path))
    outputs = np.concatenate([u, f], axis=1)
    assert_holds(opened(path, input_key=["nu"], output_key="u,f"), spread[0], outputs)


def test_trajectories_of_several_fields_with_a_static_one(tmp_path):
    u, v, depth = noise(10, 5, 8, 8), noise(10, 5, 8, 8, seed=1), noise(10, 8, 8)
    dataset = opened(save(tmp_path, u=u, v=v, depth=depth), input_key="u,v,depth", times=(1, 3))
    assert_holds(dataset, np.stack([u[:, 1], v[:, 1], depth], 1), np.stack([u[:, 3], v[:, 3]], 1))


@pytest.mark.parametrize(
    "form", ["{key}_{part}", "{part}_{key}", "{part}/{key}", "{key}{part}", "{key}{Part}"]
)
@pytest.mark.parametrize("files", [1, 2])
def test_a_published_split_under_its_own_keys(tmp_path, form, files):
    f, u = noise(17, 1, 16), noise(17, 1, 16, seed=1)
    train, test = (
        {
            form.format(key=key, part=part, Part=part.title()): values[samples]
            for key, values in {"f": f, "u": u}.items()
        }
        for part, samples in {"train": slice(10), "test": slice(10, None)}.items()
    )
    path = save(tmp_path, "plain.h5", **train, **(test if files == 1 else {}))
    options = {"test_data": save(tmp_path / "other", "plain.h5", **test)} if files == 2 else {}
    for keys in (
        {},
        {"input_key": "f"},
        dict(zip(("input_key", "output_key"), train, strict=True)),
    ):
        dataset = opened(path, **options, **keys)
        assert (dataset.train_size, dataset.test_size) == (10, 7)
        assert_holds(dataset, f, u)
        assert "Not used" not in printed(dataset)


def test_test_samples_under_other_names(tmp_path):
    a, u = noise(17, 1, 16), noise(17, 1, 16, seed=1)
    path = save(tmp_path, strain=a[:10], stress=u[:10], p=a[10:], q=u[10:])
    keys = {"input_key": "strain", "output_key": "stress"}
    assert_holds(opened(path, **keys), a[:10], u[:10])
    assert_holds(opened(path, **keys, test_input_key="p", test_output_key="q"), a, u)
    with pytest.raises(InputError, match="--test-output-key"):
        opened(save(tmp_path, a_train=a[:10], u_train=u[:10], a_test=a[10:]))
    save(tmp_path / "set", "plain.npz", a=a[:10], u=u[:10]).rename(tmp_path / "set/train.npz")
    save(tmp_path / "set", "plain.npz", a=a[10:], u=u[10:]).rename(tmp_path / "set/test.npz")
    assert_holds(opened(tmp_path / "set"), a, u)


def test_a_square_trajectory_is_read_by_the_axis_that_wraps(tmp_path):
    u = smooth(10, 32)[:, None] * np.exp(-np.linspace(0, 1, 32))[:, None]
    clocks = {"x": np.arange(32) / 32, "t": np.linspace(0, 1, 32)}
    for stored in (u, u.transpose(0, 2, 1)):
        assert_holds(opened(save(tmp_path, u=stored, **clocks)), u[:, :1], u[:, -1:])


def test_samples_last_by_both_coordinates_or_by_the_cells_edges(tmp_path):
    a, u, line = noise(16, 16, 40), noise(16, 16, 40, seed=1), np.arange(16.0)
    expected = [np.moveaxis(each, -1, 0)[:, None] for each in (a, u)]
    for x, y in ((line, line), np.meshgrid(line, line)):
        assert_holds(opened(save(tmp_path, a=a, u=u, x=x, y=y)), *expected)
    with pytest.raises(InputError, match="cannot tell the axes"):
        opened(save(tmp_path, a=a, u=u))
    edges = opened(save(tmp_path, a=a[0], u=u[0], x=np.arange(17.0)))
    assert_holds(edges, *(each[:, :, 0] for each in expected))


def test_a_number_for_each_sample_is_no_coordinate_whatever_its_name(tmp_path):
    for name in ("t", "T", "x", "pos"):
        dataset = opened(
            save(tmp_path, a=noise(20, 16), u=noise(20, 16, seed=1), **{name: noise(20)})
        )
        assert (dataset.info.grid, f"each sample: '{name}'" in printed(dataset)) == ((16,), True)


@pytest.mark.parametrize(
    ("shape", "others", "message"),
    [
        ((20, 64), {"x": np.arange(8.0), "y": np.arange(8.0)}, "flattened grid of 8 x 8"),
        ((97, 20), {"xy": noise(97, 2)}, "may place 97 points"),
    ],
)
def test_what_may_be_no_line_of_points_asks(tmp_path, shape, others, message):
    path = save(tmp_path, a=noise(*shape), u=noise(*shape, seed=1), **others)
    with pytest.raises(InputError, match=message):
        opened(path)
    assert opened(path, axes="nx").info.grid == shape[1:]


def test_an_input_that_float32_would_flatten(tmp_path):
    path = save(tmp_path, a=1e5 + 1e-3 * noise(20, 16).astype("f8"), u=noise(20, 16))
    with pytest.raises(InputError, match="subtract that offset"):
        opened(path)
