"""Lists the arrays in a data file of any format that opbench reads. Nothing is unpickled."""

from contextlib import ExitStack
from pathlib import Path

from ....core.errors import InputError
from ..arrays import Array, reading
from .hdf5 import list_hdf5
from .labelled import list_netcdf, list_zarr
from .matlab import list_matlab
from .meshes import list_vtk, list_xdmf
from .numpy_files import list_npy, list_npz
from .tables import list_table
from .torch_files import list_torch

ARRAY_FILES = {
    ".mat": list_matlab,
    ".npy": list_npy,
    ".npz": list_npz,
    ".pt": list_torch,
    ".pth": list_torch,
    ".h5": list_hdf5,
    ".hdf5": list_hdf5,
    ".nc": list_netcdf,
    ".nc4": list_netcdf,
    ".zarr": list_zarr,
}
MESHES = {".vtk": list_vtk, ".vtu": list_vtk, ".xdmf": list_xdmf, ".xmf": list_xdmf}
TABLES = dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), list_table)
LISTERS = ARRAY_FILES | MESHES | TABLES

_TO_VTU = "save it as an unstructured grid, as with pyvista.read(FILE).cast_to_unstructured_grid()"
_TO_TABLE = "convert it with pandas.{}(FILE).to_csv('table.csv', index=False)"
# Data formats that are not read, and how to get one that is.
CONVERSIONS = {
    **dict.fromkeys(
        (".pkl", ".pickle"),
        "a pickle can run any code, so if you trust it, load it yourself and save its arrays with "
        "np.savez('plain.npz', input=a, output=u)",
    ),
    **dict.fromkeys((".vtp", ".vti", ".vtr", ".vts", ".pvtu"), f"{_TO_VTU}.save('mesh.vtu')"),
    **dict.fromkeys((".msh", ".exo", ".cgns"), "convert it with `meshio convert FILE mesh.vtu`"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2"), "unpack it first"),
    ".parquet": _TO_TABLE.format("read_parquet"),
    ".xlsx": _TO_TABLE.format("read_excel"),
    ".pvd": "give the folder that holds a series for each sample",
}

_PAGE = "is a web page, and not a {suffix} file; its download failed, so fetch it again"
# What a file really is, by its first bytes.
_IMPOSTORS = {
    b"version https://git-lfs": "is a Git LFS pointer, and not the data; fetch the data with "
    "`git lfs pull`, or download the file itself",
    b"CDF\x05": "is netCDF's CDF-5, which only the netCDF4 library reads; convert it with "
    "`nccopy -k nc4 FILE new.nc`, or with "
    "xarray.open_dataset(FILE, engine='netcdf4').to_netcdf('new.nc')",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd as a whole; unpack it with `zstd -d FILE -o NEW`",
    b"\x1f\x8b\x08": "is compressed with gzip as a whole; unpack it with `gunzip < FILE > NEW`",
    b"<!DOCTYPE html": _PAGE,
    b"<!doctype html": _PAGE,
    b"<html": _PAGE,
}


def is_store(path: Path) -> bool:
    """Whether this is a zarr store: a folder that counts as one file."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def is_table(array: Array) -> bool:
    """Whether an array, or a stack's first member, is from a table in text."""
    return (array.parts[0] if array.parts else array).path.suffix.lower() in TABLES


def list_arrays(path: Path, stack: ExitStack) -> dict[str, Array]:
    """A file's arrays by key, with slashes between nested names. `stack` keeps them readable."""
    with reading(path):
        suffix = ".zarr" if path.is_dir() else _checked_suffix(path)
        arrays = {array.key: array for array in LISTERS[suffix](path, stack)}
    if not arrays:
        raise InputError(f"{path.name} holds no arrays")
    return dict(sorted(arrays.items()))


def _checked_suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if suffix in CONVERSIONS:
        raise InputError(f"{path.name}: {suffix} files are not read; {CONVERSIONS[suffix]}")
    if suffix not in LISTERS:
        raise InputError(f"{path.name}: unknown suffix; data files end in {', '.join(LISTERS)}")
    with path.open("rb", buffering=0) as file:
        start = file.read(32)
    if not start:
        raise InputError(f"{path.name} is empty")
    for signature, fault in _IMPOSTORS.items():
        if start.startswith(signature):
            raise InputError(f"{path.name} {fault.format(suffix=suffix)}")
    return suffix
