"""The control: the best linear map, fitted in closed form.

A problem on which it beats the neural operators is too easy to tell them apart.
"""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor, nn

import opbench

from .layers.scattered import (
    Interpolation,
    Samples,
    curve_order,
    lattice_for,
    lattice_readings,
    unit_places,
)
from .layers.spectra import inverse_real_fft

BLOCK_VALUES = 2**21
# The most nodes along an axis of a lattice, in 1-D, 2-D and 3-D. Each sample costs a sparse solve.
MOST_NODES = (1025, 65, 13)
# The steps, and the training samples, on which a rollout is tried before its penalty is accepted.
TRIAL_STEPS, TRIAL_SAMPLES = 100, 8


def _fitted(value: Tensor) -> nn.Parameter:
    return nn.Parameter(value, requires_grad=False)


def _blocks(
    inputs: Tensor, targets: Tensor, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a few samples at a time, so that fitting needs no memory for all of them."""
    count = max(1, BLOCK_VALUES // max(inputs[0].numel(), targets[0].numel()))
    for given, wanted in zip(inputs.split(count), targets.split(count), strict=True):
        yield given.to(device), wanted.to(device)


def _blows_up(model: Any, inputs: Tensor, targets: Tensor) -> bool:
    """Whether a rollout outgrows twice the training frames' size, at twice their rate of growth.

    Successive frames are nearly dependent, so the best fit of one step is often an unstable one.
    """
    count, device = targets.shape[1], next(model.parameters()).device
    end, spacing = model.history * count, max(len(inputs) // TRIAL_SAMPLES, 1)
    before, after = (
        torch.linalg.vector_norm(frames.flatten(1), dim=1).double()
        for frames in (inputs[:, end - count : end], targets)
    )
    limit, growth = 2 * float(after.max()), (after.norm() / before.norm()).clamp(min=1).item()
    window = inputs[::spacing].to(device)
    for _ in range(TRIAL_STEPS):
        frame, limit = model(window), limit * growth * growth
        if not frame.flatten(1).norm(dim=1).max() <= limit:
            return True
        window = torch.cat([window[:, count:end], frame, window[:, end:]], 1)
    return False


class LinearFilter(nn.Module):
    """The linear map on a periodic grid: for each frequency, one matrix between the channels.

    In a rollout it also adds a fixed field, such as a forcing: the response to a flat spectrum.
    """

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        self.grid, self.history = task.grid, task.history
        self.axes = tuple(range(2, 2 + len(task.grid)))
        frequencies = (*task.grid[:-1], task.grid[-1] // 2 + 1)
        channels = task.in_channels + (1 if task.history else 0), task.out_channels
        self.factors = _fitted(torch.zeros(*frequencies, *channels, 2))

    def fit_training_rows(self, inputs: Tensor, targets: Tensor) -> None:
        power = cross = torch.zeros((), device=self.factors.device)
        for block in _blocks(inputs, targets, self.factors.device):
            given, wanted = (torch.fft.rfftn(part.double(), dim=self.axes) for part in block)
            given = self._with_flat(given, math.prod(self.grid))
            power = power + torch.einsum("ri...,rj...->...ij", given.conj(), given)
            cross = cross + torch.einsum("ri...,ro...->...io", given.conj(), wanted)
        # Frequencies that a channel lacks hold rounding noise, which must not be amplified.
        strongest = power.diagonal(dim1=-2, dim2=-1).real.flatten(0, -2).amax(0)
        for exponent in range(-11, 2):
            floor = torch.diag(10.0**exponent * strongest + 1e-100)
            self.factors.copy_(torch.view_as_real(torch.linalg.solve(power + floor, cross)))
            if not (self.history and _blows_up(self, inputs, targets)):
                break

    def _with_flat(self, spectrum: Tensor, level: float) -> Tensor:
        if not self.history:
            return spectrum
        return torch.cat([spectrum, torch.full_like(spectrum[:, :1], level)], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        grid = tuple(inputs.shape[2:])
        if len(grid) > 1 and grid != self.grid:
            raise opbench.Unsupported("its factors are tied to the training grid")
        spectrum = self._with_flat(torch.fft.rfftn(inputs, dim=self.axes, norm="forward"), 1)
        count = min(spectrum.shape[-1], self.factors.shape[-4])
        factors = torch.view_as_complex(self.factors)[..., :count, :, :]
        filtered = torch.einsum("bi...,...io->bo...", spectrum[..., :count], factors)
        return inverse_real_fft(filtered, grid)


def _principal_axes(blocks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The singular values and right singular vectors of the blocks, stacked into one matrix."""
    held: list[Tensor] = []
    for block in blocks:
        held.append(block)
        # The triangular factor has the same values and vectors, and no more rows than columns.
        if sum(map(len, held)) > 2 * block.shape[1]:
            held = [torch.linalg.qr(torch.cat(held), mode="r").R]
    return torch.linalg.svd(torch.cat(held), full_matrices=False)[1:]


class Ridge(nn.Module):
    """The linear map on a bounded grid: ridge regression with an intercept, in its dual form.

    The prediction is a blend of the training targets, so no points-by-points matrix is formed.
    The penalty is the one with the least leave-one-out error on the training samples. In a
    rollout, penalties with which it blows up are passed over.
    """

    def __init__(self, given: tuple[int, ...], wanted: tuple[int, ...], history: int = 0) -> None:
        """`given` and `wanted` are the shapes of one input and of one target, channels first."""
        super().__init__()
        self.grid, self.history = given[1:], history
        self.input_mean = _fitted(torch.zeros(given))
        self.target_mean = _fitted(torch.zeros(wanted))
        # Their length, the rank of the training inputs, is known only once fitted or loaded.
        self.directions = _fitted(torch.zeros(0, self.input_mean.numel()))
        self.responses = _fitted(torch.zeros(0, self.target_mean.numel()))

    def fit_training_rows(self, inputs: Tensor, targets: Tensor) -> None:
        self.input_mean.copy_(inputs.mean(0))
        self.target_mean.copy_(targets.mean(0))
        if not self.input_mean.numel():
            return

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
            whitened = given @ directions.T / sizes
            for penalty in errors:
                shrunk = whitened * (sizes**2 / (sizes**2 + penalty))
                leverage = (shrunk * whitened).sum(1) + 1 / len(inputs)
                errors[penalty] += float(
                    ((wanted - shrunk @ projected).norm(dim=1) / (1 - leverage)).sum()
                )
        self.directions.data = directions.to(inputs.dtype)
        for penalty in sorted(errors, key=errors.__getitem__):
            gains = sizes / (sizes**2 + penalty)
            self.responses.data = (projected * gains[:, None]).to(inputs.dtype)
            if not (self.history and _blows_up(self, inputs, targets)):
                break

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


class SharedPointsRidge(nn.Module):
    """The linear map on points that all samples share: `Ridge` on the values at sorted points."""

    places: Tensor

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        assert task.points
        self.domain, count = task.points, task.points.count
        self.ridge = Ridge((task.in_channels, count), (task.out_channels, count), task.history)
        self.register_buffer("places", torch.zeros(count, task.dimension))

    def fit_training_rows(self, inputs: Tensor, targets: Tensor, points: Tensor) -> None:
        places = unit_places(points[:1], self.domain)
        (order,) = curve_order(places)
        self.places.copy_(places[0, order])
        # In place, since the samples may be on the disk.
        for field in (*inputs, *targets):
            field.copy_(field[:, order])
        self.ridge.fit_training_rows(inputs, targets)

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        places = unit_places(points, self.domain)
        order = curve_order(places)
        places = places.take_along_dim(order[..., None], 1)
        if places.shape[1:] != self.places.shape or (places - self.places).abs().max() > 1e-5:
            raise opbench.Unsupported("its weights are tied to the training points")
        outputs = self.ridge(inputs.take_along_dim(order[:, None], 2))
        return outputs.take_along_dim(order.argsort(1)[:, None], 2)


class LatticeRidge(nn.Module):
    """The linear map where each sample has its own points: `Ridge` between two fixed lattices.

    It is given the inputs' local means, and how much of each place is domain. It is fitted to the
    multilinear function that is nearest to each sample's targets.
    """

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        assert task.points
        if task.dimension > len(MOST_NODES):
            raise opbench.Unsupported("1-D to 3-D only")
        self.domain, most = task.points, MOST_NODES[task.dimension - 1]
        self.sensors = lattice_for(task.points, 4, most)
        self.nodes = lattice_for(task.points, 1, most)
        self.ridge = Ridge(
            (task.in_channels + 1, math.prod(self.sensors)),
            (task.out_channels, math.prod(self.nodes)),
        )
        self.table_notes = (
            "Ridge regression from local means of the inputs, and how much of each place is "
            f"domain, to a lattice of {' × '.join(map(str, self.nodes))} nodes.",
        )

    def fit_training_rows(self, inputs: Samples, targets: Samples, points: Samples) -> None:
        roughness = _roughness(self.nodes)
        readings, fields = [], []
        for given, wanted, where in zip(inputs, targets, points, strict=True):
            places = unit_places(where[None].cpu(), self.domain)
            readings.append(lattice_readings(given[None].cpu(), places, self.domain, self.sensors))
            fields.append(
                _nearest_field(wanted.cpu(), Interpolation(places, self.nodes), roughness)
            )
        self.ridge.fit_training_rows(torch.cat(readings), torch.stack(fields))

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        places = unit_places(points, self.domain)
        fields = self.ridge(lattice_readings(inputs, places, self.domain, self.sensors))
        return Interpolation(places, self.nodes).at_places(fields.mT).mT


def _roughness(shape: tuple[int, ...]) -> Any:
    """The matrix of the sum of squared differences between neighbouring nodes."""
    steps = (sparse.eye(size - 1, size, 1) - sparse.eye(size - 1, size) for size in shape[::-1])
    return reduce(sparse.kronsum, (step.T @ step for step in steps))


def _nearest_field(values: Tensor, lattice: Interpolation, roughness: Any) -> Tensor:
    """Fit a field on the lattice by least squares: (channels, points) to (channels, nodes).

    A slight penalty on roughness carries the field across holes and gaps.
    """
    shares, indices = lattice.shares[0].double().numpy(), lattice.indices[0].numpy()
    basis = sparse.csr_matrix(
        (shares.ravel(), indices.ravel(), range(0, shares.size + 1, shares.shape[1])),
        shape=(len(shares), roughness.shape[0]),
    )
    field = spsolve(basis.T @ basis + 1e-2 * roughness, basis.T @ values.double().numpy().T)
    return torch.from_numpy(field).reshape(-1, len(values)).T.to(values.dtype)


@opbench.declare(label="Linear", points="off-grid")
def build(task: opbench.Task) -> nn.Module:
    """The least-squares linear map, in the form that suits the task's grid or points."""
    if task.points:
        return (SharedPointsRidge if task.points.sharing == "shared" else LatticeRidge)(task)
    if task.periodic:
        return LinearFilter(task)
    return Ridge((task.in_channels, *task.grid), (task.out_channels, *task.grid), task.history)
