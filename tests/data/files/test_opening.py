"""The split, resolutions, fingerprint and checks of data read from files."""

import os
import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from opbench.config.options import FileOptions
from opbench.core.errors import InputError
from opbench.core.protocol import ArrayLayout, FilePart, FileReading
from opbench.data import holding
from opbench.data.files import layout
from opbench.data.files.opening import Usual, open_files
from opbench.store.records import read_record
from tests.data.saved_files import ONE_OF_EACH, assert_holds, noise, notes, opened, printed, save


def pair(samples, *grid, seed=0):
    return {"a": noise(samples, 1, *grid, seed=seed), "u": noise(samples, 1, *grid, seed=seed + 1)}


@pytest.mark.parametrize(
    ("samples", "given_sizes", "sizes"),
    [
        (600, (None, None), (500, 100)),
        (52, (None, None), (42, 10)),
        (2, (None, None), (1, 1)),
        (50, (7, None), (7, 10)),
        (50, (None, 3), (47, 3)),
        (50, (45, 5), (45, 5)),
    ],
)
def test_first_samples_train_and_last_samples_test(tmp_path, samples, given_sizes, sizes):
    arrays = pair(samples, 8)
    dataset = opened(save(tmp_path, **arrays), train_size=given_sizes[0], test_size=given_sizes[1])
    assert (dataset.train_size, dataset.test_size) == sizes
    chosen = np.r_[: sizes[0], samples - sizes[1] : samples]
    assert_holds(dataset, arrays["a"][chosen], arrays["u"][chosen])


@pytest.mark.parametrize(
    ("samples", "sizes", "message"),
    [
        (1, {}, "without overlap"),
        (50, {"train_size": 41}, "without overlap"),
        (50, {"test_size": 50}, "without overlap"),
        (50, {"train_size": 0}, "--train-size must be at least 1"),
        (50, {"test_size": -1}, "--test-size must be at least 1"),
    ],
)
def test_impossible_split(tmp_path, samples, sizes, message):
    with pytest.raises(InputError, match=message):
        opened(save(tmp_path, **pair(samples, 8)), **sizes)


def test_a_training_and_a_test_file_equal_one_file_of_both(tmp_path):
    arrays = pair(20, 16)
    train = save(tmp_path, "v5.mat", a=arrays["a"][:12], u=arrays["u"][:12])
    test = save(tmp_path, "zip.pt", x=arrays["a"][12:, 0], y=arrays["u"][12:, 0])
    assert_holds(opened(train, test_data=test), *arrays.values())
    two = opened(train, test_data=test, test_size=3)
    one = opened(save(tmp_path, **arrays), train_size=12, test_size=3)
    assert two.info.fingerprint == one.info.fingerprint
    with pytest.raises(InputError, match=r"zip\.pt has 8 samples, too few for 9"):
        opened(train, test_data=test, test_size=9)


def test_training_samples_are_not_test_samples(tmp_path):
    path = save(tmp_path, **pair(10, 16))
    with pytest.raises(InputError, match="without overlap"):
        opened(path, test_data=path)
    with pytest.raises(InputError, match="the training samples over again"):
        opened(path, test_data=save(tmp_path, "plain.h5", **pair(10, 16)))


def test_a_test_file_loses_the_samples_whose_inputs_train_and_is_named(tmp_path):
    arrays = pair(14, 16)
    train = save(tmp_path, a=arrays["a"][:10], u=arrays["u"][:10])
    test = save(tmp_path, "plain.h5", a=arrays["a"][8:], u=2 * arrays["u"][8:])
    dataset = opened(train, test_data=test)
    assert (dataset.test_size, dataset.info.repeats_left_out) == (4, 2)
    assert np.array_equal(dataset.read("test", 16).inputs, np.float32(arrays["a"][10:]))
    assert "test samples from plain.h5" in notes(dataset)[0]
    (tmp_path / "thin").mkdir()
    namesake = save(tmp_path / "thin", a=arrays["a"][10:], u=arrays["u"][10:])
    assert f"test samples from thin/{train.name}" in notes(opened(train, test_data=namesake))[0]


