"""Keys, axes and times: the field's usual files need no option, and unclear ones ask for one."""

import numpy as np
import pytest
import torch
from saved_files import assert_holds, noise, opened, save

from opbench.errors import InputError


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_original_burgers(tmp_path, name):
    keys = ["a", "a_smooth", "a_smooth_x", "a_x", "u"]
    arrays = {key: noise(20, 64, seed=seed).astype("f8") for seed, key in enumerate(keys)}
    path = save(tmp_path, name, **arrays)
    assert_holds(opened(path), arrays["a"][:, None], arrays["u"][:, None])
    smooth = opened(path, input_key="a_smooth")
    assert_holds(smooth, arrays["a_smooth"][:, None], arrays["u"][:, None])


@pytest.mark.parametrize("times", [11, 41])
def test_pdebench(tmp_path, times):
    tensor = noise(10, times, 32)
    coordinates = {"x-coordinate": np.arange(32.0), "t-coordinate": np.arange(times + 1.0)}
    path = save(tmp_path, "plain.HDF5", tensor=tensor, **coordinates)
    assert_holds(opened(path), tensor[:, :1], tensor[:, -1:])
    assert_holds(opened(path, times=(2, -3)), tensor[:, [2]], tensor[:, [-3]])


def test_deepxde_coordinates_are_not_an_input(tmp_path):
    u, points = noise(12, 12, 12), np.arange(12.0)
    x, t = np.meshgrid(points, points)
    for coordinates in ({"x": x, "t": t}, {"x": points, "t": points}):
        assert_holds(opened(save(tmp_path, u=u, **coordinates)), u[:, :1], u[:, -1:])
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


def test_the_well(tmp_path):
    velocity = noise(5, 6, 8, 8, 2)
    arrays = {"t0_fields/density": noise(5, 6, 8, 8), "t1_fields/velocity": velocity}
    path = save(tmp_path, "plain.h5", **arrays, **{"dimensions/time": np.arange(6.0)})
    with pytest.raises(InputError, match="'t0_fields/density'"):
        opened(path)
    expected = np.moveaxis(velocity, -1, 2)
    assert_holds(opened(path, input_key="t1_fields/velocity"), expected[:, 0], expected[:, -1])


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


@pytest.mark.parametrize("form", ["vectors", "mesh", "mesh in every row"])
def test_coordinates_do_not_compete_with_data(tmp_path, form):
    points = np.arange(8.0)
    x, y = (points, points) if form == "vectors" else np.meshgrid(points, points)
    if form == "mesh in every row":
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
        ({"a": (16, 32), "u": (16, 32)}, {"axes": "nxy"}, (16, 32), (1, 1)),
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
        ({"f": (16,), "u": (12, 16)}, {"input_key": "f", "output_key": "u"}, (16,), (1, 1)),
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
        ({"a": (10, 16), "u": (11, 16)}, {}, "has 10 rows but .* has 11"),
        ({"a": (10, 16), "u": (10, 32)}, {}, "different grids"),
        ({"a": (10, 16), "u": (10, 32)}, {"axes": "nx"}, "different grids"),
        ({"a": (10, 8, 8), "u": (10, 16, 16)}, {}, "different grids"),
        ({"a": (0, 16), "u": (0, 16)}, {}, "not rows of values"),
        ({"a": (10, 8, 8, 8), "u": (10, 8, 8, 8)}, {}, "one or two dimensions"),
        ({"a": (10, 16), "u": (10, 16)}, {"input_key": "b"}, r"no array 'b'.*'a' \(10, 16\)"),
        ({"a": (10, 16), "u": (10, 16)}, {"input_key": "u"}, "no time axis"),
        ({"a": (10, 16), "u": (10, 16)}, {"times": (0, 1)}, "--times needs a time axis"),
        ({"a": (10, 16), "u": (10, 16)}, {"axes": "ntx"}, "names 3 axes"),
        ({"a": (10, 16), "u": (10, 16)}, {"axes": "nz"}, "each other letter once"),
        ({"u": (10, 5, 16)}, {"axes": "nxx"}, "each other letter once"),
        ({"u": (10, 5, 16)}, {"axes": "n1x"}, "length one"),
        ({"u": (10, 5, 16)}, {"axes": "ncx"}, "at the same time"),
        ({"u": (10, 5, 16)}, {"times": (4, -1)}, "at the same time"),
        ({"u": (10, 5, 16)}, {"times": (0, 5)}, "times 0 to 4, and no time 5"),
        ({"u": (10, 5, 16)}, {"times": (-6, 1)}, "no time -6"),
        ({"u": (10, 5, 16)}, {"axes": "ntx", "output_axes": "nxt"}, "read one way"),
    ],
)
def test_layout_faults(tmp_path, shapes, options, message):
    path = save(tmp_path, **{key: noise(*shape) for key, shape in shapes.items()})
    with pytest.raises(InputError, match=message):
        opened(path, **options)
