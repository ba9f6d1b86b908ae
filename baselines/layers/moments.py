"""Sums of outer products, through which LNO, GNO and MGNO avoid forming their kernels."""

from typing import Any

import torch
from torch import Tensor

from .network import as_autocast
from .products import long_product


def moments(left: Tensor, right: Tensor, transposed: Tensor | None = None) -> Tensor:
    """leftᵀ · right: (batch, points, m) and (batch, points, n) to (batch, m, n).

    `transposed` is a contiguous leftᵀ, which pays where one `left` is used often.
    """
    transposed = left.mT if transposed is None else transposed
    return _Moments.apply(*as_autocast(left, right, transposed.detach()))


class _Moments(torch.autograd.Function):
    """leftᵀ · right with contiguous gradients. Autograd's transposed one slows later passes."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, transposed: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        return long_product(transposed, right)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right = context.saved_tensors
        gradient = gradients[0].contiguous()
        return torch.bmm(right, gradient.mT), torch.bmm(left, gradient), None
