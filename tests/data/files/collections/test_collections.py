"""Small files in the layouts of the public collections open with no option, on their own splits."""

import numpy as np
import pytest

from opbench.core.errors import InputError
from opbench.data.files.further import further_test_set
from tests.data.saved_files import (
    assert_holds,
    coordinates,
    first_tenth_last,
    noise,
    opened,
    printed,
    save,
    save_netcdf,
    well_file,
)


@pytest.mark.parametrize("times", [11, 32, 41])
def test_pdebench_tests_on_its_first_tenth(tmp_path, times):
    tensor = noise(30, times, 32)
    path = save(tmp_path, "plain.HDF5", tensor=tensor, **coordinates(times, 32))
    samples = first_tenth_last(tensor)
    assert_holds(dataset := opened(path), samples[:, :1], samples[:, -1:])
    assert (dataset.test_size, "PDEBench" in printed(dataset)) == (3, True)
    assert_holds(opened(path, times=(2, -3)), samples[:, [2]], samples[:, [-3]])
    chosen = tensor[np.r_[3:8, :2]]
    assert_holds(opened(path, train_size=5, test_size=2), chosen[:, :1], chosen[:, -1:])
    chosen = tensor[np.r_[6:30, :6]]
    assert_holds(opened(path, test_size=6), chosen[:, :1], chosen[:, -1:])


@pytest.mark.parametrize("grid", [(16,), (8, 8), (4, 4, 4)])
def test_pdebench_fluids(tmp_path, grid):
    names = ["density", "pressure", "Vx", "Vy", "Vz"][: 2 + len(grid)]
    fields = noise(10, len(names), 4, *grid)
    arrays = {name: fields[:, channel] for channel, name in enumerate(names)}
    samples = first_tenth_last(fields)
    path = save(tmp_path, "plain.HDF5", **arrays, **coordinates(4, *grid))
    assert_holds(opened(path), samples[:, :, 0], samples[:, :, -1])
    assert_holds(opened(path, input_key="Vx"), samples[:, 2:3, 0], samples[:, 2:3, -1])


def test_pdebench_darcy(tmp_path):
    nu, tensor = noise(20, 8, 8), noise(20, 1, 8, 8)
    path = save(tmp_path, "plain.HDF5", nu=nu, tensor=tensor, **coordinates(9, 8, 8))
    assert_holds(opened(path), first_tenth_last(nu)[:, None], first_tenth_last(tensor))


@pytest.mark.parametrize("shape", [(16, 1), (8, 8, 1), (8, 8, 2)])
def test_pdebench_groups_test_on_their_last_tenth(tmp_path, shape):
    data = noise(20, 8, *shape)
    grid = {
        axis: np.arange(size * 1.0) for axis, size in zip("txy", data.shape[1:-1], strict=False)
    }
    arrays = {f"{sample:04}/data": values for sample, values in enumerate(data)}
    arrays |= {
        f"{sample:04}/grid/{axis}": each for sample in range(20) for axis, each in grid.items()
    }
    dataset, samples = opened(save(tmp_path, "plain.h5", **arrays)), np.moveaxis(data, -1, 2)
    assert_holds(dataset, samples[:, 0], samples[:, -1])
    assert (dataset.test_size, "Not used" in printed(dataset)) == (2, False)


def test_pdebench_incompressible_files_are_joined(tmp_path):
    velocity, particles, force = noise(8, 5, 8, 8, 2), noise(8, 5, 8, 8, 1), noise(8, 8, 8, 2)
    arrays = {
        "velocity": velocity,
        "particles": particles,
        "force": force,
        "t": np.ones((8, 5)).cumsum(1),
    }
    for number, samples in {2: slice(4), 10: slice(4, 8)}.items():
        part = {key: values[samples] for key, values in arrays.items()}
        save(tmp_path, "plain.h5", **part).rename(tmp_path / f"ns_incom_inhom_2d_512-{number}.h5")
    fields = np.moveaxis(np.concatenate([velocity, particles], -1), -1, 2)
    inputs = np.concatenate([fields[:, 0], np.moveaxis(force, -1, 1)], 1)
    assert_holds(opened(tmp_path), inputs, fields[:, -1])


def test_two_sets_in_one_folder_are_not_mixed(tmp_path):
    for nu in ("0.1", "0.01"):
        path = save(tmp_path, "plain.h5", tensor=noise(10, 5, 16), **coordinates(5, 16))
        path.rename(tmp_path / f"1D_Burgers_Sols_Nu{nu}.hdf5")
    with pytest.raises(InputError, match="several data sets"):
        opened(tmp_path)


def test_the_well_opens_as_a_folder_or_a_file(tmp_path):
    names = {
        "train/set_0.03": 5,
        "train/set_0.10": 4,
        "test/set_0.03": 1,
        "test/set_0.10": 1,
        "valid/set_0.03": 1,
    }
    pairs = [
        well_file(tmp_path / f"set/data/{name}.hdf5", seed, samples)
        for seed, (name, samples) in enumerate(names.items(), 1)
    ]
    inputs, targets = map(np.concatenate, zip(*pairs[:4], strict=True))
    for folder in ("set", "set/data"):
        assert_holds(dataset := opened(tmp_path / folder), inputs, targets)
        assert (dataset.train_size, dataset.test_size) == (9, 2)
    assert "train/scalars/tcool" in printed(dataset)
    cooled = opened(tmp_path / "set", input_key="density,tcool")
    tcool = np.repeat([1, 2, 3, 4], [5, 4, 1, 1])[:, None, None] * np.ones((8, 12))
    assert_holds(cooled, np.stack([inputs[:, 1], tcool], 1), targets[:, 1:2])
    train, test = (tmp_path / f"set/data/{part}" for part in ("train", "test"))
    assert_holds(opened(train, test_data=test), inputs, targets)
    assert_holds(opened(train / "set_0.03.hdf5"), *pairs[0])


