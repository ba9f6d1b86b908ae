"""Further test sets: another file, read as the problem's own, and longer horizons."""

import pickle

import numpy as np
import pytest

from opbench.core.errors import InputError
from opbench.core.protocol import RolloutProtocol
from opbench.data.files.further import further_test_set
from opbench.suites import SUITES
from tests.data.saved_files import coordinates, noise, opened, save, well_file


def test_another_file_is_read_with_the_problems_keys_axes_channels_and_mask(tmp_path):
    def arrays(samples, seed):
        wet = noise(16, samples, seed=seed) > -1
        f, w = noise(16, samples, seed=seed + 1), noise(16, 3, samples, seed=seed)
        return {"f": f, "w": w, "wet": wet, "a": f + 1, "u": f + 2}

    options = {"input_key": "f", "output_key": "w", "mask_key": "wet", "channels": (2,)}
    dataset = opened(save(tmp_path, **arrays(10, 0)), axes=("xn", "xcn"), **options)
    other = arrays(5, 7)
    further = further_test_set(dataset, None, save(tmp_path, "plain.h5", **other))
    inputs, targets = pickle.loads(pickle.dumps(further)).read("test", 16)
    np.testing.assert_array_equal(inputs, np.stack([other["f"] * other["wet"], other["wet"]], 1).T)
    np.testing.assert_array_equal(targets[:, 0], (other["w"][:, 2] * other["wet"]).T)
    edited = save(tmp_path, "plain.h5", **other | {"w": 2 * other["w"]})
    assert further_test_set(dataset, None, edited).info.fingerprint != further.info.fingerprint


@pytest.mark.parametrize("points", [8, 16, 32])
def test_training_samples_are_left_out_on_any_grid(tmp_path, points):
    a, u, step = noise(14, 32), noise(14, 32, seed=1), 32 // points
    dataset = opened(save(tmp_path, a=a[:10, ::2], u=u[:10, ::2]), periodic=True)
    path = save(tmp_path, "plain.h5", a=a[6:, ::step], u=u[6:, ::step])
    further = further_test_set(dataset, None, path)
    np.testing.assert_array_equal(further.read("test", 8).targets[:, 0], u[8:, ::4])
    assert (further.info.repeats_left_out, further.info.grid) == (2, (min(points, 16),))
    with pytest.raises(InputError, match="are the training samples over again"):
        further_test_set(dataset, None, save(tmp_path, "plain.h5", a=a[:4, ::2], u=u[:4, ::2]))


def test_a_collections_file_gives_its_published_test_samples(tmp_path):
    def saved(name, tensor):
        return save(tmp_path, name, tensor=tensor, **coordinates(4, 16))

    dataset, other = opened(saved("plain.h5", noise(20, 4, 16))), noise(30, 4, 16)
    further = further_test_set(dataset, None, saved("plain.HDF5", other))
    np.testing.assert_array_equal(further.read("test", 16).targets, other[:3, -1:])


def test_a_file_that_sets_test_samples_aside_gives_those_under_any_keys(tmp_path):
    dataset, y = opened(save(tmp_path, a=noise(10, 16), u=noise(10, 16, seed=1))), noise(3, 16)
    path = save(
        tmp_path,
        "plain.h5",
        x_train=noise(6, 16),
        y_train=noise(6, 16, seed=1),
        x_test=2 * y,
        y_test=y,
    )
    np.testing.assert_array_equal(
        further_test_set(dataset, None, path).read("test", 16).targets[:, 0], y
    )


def test_one_file_of_a_collection_is_read_as_its_folder_is(tmp_path):
    for seed, name in enumerate(["set/train/a.hdf5", "set/test/a.hdf5", "other.hdf5"], 1):
        _, last = well_file(tmp_path / name, seed, 3)
    dataset = opened(tmp_path / "set", trajectories=True, forcing_key="pressure", channels=(0, 2))
    rollout = RolloutProtocol(history=1, horizon=4)
    further = further_test_set(dataset, rollout, tmp_path / "other.hdf5")
    np.testing.assert_array_equal(further.read("test", 8).targets[:, -2:], last[:, [1, 3]])


def test_unlike_files_are_refused(tmp_path):
    dataset = opened(save(tmp_path, a=noise(10, 16), u=noise(10, 16, seed=1)))
    with pytest.raises(InputError, match="number of output channels is 1"):
        further_test_set(
            dataset, None, save(tmp_path, "plain.h5", a=noise(5, 16), u=noise(5, 2, 16))
        )
    dataset = opened(save(tmp_path, u=noise(10, 6, 16), t=np.arange(6.0)), trajectories=True)
    other = save(tmp_path, "plain.h5", u=noise(5, 6, 16), t=2 * np.arange(6.0))
    with pytest.raises(InputError, match="the time step is 1 for the training samples"):
        further_test_set(dataset, RolloutProtocol(history=1, horizon=3), other)


def test_models_of_shared_points_are_not_scored_on_others(tmp_path):
    def saved(name, seed):
        return save(
            tmp_path,
            name,
            xy=noise(30, 2, seed=seed),
            a=noise(len(name), 30),
            u=noise(len(name), 30, seed=1),
        )

    dataset = opened(saved("plain.npz", 0), points_key="xy")
    assert further_test_set(dataset, None, saved("plain.h5", 0)).test_size == 8
    with pytest.raises(InputError, match="all have the same points"):
        further_test_set(dataset, None, saved("plain.h5", 1))


def test_a_longer_horizon_goes_on_beyond_the_trained_times(tmp_path):
    u, wind = noise(10, 12, 16), noise(10, 12, 16, seed=1)
    u[9, 7:] = u[0, 1:6]
    path = save(tmp_path, u=u, wind=wind)
    dataset = opened(path, trajectories=True, times=(1, 5, 2), forcing_key="wind", input_key="u")
    further = further_test_set(dataset, RolloutProtocol(history=1, horizon=5))
    assert (dataset.test_size, further.test_size, further.scored_frames) == (2, 1, 6)
    for found, expected in zip(further.read("test", 16), (wind, u), strict=True):
        np.testing.assert_array_equal(found, expected[8:9, 1::2])
    with pytest.raises(InputError, match="need 7, and its trajectories have 6"):
        further_test_set(dataset, RolloutProtocol(history=1, horizon=6))


def test_a_generated_problem_is_tested_on_a_file(tmp_path):
    dataset = SUITES["burgers"].dataset(train_size=3, test_size=2, quick=True)
    inputs, targets = map(
        np.concatenate, zip(dataset.read("train", 64), dataset.read("test", 64), strict=True)
    )
    further = further_test_set(dataset, None, save(tmp_path, a=inputs[:, 0], u=targets[:, 0]))
    np.testing.assert_array_equal(further.read("test", 64).targets, targets[3:])