def test_a_parameter_called_x_does_not_turn_the_samples_into_a_grid(tmp_path):
    a = np.sin(2 * np.pi * np.arange(24) / 24 + 9 * noise(40, 1))
    dataset = opened(save(tmp_path, a=a, u=a**2, x=np.linspace(0.1, 1, 40)))
    assert_holds(dataset, a[:, None], a[:, None] ** 2)
    dataset = opened(save(tmp_path, a=a.T, u=a.T**2, x=np.linspace(0, 1, 24)))
    assert_holds(dataset, a[:, None], a[:, None] ** 2)


def test_padded_clouds_are_refused(tmp_path):
    xy, u = noise(10, 30, 2), noise(10, 30)
    for sample in range(10):
        xy[sample, 21 + sample :] = u[sample, 21 + sample :] = 0
    with pytest.raises(InputError, match="up to 9, so they seem padded"):
        opened(save(tmp_path, xy=xy, u=u))


def test_test_file_is_read_like_the_training_file(tmp_path):
    u = noise(10, 16, 8)
    train = save(tmp_path, u=u[:7], t=np.arange(8.0))
    dataset = opened(train, test_data=save(tmp_path, "plain.h5", u=u[7:]))
    assert_holds(dataset, u[:, None, :, 0], u[:, None, :, -1])


def test_test_file_with_unequal_samples(tmp_path):
    test = save(tmp_path, "plain.h5", a=noise(5, 1, 16), u=noise(6, 1, 16))
    with pytest.raises(InputError, match=r"plain\.h5.* 5 samples but .* 6"):
        opened(save(tmp_path, **pair(10, 16)), test_data=test)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((7, 16), "time chosen"), ((5, 16, 16), "number of dimensions"), ((5, 17), "gives no grid")],
)
def test_test_file_that_differs(tmp_path, shape, message):
    train = save(tmp_path, u=noise(10, 5, 16))
    with pytest.raises(InputError, match=message):
        opened(train, test_data=save(tmp_path, "plain.h5", u=noise(4, *shape)))


@pytest.mark.parametrize(
    ("grids", "steps"),
    [(((16,), (32,)), (1, 2)), (((48,), (32,)), (3, 2)), (((17, 17), (9, 9)), (2, 1))],
)
def test_files_on_two_grids_share_the_finest(tmp_path, grids, steps):
    files = [pair(5, *grid) for grid in grids]
    dataset = opened(save(tmp_path, **files[0]), test_data=save(tmp_path, "plain.h5", **files[1]))
    expected = [
        np.concatenate(
            [
                file[key][(..., *[slice(None, None, step)] * len(grids[0]))]
                for file, step in zip(files, steps, strict=True)
            ]
        )
        for key in "au"
    ]
    assert_holds(dataset, *expected)
    last_line = printed(dataset).splitlines()[-1]
    assert "finest grid" in last_line
    assert notes(dataset)[1:] == [last_line]


@pytest.mark.parametrize(
    ("grid", "periodic", "resolutions"),
    [
        ((256,), None, (32, 64, 128, 256)),
        ((16,), None, (16,)),
        ((100,), None, (50, 100)),
        ((129,), False, (33, 65, 129)),
        ((64, 64), True, (16, 32, 64)),
        ((128, 128), False, (16, 32, 64, 128)),
        ((128, 384), False, (16, 32, 64, 128)),
        ((32, 32, 32), None, (16, 32)),
        ((421, 421), None, (85, 106, 141, 211, 421)),
    ],
)
def test_default_resolutions(tmp_path, grid, periodic, resolutions):
    dataset = opened(save(tmp_path, **pair(2, *grid)), periodic=periodic)
    assert dataset.default_resolutions() == resolutions


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_striding_keeps_both_ends_whatever_the_blocks(tmp_path, name, monkeypatch):
    arrays = pair(10, 21, 21)
    path = save(tmp_path, name, **arrays)
    fingerprint = opened(path).info.fingerprint
    monkeypatch.setattr(layout, "BLOCK_VALUES", 3 * 21 * 21)
    dataset = opened(path)
    assert dataset.info.fingerprint == fingerprint
    assert_holds(dataset, *(values[..., ::5, ::5] for values in arrays.values()), resolution=5)
    with pytest.raises(InputError, match="cannot give resolution 7"):
        dataset.read("train", 7)


