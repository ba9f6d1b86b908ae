"""DeepONet: u(x) = Σₖ bₖ(a at the sensors) tₖ(x), with a branch network b and a trunk t.

In POD-DeepONet the trunk is the principal components of the training targets. Neither is the
low-rank neural operator, `lno`.

On scattered points the sensors are the nodes of a lattice, and read the mean of the points around
them and how much of that place is domain.
"""

from math import prod

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from opbench import Task, Unsupported, declare
from opbench.core.domain import Grid

from .layers.network import Activation, Shape, constant, perceptron
from .layers.phases import phases
from .layers.scattered import Chart, Samples, lattice_for

CITATION = r"""@article{lu2021deeponet,
  title = {Learning Nonlinear Operators via {DeepONet} Based on the Universal Approximation
    Theorem of Operators},
  author = {Lu, Lu and Jin, Pengzhan and Pang, Guofei and Zhang, Zhongqiang and
    Karniadakis, George Em},
  journal = {Nature Machine Intelligence},
  volume = {3},
  pages = {218--229},
  year = {2021}
}"""


def sensor_indices(grid: Shape, sensors: int, periodic: bool) -> Tensor:
    """Indices into the flattened grid, evenly spread with at most `sensors` along each axis."""
    spread = Grid(tuple(min(sensors, size) for size in grid), periodic)
    indices = torch.zeros((), dtype=torch.long)
    for axis, (size, cells) in enumerate(zip(grid, Grid(grid, periodic).cells, strict=True)):
        along = torch.arange(spread.shape[axis]) * cells // max(spread.cells[axis], 1)
        indices = indices[..., None] * size + along
    return indices.flatten()


def trunk_features(grid: Shape, harmonics: int, periodic: bool) -> Tensor:
    """The sines and cosines of each point's position: (points, 2 · harmonics · dimensions)."""
    return _waves(phases(grid, periodic), harmonics)


def _waves(angles: Tensor, harmonics: int) -> Tensor:
    angles = (angles[..., None] * torch.arange(1, harmonics + 1, device=angles.device)).flatten(-2)
    return torch.cat([angles.cos(), angles.sin()], dim=-1)


def network(sizes: list[int], activation: Activation) -> nn.Sequential:
    """A perceptron with the authors' initialisation."""
    layers = perceptron(sizes, activation)
    for layer in layers:
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return layers


def trunk_network(
    task: Task, harmonics: int, sizes: list[int], activation: Activation
) -> nn.Sequential:
    *hidden, rank = sizes
    return network([2 * harmonics * task.dimension, *hidden, task.out_channels * rank], activation)


class LearnedTrunk(nn.Module):
    """A network of the position, scaled by the targets' deviation at each point."""

    deviation: Tensor

    def __init__(
        self, task: Task, harmonics: int, sizes: list[int], activation: Activation
    ) -> None:
        super().__init__()
        self.features = (task.grid, harmonics, task.periodic)
        self.network = trunk_network(task, harmonics, sizes, activation)
        self.bias = nn.Parameter(torch.zeros(task.out_channels, 1))
        self.register_buffer("deviation", torch.ones(task.out_channels, prod(task.grid)))

    def fit(self, centred: Tensor) -> None:
        self.deviation.copy_(centred.square().mean(dim=0).sqrt())

    def forward(self, coefficients: Tensor) -> Tensor:
        """Combine the basis functions: (batch, rank) to (batch, channels, points)."""
        rank = coefficients.shape[1]
        basis = self.network(constant(trunk_features, *self.features, like=coefficients))
        values = torch.einsum("bk,pck->bcp", coefficients, basis.unflatten(1, (-1, rank)))
        return (values / rank**0.5 + self.bias) * self.deviation


class PrincipalTrunk(nn.Module):
    """The training targets' principal components, all scaled to one norm.

    If `rank` exceeds the number of training samples, the surplus components stay zero.
    """

    basis: Tensor

    def __init__(self, task: Task, rank: int) -> None:
        super().__init__()
        self.register_buffer("basis", torch.zeros(rank, task.out_channels, prod(task.grid)))

    def fit(self, centred: Tensor) -> None:
        rank = len(self.basis)
        components = torch.linalg.svd(centred.flatten(1), full_matrices=False).Vh[:rank]
        # Coefficients of size one then give outputs of the targets' size.
        size = centred.norm() / (len(centred) * rank) ** 0.5
        self.basis.zero_()
        self.basis[: len(components)] = size * components.unflatten(1, centred.shape[1:])

    def forward(self, coefficients: Tensor) -> Tensor:
        """Combine the basis functions: (batch, rank) to (batch, channels, points)."""
        return torch.einsum("bk,kcp->bcp", coefficients, self.basis)


