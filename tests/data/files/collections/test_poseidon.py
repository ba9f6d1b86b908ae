"""Each of Poseidon's twenty sets is read with its loader's samples and channels."""

import numpy as np
import pytest

from opbench.config.options import FileOptions
from opbench.core.errors import InputError
from opbench.data.files.opening import Usual, open_files
from tests.data.saved_files import assert_holds, noise, notes, opened, printed, save, save_netcdf

GAS = ((0,), (1, 2), (3,))
# The key, the stored channels, those read, their groups, and the validation and test sizes.
FLUIDS = {
    **dict.fromkeys(["NS-Sines", "NS-Gauss", "NS-PwC"], ("velocity", 3, [0, 1], (), 120, 240)),
    **dict.fromkeys(["NS-BB", "NS-SL", "NS-SVS"], ("velocity", 2, [0, 1], (), 120, 240)),
    "FNS-KF": ("solution", 2, [0, 1], (), 120, 240),
    **dict.fromkeys(
        ["CE-RP", "CE-CRP", "CE-KH", "CE-Gauss", "CE-RPUI"],
        ("data", 5, [0, 1, 2, 3], GAS, 120, 240),
    ),
    "CE-RM": ("solution", 5, [0, 1, 2, 3], GAS, 100, 130),
    "GCE-RT": ("solution", 6, [0, 1, 2, 3, 5], (*GAS, (4,)), 100, 130),
}


def assert_split(dataset, inputs, targets, validation, test):
    """The last samples test, those before validate, and all others train."""
    held = slice(-test - validation, -test)
    assert_holds(dataset, *(np.delete(side, held, 0) for side in (inputs, targets)))
    assert (dataset.validation_size, dataset.test_size) == (validation, test)
    for found, side in zip(dataset.read("validation", 4), (inputs, targets), strict=True):
        np.testing.assert_array_equal(found, side[held].astype("f4"))
    assert dataset.info.published_metrics == ("poseidon_l1",)


def chunked(folder, key, values):
    folder.mkdir(exist_ok=True)
    for number, chunk in enumerate(np.array_split(values, 3)):
        save_netcdf(folder / f"{key}_{number}.nc", {key: chunk})
    return folder


@pytest.mark.parametrize("name", FLUIDS)
def test_fluids(tmp_path, name):
    key, stored, channels, groups, *sizes = FLUIDS[name]
    values = noise(610, 2, stored, 4, 4)
    save_netcdf(path := tmp_path / f"{name}.nc", {key: values})
    assert_split(dataset := opened(path), values[:, 0, channels], values[:, 1, channels], *sizes)
    assert dataset.info.channel_groups == groups
    if key == "solution":
        for folder in (name, "download"):
            assert opened(chunked(tmp_path / folder, key, values)).info.fingerprint == (
                dataset.info.fingerprint
            )


def test_the_metric_is_scaled_by_the_training_samples(tmp_path):
    values = noise(610, 2, 5, 4, 4) * np.arange(1, 6)[:, None, None] + 3
    save_netcdf(path := tmp_path / "CE-RP.nc", {"data": values})
    trained = values[:250, 1, :4]
    variances = trained.var((0, 2, 3))
    variances[1:3] = variances[1:3].mean()
    expected = np.stack([trained.mean((0, 2, 3)), np.sqrt(variances)], 1)
    np.testing.assert_allclose(opened(path).info.published_scaling, expected, 1e-5)


def test_the_tracer_is_read_when_asked_for(tmp_path):
    values = noise(610, 3, 3, 4, 4)
    save_netcdf(path := tmp_path / "NS-PwC.nc", {"velocity": values})
    assert "The outputs are channels 0 and 1 of 'velocity'." in notes(opened(path))
    dataset = opened(path, channels=(0, 1, 2), trajectories=True)
    assert_split(dataset, values[:, 0, :0], values.reshape(610, 9, 4, 4), 120, 240)
    assert dataset.info.channel_groups == ((0, 1), (2,))


def test_a_users_own_file_loses_no_channel(tmp_path):
    save_netcdf(tmp_path / "mine.nc", {"data": noise(20, 2, 5, 4, 4)})
    info = opened(tmp_path / "mine.nc").info
    assert (info.out_channels, info.published_metrics) == (5, ())


@pytest.mark.parametrize("name", ["Wave-Gauss", "Wave-Layer", "download"])
def test_waves_as_downloaded(tmp_path, name):
    solution, c = noise(600, 3, 4, 4), noise(600, 4, 4)
    folder = chunked(tmp_path / name, "solution", solution)
    save_netcdf(folder / "c_0.nc", {"c": c})
    assert_split(opened(folder), np.stack([solution[:, 0], c], 1), solution[:, -1:], 60, 240)
    (folder / "solution_1.nc").unlink()
    with pytest.raises(InputError, match=r"600 samples of 'c', but 400 of 'solution'; a file may"):
        opened(folder)


