"""The arrays in a MATLAB, HDF5, NumPy or PyTorch file, behind one interface. Nothing unpickles."""

import math
import pickle
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil
import scipy.io

from ...errors import InputError

Index = tuple[slice, ...]

_COMPLEX = "is complex; save its real and imaginary parts as two channels"
_TEXT = "holds text, not numbers"
_OBJECTS = (
    "is an object array, which only pickle can read; if you trust the file, convert it with "
    "d = np.load(FILE, allow_pickle=True); "
    "np.savez('plain.npz', input=d['X'][0], output=d['y']), or the like"
)
_MATLAB_BYTES = {"double": 8, "single": 4, "logical": 1} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Array:
    """An array in an open file, with its axes as the program that saved it shows them."""

    path: Path
    key: str
    shape: tuple[int, ...]
    fetch: Callable[[Index], np.ndarray]
    # Why it cannot serve as data, as the end of a sentence.
    fault: str | None = None
    # What reading any part of it loads. Zero where the format can read a part alone.
    whole_bytes: int = 0

    def __str__(self) -> str:
        return f"{self.key!r} {self.shape}"

    def require_real(self) -> None:
        if self.fault:
            raise InputError(f"{self.path.name}: {self.key!r} {self.fault}")

    def read(self, index: Index = (), *, spare_bytes: int = 0) -> np.ndarray:
        """The values in their stored type. Axes beyond the index are read in full.

        `spare_bytes` is the memory that the caller needs beside a whole array.
        """
        self.require_real()
        require_memory(
            self.whole_bytes + spare_bytes,
            f"{self.path.name}: {self}, which this format can only load whole,",
            "save it as HDF5 or MATLAB v7.3, which are read in parts",
        )
        with _reading(self.path):
            values = self.fetch(index + (slice(None),) * (len(self.shape) - len(index)))
        # MATLAB v5 does not list whether an array is complex.
        if fault := _type_fault(values.dtype):
            raise InputError(f"{self.path.name}: {self.key!r} {fault}")
        return values


def require_memory(needed: int, what: str, remedy: str) -> None:
    available = psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"{what} would take {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is free; {remedy}"
        )


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Array]]:
    """A file's arrays by key, with slashes between nested names. No values are read yet."""
    with ExitStack() as stack:
        with _reading(path):
            if path.is_dir():
                raise InputError(f"{path} is a folder; name a data file in it")
            if not path.is_file():
                raise InputError(f"there is no file {path}")
            if path.suffix.lower() not in _LISTERS:
                raise InputError(
                    f"{path.name}: unknown suffix; data files end in {', '.join(_LISTERS)}"
                )
            if path.stat().st_size == 0:
                raise InputError(f"{path.name} is empty")
            arrays = {array.key: array for array in _LISTERS[path.suffix.lower()](path, stack)}
        if not arrays:
            raise InputError(f"{path.name} holds no arrays")
        yield dict(sorted(arrays.items()))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"no permission to read {path}") from error
    except MemoryError as error:
        raise InputError(f"{path.name} does not fit in memory") from error
    except Exception as error:  # On a damaged file, these libraries raise almost any type.
        reason = str(error).partition("\n")[0][:120] or type(error).__name__
        raise InputError(
            f"cannot read {path.name}: it may be cut off, damaged, "
            f"or not a {path.suffix} file ({reason})"
        ) from error


def _type_fault(dtype: np.dtype) -> str | None:
    if dtype.kind in "biuf":
        return None
    if dtype.kind == "c" or dtype.names == ("real", "imag"):
        return _COMPLEX
    if dtype.kind in "SU" or h5py.check_string_dtype(dtype):
        return _TEXT
    return f"holds {dtype}, not real numbers"


def _matlab_fault(kind: str) -> str | None:
    if kind in _MATLAB_BYTES:
        return None
    return _TEXT if kind == "char" else f"is a MATLAB {kind} array; save a full numeric array"