@given(key=st.sampled_from("au"), sample=st.integers(0, 14), point=st.integers(0, 15))
def test_fingerprint_follows_exactly_the_chosen_samples(tmp_path_factory, key, sample, point):
    folder, arrays = tmp_path_factory.mktemp("saved"), pair(15, 16)

    def fingerprints():
        path = save(folder, **arrays)
        return [opened(path, train_size=10, validation=each).info.fingerprint for each in (0, 1)]

    before = fingerprints()
    arrays[key][sample, 0, point] = np.nextafter(arrays[key][sample, 0, point], np.float32(9))
    changed = [one != other for one, other in zip(before, fingerprints(), strict=True)]
    assert changed == [sample < 10 or sample >= 12, sample < 10]


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e39, "beyond float32")]
)
def test_bad_value_names_its_sample(tmp_path, name, value, message, monkeypatch):
    monkeypatch.setattr(layout, "BLOCK_VALUES", 16)
    u = noise(20, 16).astype("f8")
    u[19, 3] = value
    path = save(tmp_path, name, a=noise(20, 16), u=u)
    with pytest.raises(InputError, match=rf"sample 19 \(counting from 0\) of 'u'.*{message}"):
        opened(path)
    validation = opened(path, validation=True)
    assert validation.read("train", 16).targets.shape == (15, 1, 16)
    np.testing.assert_array_equal(validation.read("test", 16).targets[0, 0], u[15].astype("f4"))


def test_target_of_zero_norm(tmp_path):
    arrays = pair(10, 128)
    arrays["a"][2] = 0
    arrays["u"][3, :, ::4] = 0
    path = save(tmp_path, **arrays)
    assert opened(path).default_resolutions() == (64, 128)
    with pytest.raises(InputError, match=r"sample 3 .* zero norm at resolution 32"):
        opened(path, resolutions=[32, 128])
    with pytest.raises(InputError, match=r"sample 3 .* zero norm at resolution 32"):
        opened(path).read("train", 32)
    arrays["u"][9] = 0
    with pytest.raises(InputError, match=r"sample 9 .* zero norm at resolution 128"):
        opened(save(tmp_path, **arrays))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_changed_file_is_never_served(tmp_path, name):
    path = save(tmp_path, name, **pair(10, 16))
    dataset, status = opened(path), path.stat()
    save(tmp_path, name, **pair(10, 16, seed=5))

    # Not even where the change leaves the file's size and date as they were.
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_holds(opened(path), *pair(10, 16, seed=5).values())
    with pytest.raises(InputError, match="has changed"):
        dataset.read("test", 8)
    save(tmp_path, name, **pair(11, 16))
    with pytest.raises(InputError, match="has changed"):
        dataset.read("train", 16)


