"""Files as trajectories: their frames, static fields, time steps and checks."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import scipy.io
import torch

from opbench.config.options import FileOptions, parse_flags
from opbench.core.errors import InputError
from opbench.core.protocol import RolloutProtocol
from opbench.data.files import layout
from opbench.data.files.opening import Usual, open_files
from tests.data.files.infer.offered import offered
from tests.data.saved_files import (
    ONE_OF_EACH,
    assert_holds,
    coordinates,
    first_tenth_last,
    noise,
    notes,
    opened,
    printed,
    save,
    save_netcdf,
    smooth,
    well_file,
)


def rolled(path, **options):
    return opened(path, trajectories=True, **options)


def assert_frames(dataset, frames, static=None):
    """`frames` is (samples, times, channels, *grid)."""
    samples, times, channels, *grid = frames.shape
    static = np.zeros((samples, 0, *grid)) if static is None else static
    assert_holds(dataset, static, frames.reshape(samples, -1, *grid))
    info = dataset.info
    assert (info.frames, info.in_channels, info.out_channels) == (times, static.shape[1], channels)


def spread(numbers, *grid):
    return numbers.reshape(-1, 1, *[1] * len(grid)) * np.ones(grid)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_start_of_the_fno_files_does_not_ride_along(tmp_path, name):
    a, u = noise(10, 8, 8), noise(10, 8, 8, 7)
    path = save(tmp_path, name, a=a, u=u, t=np.arange(1, 8, dtype="f4") / 10)
    frames = np.moveaxis(u, -1, 1)[:, :, None]
    assert_frames(dataset := rolled(path), frames)
    assert dataset.info.time_step == 0.1 and "each sample: 'a'" in printed(dataset)
    assert_frames(rolled(path, input_key="a"), frames, a[:, None])
    assert_frames(dataset := rolled(path, times="1,-1,2"), frames[:, 1::2])
    assert dataset.info.time_step == 0.2 and "Frames: 3, 0.2 apart" in printed(dataset)


def test_a_coefficient_rides_along_unless_it_is_the_first_frame(tmp_path):
    f, u = noise(10, 16), noise(10, 5, 16)
    assert_frames(rolled(save(tmp_path, f=f, u=u)), u[:, :, None], f[:, None])
    assert_frames(rolled(save(tmp_path, f=u[:, 0], u=u)), u[:, :, None])


def test_fields_interleave_by_time_and_numbers_are_spread(tmp_path):
    u, v, depth, nu = noise(10, 5, 8, 8), 100 * noise(10, 5, 8, 8, 2), noise(8, 8), noise(10)
    dataset = rolled(save(tmp_path, u=u, v=v, depth=depth, nu=nu), input_key="u,v,depth,nu")
    frames = np.concatenate([u[:, :, None], np.moveaxis(v, -1, 2)], 2)
    static = np.concatenate([np.tile(depth, (10, 1, 1, 1)), spread(nu, 8, 8)], 1)
    assert_frames(dataset, frames, static)
    scales = np.sqrt((frames[:8] ** 2).mean((0, 1, 3, 4)))
    assert dataset.info.target_scales == pytest.approx(scales, rel=1e-4)


def test_neuraloperator_burgers_as_trajectories(shared):
    path = shared / "samples" / "burgers_test_16.pt"
    assert_frames(rolled(path), torch.load(path, weights_only=True)["y"].numpy()[:, :, None])


def test_the_single_trajectory_of_raissi(shared, tmp_path):
    path = shared / "samples" / "KS.mat"
    with pytest.raises(InputError, match="single trajectory, cut it into samples"):
        rolled(path)
    real = scipy.io.loadmat(path)
    u = real["uu"][:-1, :200].reshape(512, 10, 20).transpose(1, 0, 2)
    cut = save(tmp_path, "v5.mat", uu=u, x=real["x"].ravel()[:-1], tt=real["tt"].ravel()[:20])
    assert_frames(dataset := rolled(cut), u.transpose(0, 2, 1)[:, :, None])
    assert (dataset.info.time_step, dataset.info.periodic) == (0.005, True)


def test_pdebench_with_one_time_too_many(tmp_path):
    u = noise(10, 201, 8)
    times = {"t-coordinate": (1000 + np.arange(202) * 0.01).astype("f4")}
    dataset = rolled(save(tmp_path, "plain.h5", tensor=u, **coordinates(201, 8) | times))
    assert_frames(dataset, first_tenth_last(u)[:, :, None])
    assert dataset.info.time_step == pytest.approx(0.01, rel=1e-4)


def test_trajectories_in_groups_and_in_chunks_of_a_folder(tmp_path):
    u = noise(10, 6, 8, 8, 2)
    grid = {"t": np.arange(6) / 4, "x": np.arange(8.0), "y": np.arange(8.0)}
    arrays = {f"{sample:04}/data": values for sample, values in enumerate(u)}
    arrays |= {
        f"{sample:04}/grid/{axis}": each for sample in range(10) for axis, each in grid.items()
    }
    frames = np.moveaxis(u, -1, 2)
    assert_frames(dataset := rolled(save(tmp_path / "a", "plain.h5", **arrays)), frames)
    assert dataset.info.time_step == 0.25
    for number, chunk in enumerate(np.split(frames, 2)):
        save_netcdf(tmp_path / f"velocity_{number}.nc", {"velocity": chunk})
    (tmp_path / "a/plain.h5").unlink()
    assert_frames(dataset := rolled(tmp_path, times="0,4,2"), frames[:, :5:2])
    assert dataset.info.time_step is None


def test_the_well_whose_files_differ_in_their_step(tmp_path):
    names = ["train/a", "train/b", "test/a"]
    ends = [well_file(tmp_path / f"{name}.hdf5", seed, 3) for seed, name in enumerate(names)]
    first, last = map(np.concatenate, zip(*ends, strict=True))
    dataset = rolled(tmp_path, times="0,-1,4")
    frames = np.stack([np.delete(first, 2, 1), last], 1)
    assert_frames(dataset, frames, first[:, 2:3])
    assert dataset.info.time_step == 4
    with h5py.File(tmp_path / "train/b.hdf5", "r+") as file:
        file["dimensions/time"][:] = np.arange(5) / 2
    static = np.concatenate([first[:, 2:3], spread(np.repeat([4, 2, 4], 3), 8, 12)], 1)
    assert_frames(rolled(tmp_path, times="0,-1,4"), frames, static)


@pytest.mark.parametrize("keys", [("t", "dt", "dx"), ("t",), ("dt",)])
def test_samples_with_their_own_steps_are_given_them(tmp_path, keys):
    u, dt, dx = noise(12, 6, 16), 1 + np.arange(12) / 64, 1 + noise(12) / 20
    known = {"pde_6-16": u, "t": dt[:, None] * np.arange(6), "dt": dt, "dx": dx}
    arrays = {
        f"{part}/{key}": known[key][samples]
        for key in ("pde_6-16", *keys)
        for part, samples in {"train": slice(8), "test": slice(8, None)}.items()
    }
    dataset = rolled(save(tmp_path, "plain.h5", **arrays))
    static = [spread(each, 16) for each in (dt, dx)[: 1 + ("dx" in keys)]]
    assert_frames(dataset, u[:, :, None], np.concatenate(static, 1))
    assert dataset.info.time_step is None and "own time step" in notes(dataset)[0]


def test_a_test_file_with_more_frames(tmp_path):
    u, longer = noise(10, 5, 16), noise(4, 9, 16)
    longer[1, :5] = u[3]
    path = save(tmp_path, u=u, t=np.arange(5.0))
    dataset = rolled(path, test_data=save(tmp_path / "b", u=longer, t=np.arange(9.0)))
    np.testing.assert_array_equal(dataset.read("test", 16).targets, longer[[0, 2, 3]])
    assert dataset.info.frames == 5 and "(9 in a test sample)" in printed(dataset)
    with pytest.raises(InputError, match=r"time step is 1 for the training .* but 2 for the test"):
        rolled(path, test_data=save(tmp_path / "b", u=longer, t=2 * np.arange(9.0)))


def test_uneven_times_can_be_cut_away(tmp_path):
    path = save(tmp_path, u=noise(10, 6, 16), t=np.array([0, 0.1, 1, 2, 3, 4]))
    with pytest.raises(InputError, match=r"uneven time steps, from 0\.1 to 1"):
        rolled(path)
    assert rolled(path, times="2,-1").info.time_step == 1
    assert opened(path).info.frames == 0
    rounded = save(tmp_path, u=noise(10, 6, 16), t=(np.arange(6) / 3).round(3))
    assert rolled(rounded).info.time_step == pytest.approx(1 / 3, rel=1e-3)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({"f": (5, 16), "u": (5, 16)}, {}, "'f' .* varies in time but is not an output"),
        ({"a": (16,), "u": (16,)}, {}, "needs trajectories"),
        ({"coeff": (16, 16), "sol": (16, 16)}, {}, "needs trajectories"),
        ({"u": (5, 16)}, {"times": "3,3"}, "two frames or more"),
        ({"u": (5, 16)}, {"times": "0,5"}, "no time 5"),
        (
            {"u": (5, 16), "v": (6, 16)},
            {"input_key": "u,v", "axes": "ntx"},
            "differ in their frames",
        ),
    ],
)
def test_arrays_that_are_no_trajectories_are_refused(tmp_path, shapes, options, message):
    arrays = {key: noise(10, *shape, seed=len(key) + ord(key[0])) for key, shape in shapes.items()}
    with pytest.raises(InputError, match=message):
        rolled(save(tmp_path, **arrays), **options)


def test_a_stride_is_positive_and_for_rollouts(tmp_path):
    with pytest.raises(InputError, match="stride of 1 or more"):
        parse_flags({"times": "0,4,0"})
    with pytest.raises(InputError, match="is for rollouts"):
        opened(save(tmp_path, u=noise(10, 5, 16)), times="0,4,2")


def test_only_scored_frames_may_not_vanish(tmp_path):
    u = noise(10, 6, 16)
    u[:, 0] = u[9, 2:4] = 0
    dataset = rolled(save(tmp_path, u=u))
    replace(dataset, rollout=RolloutProtocol(history=2, horizon=3)).check_resolution(16)
    with pytest.raises(InputError, match=r"sample 9 .* at time 2, .* zero norm"):
        replace(dataset, rollout=RolloutProtocol(history=2, horizon=2)).check_resolution(16)


def test_a_bad_value_is_named_by_its_time(tmp_path):
    u, v = noise(10, 6, 16), noise(10, 6, 16, seed=1)
    v[4, 3, 2] = np.nan
    path = save(tmp_path, u=u, v=v)
    with pytest.raises(InputError, match=r"sample 4 .* of 'v' at time 3 holds NaN"):
        rolled(path, input_key="u,v", times="1,5")
    assert rolled(path, input_key="u,v", times="0,4,2").info.frames == 3


def test_every_frame_counts_in_the_fingerprint_and_the_format_does_not(tmp_path):
    u = noise(10, 5, 16)
    same = [save(tmp_path, "v73.mat", u=u.astype("f8")), save(tmp_path, u=u)]
    (usual,) = {rolled(path).info.fingerprint for path in same}
    u[2, 2, 2] += 1
    assert rolled(save(tmp_path, u=u)).info.fingerprint != usual


@pytest.mark.parametrize("length", [1, 0.7])
def test_periodicity_of_long_trajectories(tmp_path, length):
    u = smooth(10 * 100, 64, length=length).reshape(10, 100, 64)
    assert rolled(save(tmp_path, u=u), axes="ntx").info.periodic == (length == 1)


def test_a_folder_repeats_the_axes_and_blocks_stay_small(tmp_path, monkeypatch):
    u = noise(10, 16, 20)
    info = rolled(path := save(tmp_path, u=u), axes="nxt", times="0,18,3").info
    monkeypatch.setattr(layout, "BLOCK_VALUES", 2 * 16 * 7)
    options = FileOptions(data=path, times="0,18,3")
    again = open_files(
        options, Usual.of(info, True), train_size=None, test_size=None, trajectories=True
    )
    assert again.info == info
    assert max(len(block.places) for block in again.blocks("train", 16)) == 2


def test_a_dimension_called_time_is_not_silently_taken_for_samples(tmp_path):
    flow, path = smooth(60, 16, 16).reshape(6, 10, 16, 16), tmp_path / "ensemble.nc"
    save_netcdf(path, {"u": flow}, dimensions={"u": ("time", "run", "y", "x")})
    found = offered(path, trajectories=True)
    assert list(found) == ["--axes tnxy", "--axes ntxy"]
    assert_holds(found["--axes tnxy"], flow.swapaxes(0, 1)[:, :0], flow.swapaxes(0, 1))
    save_netcdf(path, {"u": flow[0]}, dimensions={"u": ("time", "y", "x")})
    with pytest.raises(InputError, match="is a single trajectory"):
        opened(path, trajectories=True)
