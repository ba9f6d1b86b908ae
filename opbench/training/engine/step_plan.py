"""The faster ways to take a step on a CPU that a `StepPlan` can select. They change only rounding.

One is to split a batch into micro-batches that fit in the cache. The loss is a sum over samples, so
their gradients add up to the batch's. `step_search` measures which ways are in fact faster.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...data.batches import Batch, take
from ...objectives.objective import Objective
from ..model import Model
from ..state.snapshot import Snapshot, preserved
from .counter import OperationCounter
from .coupling import may_split

# The bytes that one micro-batch may allocate in both passes. About a third are alive at once.
MICRO_BATCH_BYTES = 48 * 2**20
# What an operator call costs, as bytes that could have been written in that time.
CALL_BYTES = 16 * 2**10
# The work that each micro-batch repeats may be at most this share of its work on samples.
OVERHEAD = 0.15
# At this multiple of the counted size, the cost of calls has not been seen to slow any model.
SAFE_FACTOR = 5
# As a share of a product's norm. float32 errs by a tenth of it, and shorter formats by 100 times.
PRODUCT_TOLERANCE = 5e-6


def micro_batch_size(model: Model, objective: Objective, samples: Batch, batch_size: int) -> int:
    """How many samples fit in the cache, or `batch_size` if splitting is useless or inexact."""
    if batch_size <= 2:
        return batch_size
    try:
        size = _counted_size(model, objective, samples, batch_size) or batch_size
    except Exception:  # Batch norm may refuse one sample. A real fault recurs in training.
        size = batch_size
    model.zero_grad()
    return _evened(size, batch_size)


def usual_size(counted: int, batch_size: int) -> int:
    """The micro-batch size that is used unless a measurement finds a faster one."""
    return _evened(SAFE_FACTOR * counted, batch_size)


def sizes_to_try(counted: int, batch_size: int) -> tuple[list[int], list[int]]:
    """The candidate sizes below the usual one and those above it, nearest first."""
    usual = usual_size(counted, batch_size)
    factors = 1, 2, 2 * SAFE_FACTOR, 4 * SAFE_FACTOR
    sizes = sorted({_evened(factor * counted, batch_size) for factor in factors})
    return [size for size in sizes[::-1] if size < usual], [size for size in sizes if size > usual]


def _evened(size: int, batch_size: int) -> int:
    """The smallest size that splits a batch into as many parts as `size` does."""
    return math.ceil(batch_size / math.ceil(batch_size / size))


def _counted_size(
    model: Model, objective: Objective, samples: Batch, batch_size: int
) -> int | None:
    def gradients(*parts: slice) -> list[Tensor]:
        model.train().zero_grad()
        for part in parts:
            objective.losses(model, take(samples, part)).sum().backward()
        return [weight.grad for weight in model.trainable if weight.grad is not None]

    with preserved(model):
        together = gradients(slice(0, 2))
        # Taken after one pass, since the first may fill a cache.
        warm = Snapshot(model)
        with OperationCounter() as one:
            gradients(slice(0, 1))
        if one.allocated_bytes * batch_size <= MICRO_BATCH_BYTES:
            return None
        with OperationCounter() as two:
            gradients(slice(0, 2))
        if warm.changed():
            return None
    if not may_split(model, objective, samples):
        return None
    # No sample's values are involved where a model uses the batch's length or a place in it.
    with preserved(model):
        if not agree(gradients(slice(0, 1), slice(1, 2)), together):
            return None
    per_sample = max(two.allocated_bytes - one.allocated_bytes, 1)
    repeated = one.allocated_bytes - per_sample + one.calls * CALL_BYTES
    return max(1, round(max(MICRO_BATCH_BYTES, repeated / OVERHEAD) / per_sample))


def agree(first: list[Tensor], second: list[Tensor], floor: float = 1e-7) -> bool:
    """Whether tensors match to rounding. Differences below `floor` of the largest norm pass."""
    noise = floor * max(float(tensor.norm()) for tensor in second)
    return all(
        (one - other).norm() <= 1e-3 * other.norm() + noise
        for one, other in zip(first, second, strict=True)
    )


@contextmanager
def onednn_products(wanted: bool) -> Iterator[None]:
    """Send matrix products to oneDNN, if `wanted`.

    torch does so only when it is allowed to round them to bfloat16. oneDNN really rounds only on a
    processor with AMX, which `has_exact_onednn` rules out.
    """
    if not wanted:
        yield
        return
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


def has_exact_onednn() -> bool:
    """Whether oneDNN's products stay in float32 here, by the processor's features and by a test."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or torch.cpu._is_amx_tile_supported():
        return False
    generator = torch.Generator().manual_seed(0)
    for *batch, rows, inner, columns in ((512, 512, 512), (4096, 64, 64), (8, 64, 1024, 32)):
        left = torch.randn(*batch, rows, inner, generator=generator)
        right = torch.randn(*batch, inner, columns, generator=generator)
        exact = left.double() @ right.double()
        with onednn_products(True):
            if not (left @ right - exact).norm() <= PRODUCT_TOLERANCE * exact.norm():
                return False
    return True


@contextmanager
def convolutions_as(way: str | None) -> Iterator[None]:
    """Take convolutions in the way that a step plan names, to spare torch reordering their data.

    This replaces the functions that torch's layers call. A function mode would slow every call.
    """
    with ExitStack() as stack:
        for name in ("conv1d", "conv2d", "conv3d") if way else ():
            usual = getattr(functional, name)
            stack.callback(setattr, functional, name, usual)
            setattr(functional, name, partial(_convolve, way, usual))
        yield


def _convolve(
    way: str | None,
    usual: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    axes = weight.ndim - 2
    if input.ndim == weight.ndim and way == "channels_last" and axes > 1:
        layout = torch.channels_last if axes == 2 else torch.channels_last_3d
        input = input.contiguous(memory_format=layout)
    elif (
        input.ndim == weight.ndim
        and weight.shape[2:].numel() == groups == 1
        and stride in (1, (1,) * axes)
        and padding in (0, (0,) * axes)
    ):
        factors = weight.flatten(1).expand(len(input), -1, -1), input.flatten(2)
        total = torch.bmm(*factors) if bias is None else torch.baddbmm(bias[:, None], *factors)
        return total.unflatten(2, input.shape[2:])
    return usual(input, weight, bias, stride, padding, dilation, groups)


def compiled(model: Model) -> Model:
    """A twin with the same weights and state, whose operator is compiled when first called."""
    twin = copy.copy(model)
    with warnings.catch_warnings(action="ignore"):
        # Dropout must draw what it would have drawn.
        options = {"fallback_random": True, "compile_threads": 1}
        operator = torch.compile(model.operator, dynamic=False, options=options)  # type: ignore[arg-type]
    twin._modules = {**model._modules, "operator": operator}  # type: ignore[dict-item]
    return twin


def ignore_compiler_errors() -> None:
    """Let code that fails to compile later in the run execute uncompiled."""
    torch._dynamo.config.suppress_errors = True
