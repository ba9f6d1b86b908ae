"""The low-rank neural operator, which is neither DeepONet nor the Laplace neural operator.

(Kv)ₒ(x) = Σᵢᵣ φₒᵢᵣ(x) · mean over y of ψₒᵢᵣ(y) vᵢ(y), where φ and ψ are perceptrons that read the
input and the coordinate. Each layer is v ← ReLU(BatchNorm(Wv + b + Kv)), the last without ReLU.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

import opbench

from .layers.factored import apply_head
from .layers.moments import moments
from .layers.network import perceptron, require_one_dimension, with_coordinates
from .layers.sizes import size_notes

CITATION = """@article{kovachki2023neural,
  title = {Neural Operator: Learning Maps Between Function Spaces With Applications to {PDEs}},
  author = {Kovachki, Nikola and Li, Zongyi and Liu, Burigede and Azizzadenesheli, Kamyar and
            Bhattacharya, Kaushik and Stuart, Andrew and Anandkumar, Anima},
  journal = {Journal of Machine Learning Research},
  volume = {24},
  number = {89},
  pages = {1--97},
  year = {2023}
}"""

AUTHORS_SIZES = {"width": 32, "rank": 4, "kernel_width": 256, "layers": 4, "head_width": 128}

# The authors' coordinate spans [0, 2π].
_EXTENT = 2 * math.pi


@opbench.declare(
    label="LNO",
    citation=CITATION,
    recipe={"learning_rate": 3e-3, "normalise": True},
    defaults_for={"published": AUTHORS_SIZES | {"learning_rate": 1e-3}},
    search={"width": (16, 24, 48), "rank": (2, 4, 8), "kernel_width": (48, 96, 192)},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 24,
    rank: PositiveInt = 4,
    kernel_width: PositiveInt = 96,
    layers: PositiveInt = 4,
    head_width: PositiveInt = 128,
    spread_kinks: bool = True,
    plain: bool = False,
) -> nn.Module:
    """The low-rank neural operator of Li et al., at a reduced size."""
    require_one_dimension(task)
    hidden_sizes = [math.ceil(kernel_width / share) for share in (4, 2, 1)]
    model = LNO(task, width, rank, hidden_sizes, layers, head_width, plain=plain)
    model.table_notes = size_notes(
        AUTHORS_SIZES,
        width=width,
        rank=rank,
        kernel_width=kernel_width,
        layers=layers,
        head_width=head_width,
    )
    if spread_kinks:
        for kernel in model.kernels:
            kernel.spread_kinks()
        model.table_notes += ("The kernel networks start with kinks spread over the domain.",)
    return model


class LowRankKernel(nn.Module):
    """K, from the two perceptrons φ and ψ.

    The outputs of φ are ordered (output, input, rank), and those of ψ (input, output, rank).
    """

    def __init__(self, sizes: Sequence[int], width: int, rank: int) -> None:
        super().__init__()
        self.phi: Any = perceptron([*sizes, width * width * rank])
        self.psi: Any = perceptron([*sizes, width * width * rank])
        for layer in self.modules():
            if isinstance(layer, nn.ReLU):
                layer.inplace = True

    @torch.no_grad()
    def spread_kinks(self) -> None:
        """Start the kink of each first-layer unit at a random place in the domain.

        PyTorch's start puts most of them near x = 0 or outside, which a narrow layer cannot afford.
        """
        for first in (self.phi[0], self.psi[0]):
            first.bias.copy_(-first.weight[:, -1] * _EXTENT * torch.rand_like(first.bias))

    def forward(self, hidden: Tensor, features: Tensor) -> Tensor:
        """K from φ and ψ at every point. Both arguments are (batch, points, channels)."""
        batch, points, width = hidden.shape
        flat = features.flatten(0, 1)
        phi = self.phi(flat).view(batch, points, width, width, -1)
        psi = self.psi(flat).view(batch, points, width, width, -1)
        means = torch.einsum("byior,byi->boir", psi, hidden) / points
        return torch.einsum("bxoir,boir->bxo", phi, means)

    def from_moments(self, hidden: Tensor, features: Tensor) -> Tensor:
        """K without forming φ or ψ at every point.

        Their last layers are affine, so they can act once for each sample, after the mean over y
        and before the evaluation at x.
        """
        batch, points, width = hidden.shape
        flat = features.flatten(0, 1)
        psi_basis = self.psi[:-1](flat).view(batch, points, -1)
        psi_weight = self.psi[-1].weight.view(width, -1, psi_basis.shape[-1])
        products = (moments(hidden, psi_basis) / points).permute(1, 2, 0)
        offsets = self.psi[-1].bias.view(width, -1, 1) * (
            hidden.sum(1).T.contiguous()[:, None] / points
        )
        means = torch.baddbmm(offsets, psi_weight, products.contiguous())
        # (input, output · rank, batch) to (output, batch, input · rank)
        means = means.view(width, width, -1, batch).transpose(0, 1).reshape(width, -1, batch).mT

        phi_basis = self.phi[:-1](flat).view(batch, points, -1)
        phi_weight = self.phi[-1].weight.view(width, -1, phi_basis.shape[-1])
        bias = self.phi[-1].bias.view(width, -1, 1)
        # The product's gradient is a `bmm` of inner size 1, which a GPU would hand to Triton.
        constants = means @ bias if means.is_cpu else (means * bias.mT).sum(2, keepdim=True)
        slopes = (means @ phi_weight).permute(1, 2, 0)
        return torch.baddbmm(constants.permute(1, 2, 0), phi_basis, slopes.contiguous())


class LNO(nn.Module):
    table_notes: tuple[str, ...] = ()

    def __init__(
        self,
        task: opbench.Task,
        width: int,
        rank: int,
        hidden_sizes: Sequence[int],
        layers: int,
        head_width: int,
        *,
        plain: bool,
    ) -> None:
        super().__init__()
        self.task = task
        self.fast_form = None if plain else "moments in place of per-point matrices"
        sizes = [task.in_channels + 1, *hidden_sizes]
        self.lift = nn.Linear(sizes[0], width)
        self.kernels: Any = nn.ModuleList(LowRankKernel(sizes, width, rank) for _ in range(layers))
        self.pointwise = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(layers))
        self.head = perceptron([width, head_width, task.out_channels])

    def forward(self, inputs: Tensor) -> Tensor:
        features = with_coordinates(inputs, self.task)
        features = torch.cat([features[..., :-1], _EXTENT * features[..., -1:]], dim=-1)
        hidden = self.lift(features)
        for index, kernel in enumerate(self.kernels):
            integrate = kernel.from_moments if self.fast_form else kernel
            total = self.pointwise[index](hidden) + integrate(hidden, features)
            flat = self.norms[index](total.flatten(0, 1))
            hidden = (flat.relu_() if index < len(self.kernels) - 1 else flat).view_as(hidden)
        return apply_head(hidden, *self.head).mT
