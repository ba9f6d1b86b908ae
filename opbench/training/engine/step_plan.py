"""The faster ways to compute that a `StepPlan` can select on a CPU. They change only rounding."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..model import Model

# As a share of a product's norm. float32 errs by a tenth of it, and shorter formats by 100 times.
PRODUCT_TOLERANCE = 5e-6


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