def test_a_worker_parses_each_array_once_for_all_grids(tmp_path, monkeypatch):
    arrays = pair(200, 64)
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(opened(save(tmp_path, "v5.mat", **arrays).relative_to(tmp_path)))
    assert len(sent) < 10_000
    monkeypatch.chdir(tmp_path.parent)
    loaded, loadmat = [], scipy.io.loadmat

    def counting(file, variable_names):
        loaded.extend(variable_names)
        return loadmat(file, variable_names=variable_names)

    monkeypatch.setattr(scipy.io, "loadmat", counting)
    dataset = pickle.loads(sent)
    for stride in (1, 2, 1):
        found = dataset.read("test", 64 // stride)
        for values, expected in zip(found, arrays.values(), strict=True):
            np.testing.assert_array_equal(values, expected[160:, :, ::stride])
            assert values.flags.c_contiguous
            values[:] = 0
    assert loaded == ["a", "u"]


def unwritten(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("tensor", shape, "f4", fillvalue=1, chunks=(1, 1, 1024))
        file["tensor"][-1, 0, 0] = 2
    return path


def test_only_the_samples_and_times_needed_are_read(tmp_path):
    path = unwritten(tmp_path / "large.h5", (10_000, 201, 1024))
    tracemalloc.start()
    try:
        inputs, _ = opened(path, train_size=100).read("train", 256)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert inputs.shape == (100, 1, 256)
    assert peak < 10e6


@pytest.mark.parametrize("shape", [(10**10, 2, 1024), (10, 2, 10**13), (10**6, 2, 10**7)])
def test_data_beyond_the_limits_is_refused_from_its_shape(tmp_path, shape):
    with pytest.raises(
        InputError, match=r"GB of memory|more than the 10,000,000|set OPBENCH_CACHE"
    ):
        opened(unwritten(tmp_path / "vast.h5", shape))


def test_an_array_that_can_only_be_loaded_whole_must_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(holding, "BLOCK_VALUES", 16)
    monkeypatch.setattr(holding, "free_memory", lambda: 10_000)
    arrays = pair(20, 256)
    for name in ("plain.h5", "compressed.NPZ"):
        dataset = opened(save(tmp_path, name, **arrays))
        np.testing.assert_array_equal(dataset.read("train", 256).inputs[:], arrays["a"][:16])
    with pytest.raises(InputError, match=r"can only load whole.*HDF5"):
        opened(save(tmp_path, "v5.mat", **arrays))


@pytest.mark.parametrize("scale", [1e-50, 1e-33, 1e33])
@pytest.mark.parametrize("key", "au")
def test_units_that_float32_cannot_serve(tmp_path, key, scale):
    arrays = pair(10, 16)
    arrays[key] = scale * arrays[key].astype("f8")
    with pytest.raises(InputError, match=rf"'{key}' .*float32.*rescale it"):
        opened(save(tmp_path, **arrays))


def test_samples_that_repeat_training_samples_are_not_scored(tmp_path):
    arrays = pair(50, 16)
    for values in arrays.values():
        values[[36, 41, 48]] = values[[2, 7, 7]]
    arrays["a"][45] = arrays["a"][0]
    path = save(tmp_path, **arrays)
    kept = np.delete(np.arange(50), [41, 45, 48])
    assert_holds(dataset := opened(path), *(values[kept] for values in arrays.values()))
    assert "Not scored: 3 test samples" in printed(dataset)
    validation = opened(path, validation=True)
    np.testing.assert_array_equal(validation.read("test", 16).inputs, arrays["a"][37:40])


@given(seed=st.integers(0, 2**32 - 1), sizes=st.tuples(st.integers(1, 30), st.integers(1, 20)))
def test_shuffling_permutes_whole_samples_before_the_split(tmp_path_factory, seed, sizes):
    arrays = pair(50, 16)
    path = save(tmp_path_factory.mktemp("saved"), "plain.h5", **arrays)
    dataset = opened(path, shuffle=seed, train_size=sizes[0], test_size=sizes[1])
    order = np.random.RandomState(seed).permutation(50)
    samples = np.r_[order[: sizes[0]], order[-sizes[1] :]]
    assert_holds(dataset, *(values[samples] for values in arrays.values()))
    np.testing.assert_array_equal(
        dataset.read("train", 16, 3).inputs, arrays["a"][samples[: sizes[0]][:3]]
    )


def test_the_order_of_the_training_samples_is_in_the_fingerprint(tmp_path):
    path, test = save(tmp_path, **pair(20, 16)), save(tmp_path, "plain.h5", **pair(5, 16))
    found = {opened(path, test_data=test, shuffle=seed).info.fingerprint for seed in (None, 0, 1)}
    assert len(found) == 3


def test_the_plan_says_how_a_file_was_read(tmp_path):
    dataset = opened(save(tmp_path, u=noise(10, 5, 16)))
    assert printed(dataset).splitlines() == [
        "Input: 'u' (10, 5, 16), axes ntx, time 0 of 0 to 4 (--input-key, --axes)",
        "Output: 'u' (10, 5, 16), axes ntx, time 4 of 0 to 4 (--output-key, --output-axes)",
        "Training samples: 8, samples 0 to 7 of the 10 in plain.npz (--train-size)",
        "Test samples: 2, samples 8 to 9 of the 10 in plain.npz (--test-size, --test-data)",
        "Grid: 1-D, 16 points (--axes, --resolutions)",
        "Channels: 1 in, 1 out (--axes, --output-axes)",
        "Times: from index 0 to index 4 (--times FIRST,LAST)",
        "Periodic: yes, with the right end left out, judged from the training samples "
        "(--no-periodic)",
    ]
    assert dataset.info.title == "plain.npz"
    assert tmp_path.name not in dataset.info.model_dump_json()


def test_a_reading_is_stored_as_facts_and_not_as_sentences(tmp_path):
    info = opened(save(tmp_path, u=noise(10, 5, 16)), times=(1, 3), shuffle=3).info
    first, last = (ArrayLayout(key="u", shape=(10, 5, 16), axes="ntx", time=at) for at in (1, 3))
    order = np.random.RandomState(3).permutation(10).tolist()
    train, test = (
        FilePart(file="plain.npz", span=(min(part), max(part)), inputs=(first,), targets=(last,))
        for part in (order[:8], order[8:])
    )
    assert (info.reading, info.notes) == (FileReading(train=train, test=test, shuffle=3), ())


@pytest.mark.parametrize(("name", "test_size", "shuffle"), [("grid", 6, 2), ("points", None, None)])
def test_a_released_folders_files_are_read_as_its_records_say(name, test_size, shuffle):
    released = Path(__file__).parents[2] / "released" / "format2"
    stored = read_record(min((released / name / "records").glob("*.json"))).protocol.data
    options = FileOptions(data=released / f"{name}.npz", shuffle=shuffle)
    usual = Usual.of(stored, published_split=True)
    assert open_files(options, usual, train_size=None, test_size=test_size).info == stored


def test_files_of_coordinates_and_times_count_as_used(tmp_path):
    path = save(tmp_path, "folder", u=noise(10, 6, 17), x=np.linspace(0, 4, 17), t=np.arange(6.0))
    dataset = opened(path, trajectories=True, periodic=False)
    assert (dataset.info.lengths, dataset.info.time_step) == ((4,), 1)
    assert "Not used" not in printed(dataset)


def test_the_plan_names_unused_files_and_a_family_that_is_only_tested_on(tmp_path):
    for seed, name in enumerate([f"sedan_{n}" for n in range(12)] + ["van_0", "van_1", "van_2"]):
        np.savez(tmp_path / name, a=noise(16, seed=seed), u=noise(16, seed=seed + 50))
    (tmp_path / "README.md").write_text("Cars")
    lines = printed(dataset := opened(tmp_path)).splitlines()
    assert "Not used: README.md (not a format that opbench reads)" in lines
    note = "Some test samples are of a family that is not trained on: 3 of van_*."
    assert note in notes(dataset) and f"{note} To mix them, give --shuffle 0." in lines
    assert opened(tmp_path, shuffle=0).info.reading.lone_families == ()
