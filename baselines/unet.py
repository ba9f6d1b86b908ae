"""U-Net: convolutions on a pyramid of grids, with a skip connection across each level.

The blocks are residual and have no normalisation, which would discard the input's amplitude.
"""

from itertools import pairwise

from pydantic import PositiveInt
from torch import Tensor, nn

from opbench import Task, Unsupported, declare

from .layers.network import Activation, Shape, activation_layer, to_fields, with_coordinates

CITATION = r"""@inproceedings{ronneberger2015unet,
  title = {{U-Net}: Convolutional Networks for Biomedical Image Segmentation},
  author = {Ronneberger, Olaf and Fischer, Philipp and Brox, Thomas},
  booktitle = {Medical Image Computing and Computer-Assisted Intervention},
  year = {2015}
}"""

CONVOLUTION = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}


def stencil(task: Task, channels_in: int, channels_out: int, stride: int = 1) -> nn.Module:
    """A three-point convolution, which takes n points to ⌈n / stride⌉."""
    return CONVOLUTION[len(task.grid)](
        channels_in,
        channels_out,
        kernel_size=3,
        stride=stride,
        padding=1,
        padding_mode="circular" if task.periodic else "zeros",
    )


def halvings(grid: Shape, coarsest: int) -> int:
    """How often the grid is halved, rounding up, until no axis is longer than `coarsest`."""
    return ((max(grid) - 1) // coarsest).bit_length()


class Block(nn.Module):
    def __init__(self, task: Task, width: int, activation: Activation) -> None:
        super().__init__()
        self.change = nn.Sequential(
            stencil(task, width, width), activation_layer(activation), stencil(task, width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.change(hidden)


class Level(nn.Module):
    """One grid of the pyramid, wrapped around all the coarser ones."""

    def __init__(
        self, task: Task, width: int, coarse_width: int, coarser: nn.Module, activation: Activation
    ) -> None:
        super().__init__()
        dimensions = len(task.grid)
        self.encode = Block(task, width, activation)
        self.down = stencil(task, width, coarse_width, stride=2)
        self.coarser = coarser
        self.up = TRANSPOSED[dimensions](coarse_width, width, kernel_size=2, stride=2)
        self.decode = Block(task, width, activation)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = self.encode(hidden)
        coarse = self.up(self.coarser(self.down(hidden)))
        # An odd axis comes back one point too long.
        return self.decode(hidden + coarse[..., *map(slice, hidden.shape[2:])])


class UNet(nn.Module):
    def __init__(self, task: Task, widths: list[int], activation: Activation) -> None:
        super().__init__()
        self.task = task
        self.lift = stencil(task, task.in_channels + len(task.grid), widths[0])
        self.pyramid: nn.Module = nn.Sequential(
            Block(task, widths[-1], activation), Block(task, widths[-1], activation)
        )
        for coarse_width, width in pairwise(reversed(widths)):
            self.pyramid = Level(task, width, coarse_width, self.pyramid, activation)
        self.head = CONVOLUTION[len(task.grid)](widths[0], task.out_channels, kernel_size=1)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.shape[2:] != self.task.grid:
            raise Unsupported("its stencils are tied to the spacing of the training grid")
        fields = to_fields(with_coordinates(inputs, self.task), self.task.grid)
        return self.head(self.pyramid(self.lift(fields)))


@declare(
    label="U-Net",
    citation=CITATION,
    defaults_for={"2-D": {"width": 16}, "3-D": {"width": 16}},
    search={"width": (16, 32, 64), "max_width": (64, 128, 256), "coarsest": (4, 8, 16)},
    size_option="width",
)
def build(
    task: Task,
    *,
    width: PositiveInt = 32,
    max_width: PositiveInt = 64,
    coarsest: PositiveInt = 8,
    activation: Activation = "gelu",
) -> nn.Module:
    """A residual U-Net, deep enough to see the whole domain at any resolution."""
    levels = halvings(task.grid, coarsest) + 1
    widest = max(width, max_width)
    return UNet(task, [min(width * 2**level, widest) for level in range(levels)], activation)
