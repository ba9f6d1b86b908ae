"""NumPy's .npy and .npz files, which are mapped if they are large."""

import io
import math
import shutil
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ....core.errors import InputError
from ...holding import fits_in_memory, scratch_file
from ..arrays import Array, Fetch, Index, type_fault

# An .npz member of more bytes than this is mapped, and not loaded whole.
MAPPED_BYTES = 2**26
# An array that is loaded whole must leave room for the others, and for the samples taken from them.
WHOLE_COPIES = 4

_OBJECTS = (
    "is an object array, which only pickle can read; if you trust the file, convert it with "
    "d = np.load(FILE, allow_pickle=True); "
    "np.savez('plain.npz', input=d['X'][0], output=d['y']), or the like"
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
        is_short = np.lib.format.read_magic(file) == (1, 0)
        length = file.read(2 if is_short else 4)
        text = length + file.read(int.from_bytes(length, "little"))
        return cls(*_parsed(text, is_short), file.tell())

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def order(self) -> Any:
        return "F" if self.is_fortran else "C"

    @property
    def fault(self) -> str | None:
        return _OBJECTS if self.dtype.hasobject else type_fault(self.dtype)

    def fetch(self, file: IO[bytes], start: int, index: Index) -> np.ndarray:
        """A copy of some values of the array whose header is at byte `start` of the file."""
        # A new mapping for each read, so that pages already read do not count as memory in use.
        mapped = np.memmap(file, self.dtype, "r", start + self.offset, self.shape, self.order)
        return np.array(mapped[index], order="C")


# Parsing takes most of the time that a small file costs, and a folder's files have few headers.
@lru_cache(maxsize=256)
def _parsed(header: bytes, is_short: bool) -> tuple[tuple[int, ...], bool, np.dtype]:
    parse = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
    return parse(io.BytesIO(header))


def list_npy(path: Path, stack: ExitStack) -> Iterator[Array]:
    file = stack.enter_context(path.open("rb"))
    header = _NumpyHeader.read(file)
    if not header.fault and header.offset + header.size > path.stat().st_size:
        raise InputError(f"{path.name} is cut off: it ends in the middle of its array")
    yield Array(path, path.stem, header.shape, partial(header.fetch, file, 0), header.fault)


def list_npz(path: Path, stack: ExitStack) -> Iterator[Array]:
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
        if fits_in_memory(WHOLE_COPIES * header.size):
            whole = archive.read(member)
            values = np.ndarray(
                header.shape, header.dtype, whole, header.offset, order=header.order
            )
            return values.__getitem__
        with archive.open(member) as content:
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
