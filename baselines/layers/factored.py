"""The fast layer loop for kernels of the form Kv = S · mix(A v), with A and S fixed and thin.

MCNO, FNO and WNO all have this form. Their step is bound by passes over the hidden state, so the
loop makes as few as it can: Wv, the bias and the synthesis accumulate into one buffer, the two
gradients of v do the same, and the lift is folded into the first layer.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .network import KernelNetwork, Shape, as_autocast, to_fields, with_coordinates
from .products import long_product


class Factors(NamedTuple):
    """The factors of one kernel, Kv = S · mix(A v), on one grid."""

    # A: a (count, points) matrix, or the (count,) indices of the points that it picks.
    analysis: Tensor
    # Maps (batch, count, width) to (batch, terms, width).
    mix: Callable[[Tensor], Tensor]
    # S with a last column of ones, which carries the bias: (points, terms + 1).
    synthesis: Tensor
    # Whether Kv has v itself as a further term.
    passes_through: bool = False


class Layer(NamedTuple):
    factors: Factors
    weight: Tensor
    bias: Tensor
    activation: Callable[[Tensor], Tensor] | None


def with_ones(values: Tensor) -> Tensor:
    """Append a column of ones to the last axis."""
    return functional.pad(values, (0, 1), value=1.0)


def apply_layers(features: Tensor, lift: Tensor, layers: Sequence[Layer]) -> Tensor:
    """Apply the lift and all layers: (batch, points, features) to (batch, points, width).

    `lift` is (width, features + 1), with its bias as the last column.
    """
    hidden = with_ones(features)
    for index, layer in enumerate(layers):
        hidden = apply_layer(hidden, layer, None if index else lift)
    return hidden


def apply_layer(hidden: Tensor, layer: Layer, lift: Tensor | None = None) -> Tensor:
    """σ(Wv + b + Kv) on (batch, points, width), where v is `hidden` or else its `lift`."""
    factors, weight, bias, activation = layer
    if factors.passes_through:
        weight = weight + torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
    hidden, coefficients = _Analyse.apply(*as_autocast(hidden, factors.analysis))
    if lift is not None:
        coefficients, weight = coefficients @ lift.T, weight @ lift
    terms = torch.cat([factors.mix(coefficients), bias.expand(len(hidden), 1, -1)], dim=1)
    total = _Accumulate.apply(*as_autocast(hidden, weight, factors.synthesis, terms))
    return _activate(total, activation)


def apply_head(
    hidden: Tensor, first: Any, activation: Callable[[Tensor], Tensor], second: Any
) -> Tensor:
    """Apply two linear or 1×1 layers: (batch, points, width) to (batch, points, outputs)."""
    flat = functional.linear(hidden.flatten(0, 1), first.weight.flatten(1), first.bias)
    flat = functional.linear(_activate(flat, activation), second.weight.flatten(1), second.bias)
    return flat.unflatten(0, hidden.shape[:2])


class FactoredNetwork(KernelNetwork):
    """`KernelNetwork` by the fast loop, for kernels that have `factors(grid, like)`."""

    def forward(self, inputs: Tensor) -> Tensor:
        grid = tuple(inputs.shape[2:])
        lift = torch.cat([self.lift.weight, self.lift.bias[:, None]], dim=1)
        layers = self.layers_on(grid, inputs)
        hidden = apply_layers(with_coordinates(inputs, self.task), lift, layers)
        return to_fields(apply_head(hidden, *self.head), grid)

    def layers_on(self, grid: Shape, like: Tensor) -> list[Layer]:
        parts: list[Any] = list(zip(self.kernels, self.pointwise, strict=True))
        layers = [
            Layer(kernel.factors(grid, like), pointwise.weight, pointwise.bias, self.activation)
            for kernel, pointwise in parts
        ]
        if not self.activate_last:
            layers[-1] = layers[-1]._replace(activation=None)
        return layers


def _activate(fresh: Tensor, activation: Callable[[Tensor], Tensor] | None) -> Tensor:
    if isinstance(activation, nn.ReLU):
        return fresh.relu_()
    return fresh if activation is None else activation(fresh)


def _batched(matrix: Tensor, batch: Tensor) -> Tensor:
    return matrix.expand(len(batch), -1, -1)


class _Analyse(torch.autograd.Function):
    """Returns v and A v, so that the backward pass can add one gradient into the other."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, analysis: Tensor) -> tuple[Tensor, Tensor]:
        context.analysis = analysis
        if analysis.ndim == 1:
            return hidden, hidden.index_select(1, analysis)
        return hidden, long_product(_batched(analysis, hidden), hidden)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        # In place is safe: `direct` was made by `_Accumulate.backward` for this node alone.
        direct, through_kernel = gradients
        if context.analysis.ndim == 1:
            return direct.index_add_(1, context.analysis, through_kernel), None
        return direct.baddbmm_(_batched(context.analysis.T, direct), through_kernel), None


class _Accumulate(torch.autograd.Function):
    """v Wᵀ + S · terms, in one buffer."""

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, synthesis: Tensor, terms: Tensor
    ) -> Tensor:
        context.save_for_backward(hidden, weight, synthesis)
        total = torch.bmm(_batched(synthesis, terms), terms)
        total.flatten(0, 1).addmm_(hidden.flatten(0, 1), weight.T)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None, Tensor]:
        hidden, weight, synthesis = context.saved_tensors
        gradient = gradients[0].contiguous()
        return (
            gradient @ weight if context.needs_input_grad[0] else None,
            gradient.flatten(0, 1).T @ hidden.flatten(0, 1),
            None,
            long_product(_batched(synthesis.T, gradient), gradient),
        )
