"""NumPy's and PyTorch's files, whose arrays are bytes at an offset. Nothing is unpickled."""

import math
import pickle
import shutil
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...core.errors import InputError
from ..holding import fits_in_memory, scratch_file
from .arrays import COMPLEX, Array, Fetch, Index, loaded_whole, type_fault

# The most that is mapped at a time, since `ulimit` may count a mapping as memory.
WINDOW_BYTES = 2**26
# An array that is loaded whole must leave room for the others, and for the rows taken from them.
WHOLE_COPIES = 4

_OBJECTS = (
    "is an object array, which only pickle can read; if you trust the file, convert it with "
    "d = np.load(FILE, allow_pickle=True); "
    "np.savez('plain.npz', input=d['X'][0], output=d['y']), or the like"
)


class _Stored(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    # In bytes.
    strides: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def fault(self) -> str | None:
        return _OBJECTS if self.dtype.hasobject else type_fault(self.dtype)

    def fetch(self, file: IO[bytes], index: Index) -> np.ndarray:
        spans = [range(size)[each] for size, each in zip(self.shape, index, strict=True)]
        axes = list(zip(spans, self.strides, strict=True))
        values = np.empty(tuple(map(len, spans)), self.dtype)
        offset = self.offset + sum(span.start * stride for span, stride in axes)
        if values.size:
            _copy(file, offset, [span.step * stride for span, stride in axes], values)
        return values


def _copy(file: IO[bytes], offset: int, strides: list[int], into: np.ndarray) -> None:
    reaches = [(size - 1) * stride for size, stride in zip(into.shape, strides, strict=True)]
    if sum(reaches) <= WINDOW_BYTES:
        window = np.memmap(file, np.uint8, "r", offset, sum(reaches) + into.itemsize)
        into[...] = np.ndarray(into.shape, into.dtype, window, 0, strides)
        return
    axis = int(np.argmax(reaches))
    first, second = np.array_split(into, 2, axis)
    _copy(file, offset, strides, first)
    _copy(file, offset + first.shape[axis] * strides[axis], strides, second)


def _header(file: IO[bytes]) -> _Stored:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
    faster = (shape[:axis] if fortran else shape[axis + 1 :] for axis in range(len(shape)))
    strides = tuple(dtype.itemsize * math.prod(each) for each in faster)
    return _Stored(shape, dtype, strides, file.tell())


def list_npy(path: Path, stack: ExitStack) -> Iterator[Array]:
    file = stack.enter_context(path.open("rb"))
    stored = _header(file)
    if not stored.fault and stored.offset + stored.size > path.stat().st_size:
        raise InputError(f"{path.name} is cut off: it ends in the middle of its array")
    yield Array(path, path.stem, stored.shape, partial(stored.fetch, file), stored.fault)


def list_npz(path: Path, stack: ExitStack) -> Iterator[Array]:
    file = stack.enter_context(path.open("rb"))
    archive = stack.enter_context(zipfile.ZipFile(path))

    def load(member: zipfile.ZipInfo) -> np.ndarray:
        with archive.open(member) as content:
            return np.lib.format.read_array(content, allow_pickle=False)

    @cache
    def reader(member: zipfile.ZipInfo, stored: _Stored) -> Fetch:
        compressed = member.compress_type != zipfile.ZIP_STORED
        if stored.size > WINDOW_BYTES and not compressed:
            # A member's header has 30 bytes, and ends with the lengths of two fields that follow.
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            return partial(stored._replace(offset=start + stored.offset).fetch, file)
        if fits_in_memory(WHOLE_COPIES * stored.size):
            return load(member).__getitem__
        unpacked = stack.enter_context(scratch_file(member.file_size))
        with archive.open(member) as content:
            shutil.copyfileobj(content, unpacked, 2**22)
        return partial(stored.fetch, unpacked)

    def fetch(member: zipfile.ZipInfo, stored: _Stored, index: Index) -> np.ndarray:
        return reader(member, stored)(index)

    stack.callback(reader.cache_clear)
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as content:
                stored = _header(content)
            key = member.filename.removesuffix(".npy")
            yield Array(path, key, stored.shape, partial(fetch, member, stored), stored.fault)


def list_torch(path: Path, stack: ExitStack) -> Iterator[Array]:
    import torch  # Slow to import, and no other format needs it.

    def tensors(content: Any, key: str) -> Iterator[tuple[str, torch.Tensor]]:
        if isinstance(content, torch.Tensor):
            yield key or path.stem, content.detach()
        elif isinstance(content, Mapping | list | tuple):
            for name, each in (
                content.items() if isinstance(content, Mapping) else enumerate(content)
            ):
                yield from tensors(each, f"{key}/{name}".lstrip("/"))

    @cache
    def load(device: str) -> dict[str, torch.Tensor]:
        try:
            return dict(tensors(torch.load(path, map_location=device, weights_only=True), ""))
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path.name} is damaged, or holds objects that only pickle can read (NumPy arrays "
                "among them); save tensors alone, as in torch.save({'x': x, 'y': y}, FILE)"
            ) from error

    def numbers(tensor: torch.Tensor) -> np.ndarray:
        # NumPy lacks bfloat16 and the 8-bit floats.
        return (tensor if tensor.dtype == torch.float64 else tensor.float()).numpy(force=True)

    def whole(key: str) -> np.ndarray:
        return numbers(load("cpu")[key].to_dense())

    def part(stored: _Stored, dtype: torch.dtype, index: Index) -> np.ndarray:
        return numbers(torch.from_numpy(stored.fetch(file, index)).view(dtype))

    stack.callback(load.cache_clear)
    file, size = stack.enter_context(path.open("rb")), path.stat().st_size
    # Only the zip form, the default since PyTorch 1.6, tells where a tensor lies without loading.
    in_parts = size > WINDOW_BYTES and zipfile.is_zipfile(path)
    for key, tensor in load("meta" if in_parts else "cpu").items():
        shape, item = tuple(tensor.shape), tensor.element_size()
        if tensor.is_complex() or not in_parts or tensor.layout != torch.strided or tensor.is_neg():
            fetch = loaded_whole(f"{path.name}: {key!r}", size * in_parts, partial(whole, key))
        else:
            start: Any = tensor.untyped_storage()._checkpoint_offset
            strides = tuple(item * each for each in tensor.stride())
            stored = _Stored(
                shape, np.dtype(f"i{item}"), strides, start + item * tensor.storage_offset()
            )
            fetch = partial(part, stored, tensor.dtype)
        yield Array(path, key, shape, fetch, COMPLEX if tensor.is_complex() else None)
