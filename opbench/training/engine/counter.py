"""Counts what some torch code does. Unlike times, the counts are the same on every run."""

import inspect
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class OperationCounter(TorchDispatchMode):
    """While entered: operator calls, and the bytes of new tensors, in all and at most."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0
        self.allocated_bytes = 0
        self.peak_bytes = 0
        self._live_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls += 1
        given = {storage.data_ptr() for storage in _storages((args, kwargs))}
        for storage in _storages(result):
            if storage.data_ptr() not in given:
                given.add(storage.data_ptr())
                self.allocated_bytes += storage.nbytes()
                self._live_bytes += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)
        return result

    def _release(self, size: int) -> None:
        self._live_bytes -= size


class _BareCounter(OperationCounter):
    """torch hides a mode from its compiler, and takes a second to import that for the purpose."""

    __torch_dispatch__ = inspect.unwrap(OperationCounter.__torch_dispatch__)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def quick_counter() -> OperationCounter:
    """For a plan, which may have no other use for torch's compiler."""
    return OperationCounter() if "torch._dynamo" in sys.modules else _BareCounter()


def tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def _storages(tree: Any) -> Iterator[torch.UntypedStorage]:
    for tensor in tensors_in(tree):
        # Sparse tensors and those of torch.func have no memory of their own to point at.
        with suppress(RuntimeError):
            storage = tensor.untyped_storage()
            storage.data_ptr()
            yield storage
