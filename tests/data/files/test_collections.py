"""Small files in the layouts of the public collections open with no option, on their own splits."""

import numpy as np
import pytest

from opbench.core.errors import InputError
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


@pytest.mark.parametrize("named", [True, False])
def test_poseidon_leaves_out_its_validation_samples(tmp_path, named):
    velocity = noise(700, 3, 3, 4, 4)
    names = {"velocity": ["sample", "time", "channel", "x", "y"]} if named else None
    for number, chunk in enumerate(np.split(velocity, 2)):
        save_netcdf(tmp_path / f"velocity_{number}.nc", {"velocity": chunk}, dimensions=names)
    samples = velocity[np.r_[:340, 460:700]]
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
