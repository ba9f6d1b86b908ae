"""The Well's unequal trajectories, uneven times, boundaries and fields that skip an axis."""

import h5py
import numpy as np
import pytest

from opbench.core.errors import InputError
from opbench.core.protocol import Protocol, RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.data.files.further import further_test_set
from tests.data.saved_files import assert_holds, noise, notes, opened, printed

GRID = (8, 4)


def write(folder, times, boundaries=(), parts=("train", "test"), extra=None):
    """A file of three trajectories for each vector of times. Returns each part's trajectories."""
    written = {part: [] for part in parts}
    for seed, (part, t) in enumerate((part, t) for part in parts for t in times):
        u = noise(3, len(t), *GRID, seed=seed)
        written[part] += list(u)
        (folder / "data" / part).mkdir(parents=True, exist_ok=True)
        with h5py.File(folder / "data" / part / f"run_{seed}.hdf5", "w") as file:
            file.update({"dimensions/time": t, "t0_fields/u": u})
            for axis, size in zip("xy", GRID, strict=True):
                file[f"dimensions/{axis}"] = np.arange(size) / 8
            file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
            for axis, kind in zip("xy", boundaries, strict=False):
                file[f"boundary_conditions/{axis}/mask"] = np.ones(GRID["xy".index(axis)], bool)
                file[f"boundary_conditions/{axis}"].attrs.update(
                    bc_type=kind, associated_dims=[axis]
                )
            if extra:
                extra(file)
    return written


def test_unequal_trajectories_keep_their_own_frames(tmp_path):
    written = write(tmp_path, [np.arange(6.0), np.arange(10.0)], parts=("train", "test", "valid"))
    dataset = opened(tmp_path, trajectories=True)
    info, stored = dataset.info, dataset.read("train", 8).targets
    assert (info.frame_counts, info.time_step) == ((6, 6, 6, 10, 10, 10), 1)
    for found, u in zip(stored, written["train"], strict=True):
        np.testing.assert_array_equal(found[: len(u)], u)
    for part, name in (("test", "test"), ("validation", "valid")):
        expected = [u[:6] for u in written[name]]
        np.testing.assert_array_equal(dataset.read(part, 8).targets, expected)
    rms = np.sqrt(np.mean(np.concatenate(written["train"]) ** 2))
    assert info.target_scales == pytest.approx([rms], 1e-4)
    assert "Frames: 6 to 10 (6 in a test sample)" in printed(dataset)
    assert opened(tmp_path, trajectories=True, times=(0, 5)).info.frame_counts == ()
    assert opened(tmp_path, trajectories=True, times=(1, -1, 2)).info.frame_counts[2:4] == (3, 5)
    with pytest.raises(InputError, match="need 7, and its trajectories have 6"):
        further_test_set(dataset, RolloutProtocol(history=2, horizon=5))


@pytest.mark.parametrize(("unroll", "windows"), [(1, 3 * 4 + 3 * 8), (5, 3 * 4)])
def test_no_window_is_lost_or_invented(tmp_path, unroll, windows):
    write(tmp_path, [np.arange(10.0), np.arange(6.0)])
    info, rollout = opened(tmp_path, trajectories=True).info, RolloutProtocol(history=2, horizon=4)
    protocol = Protocol(suite="", data=info, train_size=6, test_size=6, rollout=rollout)
    assert protocol.training_windows(Recipe(unroll=unroll)) == windows


def test_held_out_trajectories_are_not_scored_on_padding(tmp_path):
    written = write(tmp_path, [np.arange(10.0)] * 3 + [np.arange(6.0)])
    dataset = opened(tmp_path, trajectories=True, validation=True)
    np.testing.assert_array_equal(dataset.read("test", 8).targets, written["train"][-1:])


def test_pairs_end_at_the_last_time_that_all_have(tmp_path):
    written = write(tmp_path, [np.arange(10.0), np.arange(6.0)])
    ends = np.array([u[[0, 5]] for u in written["train"] + written["test"]])
    assert_holds(opened(tmp_path), ends[:, :1], ends[:, 1:])
    with pytest.raises(InputError, match="have 6 to 10 times; choose two from 0 to 5"):
        opened(tmp_path, times=(0, 6))


def test_uneven_times_are_taken_as_they_come(tmp_path):
    written = write(tmp_path, [np.arange(6.0) ** 2])
    dataset, u = opened(tmp_path, trajectories=True), np.array(written["train"] + written["test"])
    assert_holds(dataset, u[:, :0], u)
    assert dataset.info.time_step is None
    assert "The frames lie at uneven times, and are taken as they come." in notes(dataset)
    assert dataset.info.published_metrics == ("well_vrmse", "well_vrmse_one_step")


@pytest.mark.parametrize(
    ("boundaries", "periodic"),
    [(("PERIODIC", "periodic"), True), (("PERIODIC", "WALL"), False), (("PERIODIC",), False)],
)
def test_the_file_says_whether_it_is_periodic(tmp_path, boundaries, periodic):
    write(tmp_path, [np.arange(3.0)], boundaries)
    dataset = opened(tmp_path)
    assert (dataset.info.periodic, "as the file says" in printed(dataset)) == (periodic, True)
    assert "unlike what the file says" in printed(opened(tmp_path, periodic=not periodic))
    assert dataset.info.lengths == pytest.approx((1, 4 / 8) if periodic else (7 / 8, 3 / 8))


@pytest.mark.parametrize("shape", [(3, 4, 1, 4), (3, 4, 4)])
def test_a_field_is_repeated_along_an_axis_on_which_it_does_not_vary(tmp_path, shape):
    def extra(file):
        file["t0_fields/w"] = noise(3, 4, 4, seed=int("/test/" in file.filename)).reshape(shape)
        file["t0_fields/w"].attrs["dim_varying"] = [False, True]

    write(tmp_path, [np.arange(4.0)], extra=extra)
    frames = opened(tmp_path, trajectories=True).read("train", 8).targets.reshape(3, 4, 2, *GRID)
    np.testing.assert_array_equal(frames[:, :, 1], noise(3, 4, 4)[:, :, None].repeat(8, 2))
    assert opened(tmp_path, output_key="w").info.grid == GRID
