"""The U-shaped neural operator: `neuraloperator`'s model.

Of five Fourier layers, the second halves the grid and the fourth doubles it. The last two also read
the outputs of the first two.
"""

import io
from contextlib import redirect_stdout
from functools import partial

from neuralop.layers.fno_block import FNOBlocks
from neuralop.models import UNO
from pydantic import PositiveInt
from torch import Tensor, nn

import opbench

from .layers.fourier import LIBRARY_RECIPE, MendedSpectralConv, MovableGrid
from .layers.network import Shape
from .layers.spectra import inverse_real_fft

CITATION = """@article{rahman2023uno,
  title = {{U-NO}: {U}-shaped Neural Operators},
  author = {Rahman, Md Ashiqur and Ross, Zachary E. and Azizzadenesheli, Kamyar},
  journal = {Transactions on Machine Learning Research},
  year = {2023}
}"""

SCALINGS = (1, 0.5, 1, 2, 1)


@opbench.declare(
    label="U-NO",
    citation=CITATION,
    version=2,
    recipe=LIBRARY_RECIPE,
    defaults_for={"3-D": {"width": 32, "n_modes": 8}, "quick": {"width": 32, "head_width": 64}},
    search={"width": (32, 64, 96), "n_modes": (8, 16, 32), "head_width": (64, 128, 256)},
    search_for={"3-D": {"width": (16, 32, 48), "n_modes": (4, 8, 16)}},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 64,
    n_modes: PositiveInt = 16,
    head_width: PositiveInt = 256,
    keep_signs: bool = True,
) -> nn.Module:
    """The U-shaped operator of Rahman et al. `n_modes` counts frequencies of both signs."""
    if width < 4:
        raise opbench.InputError(f"width should be at least 4, since it is halved twice: {width}")
    require_room(task.grid)
    dimensions = len(task.grid)
    convolution = SignedConv if keep_signs else RescalingConv
    # The library's constructor prints to standard output.
    with redirect_stdout(io.StringIO()):
        return CheckedUNO(
            task.in_channels,
            task.out_channels,
            width,
            lifting_channels=head_width,
            projection_channels=head_width,
            n_layers=len(SCALINGS),
            uno_out_channels=[width // 2, width, width, width, width // 2],
            uno_n_modes=[[n_modes] * dimensions for _ in SCALINGS],
            uno_scalings=[[scaling] * dimensions for scaling in SCALINGS],
            positional_embedding=MovableGrid(task),
            channel_mlp_skip="linear",
            operator_block=partial(FNOBlocks, conv_module=convolution),
        )


def require_room(grid: Shape) -> None:
    """Refuse a grid that is too small to be halved."""
    if min(grid) < 4:
        raise opbench.Unsupported(f"needs 4 points along each axis, to halve it, not {min(grid)}")


class CheckedUNO(UNO):
    table_notes = ("The neuraloperator library's model with five layers, at sizes of our choice.",)

    def forward(self, x: Tensor) -> Tensor:
        require_room(tuple(x.shape[2:]))
        return super().forward(x)


class RescalingConv(MendedSpectralConv):
    """Changes the grid as the library does, by cutting or padding the end of the spectrum."""

    def forward(self, x: Tensor, output_shape: Shape | None = None) -> Tensor:
        target = self.target(x, output_shape)
        return (
            inverse_real_fft(self.mixed_spectrum(x, self.laid_out_on(x, target)), target)
            + self.bias
        )

    def transform(self, x: Tensor, output_shape: Shape | None = None) -> Tensor:
        """Resample a skip connection. The library would do so even if its grid stays the same."""
        target = self.target(x, output_shape)
        return x if target == x.shape[2:] else super().transform(x, target)

    def target(self, x: Tensor, output_shape: Shape | None) -> Shape:
        scaled = zip(x.shape[2:], self.resolution_scaling_factor, strict=True)
        return tuple(output_shape or (round(size * scaling) for size, scaling in scaled))

    def laid_out_on(self, x: Tensor, target: Shape) -> Shape:
        return tuple(x.shape[2:])


class SignedConv(RescalingConv):
    """Changes the grid without dropping or moving the negative frequencies at an axis's end."""

    def laid_out_on(self, x: Tensor, target: Shape) -> Shape:
        return target
