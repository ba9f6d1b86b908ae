"""The tensorised FNO: `neuraloperator`'s modern FNO, with Tucker-factorised spectral weights."""

from typing import Annotated

from neuralop.models import TFNO
from pydantic import Field, PositiveInt
from torch import Tensor, nn

import opbench

from .layers.blocks import FAST_FORM, apply_blocks, lifted, projected
from .layers.fourier import LIBRARY_RECIPE, MendedSpectralConv, MovableGrid

CITATION = """@article{kossaifi2024multigrid,
  title = {Multi-Grid Tensorized {F}ourier Neural Operator for High-Resolution {PDEs}},
  author = {Kossaifi, Jean and Kovachki, Nikola and Azizzadenesheli, Kamyar and Anandkumar, Anima},
  journal = {Transactions on Machine Learning Research},
  year = {2024}
}"""


class FactoredTFNO(TFNO):
    """The library's model and weights, evaluated with the channels last."""

    fast_form = FAST_FORM

    def forward(self, x: Tensor) -> Tensor:
        hidden = lifted(self.lifting, self.positional_embedding(x).movedim(1, -1))
        hidden = apply_blocks(self.fno_blocks, hidden)
        return projected(self.projection, hidden)


@opbench.declare(
    label="TFNO",
    citation=CITATION,
    recipe=LIBRARY_RECIPE,
    search={"width": (32, 64, 128), "n_modes": (16, 24, 32), "rank": (0.05, 0.1, 0.4)},
    search_for={"3-D": {"width": (16, 32, 64), "n_modes": (8, 12, 16)}},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 32,
    n_modes: PositiveInt = 16,
    layers: PositiveInt = 4,
    rank: Annotated[float, Field(gt=0, le=1)] = 0.1,
    plain: bool = False,
) -> nn.Module:
    """The tensorised FNO of Kossaifi et al. `n_modes` counts frequencies of both signs."""
    return (TFNO if plain else FactoredTFNO)(
        n_modes=(n_modes,) * len(task.grid),
        in_channels=task.in_channels,
        out_channels=task.out_channels,
        hidden_channels=width,
        n_layers=layers,
        # The library takes a whole number for the rank itself, not for a share of the weights.
        rank=float(rank),
        conv_module=MendedSpectralConv,
        positional_embedding=MovableGrid(task),
    )
