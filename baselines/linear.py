"""The control: the best linear map, fitted in closed form.

A problem on which it beats the neural operators is too easy to tell them apart.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

import opbench

from .layers.spectra import inverse_real_fft

BLOCK_VALUES = 2**21


def _fitted(value: Tensor) -> nn.Parameter:
    return nn.Parameter(value, requires_grad=False)


def _blocks(
    inputs: Tensor, targets: Tensor, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """A few rows at a time, so that fitting needs no memory for all of them."""
    count = max(1, BLOCK_VALUES // max(inputs[0].numel(), targets[0].numel()))
    for given, wanted in zip(inputs.split(count), targets.split(count), strict=True):
        yield given.to(device), wanted.to(device)


class LinearFilter(nn.Module):
    """For periodic grids: one factor per frequency, or a matrix where there are channels."""

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        self.grid = task.grid
        self.axes = tuple(range(2, 2 + len(task.grid)))
        frequencies = (*task.grid[:-1], task.grid[-1] // 2 + 1)
        self.factors = _fitted(torch.zeros(*frequencies, task.in_channels, task.out_channels, 2))

    def fit_training_rows(self, inputs: Tensor, targets: Tensor) -> None:
        power = cross = torch.zeros((), device=self.factors.device)
        for block in _blocks(inputs, targets, self.factors.device):
            given, wanted = (torch.fft.rfftn(each.double(), dim=self.axes) for each in block)
            power = power + torch.einsum("ri...,rj...->...ij", given.conj(), given)
            cross = cross + torch.einsum("ri...,ro...->...io", given.conj(), wanted)
        # Frequencies that a channel lacks hold rounding noise, which must not be amplified.
        strongest = power.diagonal(dim1=-2, dim2=-1).real.flatten(0, -2).amax(0)
        floor = torch.diag(1e-11 * strongest + 1e-100)
        self.factors.copy_(torch.view_as_real(torch.linalg.solve(power + floor, cross)))

    def forward(self, inputs: Tensor) -> Tensor:
        grid = tuple(inputs.shape[2:])
        if len(grid) > 1 and grid != self.grid:
            raise opbench.Unsupported("its factors are tied to the training grid")
        spectrum = torch.fft.rfftn(inputs, dim=self.axes, norm="forward")
        count = min(spectrum.shape[-1], self.factors.shape[-4])
        factors = torch.view_as_complex(self.factors)[..., :count, :, :]
        filtered = torch.einsum("bi...,...io->bo...", spectrum[..., :count], factors)
        return inverse_real_fft(filtered, grid)


def _principal_axes(blocks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The singular values and right singular vectors of the blocks, one under another."""
    held: list[Tensor] = []
    for block in blocks:
        held.append(block)
        # A triangular factor has the same, in no more rows than there are points.
        if sum(map(len, held)) > 2 * block.shape[1]:
            held = [torch.linalg.qr(torch.cat(held), mode="r").R]
    return torch.linalg.svd(torch.cat(held), full_matrices=False)[1:]


class Ridge(nn.Module):
    """For other grids: ridge regression with an intercept, in its dual form.

    The prediction is a blend of the training targets, so no points-by-points matrix is formed.
    The penalty is the one with the least leave-one-out error on the training rows.
    """

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        self.grid = task.grid
        self.input_mean = _fitted(torch.zeros(task.in_channels, *task.grid))
        self.target_mean = _fitted(torch.zeros(task.out_channels, *task.grid))
        # Their length, the rank of the training inputs, is known only once fitted or loaded.
        self.directions = _fitted(torch.zeros(0, self.input_mean.numel()))
        self.responses = _fitted(torch.zeros(0, self.target_mean.numel()))

    def fit_training_rows(self, inputs: Tensor, targets: Tensor) -> None:
        self.input_mean.copy_(inputs.mean(0))
        self.target_mean.copy_(targets.mean(0))

        def centred() -> Iterator[tuple[Tensor, Tensor]]:
            for given, wanted in _blocks(inputs, targets, self.input_mean.device):
                given, wanted = given - self.input_mean, wanted - self.target_mean
                yield given.flatten(1).double(), wanted.flatten(1).double()

        sizes, directions = _principal_axes(given for given, _ in centred())
        scale = float(sizes.square().sum()) / len(inputs)
        # Centring leaves one direction, at least, that holds only rounding noise.
        real = sizes > 1e-6 * sizes[0]
        sizes, directions = sizes[real], directions[real]
        projected = sizes.new_zeros(len(sizes), self.target_mean.numel())
        for given, wanted in centred():
            projected.addmm_((given @ directions.T / sizes).T, wanted)

        # Each penalty, with its leave-one-out error.
        errors = {scale * 10.0**power: 0.0 for power in range(-6, 4)}
        for given, wanted in centred():
            rows = given @ directions.T / sizes
            for penalty in errors:
                shrunk = rows * (sizes**2 / (sizes**2 + penalty))
                leverage = (shrunk * rows).sum(1) + 1 / len(inputs)
                errors[penalty] += float(
                    ((wanted - shrunk @ projected).norm(dim=1) / (1 - leverage)).sum()
                )
        penalty = min(errors, key=errors.__getitem__)
        self.directions.data = directions.to(inputs.dtype)
        self.responses.data = (projected * (sizes / (sizes**2 + penalty))[:, None]).to(inputs.dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        if tuple(inputs.shape[2:]) != self.grid:
            raise opbench.Unsupported("its weights are tied to the training grid")
        change = (inputs - self.input_mean).flatten(1) @ self.directions.T @ self.responses
        return self.target_mean + change.view(len(inputs), *self.target_mean.shape)

    def _load_from_state_dict(self, state: dict, prefix: str, *rest: Any) -> None:
        for name in ("directions", "responses"):
            parameter = getattr(self, name)
            parameter.data = parameter.new_empty(state[prefix + name].shape)
        super()._load_from_state_dict(state, prefix, *rest)


@opbench.declare(label="Linear")
def build(task: opbench.Task) -> nn.Module:
    return LinearFilter(task) if task.periodic else Ridge(task)
