"""Lists the arrays in a MATLAB, HDF5, netCDF, NumPy or PyTorch file. Nothing is unpickled."""

import math
import mmap
import pickle
import posixpath
import shutil
import struct
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
import scipy  # It imports scipy.io, which is slow, on first use.

from ...core.errors import InputError
from ..holding import fits_in_memory, scratch_file
from .arrays import COMPLEX, TEXT, Array, Fetch, Index, loaded_whole, reading, type_fault
from .names import letters_of_dimensions

# An .npz member or a PyTorch file of more bytes than this is mapped, and not loaded whole.
MAPPED_BYTES = 2**26
# An array that is loaded whole must leave room for the others, and for the samples taken from them.
WHOLE_COPIES = 4

_OBJECTS = (
    "is an object array, which only pickle can read; if you trust the file, convert it with "
    "d = np.load(FILE, allow_pickle=True); "
    "np.savez('plain.npz', input=d['X'][0], output=d['y']), or the like"
)
_MATLAB_BYTES = {"double": 8, "single": 4, "logical": 1} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def list_arrays(path: Path, stack: ExitStack) -> dict[str, Array]:
    """A file's arrays by key, with slashes between nested names. `stack` keeps them readable."""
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
        """The arrays within a cell or struct array, numbered from 1 as in MATLAB."""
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

    # Datasets are looked up by name for every read, since thousands of open ones take much memory.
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
    for key in (name for name in keys if not name.startswith("#")):
        yield from listed(key, key)


def _list_netcdf(path: Path, stack: ExitStack) -> Iterator[Array]:
    """A netCDF file's arrays, with `scale_factor` and `add_offset` applied and fills as NaN."""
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
        letters = letters_of_dimensions([variable.dims for variable in group.variables.values()])
        for name, variable in group.variables.items():
            named = all(dimension in letters for dimension in variable.dims)
            yield Array(
                path,
                posixpath.join(prefix, str(name)).lstrip("/"),
                variable.shape,
                partial(fetch, variable),
                type_fault(variable.dtype),
                chunk=variable.encoding.get("chunksizes") or (),
                axes="".join(letters[dimension] for dimension in variable.dims) if named else None,
            )


