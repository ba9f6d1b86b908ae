"""Writers for every format, and short ways to read the files back."""

import h5py
import netCDF4
import numpy as np
import scipy.io
import torch

from opbench.config.options import FileOptions
from opbench.data.files.opening import Usual, open_files
from opbench.report.wording.files import reading_lines, reading_notes


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_matlab_73(path, arrays):
    """As MATLAB does: a text header, then HDF5 with reversed axes and class attributes."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, values in arrays.items():
            kind = {"float64": "double", "float32": "single", "bool": "logical"}
            stored = np.atleast_2d(values).T
            stored = stored.astype("u1") if stored.dtype == bool else stored
            dataset = file.create_dataset(key, data=stored, compression="gzip")
            name = values.dtype.name
            dataset.attrs["MATLAB_class"] = np.bytes_(
                kind.get(name, name if values.dtype.kind in "iu" else "double")
            )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def tensors(arrays):
    return {
        key: torch.from_numpy(values.astype(values.dtype.newbyteorder("=")))
        for key, values in arrays.items()
    }


def save_numpy(path, arrays, write=np.savez):
    with path.open("wb") as file:
        write(file, **arrays)


def save_netcdf(path, arrays, form="NETCDF4", dimensions=None):
    """By the reference library. `dimensions` names the axes of some arrays."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        for key, values in arrays.items():
            names = (dimensions or {}).get(key) or [f"{key}{axis}" for axis in range(values.ndim)]
            for name, size in zip(names, values.shape, strict=True):
                if name not in file.dimensions:
                    file.createDimension(name, size)
            kind = "f4" if values.dtype == "f4" else "f8"
            file.createVariable(key, kind, tuple(names))[...] = values.astype(kind)


def save_folder(path, arrays):
    path.mkdir(exist_ok=True)
    for key, values in arrays.items():
        np.save(path / f"{key}.npy", values)


WRITERS = {
    "four.nc": save_netcdf,
    "three.NC": lambda path, arrays: save_netcdf(path, arrays, "NETCDF3_64BIT_OFFSET"),
    "struct.mat": lambda path, arrays: scipy.io.savemat(path, {"data": arrays}),
    "folder": save_folder,
    "v5.mat": scipy.io.savemat,
    "compressed.MAT": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "v73.mat": save_matlab_73,
    "plain.npz": save_numpy,
    "compressed.NPZ": lambda path, arrays: save_numpy(path, arrays, np.savez_compressed),
    "zip.pt": lambda path, arrays: torch.save(tensors(arrays), path),
    "legacy.pth": lambda path, arrays: torch.save(
        tensors(arrays), path, _use_new_zipfile_serialization=False
    ),
    "plain.h5": save_hdf5,
    "plain.HDF5": save_hdf5,
}
ONE_OF_EACH = ["v5.mat", "v73.mat", "plain.npz", "zip.pt", "plain.h5", "four.nc", "folder"]


def save(folder, name="plain.npz", /, **arrays):
    folder.mkdir(exist_ok=True, parents=True)
    WRITERS[name](folder / name, arrays)
    return folder / name


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def opened(
    path,
    *,
    train_size=None,
    test_size=None,
    validation=False,
    resolutions=None,
    trajectories=False,
    **options,
):
    return open_files(
        FileOptions(data=path, **options),
        Usual(),
        train_size=train_size,
        test_size=test_size,
        validation=validation,
        resolutions=resolutions,
        trajectories=trajectories,
    )


def assert_holds(dataset, inputs, targets, resolution=None):
    """The training and then the test samples are exactly these (samples, channels, *grid)."""
    parts = [dataset.read(part, resolution or dataset.info.grid[0]) for part in ("train", "test")]
    for found, expected in zip(zip(*parts, strict=True), (inputs, targets), strict=True):
        np.testing.assert_array_equal(np.concatenate(found), expected.astype("f4"), strict=True)


def smooth(samples, *grid, seed=0, length=1.0):
    """(samples, *grid): random waves of period 1, sampled over `length` without its right end."""
    random = np.random.default_rng([seed, samples, *grid])
    places = np.meshgrid(*(length * np.arange(size) / size for size in grid), indexing="ij")
    fields = np.zeros((samples, *grid))
    for _ in range(8):
        numbers = random.integers(-3, 4, len(grid))
        angles = 2 * np.pi * sum(each * place for each, place in zip(numbers, places, strict=True))
        size, phase = random.standard_normal((2, samples, *[1] * len(grid)))
        fields += size * np.sin(angles + 9 * phase) / (1 + np.abs(numbers).sum())
    return fields


def printed(dataset):
    """What the plan says about how the files were read."""
    return "\n".join(reading_lines(dataset))


def notes(dataset):
    """What a table says about how the files were read."""
    return list(reading_notes(dataset.info, bool(dataset.held_out)))


def coordinates(times, *grid):
    """The coordinates of a PDEBench file."""
    space = {
        f"{axis}-coordinate": np.arange(size * 1.0) for axis, size in zip("xyz", grid, strict=False)
    }
    return {"t-coordinate": np.arange(times + 1.0), **space}


def first_tenth_last(values):
    return np.roll(values, -(len(values) // 10), axis=0)


def well_file(path, seed, samples):
    """Write a file of The Well. Returns its first frames with the static fields, and its last."""
    pressure, density = (
        noise(samples, 5, 8, 12, seed=seed),
        noise(samples, 5, 8, 12, seed=seed + 50),
    )
    velocity, stress = (
        noise(samples, 5, 8, 12, 2, seed=seed),
        noise(samples, 5, 8, 12, 2, 2, seed=seed),
    )
    wall = noise(8, 1, seed=seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["n_spatial_dims"] = 2
        file.update(
            {f"dimensions/{k}": np.arange(n * 1.0) for k, n in {"time": 5, "x": 8, "y": 12}.items()}
        )
        file.update(
            {"t0_fields/pressure": pressure, "t0_fields/density": density, "t0_fields/wall": wall}
        )
        file.update(
            {"t1_fields/velocity": velocity, "t2_fields/stress": stress, "scalars/tcool": seed}
        )
        file["boundary_conditions/x_periodic/mask"] = np.arange(8) % 7 == 0
        file["t0_fields"].attrs["field_names"] = ["pressure", "density", "wall"]
        for key in ("t0_fields/wall", "scalars/tcool"):
            file[key].attrs.update(sample_varying=False, time_varying=False)
    others = np.concatenate([velocity, stress.reshape(samples, 5, 8, 12, 4)], -1)
    fields = np.concatenate([np.stack([pressure, density], 2), np.moveaxis(others, -1, 2)], 2)
    walls = np.broadcast_to(wall, (samples, 1, 8, 12))
    return np.concatenate([fields[:, 0, :2], walls, fields[:, 0, 2:]], 1), fields[:, -1]
