"""The Monte Carlo-type neural operator.

Each layer draws N points y once, and keeps them:

    k[n, o] = Σᵢ φ[n, i, o] vᵢ(yₙ)        M[o, c] = (1/N) Σₙ k[n, o] v_c(yₙ)

The index o counts knots spread over the domain, and Kv is M interpolated linearly from them to
the grid. So K is quadratic in v.

The form on scattered points is opbench's. There yₙ is a place in the domain, where no point need
lie, so v(yₙ) is the mean of v around it; and φ is √N times the weights that are trained.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import opbench
from opbench.core.domain import Grid, Points
from opbench.suites.citations import CITATION

from .layers.factored import FactoredNetwork, Factors, with_ones
from .layers.network import (
    Activation,
    KernelNetwork,
    Shape,
    constant,
    to_fields,
    to_points,
    training_positions,
)
from .layers.sampling import Sampling, draw_by_importance, draw_points
from .layers.scattered import Chart, Charted, Interpolation, cells_of, lattice_for, means_from

SEARCH = {"width": (32, 64, 128), "samples": (50, 100, 200), "layers": (3, 4, 6)}


class MonteCarloKernel(nn.Module):
    """K on a grid. As in the paper, `samples` counts its Monte Carlo points, not data samples."""

    points: Tensor
    importance: Tensor

    def __init__(
        self,
        task: opbench.Task,
        *,
        width: int,
        samples: int,
        knots: int,
        sampling: Sampling,
        periodic_knots: bool,
    ) -> None:
        super().__init__()
        self.task = task
        self.knots = knots
        self.periodic_knots = periodic_knots and task.periodic
        self.weighted = sampling == "importance"
        # Coordinates in the unit cube, (samples, dimensions), so that they fit other grids too.
        indices = draw_points(sampling, samples, task.grid)
        self.register_buffer("points", indices / _cells(task.grid, task.periodic).float())
        self.register_buffer("importance", torch.ones(samples))
        self.phi = _initial_phi(samples, width, knots ** len(task.grid))

    def redraw_by_importance(self, inputs: Tensor) -> None:
        indices, weights = draw_by_importance(len(self.points), inputs)
        self.points.copy_(indices / _cells(self.task.grid, self.task.periodic))
        self.importance.copy_(weights)

    def forward(self, hidden: Tensor, grid: Shape) -> Tensor:
        """K in its plain form, on (batch, points, width)."""
        indices, shares = self._neighbours(grid)
        sampled = _blend(hidden[:, indices], shares)
        kernel = torch.einsum("bni,nio->bno", sampled, self.phi) * self.importance[:, None]
        at_knots = torch.einsum("bnc,bno->boc", sampled, kernel) / len(self.phi)
        if self.periodic_knots or grid != self.task.grid:
            return self._synthesis(grid, hidden)[:, :-1] @ at_knots
        fields = to_fields(at_knots, (self.knots,) * len(grid))
        mode = "linear" if len(grid) == 1 else "bilinear"
        return to_points(functional.interpolate(fields, size=grid, mode=mode))

    def factors(self, grid: Shape, like: Tensor) -> Factors:
        indices, shares = self._neighbours(grid)
        return Factors(indices, partial(self._mix, shares), self._synthesis(grid, like))

    def _mix(self, shares: Tensor | None, picked: Tensor) -> Tensor:
        importance = self.importance if self.weighted else None
        return _at_knots(_blend(picked, shares), self.phi, importance)

    def _synthesis(self, grid: Shape, like: Tensor) -> Tensor:
        return constant(
            _knot_interpolation,
            grid,
            self.task.grid,
            self.task.periodic,
            self.knots,
            self.periodic_knots,
            like=like,
        )

    def _neighbours(self, grid: Shape) -> tuple[Tensor, Tensor | None]:
        """Flat indices of the grid points that the samples read, and the share of each.

        On the training grid each sample is one point. Elsewhere it is interpolated from the
        corners of its cell: indices (corners × samples,) and shares (corners, samples, 1).
        """
        position = self.points * constant(_cells, grid, self.task.periodic, like=self.points)
        if grid == self.task.grid:
            return _flat_index(position.round().long(), grid), None
        below, fraction = position.floor().long(), position.frac()
        indices, shares = [], []
        for corner in product((0, 1), repeat=len(grid)):
            step = below.new_tensor(corner)
            indices.append(_flat_index((below + step) % below.new_tensor(grid), grid))
            shares.append(torch.where(step == 1, fraction, 1 - fraction).prod(1, keepdim=True))
        return torch.cat(indices), torch.stack(shares)


def _initial_phi(samples: int, width: int, knots: int) -> nn.Parameter:
    phi = torch.empty(samples, width, knots).uniform_(-1, 1)
    return nn.Parameter(phi / phi.norm(dim=0))


def _at_knots(sampled: Tensor, phi: Tensor, importance: Tensor | None = None) -> Tensor:
    """M, from v at the drawn points: (batch, samples, width) to (batch, knots, width)."""
    kernel = torch.bmm(sampled.transpose(0, 1), phi)
    if importance is not None:
        kernel = kernel * importance[:, None, None]
    # In this order, every product of the backward pass finds its rows contiguous.
    return torch.bmm(sampled.mT, kernel.transpose(0, 1)).mT / len(phi)


def _cells(grid: Shape, periodic: bool) -> Tensor:
    return torch.tensor(Grid(grid, periodic).cells, dtype=torch.float64).clamp(min=1)


def _flat_index(indices: Tensor, grid: Shape) -> Tensor:
    return indices[:, 0] if len(grid) == 1 else indices[:, 0] * grid[1] + indices[:, 1]


def _blend(picked: Tensor, shares: Tensor | None) -> Tensor:
    return picked if shares is None else (picked.unflatten(1, (len(shares), -1)) * shares).sum(1)


def _knot_interpolation(
    grid: Shape, trained_grid: Shape, periodic: bool, knots: int, wrap: bool
) -> Tensor:
    """Each knot's share at each point, and a column of ones: (points, knots + 1)."""
    matrices = []
    for size, trained_size in zip(grid, trained_grid, strict=True):
        position = (training_positions(size, trained_size, periodic) + 0.5) * knots / trained_size
        position = position - 0.5 if wrap else (position - 0.5).clamp(0, knots - 1)
        below, fraction = position.floor().long(), (position % 1)[:, None]
        left, right = (functional.one_hot(index % knots, knots) for index in (below, below + 1))
        matrices.append(left * (1 - fraction) + right * fraction)
    return with_ones(reduce(torch.kron, matrices))


