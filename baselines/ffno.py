"""The factorised Fourier neural operator: Kv = Σⱼ Kⱼv, with Kⱼ a Fourier convolution along axis j.

Each layer is b = MLP(Kv), v ← v + b, and the head reads the last b. On a periodic grid all layers
share one K. Any other grid is padded with zeros, and each layer has its own K.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import opbench
from opbench.core.domain import Grid

from .layers.network import Shape, constant, with_coordinates
from .layers.separable import along, cropped_to, padded_to
from .layers.spectra import inverse_real_fft, real_analysis, real_synthesis

CITATION = """@inproceedings{tran2023factorized,
  title = {Factorized {F}ourier Neural Operators},
  author = {Tran, Alasdair and Mathews, Alexander and Xie, Lexing and Ong, Cheng Soon},
  booktitle = {International Conference on Learning Representations},
  year = {2023}
}"""


@opbench.declare(
    label="F-FNO",
    citation=CITATION,
    recipe={"batch_size": 10, "optimiser": "adamw", "schedule": "cosine", "warmup": 0.025},
    defaults_for={
        "airfoil": {"modes": (32, 16)},
        "navier-stokes": {"batch_size": 19, "learning_rate": 2.5e-3, "warmup": 0.005},
        "quick": {"width": 32, "layers": 4},
    },
    search={"width": (32, 64, 96), "modes": (8, 16, 32), "layers": (4, 12, 24)},
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    width: PositiveInt = 64,
    modes: PositiveInt | tuple[PositiveInt, ...] = 16,
    layers: PositiveInt = 24,
    head_width: PositiveInt = 128,
    padding: NonNegativeInt = 8,
    plain: bool = False,
) -> nn.Module:
    """The factorised FNO of Tran et al., in its grid form if periodic and else its mesh form."""
    each_axis = (modes,) * len(task.grid) if isinstance(modes, int) else modes
    if len(each_axis) != len(task.grid):
        raise opbench.InputError(
            f"modes should be one number, or one for each of the {len(task.grid)} axes; got {modes}"
        )
    padding = 0 if task.periodic else padding
    # No weight is kept for a frequency that training cannot reach.
    kept = [min(m, (size + padding) // 2 + 1) for m, size in zip(each_axis, task.grid, strict=True)]
    return FFNO(task, width, kept, layers, head_width, padding, plain=plain)


class NormalisedLinear(nn.Linear):
    """A weight-normalised affine map: each row of its matrix is a gain times a unit vector."""

    def __init__(self, size_in: int, size_out: int) -> None:
        super().__init__(size_in, size_out)
        self.gain = nn.Parameter(self.weight.detach().norm(dim=1))

    def forward(self, values: Tensor) -> Tensor:
        scale = self.gain / self.weight.norm(dim=1)
        return functional.linear(values, self.weight * scale[:, None], self.bias)


class FactorisedKernel(nn.Module):
    """K: the sum of one Fourier convolution along each axis.

    Each axis has weights (frequency, input, output, real and imaginary part).
    """

    def __init__(self, width: int, modes: list[int], gain: float) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.randn(count, width, width, 2) * gain / math.sqrt(2 * width * count)
            for count in modes
        )

    def forward(self, hidden: Tensor) -> Tensor:
        """K by FFTs, on (batch, *grid, width)."""
        total = torch.zeros_like(hidden)
        for axis, weight in enumerate(self.weights, start=1):
            spectrum = torch.fft.rfft(hidden.movedim(axis, -1), norm="forward")[..., : len(weight)]
            kept = torch.view_as_complex(weight[: spectrum.shape[-1]])
            mixed = torch.einsum("...if,fio->...of", spectrum, kept)
            total = total + inverse_real_fft(mixed, (hidden.shape[axis],)).movedim(-1, axis)
        return total

    def as_matrices(self, grid: Shape) -> Callable[[Tensor], Tensor]:
        """K on this grid as a function that uses real matrix products in place of FFTs."""
        blocks = []
        for weight, size in zip(self.weights, grid, strict=True):
            real, imaginary = weight[: size // 2 + 1].unbind(-1)
            rows = torch.cat([real, imaginary], dim=2), torch.cat([-imaginary, real], dim=2)
            blocks.append(torch.cat(rows, dim=1))

        def convolve(hidden: Tensor, axis: int, block: Tensor) -> Tensor:
            waves = len(block), hidden.shape[axis]
            spectrum = along(constant(_analysis, *waves, like=block), hidden, axis)
            # (frequency, *lines, real and imaginary part, width)
            lines = spectrum.unflatten(axis, (-1, 2)).movedim((axis, axis + 1), (0, -2))
            mixed = torch.bmm(lines.reshape(len(block), -1, block.shape[1]), block)
            mixed = mixed.view(lines.shape).movedim((0, -2), (axis, axis + 1))
            synthesis = constant(_synthesis, *waves, like=block)
            return along(synthesis, mixed.flatten(axis, axis + 1), axis)

        def kernel(hidden: Tensor) -> Tensor:
            first, *others = (convolve(hidden, axis, block) for axis, block in enumerate(blocks, 1))
            return sum(others, first)

        return kernel


def _analysis(count: int, size: int) -> Tensor:
    return _parts_in_turn(real_analysis(count, size))


def _synthesis(count: int, size: int) -> Tensor:
    return _parts_in_turn(real_synthesis(count, size).T).T


def _parts_in_turn(rows: Tensor) -> Tensor:
    """Put each imaginary row under its real one, so that both lie beside the channels."""
    return torch.stack(rows.chunk(2), 1).flatten(0, 1)


class FFNO(nn.Module):
    def __init__(
        self,
        task: opbench.Task,
        width: int,
        modes: list[int],
        layers: int,
        head_width: int,
        padding: int,
        *,
        plain: bool,
    ) -> None:
        super().__init__()
        self.task = task
        self.padding = padding
        self.fast_form = None if plain else "truncated DFT matrices"
        self.lift = NormalisedLinear(task.in_channels + len(task.grid), width)
        count, gain = (1, 0.1) if task.periodic else (layers, 1.0)
        self.kernels: Any = nn.ModuleList(
            FactorisedKernel(width, modes, gain) for _ in range(count)
        )
        self.perceptrons = nn.ModuleList(
            nn.Sequential(
                NormalisedLinear(width, 4 * width),
                nn.ReLU(inplace=True),
                NormalisedLinear(4 * width, width),
            )
            for _ in range(layers)
        )
        self.head = nn.Sequential(
            NormalisedLinear(width, head_width), NormalisedLinear(head_width, task.out_channels)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        features = with_coordinates(inputs, self.task).unflatten(1, inputs.shape[2:])
        return self.on_features(features).movedim(-1, 1)

    def on_features(self, features: Tensor) -> Tensor:
        """The network, from (batch, *grid, features) to (batch, *grid, out_channels)."""
        grid = tuple(features.shape[1:-1])
        padded = self.padded(grid)
        hidden = padded_to(self.lift(features), padded)
        kernels = [
            kernel.as_matrices(padded) if self.fast_form else kernel for kernel in self.kernels
        ]
        for index, perceptron in enumerate(self.perceptrons):
            # Flattened, since an in-place ReLU on a view would cost the backward pass a copy.
            flat = kernels[index % len(kernels)](hidden).flatten(0, -2)
            update = perceptron(flat).view(hidden.shape)
            hidden = hidden + update
        return self.head(cropped_to(update, grid))

    def padded(self, grid: Shape) -> Shape:
        """The grid with its padding, such that each frequency keeps its wavelength in training."""
        cells, trained_cells = (
            Grid(shape, self.task.periodic).cells for shape in (grid, self.task.grid)
        )
        return tuple(
            max(size, round((trained + self.padding) * max(now, 1) / max(then, 1)))
            for size, trained, now, then in zip(
                grid, self.task.grid, cells, trained_cells, strict=True
            )
        )
