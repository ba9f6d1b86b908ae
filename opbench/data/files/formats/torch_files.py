"""PyTorch files of tensors, which are mapped if they are large."""

import mmap
import pickle
import shutil
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....core.errors import InputError
from ...holding import scratch_file
from ..arrays import COMPLEX, Array, Fetch, Index, loaded_whole

# A file of more bytes than this is mapped, and not loaded whole.
MAPPED_BYTES = 2**26


def list_torch(path: Path, stack: ExitStack) -> Iterator[Array]:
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