def _list_matlab(path: Path, stack: ExitStack) -> Iterator[Array]:
    if h5py.is_hdf5(path):
        yield from _list_hdf5(path, stack)
        return
    file = stack.enter_context(path.open("rb"))
    variables = scipy.io.whosmat(file)
    # Listing skips from header to header, so in a cut-off file it just ends beyond the last byte.
    if file.tell() > path.stat().st_size:
        raise InputError(f"{path.name} is cut off: it ends in the middle of an array")

    def fetch(key: str, index: Index) -> np.ndarray:
        return scipy.io.loadmat(file, variable_names=[key])[key][index]

    for key, shape, kind in variables:
        size = math.prod(shape) * _MATLAB_BYTES.get(kind, 0)
        yield Array(path, key, tuple(shape), partial(fetch, key), _matlab_fault(kind), size)


def _list_hdf5(path: Path, stack: ExitStack) -> Iterator[Array]:
    file = stack.enter_context(h5py.File(path, "r"))
    keys: list[str] = []
    file.visit_links(keys.append)

    def fetch_reversed(dataset: h5py.Dataset, index: Index) -> np.ndarray:
        return dataset[index[::-1]].T

    for key in keys:
        # MATLAB keeps the contents of cells under "#refs#".
        if key.startswith("#") or not isinstance(dataset := file.get(key), h5py.Dataset):
            continue
        shape, fault = dataset.shape or (), _type_fault(dataset.dtype)
        if "MATLAB_class" in dataset.attrs:
            fault = _matlab_fault(np.bytes_(dataset.attrs["MATLAB_class"]).decode()) or fault
        if "MATLAB_class" in dataset.attrs or path.suffix.lower() == ".mat":
            yield Array(path, key, shape[::-1], partial(fetch_reversed, dataset), fault)
        else:
            yield Array(path, key, shape, dataset.__getitem__, fault)


def _list_numpy(path: Path, stack: ExitStack) -> Iterator[Array]:
    archive = stack.enter_context(zipfile.ZipFile(path))

    def fetch(name: str, index: Index) -> np.ndarray:
        with archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)[index]

    for name in archive.namelist():
        if not name.endswith(".npy"):
            continue
        with archive.open(name) as member:
            if np.lib.format.read_magic(member) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(member)
        fault = _OBJECTS if dtype.hasobject else _type_fault(dtype)
        size = math.prod(shape) * dtype.itemsize
        yield Array(path, name.removesuffix(".npy"), shape, partial(fetch, name), fault, size)


def _list_torch(path: Path, stack: ExitStack) -> Iterator[Array]:
    import torch  # Slow to import, and no other format needs it.

    try:
        # Only the zip form, the default since PyTorch 1.6, can be mapped.
        content = torch.load(
            path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)
        )
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path.name} is damaged, or holds objects that only pickle can read (NumPy arrays "
            "among them); save tensors alone, as in torch.save({'x': x, 'y': y}, FILE)"
        ) from error
    if not isinstance(content, Mapping):
        raise InputError(
            f"{path.name} holds a {type(content).__name__}, not a dictionary; "
            "save it as in torch.save({'x': x, 'y': y}, FILE)"
        )

    def fetch(tensor: torch.Tensor, index: Index) -> np.ndarray:
        part = tensor.detach().to_dense()[index]
        # NumPy lacks bfloat16 and the 8-bit floats.
        return (part if part.dtype == torch.float64 else part.float()).numpy(force=True)

    def walk(group: Mapping[Any, Any], prefix: str) -> Iterator[Array]:
        for name, value in group.items():
            if isinstance(value, Mapping):
                yield from walk(value, f"{prefix}{name}/")
            elif isinstance(value, torch.Tensor):
                fault = _COMPLEX if value.is_complex() else None
                shape = tuple(value.shape)
                yield Array(path, f"{prefix}{name}", shape, partial(fetch, value), fault)

    yield from walk(content, "")


_LISTERS = {
    ".mat": _list_matlab,
    ".npz": _list_numpy,
    ".pt": _list_torch,
    ".pth": _list_torch,
    ".h5": _list_hdf5,
    ".hdf5": _list_hdf5,
}