def test_pdearena_tests_on_its_test_files(tmp_path):
    fields = noise(14, 3, 6, 8, 8).astype("f8")
    spans = {
        "train_1": slice(5),
        "train_2": slice(5, 9),
        "test_3": slice(9, 12),
        "valid_4": slice(12, 14),
    }
    for name, samples in spans.items():
        count = len(fields[samples])
        arrays = dict(zip(("u", "vx", "vy"), fields[samples].swapaxes(0, 1), strict=True))
        arrays |= {
            key: np.ones((count, size)).cumsum(1) for key, size in {"t": 6, "x": 8, "y": 8}.items()
        }
        arrays |= {"buo_y": noise(count), "dt": np.ones(count)}
        arrays = {f"{name[:-2]}/{key}": values for key, values in arrays.items()}
        save(tmp_path, "plain.h5", **arrays).rename(tmp_path / f"NavierStokes2D_{name}.h5")
    assert_holds(dataset := opened(tmp_path), fields[:12, :, 0], fields[:12, :, -1])
    assert (dataset.train_size, "'train/buo_y' (9,)" in printed(dataset)) == (9, True)
    train = tmp_path / "NavierStokes2D_train_2.h5"
    for name, samples in {"test_3": np.r_[5:12], "valid_4": np.r_[5:9, 12:14]}.items():
        dataset = opened(train, test_data=tmp_path / f"NavierStokes2D_{name}.h5")
        assert_holds(dataset, fields[samples, :, 0], fields[samples, :, -1])


def test_pdearena_kuramoto(tmp_path):
    u = noise(10, 40, 16)
    path = save(tmp_path, "plain.h5", **{"train/pde_40-16": u, "train/dx": noise(10)})
    assert_holds(opened(path), u[:, :1], u[:, -1:])


def test_pdebench_devices_hold_samples_in_turn(tmp_path):
    tensor = noise(40, 5, 16)
    path = save(tmp_path, "plain.h5", tensor=tensor.reshape(2, 20, 5, 16), **coordinates(5, 16))
    samples = first_tenth_last(tensor)
    assert_holds(opened(path), samples[:, :1], samples[:, -1:])
    for axes in ((), ("nntx",)):
        dataset = opened(path, trajectories=True, axes=axes)
        assert_holds(dataset, samples[:, :0], samples)
    assert dataset.info.published_metrics == ("pdebench_nrmse",)


@pytest.mark.parametrize(("frames", "stride"), [(12, 1), (140, 4)])
def test_pdearena_conditions_on_the_viscosity(tmp_path, frames, stride):
    u, v = noise(14, frames, 16), noise(14)
    for part, samples in {"train": slice(9), "test": slice(9, 12), "valid": slice(12, 14)}.items():
        arrays = {f"{part}/pde_{frames}-16": u[samples], f"{part}/v": v[samples]}
        save(tmp_path, "plain.h5", **arrays).rename(tmp_path / f"KS_{part}_conditional.h5")
    spread = np.broadcast_to(v[:, None, None], (14, 1, 16))
    dataset = opened(tmp_path, trajectories=True)
    assert_holds(dataset, spread[:12], u[:12, ::stride])
    np.testing.assert_array_equal(dataset.read("validation", 16).targets, u[12:, ::stride])
    assert dataset.info.published_metrics == ("correlation_time",)
    assert opened(tmp_path, trajectories=True, times=(0, -1)).info.frames == frames
    assert_holds(opened(tmp_path), np.concatenate([u[:, :1], spread], 1)[:12], u[:12, -1:])


def test_rigno_scores_the_airfoils_density_on_its_last_samples(tmp_path):
    u, c, x = noise(520, 1, 9, 5), noise(520, 1, 9, 1), noise(520, 1, 9, 2)
    save_netcdf(tmp_path / "AF.nc", {"u": u, "c": c, "x": x})
    inputs, targets = (side[:, 0].swapaxes(1, 2) for side in (np.concatenate([c, x], 3), u))
    assert_holds(dataset := opened(tmp_path / "AF.nc"), inputs, targets[:, :1])
    assert dataset.test_size == 256
    assert_holds(opened(tmp_path / "AF.nc", channels=(0, 4)), inputs, targets[:, [0, 4]])
    assert opened((tmp_path / "AF.nc").rename(tmp_path / "mine.nc")).info.out_channels == 5


def test_cno_takes_its_published_samples_from_both_files(tmp_path):
    def saved(name, values):
        # Under the stacks' own keys, since hundreds of groups are slow to write.
        arrays = {"Sample_*/input": values[:, 0], "Sample_*/output": values[:, 1]}
        return save(tmp_path, "plain.h5", **arrays).rename(tmp_path / name)

    inside, shifted = noise(520, 2, 4, 4), noise(130, 2, 4, 4)
    dataset = opened(saved("AllenCahn_64x64_IN.h5", inside))
    assert_holds(dataset, *np.split(inside[np.r_[:256, 384:512]], 2, axis=1))
    np.testing.assert_array_equal(dataset.read("validation", 4).inputs, inside[256:384, :1])
    scaling = inside[:256, 1].min(), np.ptp(inside[:256, 1])
    np.testing.assert_allclose(dataset.info.published_scaling, [scaling], 1e-5)
    further = further_test_set(dataset, None, saved("AllenCahn_64x64_OUT.h5", shifted))
    np.testing.assert_array_equal(further.read("test", 4).targets, shifted[:128, 1:])
