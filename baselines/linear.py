"""The control: the best linear map, fitted in closed form.

A problem on which it beats the neural operators is too easy to tell them apart.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor, nn

import opbench
from opbench.objectives.losses import zero_outside
from opbench.objectives.stepping import advanced

from .layers.scattered import Chart, Interpolation, Samples, curve_order, lattice_for, unit_places
from .layers.spectra import inverse_real_fft

BLOCK_VALUES = 2**21
# The most nodes along an axis of a lattice, in 1-D, 2-D and 3-D. Each sample costs a sparse solve.
MOST_NODES = (1025, 65, 13)
# The steps, and the training samples, on which a rollout is tried before its penalty is accepted.
TRIAL_STEPS, TRIAL_SAMPLES = 100, 8
# The stretches of a rollout's training windows that are held out in turn.
FOLDS = 5
# What a step may lose to persistence on some of them, as a share of what it gains on the others.
TOLERATED_LOSS = 0.1
# Under a mask, a fit is repeated at most so often, or until it moves by less than this share.
MASKED_FITS, SETTLED = 20, 1e-3


def _fitted(value: Tensor) -> nn.Parameter:
    return nn.Parameter(value, requires_grad=False)


def _block_size(inputs: Tensor, targets: Tensor) -> int:
    return max(1, BLOCK_VALUES // max(inputs[0].numel(), targets[0].numel()))


def _blocks(
    inputs: Tensor, targets: Tensor, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a few samples at a time, so that fitting needs no memory for all of them."""
    count = _block_size(inputs, targets)
    for given, wanted in zip(inputs.split(count), targets.split(count), strict=True):
        yield given.to(device), wanted.to(device)


def _fit_inside(model: Any, inputs: Tensor, targets: Tensor, fit: Callable[[], None]) -> None:
    """Fit to what lies inside any mask, with a `fit` that needs whole targets. Those are changed.

    Outside, they are given the last fit's own values, which then add nothing to its error. This
    is expectation-maximisation, and leads to the least squares of the inside alone.
    """
    fit()
    if not model.task.has_mask:
        return
    count, device = _block_size(inputs, targets), next(model.parameters()).device
    for _ in range(MASKED_FITS - 1):
        moved = size = 0.0
        for given, wanted in zip(inputs.split(count), targets.split(count), strict=True):
            filled = wanted.where(model.task.mask_of(given), model(given.to(device)).to(wanted))
            moved += float((filled - wanted).double().square().sum())
            size += float(filled.double().square().sum())
            wanted.copy_(filled)
        if moved <= SETTLED**2 * size:
            return
        fit()