class DeepONet(nn.Module):
    mean: Tensor

    def __init__(
        self, task: Task, sensors: int, branch: nn.Module, trunk: LearnedTrunk | PrincipalTrunk
    ) -> None:
        super().__init__()
        self.task = task
        self.sensors = sensors
        self.branch = branch
        self.trunk = trunk
        self.register_buffer("mean", torch.zeros(task.out_channels, prod(task.grid)))
        self.table_notes = []
        if isinstance(trunk, PrincipalTrunk):
            self.table_notes.append("Its trunk is the POD basis of the training targets.")
        if sensors < max(task.grid):
            self.table_notes.append(
                f"Its branch reads at most {sensors} points along each axis of the input."
            )

    @torch.no_grad()
    def fit_training_rows(self, inputs: Tensor, targets: Tensor) -> None:
        values = targets.flatten(2)
        mean = values.mean(dim=0)
        self.mean.copy_(mean)
        self.trunk.fit(values - mean)

    def forward(self, inputs: Tensor) -> Tensor:
        grid = self.task.grid
        if inputs.shape[2:] != grid:
            raise Unsupported("its sensors and output statistics are tied to the training grid")
        indices = constant(sensor_indices, grid, self.sensors, self.task.periodic, like=inputs)
        coefficients = self.branch(inputs.flatten(2).index_select(2, indices).flatten(1))
        return (self.mean + self.trunk(coefficients)).unflatten(2, grid)


class ScatteredDeepONet(nn.Module):
    """DeepONet on scattered points. The training samples centre its readings and scale its output.

    `usual` is the mean reading of each sensor.
    """

    usual: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(
        self, task: Task, sensors: int, harmonics: int, sizes: list[int], activation: Activation
    ) -> None:
        super().__init__()
        assert task.points
        self.chart, self.harmonics = Chart(task.points), harmonics
        self.lattice = lattice_for(task.points, 4, sensors)
        self.register_buffer("usual", torch.zeros((task.in_channels + 1) * prod(self.lattice)))
        self.register_buffer("mean", torch.zeros(task.out_channels, 1))
        self.register_buffer("deviation", torch.ones(task.out_channels, 1))
        self.branch = network([len(self.usual), *sizes], activation)
        self.trunk = trunk_network(task, harmonics, sizes, activation)
        self.bias = nn.Parameter(torch.zeros(task.out_channels, 1))
        self.table_notes = [
            "Its branch reads local means of the points, and how much of each place is domain, "
            f"on a lattice of {' × '.join(map(str, self.lattice))} sensors."
        ]

    @torch.no_grad()
    def fit_training_rows(self, inputs: Samples, targets: Samples, points: Samples) -> None:
        self.chart.fit(points)
        self.usual.zero_()
        for given, where in zip(inputs, points, strict=True):
            places = self.chart(where[None].to(self.usual))
            self.usual += self._readings(given[None].to(self.usual), places)[0] / len(inputs)
        moments = [torch.var_mean(target, 1, correction=0, keepdim=True) for target in targets]
        variances, means = map(torch.stack, zip(*moments, strict=True))
        self.mean.copy_(means.mean(0))
        self.deviation.copy_((variances.mean(0) + means.var(0, correction=0)).sqrt())

    def forward(self, inputs: Tensor, points: Tensor) -> Tensor:
        places = self.chart(points)
        coefficients = self.branch(self._readings(inputs, places) - self.usual)
        rank = coefficients.shape[1]
        basis = self.trunk(_waves(torch.pi * places, self.harmonics)).unflatten(2, (-1, rank))
        # A matrix product's gradient would be a `bmm` of inner size 1, which a GPU hands to Triton.
        values = (basis * coefficients[:, None, None]).sum(3).mT
        return self.mean + (values / rank**0.5 + self.bias) * self.deviation

    def _readings(self, inputs: Tensor, places: Tensor) -> Tensor:
        return self.chart.readings(inputs, places, self.lattice).flatten(1)


@declare(
    label="DeepONet",
    citation=CITATION,
    version_for={"points": 2},
    points="off-grid",
    defaults_for={"2-D": {"sensors": 43}},
    search={"width": (128, 256, 512), "rank": (32, 64, 128), "layers": (2, 3, 5)},
    size_option="width",
)
def build(
    task: Task,
    *,
    width: PositiveInt = 256,
    layers: PositiveInt = 3,
    rank: PositiveInt = 64,
    sensors: PositiveInt = 128,
    harmonics: PositiveInt = 8,
    activation: Activation = "gelu",
    pod: bool = False,
) -> nn.Module:
    """DeepONet, or POD-DeepONet with `pod`: a branch network weights the functions of a trunk."""
    sizes = [width] * layers + [rank]
    if task.points:
        if pod:
            raise Unsupported("its POD basis needs a grid")
        return ScatteredDeepONet(task, sensors, harmonics, sizes, activation)
    # Adam moves every weight at the same rate, so a branch that read all of a fine grid would take
    # steps that grow with the resolution.
    readings = task.in_channels * prod(min(sensors, size) for size in task.grid)
    branch = network([readings, *sizes], activation)
    trunk = PrincipalTrunk(task, rank) if pod else LearnedTrunk(task, harmonics, sizes, activation)
    return DeepONet(task, sensors, branch, trunk)
