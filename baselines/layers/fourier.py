"""`neuraloperator`'s spectral convolution, mended, and the same map as thin matrices."""

import torch
from neuralop.layers.embeddings import GridEmbeddingND, regular_grid_nd
from neuralop.layers.spectral_convolution import SpectralConv
from torch import Tensor

from opbench import Task

from .factored import Factors, with_ones
from .network import Shape, constant
from .spectra import inverse_real_fft, real_analysis, real_synthesis
from .truncated import to_lines, to_modes, waves

# The library's own for Darcy flow, without its H¹ loss.
LIBRARY_RECIPE = {"batch_size": 8, "optimiser": "adamw", "learning_rate": 5e-3}


def library_modes(task: Task, modes: int) -> tuple[int, ...]:
    """The `n_modes` that really keeps `modes` frequencies: the library halves its last entry."""
    return (2 * modes,) * (len(task.grid) - 1) + (2 * modes - 2,)


class MovableGrid(GridEmbeddingND):
    """The library's grid embedding, without its fault of staying on the first call's device."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.in_channels, len(task.grid), [[0.0, 1.0]] * len(task.grid))

    def forward(self, data: Tensor) -> Tensor:
        places = constant(_library_grid, tuple(data.shape[2:]), like=data)
        return torch.cat([data, places.expand(len(data), *places.shape)], 1)


def _library_grid(grid: Shape) -> Tensor:
    return torch.stack(regular_grid_nd(grid, [[0.0, 1.0]] * len(grid)))


class MendedSpectralConv(SpectralConv):
    """The library's layer, with the same weights and without two faults.

    Version 2.0.0 moves every frequency by one on odd grids beyond 1-D, and hands the inverse FFT an
    imaginary mean, which CUDA does not ignore.
    """

    def forward(self, x: Tensor, output_shape: Shape | None = None) -> Tensor:
        grid = tuple(x.shape[2:])
        return inverse_real_fft(self.mixed_spectrum(x, grid), grid) + self.bias

    def mixed_spectrum(self, x: Tensor, target: Shape) -> Tensor:
        """R · FFT(x), laid out as the spectrum of a `target` grid, but short in its last axis."""
        grid = tuple(x.shape[2:])
        weight = _kept(_multiplied_out(*self._core_and_factors()), tuple(map(min, grid, target)))
        spectrum = torch.fft.rfftn(x, dim=tuple(range(2, x.ndim)), norm="forward")
        spectrum = spectrum[..., : weight.shape[-1]]

        def rows(axis: int, size: int) -> Tensor:
            return constant(_signed_frequencies, weight.shape[axis], size, like=x)

        for axis, size in enumerate(grid[:-1], start=2):
            spectrum = spectrum.index_select(axis, rows(axis, size))
        mixed = torch.einsum("bi...,io...->bo...", spectrum, weight)
        for axis, size in enumerate(target[:-1], start=2):
            shape = (*mixed.shape[:axis], size, *mixed.shape[axis + 1 :])
            mixed = mixed.new_zeros(shape).index_copy(axis, rows(axis, size), mixed)
        return mixed

    def factors(self, grid: Shape, like: Tensor, target: Shape | None = None) -> Factors:
        """The layer without its bias, as truncated DFT matrices along the last axis.

        Beyond 1-D, each line of the grid is to be passed as one entry of the batch. The result is
        on the grid `target`, if there is one.
        """
        target = target or grid
        layout = self.laid_out_on(grid, target)
        core, factors = self._core_and_factors()
        # The channels' factors act on the spectrum, so the full weights are never formed.
        bases = factors[:2]
        weight = _kept(_multiplied_out(core, factors[2:], 2), tuple(map(min, grid, layout)))
        *counts, count = weight.shape[2:]
        there, back = [], []
        for axis, kept in enumerate(counts):
            there.append(constant(_waves_there, kept, grid[axis], like=like))
            back.append(constant(_waves_back, kept, layout[axis], target[axis], like=like))
        # (modes, inputs, outputs)
        matrices = weight.flatten(2).flatten(0, 1).T.contiguous().unflatten(1, weight.shape[:2])

        def mix(lines: Tensor) -> Tensor:
            modes = to_modes(lines.unflatten(0, (-1, *grid[:-1])), there)
            if bases:
                modes = torch.bmm(modes @ bases[0], matrices) @ bases[1].T
            else:
                modes = torch.bmm(modes, matrices)
            return to_lines(modes, back).flatten(0, -3)

        return Factors(
            constant(real_analysis, count, grid[-1], like=like),
            mix,
            constant(_synthesis, count, target[-1], like=like),
        )

    def laid_out_on(self, grid: Shape, target: Shape) -> Shape:
        """The grid whose spectrum holds the mixed frequencies, until it is fitted to `target`."""
        return grid

    def _core_and_factors(self) -> tuple[Tensor, list[Tensor]]:
        """R's core, (in, out, *frequencies), and each axis's factor if it is in Tucker form.

        torch cannot trace the library's own way to multiply them out.
        """
        if self.factorization != "Tucker":
            return self.weight.tensor, []
        core = self.weight.core
        return core, [self.weight.factors[axis] for axis in range(core.ndim)]


def _multiplied_out(core: Tensor, factors: list[Tensor], first: int = 0) -> Tensor:
    """Apply each (size, rank) factor along its axis, from the axis `first` on."""
    for axis, factor in enumerate(factors, first):
        core = torch.tensordot(factor, core, ([1], [axis])).movedim(0, axis)
    return core


def _kept(weight: Tensor, grid: Shape) -> Tensor:
    """The weights (in, out, *frequencies) of the frequencies that this grid can hold."""
    if weight.shape[-1] > grid[-1] // 2 + 1:
        weight = weight[..., : grid[-1] // 2 + 1]
    for axis, size in enumerate(grid[:-1], start=2):
        if weight.shape[axis] > size:
            weight = weight.narrow(axis, weight.shape[axis] // 2 - size // 2, size)
    return weight


def _signed_frequencies(count: int, size: int) -> Tensor:
    """Where an FFT of `size` points keeps the `count` frequencies around zero, lowest first."""
    return (torch.arange(count) - count // 2) % size


def _waves_there(count: int, size: int) -> Tensor:
    return waves(_signed_frequencies(count, size), size) / size


def _waves_back(count: int, layout: int, size: int) -> Tensor:
    return waves(_signed_frequencies(count, layout), size)


def _synthesis(count: int, size: int) -> Tensor:
    return with_ones(real_synthesis(count, size))
