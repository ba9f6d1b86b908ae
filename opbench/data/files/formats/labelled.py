"""netCDF files and zarr stores, whose axes have names. xarray reads both."""

import posixpath
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from ....core.errors import InputError, require_extra
from ..arrays import Array, Index, type_fault
from ..names import letters_of_dimensions
from .hdf5 import filter_fault, open_hdf5

if TYPE_CHECKING:
    import xarray

# What netCDF leaves in cells that were never written. Its manual gives bytes no such value.
DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
_NO_DATES: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}


def list_netcdf(path: Path, stack: ExitStack) -> Iterator[Array]:
    """A netCDF file's arrays, with `scale_factor` and `add_offset` applied and fills as NaN."""
    import xarray  # Slow to import.

    raw: dict[str, Any] = {"mask_and_scale": False, "cache": False, **_NO_DATES}
    groups: Mapping[str, xarray.Dataset]
    if h5py.is_hdf5(path):
        file, options = open_hdf5(path)
        with file:
            file.visititems(partial(_require_filters, path))
        groups = xarray.open_groups(
            path, engine="h5netcdf", phony_dims="sort", driver_kwds=options, **raw
        )
    else:
        groups = {"/": xarray.open_dataset(path, engine="scipy", **raw)}
    for prefix, group in groups.items():
        stack.enter_context(group)
        for variable in group.variables.values():
            fill = DEFAULT_FILLS.get(variable.dtype.str[1:])
            if fill and "_Unsigned" not in variable.attrs:
                variable.attrs.setdefault("_FillValue", variable.dtype.type(fill))
        # xarray remarks on a `missing_value` beside the fill value, and rightly masks both.
        with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
            decoded = xarray.decode_cf(group, **_NO_DATES)
        yield from _variables(path, prefix, decoded)


def _require_filters(path: Path, key: str, item: object) -> None:
    if isinstance(item, h5py.Dataset) and (fault := filter_fault(item)):
        raise InputError(f"{path.name}: {key!r} {fault}")


def list_zarr(path: Path, stack: ExitStack) -> Iterator[Array]:
    """A zarr store's arrays. One that xarray wrote is decoded as netCDF is."""
    require_extra("zarr", path.name)
    import xarray
    import zarr

    root = zarr.open(path, mode="r")
    nodes = root.members(max_depth=None) if isinstance(root, zarr.Group) else [(path.stem, root)]
    arrays = {key: node for key, node in nodes if isinstance(node, zarr.Array)}
    if isinstance(root, zarr.Group) and all(map(_has_dimensions, arrays.values())):
        # Consolidated metadata may be older than the arrays.
        groups = xarray.open_groups(
            path, engine="zarr", consolidated=False, chunks=None, cache=False, **_NO_DATES
        )
        for prefix, group in groups.items():
            yield from _variables(path, prefix, stack.enter_context(group))
    else:
        # xarray refuses axes without names.
        for key, node in arrays.items():
            fetch: Any = node.__getitem__
            yield Array(path, key, node.shape, fetch, type_fault(node.dtype), chunk=node.chunks)


def _has_dimensions(array: Any) -> bool:
    names = getattr(array.metadata, "dimension_names", None)
    return bool(names or not array.shape or "_ARRAY_DIMENSIONS" in array.attrs)


def _variables(path: Path, prefix: str, group: "xarray.Dataset") -> Iterator[Array]:
    def fetch(variable: "xarray.Variable", index: Index) -> np.ndarray:
        return variable[index].values

    letters = letters_of_dimensions([variable.dims for variable in group.variables.values()])
    for name, variable in group.variables.items():
        axes = "".join(letters.get(dimension, "?") for dimension in variable.dims)
        yield Array(
            path,
            posixpath.join(prefix, str(name)).lstrip("/"),
            variable.shape,
            partial(fetch, variable),
            type_fault(variable.dtype),
            chunk=variable.encoding.get("chunksizes") or variable.encoding.get("chunks") or (),
            axes=axes if "n" in letters.values() and "?" not in axes else None,
            hints=axes if "t" in axes else "",
        )