class _NumpyHeader(NamedTuple):
    """The header of an array in NumPy's format."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    # Where the values start, in bytes from the header's own start.
    offset: int

    @classmethod
    def read(cls, file: IO[bytes]) -> "_NumpyHeader":
        if np.lib.format.read_magic(file) == (1, 0):
            return cls(*np.lib.format.read_array_header_1_0(file), file.tell())
        return cls(*np.lib.format.read_array_header_2_0(file), file.tell())

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def fault(self) -> str | None:
        return _OBJECTS if self.dtype.hasobject else type_fault(self.dtype)

    def fetch(self, file: IO[bytes], start: int, index: Index) -> np.ndarray:
        """A copy of some values of the array whose header is at byte `start` of the file."""
        # A new mapping for each read, so that pages already read do not count as memory in use.
        order: Any = "F" if self.is_fortran else "C"
        mapped = np.memmap(file, self.dtype, "r", start + self.offset, self.shape, order)
        return np.array(mapped[index], order="C")


def _list_npy(path: Path, stack: ExitStack) -> Iterator[Array]:
    file = stack.enter_context(path.open("rb"))
    header = _NumpyHeader.read(file)
    if not header.fault and header.offset + header.size > path.stat().st_size:
        raise InputError(f"{path.name} is cut off: it ends in the middle of its array")
    yield Array(path, path.stem, header.shape, partial(header.fetch, file, 0), header.fault)


def _list_npz(path: Path, stack: ExitStack) -> Iterator[Array]:
    """The arrays of an .npz archive. `np.load` would load each whole, since it maps none."""
    file = stack.enter_context(path.open("rb"))
    archive = stack.enter_context(zipfile.ZipFile(path))

    @cache
    def reader(member: zipfile.ZipInfo, header: _NumpyHeader) -> Fetch:
        if header.size > MAPPED_BYTES and member.compress_type == zipfile.ZIP_STORED:
            # A member's zip header has 30 bytes, and ends with the lengths of two further fields.
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            return partial(header.fetch, file, start)
        with archive.open(member) as content:
            if fits_in_memory(WHOLE_COPIES * header.size):
                return np.lib.format.read_array(content, allow_pickle=False).__getitem__
            unpacked = stack.enter_context(scratch_file(member.file_size))
            shutil.copyfileobj(content, unpacked, 2**22)
        return partial(header.fetch, unpacked, 0)

    def fetch(member: zipfile.ZipInfo, header: _NumpyHeader, index: Index) -> np.ndarray:
        return reader(member, header)(index)

    stack.callback(reader.cache_clear)
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as content:
                header = _NumpyHeader.read(content)
            key = member.filename.removesuffix(".npy")
            yield Array(path, key, header.shape, partial(fetch, member, header), header.fault)


def _list_torch(path: Path, stack: ExitStack) -> Iterator[Array]:
    import torch  # Slow to import, and no other format needs it.

    def named(content: Any, key: str) -> Iterator[tuple[str, torch.Tensor]]:
        if isinstance(content, torch.Tensor):
            yield key or path.stem, content.detach()
        elif isinstance(content, Mapping | list | tuple):
            entries = content.items() if isinstance(content, Mapping) else enumerate(content)
            for name, entry in entries:
                yield from named(entry, f"{key}/{name}".lstrip("/"))

    def numbers(tensor: torch.Tensor) -> np.ndarray:
        # NumPy lacks bfloat16 and the 8-bit floats.
        dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
        return tensor.to(dtype, copy=True).numpy(force=True)

    def part(key: str, index: Index) -> np.ndarray:
        return numbers(tensors[key][index])

    def dense(key: str) -> np.ndarray:
        return numbers(tensors[key].to_dense())

    # Only this dictionary refers to the tensors, so that closing the stack releases the file.
    tensors = dict(named(_load_torch(path), ""))
    stack.callback(tensors.clear)
    for key, tensor in tensors.items():
        fetch: Fetch = partial(part, key)
        if tensor.layout != torch.strided:
            size = tensor.numel() * tensor.element_size()
            fetch = loaded_whole(f"{path.name}: {key!r}", size, partial(dense, key))
        yield Array(path, key, tuple(tensor.shape), fetch, COMPLEX if tensor.is_complex() else None)


def _load_torch(path: Path) -> Any:
    """What a PyTorch file holds. The tensors of a large file are mapped, and not loaded."""
    import torch

    def load(source: Path | str, mapped: bool) -> Any:
        try:
            # torch warns that it checks sparse tensors, which a user need not know.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                return torch.load(source, map_location="cpu", weights_only=True, mmap=mapped)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path.name} is damaged, or holds objects that only pickle can read (NumPy arrays "
                "among them); save tensors alone, as in torch.save({'x': x, 'y': y}, FILE)"
            ) from error
        except RuntimeError as error:
            if "unable to mmap" in str(error):
                raise MemoryError from error
            raise

    size = path.stat().st_size
    # Only the zip form, the default since PyTorch 1.6, can be mapped.
    if size <= MAPPED_BYTES or not zipfile.is_zipfile(path):
        return load(path, mapped=False)
    with suppress(MemoryError):
        return load(path, mapped=True)
    # torch's usual mapping is copy-on-write, so Linux refuses one that exceeds the memory or
    # `ulimit -d`. A shared mapping has no such limit, but torch opens its file for writing. It is
    # therefore given a copy, and never the user's file.
    with scratch_file(size) as copy, path.open("rb") as original:
        shutil.copyfileobj(original, copy, 2**22)
        copy.seek(0)
        with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
            return load(f"/dev/fd/{copy.fileno()}", mapped=True)


LISTERS = {
    ".mat": _list_matlab,
    ".npy": _list_npy,
    ".npz": _list_npz,
    ".pt": _list_torch,
    ".pth": _list_torch,
    ".h5": _list_hdf5,
    ".hdf5": _list_hdf5,
    ".nc": _list_netcdf,
    ".nc4": _list_netcdf,
}
