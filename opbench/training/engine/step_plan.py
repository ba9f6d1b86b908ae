"""The ways in which a CPU can take a step. They give the same gradients, to rounding."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ..model import Model
from .convolutions import Convolutions

# Of a product's norm. float32 is ten times within it, and any lesser format a hundred times past.
PRODUCT_TOLERANCE = 5e-6


@dataclass(frozen=True)
class StepPlan:
    # The rows that are taken at a time.
    micro_batch: int
    # Whether matrix products go to oneDNN. MKL leaves AMD's widest instructions unused.
    onednn: bool = False
    convolutions: Convolutions | None = None
    compiled: bool = False

    def phrase(self, batch_size: int) -> str:
        parts = {
            f"micro-batches of {self.micro_batch}": self.micro_batch < batch_size,
            "oneDNN's products": self.onednn,
            self.convolutions or "": bool(self.convolutions),
            "compiled": self.compiled,
        }
        return ", ".join(text for text, holds in parts.items() if holds) or "whole batches"


@contextmanager
def onednn_products(wanted: bool) -> Iterator[None]:
    """torch hands float32 products to oneDNN only with leave to round them.

    oneDNN takes that leave only on a processor with AMX: see `has_exact_onednn`.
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
    """Whether its products stay in float32 here: by the processor, and by trying."""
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


def compiled(model: Model) -> Model:
    """A stand-in with the same weights and state, whose operator is compiled when first called."""
    twin = copy.copy(model)
    with warnings.catch_warnings(action="ignore"):
        # Dropout must draw what it would have drawn.
        options = {"fallback_random": True, "compile_threads": 1}
        operator = torch.compile(model.operator, dynamic=False, options=options)  # type: ignore[arg-type]
    twin._modules = {**model._modules, "operator": operator}  # type: ignore[dict-item]
    return twin


def forgive_compiler() -> None:
    """Whatever it has yet to compile, and cannot, is to run as it is."""
    torch._dynamo.config.suppress_errors = True