class MCNO(KernelNetwork):
    @property
    def fit_training_rows(self) -> Callable[[Tensor, Tensor], None] | None:
        """The hook that draws points by importance, or None, which spares a copy of the data."""
        weighted = [
            kernel
            for kernel in self.kernels
            if isinstance(kernel, MonteCarloKernel) and kernel.weighted
        ]

        def redraw(inputs: Tensor, targets: Tensor) -> None:
            for kernel in weighted:
                kernel.redraw_by_importance(inputs)

        return redraw if weighted else None


class FactoredMCNO(MCNO, FactoredNetwork):
    fast_form = "a fixed interpolation matrix and fused layers"


class ScatteredKernel(nn.Module):
    """K on scattered points, as far as its values at the knots."""

    points: Tensor

    def __init__(
        self, domain: Points, *, width: int, samples: int, knots: int, sampling: Sampling
    ) -> None:
        super().__init__()
        # A drawn place reads as far as the next one, so that together they cover the domain.
        self.spacing = lattice_for(domain, max(domain.count / samples, 2))
        fine = 2**20
        self.register_buffer(
            "points", draw_points(sampling, samples, (fine,) * domain.dimension) / fine
        )
        self.phi = _initial_phi(samples, width, knots**domain.dimension)

    def forward(self, hidden: Tensor, places: Tensor, volumes: Tensor) -> Tensor:
        """M: (batch, points, width) to (batch, knots, width)."""
        cells = cells_of(self.spacing, places)
        # (batch, samples, points): about each drawn place, a tent whose integral is one.
        weights = volumes.mT * cells.prod()
        for sample, place in zip((self.points * cells).T, (places * cells).unbind(2), strict=True):
            weights = weights * (1 - (sample[:, None] - place[:, None]).abs()).relu()
        sampled = means_from(weights @ hidden, weights.sum(2, keepdim=True))
        # Few drawn places see the geometry, and without the factor Adam is slow to find them.
        return _at_knots(sampled, self.phi) * len(self.phi) ** 0.5


class ScatteredMCNO(KernelNetwork, Charted):
    table_notes = (
        "Its form on points is opbench's, not the paper's: each sample is a place in the domain, "
        "and reads the mean of the points around it. Its defaults there were chosen on validation "
        "samples.",
    )
    knots: Shape

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:  # type: ignore[override]
        places = self.chart(points)
        hidden = self.lift(torch.cat([inputs.mT, places], 2))
        places = places.clamp(0, 1)
        volumes = self.chart.volumes(places)
        synthesis = Interpolation(places, self.knots).matrix()
        for kernel, pointwise in zip(self.kernels, self.pointwise, strict=True):
            at_knots = kernel(hidden, places, volumes)
            hidden = self.activation(torch.baddbmm(pointwise(hidden), synthesis, at_knots))
        return self.head(hidden).mT


@opbench.declare(
    label="MCNO",
    citation=CITATION,
    version_for={"points": 2},
    points="off-grid",
    defaults_for={
        "kdv": {"samples": 75},
        "points": {"sampling": "stratified", "activation": "gelu"},
    },
    search=SEARCH,
    size_option="width",
)
def build(
    task: opbench.Task,
    *,
    samples: PositiveInt = 100,
    width: PositiveInt = 64,
    layers: PositiveInt = 4,
    head_width: PositiveInt = 128,
    knots: PositiveInt | None = None,
    sampling: Sampling = "uniform",
    periodic_knots: bool = False,
    activation: Activation = "relu",
    plain: bool = False,
) -> nn.Module:
    """The Monte Carlo-type neural operator of Choutri et al.

    `knots` counts along each axis. By default there are about `width` in all.
    """
    knots = knots or int(width ** (1 / task.dimension) + 1e-9)
    ends: dict[str, Any] = {
        "width": width,
        "head_width": head_width,
        "activation": activation,
        "head_activation": activation,
        "activate_last": True,
    }
    if task.points:
        if sampling == "importance":
            raise opbench.Unsupported("importance sampling needs a grid")
        knots = max(knots, 2)
        sizes = {"width": width, "samples": samples, "knots": knots}
        model = ScatteredMCNO(
            task,
            [ScatteredKernel(task.points, sampling=sampling, **sizes) for _ in range(layers)],
            **ends,
        )
        model.chart, model.knots = Chart(task.points), (knots,) * task.dimension
        return model
    if len(task.grid) > 2:
        raise opbench.Unsupported("1-D and 2-D only")
    kernels = [
        MonteCarloKernel(
            task,
            width=width,
            samples=samples,
            knots=knots,
            sampling=sampling,
            periodic_knots=periodic_knots,
        )
        for _ in range(layers)
    ]
    return (MCNO if plain else FactoredMCNO)(task, kernels, **ends)
