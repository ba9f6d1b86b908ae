"""The arithmetic of a training step. Weights, the loss and all scoring stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..core.recipe import Recipe

# These have no kernels for bfloat16 on some device, and autocast leaves them alone there.
_SINGLE_ONLY = {torch.complex, torch.polar, torch.view_as_complex} | {
    function for name, function in vars(torch.fft).items() if "fft" in name and callable(function)
}


class _ComplexInSingle(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _SINGLE_ONLY:
            args = [widened(each) if isinstance(each, torch.Tensor) else each for each in args]
        return func(*args, **(kwargs or {}))


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


@contextmanager
def mixed(recipe: Recipe, device: torch.device) -> Iterator[None]:
    """For the forward pass."""
    if recipe.precision != "bfloat16":
        yield
        return
    # A graph would go on reading cached casts of weights that have moved.
    with torch.autocast(device.type, torch.bfloat16, cache_enabled=False), _ComplexInSingle():
        yield


@contextmanager
def tensor_cores(recipe: Recipe, device: torch.device) -> Iterator[None]:
    """For the forward and the backward pass. TF32 exists only on GPUs."""
    if recipe.precision != "tf32" or device.type != "cuda":
        yield
        return
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = True
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
