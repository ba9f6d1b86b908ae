"""The Fourier neural operator: `neuraloperator`'s model in the classic configuration.

    Kv = IFFT(R · FFT(v)), with a complex matrix R for each of the lowest frequencies.

This is the 2021 model: ReLU, an affine lift, no batch norm and no channel MLP. `fno-modern` has
the library's own defaults.
"""

import math

import torch
from neuralop.models import FNO
from pydantic import PositiveInt
from torch import Tensor, nn

import opbench

from .layers.factored import Layer, apply_head, apply_layers
from .layers.fourier import MendedSpectralConv, MovableGrid, library_modes
from .layers.network import Activation, Shape, activation_layer, constant, to_fields, to_points

CITATION = r"""@inproceedings{li2021fourier,
  title = {{F}ourier Neural Operator for Parametric Partial Differential Equations},
  author = {Li, Zongyi and Kovachki, Nikola and Azizzadenesheli, Kamyar and Liu, Burigede and
    Bhattacharya, Kaushik and Stuart, Andrew and Anandkumar, Anima},
  booktitle = {International Conference on Learning Representations},
  year = {2021}
}"""

# The sizes that FNO's authors use in two dimensions, and in three.
SIZES = {"2-D": {"width": 32, "modes": 12}, "3-D": {"width": 20, "modes": 8}}
SEARCH = {"width": (32, 64, 128), "modes": (8, 16, 32), "layers": (3, 4, 6)}
SEARCH_FOR = {
    "2-D": {"width": (16, 32, 64), "modes": (8, 12, 24)},
    "3-D": {"width": (12, 20, 32), "modes": (4, 8, 12)},
}


class OnceActivatedFNO(FNO):
    """The library's model with one activation in each layer.

    Without a channel MLP the library applies it twice, which is harmless only for ReLU.
    """

    def forward(self, x: Tensor) -> Tensor:
        hidden, blocks = self.lifting(self.positional_embedding(x)), self.fno_blocks
        for index, (conv, skip) in enumerate(zip(blocks.convs, blocks.fno_skips, strict=True)):
            hidden = self.non_linearity(hidden) if index else hidden
            hidden = conv(hidden) + skip(hidden)
        return self.projection(hidden)


class FactoredFNO(FNO):
    """The library's model and weights, evaluated by the fast layer loop."""

    fast_form = "truncated DFT matrices and fused layers"

    def forward(self, x: Tensor) -> Tensor:
        grid = tuple(x.shape[2:])
        place = constant(_library_coordinates, grid, like=x).expand(len(x), -1, -1)
        features = torch.cat([to_points(x), place], dim=-1)
        activation = self.non_linearity
        layers = [
            Layer(
                conv.factors(grid, x), skip.conv.weight.flatten(1), conv.bias.flatten(), activation
            )
            for conv, skip in zip(self.fno_blocks.convs, self.fno_blocks.fno_skips, strict=True)
        ]
        layers[-1] = layers[-1]._replace(activation=None)
        (lifting,) = self.lifting.fcs
        lift = torch.cat([lifting.weight.flatten(1), lifting.bias[:, None]], dim=1)
        hidden = apply_layers(features.view(-1, grid[-1], features.shape[-1]), lift, layers)
        first, second = self.projection.fcs
        values = apply_head(hidden, first, activation, second)
        return to_fields(values.view(len(x), -1, self.out_channels), grid)


def _library_coordinates(grid: Shape) -> Tensor:
    """The coordinates of the library's grid embedding, i/n on each axis: (points, dimensions)."""
    axes = [torch.arange(size, dtype=torch.float64) / size for size in grid]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).flatten(0, -2)


@opbench.declare(
    label="FNO",
    citation=CITATION,
    defaults_for=SIZES,
    search=SEARCH,
    search_for=SEARCH_FOR,
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 64,
    modes: PositiveInt = 16,
    layers: PositiveInt = 4,
    head_width: PositiveInt = 128,
    activation: Activation = "relu",
    plain: bool = False,
) -> nn.Module:
    """The Fourier neural operator of Li et al."""
    plain_form = FNO if activation == "relu" else OnceActivatedFNO
    model = (plain_form if plain else FactoredFNO)(
        n_modes=library_modes(task, modes),
        in_channels=task.in_channels,
        out_channels=task.out_channels,
        hidden_channels=width,
        n_layers=layers,
        lifting_channel_ratio=0,
        # The library rounds the product down, so aim half a channel high.
        projection_channel_ratio=(head_width + 0.5) / width,
        use_channel_mlp=False,
        fno_skip="linear",
        non_linearity=activation_layer(activation),
        conv_module=MendedSpectralConv,
        positional_embedding=MovableGrid(task),
    )
    for conv in model.fno_blocks.convs:
        # The original's uniform initialisation ends at half the error of the library's Gaussian.
        weight = conv.weight.tensor
        start = torch.view_as_complex(torch.rand(*weight.shape[2:], width, width, 2) / width**2)
        # Frequency-major in memory, as the products read it; the shape stays the library's.
        weight.data = start.movedim((-2, -1), (0, 1))
        nn.init.uniform_(conv.bias, -1 / math.sqrt(width), 1 / math.sqrt(width))
    return model