def _blows_up(model: Any, inputs: Tensor, targets: Tensor) -> bool:
    """Whether a rollout outgrows twice the training frames' size, at twice their rate of growth.

    Successive frames are nearly dependent, so the best fit of one step is often an unstable one.
    """
    task, device = model.task, next(model.parameters()).device
    sizes = [
        torch.stack([_sizes(task, given, task.newest(given)), _sizes(task, given, wanted)])
        for given, wanted in _blocks(inputs, targets, device)
    ]
    before, after = torch.cat(sizes, 1).double()
    limit, growth = 2 * float(after.max()), (after.norm() / before.norm()).clamp(min=1).item()
    window = inputs[:: max(len(inputs) // TRIAL_SAMPLES, 1)].to(device)
    for _ in range(math.ceil(TRIAL_STEPS / task.bundle)):
        frames, limit = zero_outside(model(window), task.mask_of(window)), limit * growth * growth
        if not frames.flatten(1).norm(dim=1).max() <= limit:
            return True
        window = advanced(task, window, frames)
    return False


def _sizes(task: opbench.Task, inputs: Tensor, fields: Tensor) -> Tensor:
    """The norm of each sample's fields inside any mask."""
    return zero_outside(fields, task.mask_of(inputs)).flatten(1).norm(dim=1)


def _steps_to_try(
    inputs: Tensor,
    targets: Tensor,
    model: Any,
    sides: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    exponents: range,
) -> Iterator[tuple[int, Tensor]]:
    """Ridge fits of a rollout's step, the best on held-out windows first, down to persistence.

    Each is a share of the newest frame, zero or one, and the weights that give the rest. So a
    penalty may pull it towards persistence. `sides` turns inputs and targets into matrices
    (..., samples, features) and (..., samples, outputs).

    Neighbouring windows are nearly copies, so whole stretches are held out. A fit that beats
    persistence on some and loses on others has learnt a passing trend, and is left out.
    """
    newest, device = model.task.newest, next(model.parameters()).device

    def moments(given: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        power = cross = squares = torch.zeros((), device=device)
        for window, frame in _blocks(given, wanted, device):
            features, whole = sides(window, frame)
            both = torch.stack([whole, sides(window, frame - newest(window))[1]])
            power, cross = power + features.mH @ features, cross + features.mH @ both
            squares = squares + both.abs().square().flatten(1).sum(1)
        return power, cross, squares

    power, cross, _ = moments(inputs, targets)
    # Directions that a feature lacks hold rounding noise, which must not be amplified.
    strongest = power.diagonal(dim1=-2, dim2=-1).real.reshape(-1, power.shape[-1]).amax(0)
    units = (strongest if power.ndim > 2 else strongest.max()).clamp(min=1e-100).rsqrt()[..., None]
    penalties = [*(10.0**exponent for exponent in exponents), math.inf]

    def factored(power: Tensor, cross: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With these, the weights are axes @ (parts / (sizes + penalty))."""
        sizes, axes = torch.linalg.eigh(units * power * units.movedim(-1, 0))
        return units * axes, (units * axes).mH @ cross, sizes.clamp(min=0)[..., None]

    folds, errors = min(FOLDS, len(inputs)), []
    for fold in zip(inputs.tensor_split(folds), targets.tensor_split(folds), strict=True):
        own_power, own_cross, squares = moments(*fold)
        axes, parts, sizes = factored(power - own_power, cross - own_cross)
        # The squared error is a quadratic in the gains, so a further penalty costs little.
        first = (parts.conj() * (axes.mH @ own_cross)).real.sum(-1, keepdim=True)
        second = ((axes.mH @ own_power @ axes) * (parts @ parts.mH).conj()).real
        gains = (1 / (sizes + penalty) for penalty in penalties)
        changes = [(gain * (second @ gain - 2 * first)).flatten(1).sum(1) for gain in gains]
        errors.append((squares + torch.stack(changes)).flatten())
    # (folds, penalties × shares), of which the last is persistence.
    excess = torch.stack(errors) - torch.stack(errors)[:, -1:]
    steady = excess.relu().sum(0) <= TOLERATED_LOSS * (-excess).relu().sum(0)
    axes, parts, sizes = factored(power, cross)
    for index in excess.sum(0).argsort(stable=True).tolist():
        if steady[index]:
            yield index % 2, axes @ (parts[index % 2] / (sizes + penalties[index // 2]))


class LinearFilter(nn.Module):
    """The linear map on a periodic grid: for each frequency, one matrix between the channels.

    In a rollout it also adds a fixed field, such as a forcing: the response to a flat spectrum.
    """

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        self.task, self.grid, self.history = task, task.grid, task.history
        self.axes = tuple(range(2, 2 + len(task.grid)))
        frequencies = (*task.grid[:-1], task.grid[-1] // 2 + 1)
        channels = task.in_channels + (1 if task.history else 0), task.out_channels
        self.factors = _fitted(torch.zeros(*frequencies, *channels, 2))

    def fit_training_rows(self, inputs: Tensor, targets: Tensor) -> None:
        fit = self._fit_step if self.history else self._fit_pairs
        _fit_inside(self, inputs, targets, partial(fit, inputs, targets))

    def _fit_pairs(self, inputs: Tensor, targets: Tensor) -> None:
        power = cross = torch.zeros((), device=self.factors.device)
        for block in _blocks(inputs, targets, self.factors.device):
            given, wanted = map(self._spectrum, block)
            power = power + torch.einsum("ri...,rj...->...ij", given.conj(), given)
            cross = cross + torch.einsum("ri...,ro...->...io", given.conj(), wanted)
        # Frequencies that a channel lacks hold rounding noise, which must not be amplified.
        strongest = power.diagonal(dim1=-2, dim2=-1).real.flatten(0, -2).amax(0)
        floor = torch.diag(10.0**-11 * strongest + 1e-100)
        self.factors.copy_(torch.view_as_real(torch.linalg.solve(power + floor, cross)))

    def _fit_step(self, inputs: Tensor, targets: Tensor) -> None:
        def sides(given: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            given = self._with_flat(self._spectrum(given), math.prod(self.grid))
            return given.movedim((0, 1), (-2, -1)), self._spectrum(wanted).movedim((0, 1), (-2, -1))

        persistence = self.task.newest(torch.eye(inputs.shape[1] + 1, device=self.factors.device))
        for share, factors in _steps_to_try(inputs, targets, self, sides, range(-11, 3)):
            self.factors.copy_(torch.view_as_real(factors + share * persistence))
            if not _blows_up(self, inputs, targets):
                break

    def _spectrum(self, fields: Tensor) -> Tensor:
        return torch.fft.rfftn(fields.double(), dim=self.axes)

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
    On pairs, the penalty is the one with the least leave-one-out error on the training samples.
    Such a blend cannot copy an input unlike all of those, so a multiple of the newest frame is
    added where that does better.
    """

    # That multiple, for each channel.
    copied: Tensor

    def __init__(
        self, given: tuple[int, ...], wanted: tuple[int, ...], task: opbench.Task | None = None
    ) -> None:
        """`given` and `wanted` are the shapes of one input and of one target, channels first.

        `task` says what their channels hold, unless they are plain pairs.
        """
        super().__init__()
        self.task = task = task or opbench.Task(given[1:], given[0], wanted[0])
        self.grid, self.history = given[1:], task.history
        self.input_mean = _fitted(torch.zeros(given))
        self.target_mean = _fitted(torch.zeros(wanted))
        # Their length, the rank of the training inputs, is known only once fitted or loaded.
        self.directions = _fitted(torch.zeros(0, self.input_mean.numel()))
        self.responses = _fitted(torch.zeros(0, self.target_mean.numel()))
        self.copies = bool(task.history) or (given[0] - task.has_mask, *given[1:]) == wanted
        self.register_buffer("copied", torch.zeros(wanted[0], *[1] * len(self.grid)))

    def fit_training_rows(self, inputs: Tensor, targets: Tensor) -> None:
        self.input_mean.copy_(inputs.mean(0))
        self.target_mean.copy_(targets.mean(0))
        self.copied.zero_()
        if not self.input_mean.numel():
            return
        centred = (given.flatten(1) for given, _ in self._centred(inputs, targets))
        sizes, directions = _principal_axes(centred)
        scale = float(sizes.square().sum()) / len(inputs)
        # Centring leaves one direction, at least, that holds only rounding noise.
        real = sizes > 1e-6 * sizes[0]
        sizes, directions = sizes[real], directions[real]
        self.directions.data = directions.to(inputs.dtype)
        if self.history:
            fit = partial(self._fit_step, inputs, targets, directions, scale)
        else:
            fit = partial(self._fit_blend_and_copy, inputs, targets, sizes, directions, scale)
        _fit_inside(self, inputs, targets, fit)

    def _fit_blend_and_copy(
        self, inputs: Tensor, targets: Tensor, sizes: Tensor, directions: Tensor, scale: float
    ) -> None:
        self.target_mean.copy_(targets.mean(0))
        self.copied.zero_()
        error = self._fit_pairs(inputs, targets, sizes, directions, scale)
        if self.copies:
            self._fit_copy(inputs, targets)
            alone = sum(
                float(self._misses(given, rest).sum())
                for given, rest in self._centred(inputs, targets)
            )
            if alone < error:
                self._fit_pairs(inputs, targets, sizes, directions, scale)
            else:
                self.copied.zero_()

    def _misses(self, centred: Tensor, residuals: Tensor) -> Tensor:
        """The norm of each sample's residuals inside any mask."""
        fields = residuals.reshape(-1, *self.target_mean.shape)
        return _sizes(self.task, centred + self.input_mean, fields)

    def _centred(self, inputs: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of the inputs less their mean, and of the targets less theirs and the copy."""
        for given, wanted in _blocks(inputs, targets, self.input_mean.device):
            given, wanted = given - self.input_mean, wanted - self.target_mean
            yield given.double(), (wanted - self._copy_of(given)).double()

    def _copy_of(self, centred: Tensor) -> Tensor | float:
        return self.copied * self.task.newest(centred) if self.copies else 0.0

    def _fit_copy(self, inputs: Tensor, targets: Tensor) -> None:
        """Least squares, since inputs and targets may each be standardised in their own way."""
        power = cross = torch.zeros((), device=self.copied.device)
        for centred, wanted in self._centred(inputs, targets):
            given = self.task.newest(centred)
            power = power + given.square().flatten(2).sum((0, 2))
            cross = cross + (given * wanted).flatten(2).sum((0, 2))
        self.copied.copy_((cross / power.clamp(min=1e-100)).view_as(self.copied))

    def _fit_pairs(
        self, inputs: Tensor, targets: Tensor, sizes: Tensor, directions: Tensor, scale: float
    ) -> float:
        """Fit the responses, and give their leave-one-out error."""

        def whitened() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            for centred, wanted in self._centred(inputs, targets):
                yield centred, centred.flatten(1) @ directions.T / sizes, wanted.flatten(1)

        projected = sizes.new_zeros(len(sizes), self.target_mean.numel())
        for _, given, wanted in whitened():
            projected.addmm_(given.T, wanted)
        errors = {scale * 10.0**power: 0.0 for power in range(-6, 4)}
        for centred, given, wanted in whitened():
            for penalty in errors:
                shrunk = given * (sizes**2 / (sizes**2 + penalty))
                leverage = (shrunk * given).sum(1) + 1 / len(inputs)
                misses = self._misses(centred, wanted - shrunk @ projected)
                errors[penalty] += float((misses / (1 - leverage)).sum())
        penalty = min(errors, key=errors.__getitem__)
        gains = sizes / (sizes**2 + penalty)
        self.responses.data = (projected * gains[:, None]).to(inputs.dtype)
        return errors[penalty]

    def _fit_step(self, inputs: Tensor, targets: Tensor, directions: Tensor, scale: float) -> None:
        # The intercept is a feature too, since a drift must be able to fade to persistence.
        level = scale**0.5 or 1.0

        def sides(given: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
            features = (given - self.input_mean).flatten(1).double() @ directions.T
            return nn.functional.pad(features, (0, 1), value=level), wanted.flatten(1).double()

        for share, weights in _steps_to_try(inputs, targets, self, sides, range(-10, 3)):
            self.copied.fill_(share)
            self.responses.data = weights[:-1].to(inputs.dtype)
            intercept = level * weights[-1].view_as(self.target_mean)
            self.target_mean.copy_(intercept + share * self.task.newest(self.input_mean[None])[0])
            if not _blows_up(self, inputs, targets):
                break

    def forward(self, inputs: Tensor) -> Tensor:
        if tuple(inputs.shape[2:]) != self.grid:
            raise opbench.Unsupported("its weights are tied to the training grid")
        centred = inputs - self.input_mean
        change = centred.flatten(1) @ self.directions.T @ self.responses
        blend = self.target_mean + change.view(len(inputs), *self.target_mean.shape)
        return blend + self._copy_of(centred)

    def _load_from_state_dict(self, state: dict, prefix: str, *rest: Any) -> None:
        for name in ("directions", "responses"):
            parameter = getattr(self, name)
            parameter.data = parameter.new_empty(state[prefix + name].shape)
        # Weights of release 0.2.0 copy nothing.
        state.setdefault(prefix + "copied", torch.zeros_like(self.copied))
        super()._load_from_state_dict(state, prefix, *rest)


class SharedPointsRidge(nn.Module):
    """The linear map on points that all samples share: `Ridge` on the values at sorted points."""

    places: Tensor

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        assert task.points
        self.domain, count = task.points, task.points.count
        self.ridge = Ridge((task.in_channels, count), (task.out_channels, count), task)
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
    multilinear function that is nearest to each sample's targets, or in a rollout to their change,
    since a frame that went through a lattice at each step would be smoothed away.
    """

    def __init__(self, task: opbench.Task) -> None:
        super().__init__()
        assert task.points
        if task.dimension > len(MOST_NODES):
            raise opbench.Unsupported("1-D to 3-D only")
        self.chart, most = Chart(task.points), MOST_NODES[task.dimension - 1]
        self.task = task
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
        self.chart.fit(points)
        roughness = _roughness(self.nodes)
        readings, fields = [], []
        for given, wanted, where in zip(inputs, targets, points, strict=True):
            places = self.chart(where[None].cpu())
            readings.append(self.chart.readings(given[None].cpu(), places, self.sensors))
            change = (wanted - self._carried(given[None])[0]).cpu()
            if (mask := self.task.mask_of(given[None].cpu())) is not None and mask.any():
                change, places = change[:, mask[0, 0]], places[:, mask[0, 0]]
            fields.append(_nearest_field(change, Interpolation(places, self.nodes), roughness))
        self.ridge.fit_training_rows(torch.cat(readings), torch.stack(fields))

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        places = self.chart(points)
        fields = self.ridge(self.chart.readings(inputs, places, self.sensors))
        return Interpolation(places, self.nodes).at_places(fields.mT).mT + self._carried(inputs)

    def _carried(self, inputs: Tensor) -> Tensor:
        # Weights of release 0.2.0, which have no warp, give the whole frame.
        if not self.task.history or self.chart.warp is None:
            return inputs.new_zeros(1, 1, 1)
        return self.task.newest(inputs)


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


@opbench.declare(
    label="Linear", version_for={"bounded": 2, "points": 2, "rollout": 2}, points="off-grid"
)
def build(task: opbench.Task) -> nn.Module:
    """The least-squares linear map, in the form that suits the task's grid or points."""
    if task.longest_lead:
        raise opbench.Unsupported(
            "cannot multiply a field by the lead time; give it --set linear.lead_time=false"
        )
    if task.points:
        return (SharedPointsRidge if task.points.sharing == "shared" else LatticeRidge)(task)
    if task.periodic:
        return LinearFilter(task)
    return Ridge((task.in_channels, *task.grid), (task.out_channels, *task.grid), task)
