"""Six models as researchers write them, with no thought for opbench's engine."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import opbench
from opbench import Task


def library_fno(task: Task) -> nn.Module:
    from neuralop.models import FNO

    return FNO((32,), task.in_channels, task.out_channels, hidden_channels=32)


def dilated(task: Task, width: int = 32) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv1d(task.in_channels, width, 1)]
    for dilation in (1, 2, 4, 8, 4, 2, 1):
        convolution = nn.Conv1d(width, width, 3, 1, dilation, dilation, padding_mode="circular")
        layers += [convolution, nn.GroupNorm(4, width), nn.GELU()]
    return nn.Sequential(*layers, nn.Conv1d(width, task.out_channels, 1))


class PlanarFourier(nn.Module):
    def __init__(self, task: Task, width: int = 24, modes: int = 8) -> None:
        super().__init__()
        self.modes = modes
        self.lift, self.head = nn.Linear(task.in_channels, width), nn.Linear(width, 1)
        shape = (2, width, width, modes, modes)
        self.kernels = nn.ParameterList(
            torch.rand(shape, dtype=torch.cfloat) / width**2 for _ in range(4)
        )
        self.skips = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(4))

    def forward(self, inputs: Tensor) -> Tensor:
        hidden, modes = self.lift(inputs.movedim(1, -1)).movedim(-1, 1), self.modes
        for kernel, skip in zip(self.kernels, self.skips, strict=True):
            spectrum = torch.fft.rfft2(hidden)
            mixed = torch.zeros_like(spectrum)
            for rows, weight in zip((slice(modes), slice(-modes, None)), kernel, strict=True):
                corner = spectrum[..., rows, :modes]
                mixed[..., rows, :modes] = torch.einsum("bixy,ioxy->boxy", corner, weight)
            hidden = functional.gelu(torch.fft.irfft2(mixed, hidden.shape[2:]) + skip(hidden))
        return self.head(hidden.movedim(1, -1)).movedim(-1, 1)


class NormedUNet(nn.Module):
    def __init__(self, task: Task, width: int = 16) -> None:
        super().__init__()

        def block(entering: int, leaving: int) -> nn.Module:
            pairs = (entering, leaving), (leaving, leaving)
            parts = ((nn.Conv2d(*each, 3, padding=1), nn.BatchNorm2d(leaving)) for each in pairs)
            return nn.Sequential(*(layer for each in parts for layer in (*each, nn.ReLU())))

        sizes = task.in_channels, width, 2 * width, 4 * width
        self.down = nn.ModuleList(map(block, sizes, sizes[1:]))
        self.up = nn.ModuleList([block(6 * width, 2 * width), block(3 * width, width)])
        self.head = nn.Conv2d(width, task.out_channels, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else inputs))
        hidden = skips.pop()
        for block in self.up:
            hidden = block(torch.cat([functional.interpolate(hidden, None, 2), skips.pop()], 1))
        return self.head(hidden)


class _Slices(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.assign, self.values = nn.Linear(width, 32), nn.Linear(width, width)
        self.attend = nn.MultiheadAttention(width, 4, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        normed = self.norms[0](hidden)
        weights = self.assign(normed).softmax(-1)
        tokens = weights.mT @ self.values(normed) / (weights.sum(1)[..., None] + 1e-5)
        hidden = hidden + weights @ self.attend(tokens, tokens, tokens)[0]
        return hidden + self.mlp(self.norms[1](hidden))


@opbench.declare(points=True)
class SliceAttention(nn.Module):
    def __init__(self, task: Task, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(task.in_channels + task.dimension, width),
            *(_Slices(width) for _ in range(4)),
            nn.Linear(width, task.out_channels),
        )

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        return self.layers(torch.cat([inputs, points], 1).mT).mT


@opbench.declare(points=True)
class ModulatedField(nn.Module):
    """A pooled code scales and shifts the layers of a network of sines."""

    def __init__(self, task: Task, width: int = 64) -> None:
        super().__init__()
        self.encode = nn.Sequential(
            nn.Linear(task.in_channels + task.dimension, width), nn.Tanh(), nn.Linear(width, width)
        )
        self.layers = nn.ModuleList(
            nn.Linear(size, width) for size in (task.dimension, *[width] * 3)
        )
        self.films = nn.ModuleList(nn.Linear(width, 2 * width) for _ in self.layers)
        self.head = nn.Linear(width, task.out_channels)

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        code, hidden = self.encode(torch.cat([inputs, points], 1).mT).mean(1, True), points.mT
        for layer, film in zip(self.layers, self.films, strict=True):
            scale, shift = film(code).chunk(2, -1)
            hidden = torch.sin((1 + scale) * layer(hidden) + shift)
        return self.head(hidden).mT


MODELS: dict[str, Callable[..., nn.Module]] = {
    "library-fno": library_fno,
    "dilated": dilated,
    "planar-fourier": PlanarFourier,
    "normed-unet": NormedUNet,
    "slice-attention": SliceAttention,
    "modulated-field": ModulatedField,
}
