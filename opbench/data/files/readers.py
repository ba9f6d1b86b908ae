"""Lists the arrays in a file of any format. MATLAB, HDF5 and netCDF are read here."""

import math
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy  # It imports scipy.io, which is slow, on first use.

from ...core.errors import InputError
from .arrays import TEXT, Array, Index, loaded_whole, reading, type_fault
from .names import letters_of_dimensions
from .raw import list_npy, list_npz, list_torch

_MATLAB_BYTES = {"double": 8, "single": 4, "logical": 1} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def list_arrays(path: Path, stack: ExitStack) -> dict[str, Array]:
    """By key, with slashes between nested names. They can be read until the stack is closed."""
    with reading(path):
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        if path.suffix.lower() not in LISTERS:
            raise InputError(f"{path.name}: unknown suffix; data files end in {', '.join(LISTERS)}")
        if path.stat().st_size == 0:
            raise InputError(f"{path.name} is empty")
        arrays = {array.key: array for array in LISTERS[path.suffix.lower()](path, stack)}
    if not arrays:
        raise InputError(f"{path.name} holds no arrays")
    return dict(sorted(arrays.items()))


def _matlab_fault(kind: str) -> str | None:
    if kind in _MATLAB_BYTES:
        return None
    return TEXT if kind == "char" else f"is a MATLAB {kind} array; save a full numeric array"


def _list_matlab(path: Path, stack: ExitStack) -> Iterator[Array]:
    if h5py.is_hdf5(path):
        yield from _list_hdf5(path, stack)
        return
    file = stack.enter_context(path.open("rb"))
    variables = scipy.io.whosmat(file)
    # Listing skips from header to header, so in a cut-off file it just ends beyond the last byte.
    if file.tell() > path.stat().st_size:
        raise InputError(f"{path.name} is cut off: it ends in the middle of an array")

    def load(key: str) -> np.ndarray:
        return scipy.io.loadmat(file, variable_names=[key])[key]

    def nested(key: str, value: Any) -> Iterator[Array]:
        """The elements of a cell or struct array are numbered from 1, as in MATLAB."""
        if not isinstance(value, np.ndarray):
            yield Array(path, key, np.shape(value), np.asarray, _matlab_fault("sparse"))
        elif not value.dtype.hasobject:
            yield Array(path, key, value.shape, value.__getitem__, type_fault(value.dtype))
        else:
            for number, element in enumerate(value.ravel("F"), 1):
                place = key if value.size == 1 else f"{key}/{number}"
                if not value.dtype.names:
                    yield from nested(place, element)
                for name in value.dtype.names or ():
                    yield from nested(f"{place}/{name}", element[name])

    for key, shape, kind in variables:
        if kind in ("struct", "cell"):
            yield from nested(key, load(key))
        else:
            size = math.prod(shape) * _MATLAB_BYTES.get(kind, 0)
            fetch = loaded_whole(f"{path.name}: {key!r} {shape}", size, partial(load, key))
            yield Array(path, key, tuple(shape), fetch, _matlab_fault(kind))


def _list_hdf5(path: Path, stack: ExitStack) -> Iterator[Array]:
    file = stack.enter_context(h5py.File(path, "r"))
    from_matlab = path.suffix.lower() == ".mat"

    # By name, since thousands of open datasets would take much memory.
    def fetch(name: Any, reverse: bool, index: Index) -> np.ndarray:
        return np.transpose(file[name][index[::-1]]) if reverse else file[name][index]

    def attributes(name: str) -> dict[str, Any]:
        return {**file[name].parent.attrs, **file[name].attrs}

    def listed(key: str, name: Any) -> Iterator[Array]:
        dataset = file.get(name) if isinstance(name, str) else file[name]
        if not isinstance(dataset, h5py.Dataset):
            return
        kind = np.bytes_(dataset.attrs.get("MATLAB_class", b"")).decode()
        if from_matlab and isinstance(name, str) and h5py.check_ref_dtype(dataset.dtype):
            # A cell array, or one field of a struct array.
            group, field = (key, "") if kind else posixpath.split(key)
            for number, reference in enumerate(dataset[()].ravel(), 1):
                yield from listed(f"{group}/{number}/{field}".strip("/"), reference)
            return
        order = -1 if kind or from_matlab else 1
        yield Array(
            path,
            key,
            (dataset.shape or ())[::order],
            partial(fetch, name, order < 0),
            (_matlab_fault(kind) if kind else None) or type_fault(dataset.dtype),
            chunk=(dataset.chunks or ())[::order],
            attributes=partial(attributes, name),
        )

    keys: list[str] = []
    file.visit_links(keys.append)
    # MATLAB keeps the contents of cells under "#refs#".
    for key in (each for each in keys if not each.startswith("#")):
        yield from listed(key, key)


def _list_netcdf(path: Path, stack: ExitStack) -> Iterator[Array]:
    """xarray applies `scale_factor` and `add_offset`, and turns fill values into NaN."""
    import xarray  # Slow to import, and no other format needs it.

    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}
    groups: Mapping[str, xarray.Dataset]
    if h5py.is_hdf5(path):
        groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", **options)
    else:
        groups = {"/": xarray.open_dataset(path, engine="scipy", **options)}

    def fetch(variable: xarray.Variable, index: Index) -> np.ndarray:
        return variable[index].values

    for prefix, group in groups.items():
        stack.enter_context(group)
        letters = letters_of_dimensions([each.dims for each in group.variables.values()])
        for name, variable in group.variables.items():
            named = all(each in letters for each in variable.dims)
            yield Array(
                path,
                posixpath.join(prefix, str(name)).lstrip("/"),
                variable.shape,
                partial(fetch, variable),
                type_fault(variable.dtype),
                chunk=variable.encoding.get("chunksizes") or (),
                axes="".join(letters[each] for each in variable.dims) if named else None,
            )


LISTERS = {
    ".mat": _list_matlab,
    ".npy": list_npy,
    ".npz": list_npz,
    ".pt": list_torch,
    ".pth": list_torch,
    ".h5": _list_hdf5,
    ".hdf5": _list_hdf5,
    ".nc": _list_netcdf,
    ".nc4": _list_netcdf,
}
