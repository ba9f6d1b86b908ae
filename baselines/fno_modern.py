"""FNO with `neuraloperator`'s own defaults: GELU, a two-layer lift and a channel MLP per layer."""

from neuralop.models import FNO
from pydantic import PositiveInt
from torch import nn

import opbench

from .fno import CITATION, SEARCH, SEARCH_FOR, SIZES
from .layers.fourier import MendedSpectralConv, MovableGrid, library_modes


@opbench.declare(
    label="FNO (modern)",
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
) -> nn.Module:
    """The library's FNO at its own defaults, with the mended spectral convolution."""
    return FNO(
        n_modes=library_modes(task, modes),
        in_channels=task.in_channels,
        out_channels=task.out_channels,
        hidden_channels=width,
        n_layers=layers,
        conv_module=MendedSpectralConv,
        positional_embedding=MovableGrid(task),
    )
