"""Compares what a model predicts on a GPU with what it would predict with the CPU's FFT.

The CPU's inverse real FFT ignores an imaginary part at the zero and Nyquist frequencies. cuFFT can
turn it into a sawtooth at some lengths, such as 8192 (PyTorch issue 154496). Only the transforms go
to the host, so this needs no second model, and suits one that runs on CUDA alone.
"""

from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.errors import FAULTS
from ..data.batches import Samples, device_of, take_of
from ..training.model import Model
from ..training.state.snapshot import preserved

# As a share of the prediction's norm. Rounding stays far below it.
TOLERANCE = 1e-4
TRUSTED_DEVICES = {"cpu"}

_TRANSFORMS = {getattr(torch.ops.aten, f"_fft_{kind}").default for kind in ("c2r", "r2c", "c2c")}


class _OnHost(TorchDispatchMode):
    """Computes every FFT on the CPU, in double precision."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _TRANSFORMS:
            return func(*args, **(kwargs or {}))
        given = args[0].cpu()
        wanted = func(given.to(torch.promote_types(given.dtype, torch.float64)), *args[1:])
        # Copied into the device's own result, whose memory layout the model may rely on.
        return func(*args).copy_(wanted)


@torch.no_grad()
def fft_difference(model: Model, samples: Samples) -> float | None:
    """The share by which the CPU's FFT changes the first prediction, or None if it only rounds.

    The model takes one step only, since a rollout would magnify rounding.
    """
    if device_of(samples).type in TRUSTED_DEVICES:
        return None

    def predicted() -> torch.Tensor:
        with preserved(model):
            return model.eval()(take_of(samples, "inputs", slice(1))).double()

    # A model that fails this extra check must still keep its scores.
    with suppress(*FAULTS):
        found = predicted()
        with _OnHost():
            wanted = predicted()
        difference = float((found - wanted).norm() / wanted.norm().maximum(found.norm()))
        if difference > TOLERANCE:
            return float(f"{difference:.2g}")
    return None
