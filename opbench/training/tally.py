"""Counts what a piece of torch code does. Unlike times, the counts are the same on every run."""

import weakref
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Their results, or their results' shapes, depend on values that the host must wait for.
HOST_READS = {
    "_local_scalar_dense",
    "_unique2",
    "bincount",
    "equal",
    "item",
    "masked_select",
    "nonzero",
    "unique_consecutive",
    "unique_dim",
}


class Tally(TorchDispatchMode):
    """While entered: operator calls, bytes of new tensors in all and at most, and host reads."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0
        self.allocated_bytes = 0
        self.peak_bytes = 0
        self.host_reads: set[str] = set()
        self._live_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls += 1
        name = func.overloadpacket.__name__
        if name in HOST_READS:
            self.host_reads.add("item" if name == "_local_scalar_dense" else name)
        elif name == "index" and any("bool" in str(each.dtype) for each in _tensors(args[1])):
            self.host_reads.add("indexing by a mask")
        given = {each.untyped_storage().data_ptr() for each in _tensors((args, kwargs))}
        for storage in (each.untyped_storage() for each in _tensors(result)):
            if storage.data_ptr() not in given:
                given.add(storage.data_ptr())
                self.allocated_bytes += storage.nbytes()
                self._live_bytes += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)
        return result

    def _release(self, size: int) -> None:
        self._live_bytes -= size


def _tensors(tree: Any) -> list[Tensor]:
    """The dense tensors in nested arguments; others have no single storage."""
    leaves = tree_leaves(tree)
    return [each for each in leaves if isinstance(each, Tensor) and "strided" in str(each.layout)]
