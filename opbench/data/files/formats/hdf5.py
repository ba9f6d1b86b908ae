"""HDF5 files, and what MATLAB and netCDF share with them."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..arrays import TEXT, Array, Index, lacks_locks, type_fault

MATLAB_BYTES = {"double": 8, "single": 4, "logical": 1} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# The registered filters that h5py lacks and that data sets use.
_FILTERS = {
    307: "bzip2",
    32001: "Blosc",
    32004: "LZ4",
    32013: "ZFP",
    32015: "zstd",
    32026: "Blosc2",
}


def matlab_fault(kind: str) -> str | None:
    if kind in MATLAB_BYTES:
        return None
    return TEXT if kind == "char" else f"is a MATLAB {kind} array; save a full numeric array"


def open_hdf5(path: Path) -> tuple[h5py.File, dict[str, bool]]:
    """The open file, and the options that opening it takes: many clusters' disks have no locks."""
    try:
        return h5py.File(path, "r"), {}
    except OSError as error:
        if not lacks_locks(error):
            raise
    return h5py.File(path, "r", locking=False), {"locking": False}


def filter_fault(dataset: h5py.Dataset) -> str | None:
    """Why the dataset cannot be unpacked, or None if it can."""
    settings = dataset.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import hdf5plugin  # noqa: F401  # Importing it registers its filters.
        if not h5py.h5z.filter_avail(code):
            return (
                f"is compressed with {_FILTERS.get(code, f'the HDF5 filter {code}')}, which h5py "
                "cannot unpack alone; `pip install hdf5plugin`, and run the command again"
            )
    return None


def _sources(dataset: h5py.Dataset, path: Path) -> tuple[Path, ...]:
    """The other files that hold the values of a linked, virtual or external dataset."""
    home = Path(dataset.file.filename)
    names = [name for name, *_ in dataset.external or ()]
    names += [part.file_name for part in dataset.virtual_sources()] if dataset.is_virtual else []
    return tuple(sorted({home, *(home.parent / name for name in names if name != ".")} - {path}))


def list_hdf5(path: Path, stack: ExitStack) -> Iterator[Array]:
    file = stack.enter_context(open_hdf5(path)[0])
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
            (matlab_fault(kind) if kind else None)
            or type_fault(dataset.dtype)
            or filter_fault(dataset),
            chunk=(dataset.chunks or ())[::order],
            attributes=partial(attributes, name),
            sources=_sources(dataset, path),
        )

    keys: list[str] = []
    file.visit_links(keys.append)
    # MATLAB keeps the contents of cells under "#refs#".
    for key in (name for name in keys if not name.startswith("#")):
        yield from listed(key, key)
