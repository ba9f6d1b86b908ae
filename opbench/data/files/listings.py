"""The arrays of each file in a folder, listed from the index and read through a few open files."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.io import digest
from ..holding import BLOCK_VALUES
from . import index
from .arrays import Array, Index, OnMesh
from .collections import Collection, recognise
from .formats import list_arrays
from .names import names_times
from .stacks import stacked

MOST_OPEN_FILES = 8
# Samples are read an array at a time, so small arrays are read together while their file is open,
# and kept: those of up to so many values, up to so many bytes in all.
SMALL_ARRAY, KEPT_BYTES = BLOCK_VALUES // 4, 32 * BLOCK_VALUES
# The index has the values of a sample's parameters and times, since every command looks at those.
MOST_PARAMETERS, MOST_TIMES = 8, 256
# The fields of an array that the index keeps as they are.
_PLAIN = ("fault", "axes", "use", "hints", "has_mixed_rows")


class Listing(NamedTuple):
    """A file's arrays by key, and the public collection that it is from."""

    collection: Collection | None
    arrays: dict[str, Array]


def list_file(path: Path, stack: ExitStack, *, is_alone: bool) -> Listing:
    arrays = list_arrays(path, stack)
    # In a folder, a mesh file is one sample, however its fields are numbered.
    if is_alone or not any(array.mesh for array in arrays.values()):
        arrays = stacked(arrays, path)
    return Listing(*recognise(arrays, path))


def sources_of(arrays: Mapping[str, Array]) -> list[Path]:
    """The other files that hold values of these arrays."""
    whole = (each for array in arrays.values() for each in (array, *array.parts))
    return sorted({source for array in whole for source in array.sources})


class Listings:
    """Lists a folder's files. Their arrays open a file again if it has been closed meanwhile."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._stamps = folder, index.Stamps()
        self._stored = index.stored_listings(folder)
        # By a file's name: its stamp; and for the index, that with its sources and its arrays.
        self._stamped: dict[str, str | None] = {}
        self._entries: dict[str, list[Any]] = {}
        self._open: OrderedDict[Path, tuple[Listing, ExitStack]] = OrderedDict()
        self._kept: OrderedDict[tuple[Path, str], np.ndarray] = OrderedDict()
        self._kept_bytes = 0
        self._wanted: set[str] = set()

    def of(self, name: str) -> Listing:
        path = self._folder / name
        if entry := self._stored.get(name):
            stamp, sources, described = entry[0], tuple(map(Path, entry[1])), entry[2]
            if stamp == self._stamps.of([path, *sources]):
                self._stamped[name], self._entries[name] = stamp, entry
                return Listing(None, self._arrays(path, sources, described))
        collection, arrays = self._opened(path)
        sources = tuple(sources_of(arrays))
        described = [] if collection else list(map(_described, arrays.values()))
        stamp = self._stamped[name] = self._stamps.of([path, *sources])
        if collection:
            lazy = partial(self._lazy, path, sources)
            return Listing(
                collection,
                {
                    key: replace(each, members={}, parts=(), **lazy(key))
                    for key, each in arrays.items()
                },
            )
        if stamp:
            self._entries[name] = [stamp, list(map(str, sources)), described]
        return Listing(None, self._arrays(path, sources, described))

    def finish(self, *others: Path) -> str | None:
        """Store the index. Returns one stamp for all listed files and these others, if any."""
        if not self._stamps.are_many:
            return None
        if any(entry is not self._stored.get(name) for name, entry in self._entries.items()):
            index.store_listings(self._folder, self._entries)
        stamps = [*self._stamped.items(), ("", self._stamps.of(others))]
        self._stored, self._entries = {}, {}
        return digest(stamps) if all(stamp for _, stamp in stamps) else None

    def close(self, keep: int = 0) -> None:
        while len(self._open) > keep:
            self._open.popitem(last=False)[1][1].close()

    def _lazy(self, path: Path, sources: tuple[Path, ...], key: str) -> dict[str, Any]:
        """The fields of an array that would otherwise hold on to its open file."""
        fetch, attributes = partial(self._fetch, path, key), partial(self._attributes, path, key)
        return {"fetch": fetch, "attributes": attributes, "sources": sources}

    def _arrays(
        self, path: Path, sources: tuple[Path, ...], described: list[Any]
    ) -> dict[str, Array]:
        arrays = {}
        for key, shape, chunk, mesh, values, *plain in described:
            fields = self._lazy(path, sources, key) | dict(zip(_PLAIN, plain, strict=True))
            if values:
                fields["fetch"] = np.array(*values).reshape(shape).__getitem__
            facts = mesh and OnMesh(mesh[0], tuple(mesh[1]))
            arrays[key] = Array(path, key, tuple(shape), chunk=tuple(chunk), mesh=facts, **fields)
        return arrays

    def _opened(self, path: Path) -> Listing:
        if path not in self._open:
            self.close(keep=MOST_OPEN_FILES - 1)
            with ExitStack() as stack:
                self._open[path] = list_file(path, stack, is_alone=False), stack.pop_all()
        self._open.move_to_end(path)
        return self._open[path][0]

    def _attributes(self, path: Path, key: str) -> Mapping[str, Any]:
        return self._opened(path).arrays[key].attributes()

    def _fetch(self, path: Path, key: str, chosen: Index) -> np.ndarray:
        if (path, key) not in self._kept:
            arrays = self._opened(path).arrays
            if math.prod(arrays[key].shape) > SMALL_ARRAY:
                return arrays[key].read(chosen)
            self._keep(path, key, arrays[key])
            self._wanted.add(key)
            for other, array in arrays.items():
                is_small = math.prod(array.shape) <= SMALL_ARRAY
                if other in self._wanted and is_small and (path, other) not in self._kept:
                    with suppress(InputError):  # It is raised if the array is asked for.
                        self._keep(path, other, array)
        values = np.array(self._kept[path, key][chosen])
        while self._kept_bytes > KEPT_BYTES:
            self._kept_bytes -= _cost(self._kept.popitem(last=False)[1])
        return values

    def _keep(self, path: Path, key: str, array: Array) -> None:
        values = self._kept[path, key] = array.read()
        self._kept_bytes += _cost(values)


def _cost(values: np.ndarray) -> int:
    """About the bytes that keeping an array takes."""
    return values.nbytes + 300


def _described(array: Array) -> list[Any]:
    """An array's entry in the index."""
    size, values = math.prod(array.shape), None
    if size <= MOST_PARAMETERS or (size <= MOST_TIMES and names_times(array.key)):
        with suppress(InputError):
            read = array.read()
            values = [read.tolist(), read.dtype.str] if read.dtype.itemsize <= 8 else None
    shape, chunk = (list(map(int, sizes)) for sizes in (array.shape, array.chunk))
    return [array.key, shape, chunk, array.mesh, values, *(getattr(array, name) for name in _PLAIN)]
