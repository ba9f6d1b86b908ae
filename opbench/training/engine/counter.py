"""Counts the calls, memory and FLOPs of torch code. Unlike times, counts repeat exactly."""

import inspect
import math
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

# Each matrix product, with the place of its first factor among the arguments.
_PRODUCTS = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "vdot"], 0),
    **dict.fromkeys(["addmm", "baddbmm", "addbmm", "addmv", "_sparse_addmm"], 1),
}
# These only reserve or relabel memory.
_NO_WORK = ("empty", "new_empty", "_unsafe_view", "sym_", "is_")
_REDUCTIONS = {"sum", "mean", "linalg_vector_norm"}
_NORMS = {"native_layer_norm", "native_group_norm", "native_batch_norm", "_softmax", "_log_softmax"}
# A norm layer takes two sums and three pointwise steps for each number.
_NORM_FLOPS = 5
_TRANSFORMS = {"_fft_c2c": 5.0, "_fft_r2c": 2.5, "_fft_c2r": 2.5}


class OperationCounter(TorchDispatchMode):
    """Counts torch's operator calls, and the bytes of new tensors in all and at their peak."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = 0
        # The calls that do work. Each is a kernel's launch on a GPU, or a few.
        self.kernels = 0
        self.allocated_bytes = 0
        self.peak_bytes = 0
        self._live_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls += 1
        self.kernels += _does_work(func)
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
    """A counter without the wrapper that hides it from torch's compiler, and imports that."""

    __torch_dispatch__ = inspect.unwrap(OperationCounter.__torch_dispatch__)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


@cache
def _does_work(func: Any) -> bool:
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return not (is_view or func.namespace == "profiler" or func.__name__.startswith(_NO_WORK))


def quick_counter() -> OperationCounter:
    """A counter that spares a dry run the second that importing torch's compiler takes."""
    return OperationCounter() if "torch._dynamo" in sys.modules else _BareCounter()


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _storages(tree: Any) -> Iterator[torch.UntypedStorage]:
    for tensor in tensors_in(tree):
        # Sparse tensors and those of torch.func have no memory of their own to point at.
        with suppress(RuntimeError):
            storage = tensor.untyped_storage()
            storage.data_ptr()
            yield storage


class FlopCounter(TorchDispatchMode):
    """Counts floating-point operations, with a multiply-add as two. torch's own counter lacks FFTs.

    `products` has those of matrix products, convolutions and attention.
    `total` adds 5 n log2 n for a complex FFT, half that for a real one, and one for each number
    that a pointwise function makes or a sum takes in, or five in a norm layer or a softmax.
    """

    def __init__(self) -> None:
        super().__init__()
        self.products = self.total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        products = _product_flops(func.overloadpacket, args, kwargs or {}, result)
        self.products += products
        self.total += products or _other_flops(func, args, result)
        return result


@contextmanager
def unfused_layers() -> Iterator[None]:
    """Stop torch fusing transformer and recurrent layers into single calls that hide their work."""
    backends: Any = torch.backends

    def switch(attention: bool, onednn: bool, cudnn: bool) -> None:
        backends.mha.set_fastpath_enabled(attention)
        backends.mkldnn.enabled, backends.cudnn.enabled = onednn, cudnn

    before = backends.mha.get_fastpath_enabled(), backends.mkldnn.enabled, backends.cudnn.enabled
    switch(False, False, False)
    try:
        yield
    finally:
        switch(*before)


def _product_flops(packet: Any, args: Any, kwargs: Any, result: Any) -> int:
    name = packet.__name__.removesuffix("_")
    if name in _PRODUCTS:
        left, right = args[_PRODUCTS[name] :][:2]
        entries = left.numel() if left.layout == torch.strided else left._nnz()
        real = 2 * entries * (right.shape[-1] if right.ndim > 1 else 1)
    elif name == "_scaled_dot_product_flash_attention_for_cpu":
        queries, keys, values = args[:3]
        pairs = math.prod(queries.shape[:-1]) * keys.shape[-2]
        real = 2 * pairs * (keys.shape[-1] + values.shape[-1])
    elif packet in flop_registry:
        real = flop_registry[packet](*args, **kwargs, out_val=result)
    else:
        return 0
    return real * (4 if isinstance(result, Tensor) and result.is_complex() else 1)


def _other_flops(func: Any, args: Any, result: Any) -> int:
    name = func.overloadpacket.__name__
    if name in _TRANSFORMS:
        signal = result if name == "_fft_c2r" else args[0]
        length = math.prod(signal.shape[axis] for axis in args[1])
        return round(_TRANSFORMS[name] * signal.numel() * math.log2(length))
    if name in _NORMS:
        return _NORM_FLOPS * args[0].numel()
    is_pointwise = torch.Tag.pointwise in func.tags and name != "clone"
    numbers = args[0] if name in _REDUCTIONS else result if is_pointwise else None
    if not isinstance(numbers, Tensor):
        return 0
    if numbers.is_complex():
        return 2 * numbers.numel()
    return numbers.numel() if numbers.is_floating_point() else 0
