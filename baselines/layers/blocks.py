"""`neuraloperator`'s layers with their own weights, on a state whose channels are last.

The library takes each pointwise map as a convolution, which reorders its data twice. Here it is one
matrix product, and the spectral convolutions use truncated DFT matrices.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .factored import Layer, apply_head, apply_layer, with_ones
from .network import as_autocast, to_fields

FAST_FORM = "truncated DFT matrices and fused layers"


def matrix_of(convolution: Any) -> Tensor:
    """The (outputs, inputs) matrix of a 1×1 convolution."""
    return convolution.weight.flatten(1)


def lifted(network: Any, features: Tensor) -> Tensor:
    """A `ChannelMLP` of two layers and few inputs, from (..., features) to (..., width)."""
    first, second = network.fcs
    # With the weights this way round, the product for their gradient is several times as fast.
    wide = with_ones(features) @ torch.cat([matrix_of(first).T, first.bias[None]])
    return functional.linear(network.non_linearity(wide), matrix_of(second), second.bias)


def projected(network: Any, hidden: Tensor) -> Tensor:
    """A `ChannelMLP` of two layers, from (batch, *grid, width) to (batch, outputs, *grid)."""
    first, second = network.fcs
    values = apply_head(hidden.flatten(1, -2), first, network.non_linearity, second)
    return to_fields(values, tuple(hidden.shape[1:-1]))


def apply_blocks(blocks: Any, hidden: Tensor) -> Tensor:
    """All layers of an `FNOBlocks` with the library's default skips, on (batch, *grid, width)."""
    shape = hidden.shape
    grid, lines = tuple(shape[1:-1]), hidden.reshape(-1, *shape[-2:])
    parts = blocks.convs, blocks.fno_skips, blocks.channel_mlp, blocks.channel_mlp_skips
    for index, (conv, skip, network, gate) in enumerate(zip(*parts, strict=True)):
        activation = blocks.non_linearity if index < blocks.n_layers - 1 else None
        factors = conv.factors(grid, conv.bias)
        layer = Layer(factors, matrix_of(skip.conv), conv.bias.flatten(), activation)
        first, second = network.fcs
        total = apply_layer(lines, layer).flatten(0, 1)
        inner = network.non_linearity(functional.linear(total, matrix_of(first), first.bias))
        outer = torch.addcmul(second.bias, lines.flatten(0, 1), gate.weight.flatten())
        outer = torch.Tensor.addmm_(*as_autocast(outer, inner, matrix_of(second).T))
        lines = (activation(outer) if activation else outer).view_as(lines)
    return lines.view(shape)
