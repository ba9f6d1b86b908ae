"""Two other ways to take a model's convolutions on a CPU, where torch reorders each one's data."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

Convolutions = Literal["1×1 convolutions as products", "channels last"]


@contextmanager
def convolutions_as(way: Convolutions | None) -> Iterator[None]:
    """torch's layers look these functions up when called. A function mode would slow every call."""
    with ExitStack() as stack:
        for name in ("conv1d", "conv2d", "conv3d") * bool(way):
            usual = getattr(functional, name)
            stack.callback(setattr, functional, name, usual)
            setattr(functional, name, partial(_convolve, way, usual))
        yield


def _convolve(
    way: Convolutions | None,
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
    if input.ndim == weight.ndim and way == "channels last" and axes > 1:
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
