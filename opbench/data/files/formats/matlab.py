"""MATLAB files. Those of version 7.3 are HDF5."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy  # It imports scipy.io, which is slow, on first use.

from ....core.errors import InputError
from ..arrays import Array, loaded_whole, type_fault
from .hdf5 import MATLAB_BYTES, list_hdf5, matlab_fault


def list_matlab(path: Path, stack: ExitStack) -> Iterator[Array]:
    if h5py.is_hdf5(path):
        yield from list_hdf5(path, stack)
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
            yield Array(path, key, np.shape(value), np.asarray, matlab_fault("sparse"))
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
            size = math.prod(shape) * MATLAB_BYTES.get(kind, 0)
            fetch = loaded_whole(f"{path.name}: {key!r} {shape}", size, partial(load, key))
            yield Array(path, key, tuple(shape), fetch, matlab_fault(kind))