def test_allen_cahn(tmp_path):
    save_netcdf(tmp_path / "ACE.nc", {"solution": (solution := noise(600, 2, 4, 4))})
    assert_split(opened(tmp_path / "ACE.nc"), solution[:, :1], solution[:, 1:], 60, 240)


@pytest.mark.parametrize("second", ["time", "channel"])
def test_the_airfoils_body_does_not_count(tmp_path, second):
    body, density = np.abs(noise(610, 4, 4)).clip(0, 1), noise(610, 4, 4, seed=1)
    names = {"solution": ["sample", second, "x", "y"]}
    save_netcdf(
        path := tmp_path / "SE-AF.nc", {"solution": np.stack([body, density], 1)}, dimensions=names
    )
    fluid = (body != 1)[:, None]
    inputs = np.concatenate([body[:, None] * fluid, fluid], 1)
    assert_split(dataset := opened(path), inputs, density[:, None] * fluid, 120, 240)
    assert "Mask: all but the body, which is where the input is 1" in printed(dataset)
    assert not opened(path, mask_key="none").info.has_mask


def test_helmholtz_is_given_its_boundary_value(tmp_path):
    a, bc, u = noise(1160, 4, 4), noise(1160), noise(1160, 4, 4, seed=1)
    arrays = {
        f"Sample_{number}/{key}": values[number]
        for key, values in {"a": a, "bc": bc, "u": u}.items()
        for number in range(10)
    }
    inputs = np.stack([a, bc[:, None, None] * np.ones((4, 4))], 1)
    assert_holds(opened(save(tmp_path, "plain.h5", **arrays)), inputs[:10], u[:10, None])
    # Under the stacks' own keys, since a thousand groups are slow to write.
    arrays = {"Sample_*/a": a, "Sample_*/bc": bc, "Sample_*/u": u}
    dataset = opened(save(tmp_path, "plain.h5", **arrays))
    assert_split(dataset, inputs, u[:, None], 128, 512)
    assert "Validation samples: 128, samples 520 to 647 of" in printed(dataset)


def test_other_sizes_never_validate_on_another_parts_samples(tmp_path):
    save_netcdf(path := tmp_path / "ACE.nc", {"solution": noise(600, 3, 4, 4)})
    assert opened(path, train_size=10, test_size=10).validation_size == 60
    assert opened(path, train_size=301).validation_size == 0
    assert opened(path, test_size=241).validation_size == 0
    parts = opened(path, shuffle=1).selections.values()
    assert sorted(np.concatenate([part.numbers for part in parts])) == list(range(600))


def test_a_folder_of_an_earlier_reading_gains_no_runs(tmp_path):
    save_netcdf(path := tmp_path / "CE-RP.nc", {"data": noise(610, 2, 5, 4, 4)})
    every = tuple(range(5))
    held = opened(path, channels=every).info
    usual = Usual.of(held.replaced(reading=held.reading.replaced(collection=None)), True)
    sizes = {"train_size": None, "test_size": None}
    with pytest.raises(
        InputError, match=r"Poseidon's own loader \(the output channels were 5, not 4"
    ):
        open_files(FileOptions(data=path), usual, **sizes)
    again = open_files(FileOptions(data=path, channels=every), usual, **sizes)
    assert again.info.fingerprint == held.fingerprint


@pytest.mark.parametrize("named", [True, False])
def test_poseidon_leaves_out_its_validation_samples(tmp_path, named):
    velocity = noise(700, 3, 3, 4, 4)
    names = {"velocity": ["sample", "time", "channel", "x", "y"]} if named else None
    for number, chunk in enumerate(np.split(velocity, 2)):
        save_netcdf(tmp_path / f"velocity_{number}.nc", {"velocity": chunk}, dimensions=names)
    samples = velocity[np.r_[:340, 460:700]][:, :, :2]
    assert_holds(dataset := opened(tmp_path), samples[:, 0], samples[:, -1])
    assert dataset.test_size == 240


def test_poseidon_waves_and_poisson(tmp_path):
    def saved(name, **arrays):
        save_netcdf(tmp_path / name, arrays)
        return opened(tmp_path / name)

    solution, c = noise(600, 4, 4, 4), noise(600, 4, 4)
    samples = np.r_[:300, 360:600]
    dataset = saved("Wave-Gauss.nc", solution=solution, c=c)
    assert_holds(dataset, np.stack([solution[samples, 0], c[samples]], 1), solution[samples, -1:])
    assert "60 samples are in neither part" in printed(dataset)
    samples = np.r_[:240, 360:600]
    dataset = saved("Poisson-Gauss.nc", source=c, solution=solution[:, 0])
    assert_holds(dataset, c[samples, None], solution[samples, :1])
    small = saved("Poisson-Gauss.nc", source=c[:20], solution=solution[:20, 0])
    own = saved("mine.nc", source=c, solution=solution[:, 0])
    assert [(each.train_size, each.test_size) for each in (small, own)] == [(16, 4), (500, 100)]
