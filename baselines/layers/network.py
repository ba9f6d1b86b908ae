"""The lift, layer loop and head that most operators share.

Hidden states are (batch, points, channels), so that every pointwise map is one matrix product.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from opbench import Task, Unsupported
from opbench.core.domain import Grid

Shape = tuple[int, ...]
Activation = Literal["relu", "gelu", "mish", "tanh"]
Function = TypeVar("Function", bound=Callable[..., Any])


def activation_layer(name: Activation) -> nn.Module:
    return {"relu": nn.ReLU, "gelu": nn.GELU, "mish": nn.Mish, "tanh": nn.Tanh}[name]()


def perceptron(sizes: Sequence[int], activation: Activation = "relu") -> nn.Sequential:
    """Affine maps between `sizes`, with the activation between them and none after the last."""
    layers: list[nn.Module] = []
    for size_in, size_out in pairwise(sizes):
        layers += [nn.Linear(size_in, size_out), activation_layer(activation)]
    return nn.Sequential(*layers[:-1])


def as_autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Cast the tensors to autocast's precision, which it does not do for in-place products."""
    kind = tensors[0].device.type
    if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
        return tensors
    dtype = torch.get_autocast_dtype(kind)
    return tuple(tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors)


def require_one_dimension(task: Task) -> None:
    if len(task.grid) != 1:
        raise Unsupported("1-D only")


def require_dimensions(task: Task, most: int) -> None:
    if len(task.grid) > most:
        raise Unsupported(f"1-D to {most}-D only")


def untraced(function: Function) -> Function:
    """Have `torch.compile` call this function once, and keep the result in place of its code.

    This is all that `torch.compiler.assume_constant_result` does, after a second of imports.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


def constant(make: Callable[..., Tensor], *arguments: Hashable, like: Tensor) -> Tensor:
    """`make(*arguments)`, computed once, on the device and in the precision of `like`.

    `make` works on the CPU in double precision. Nothing is ever evicted, because a captured CUDA
    graph keeps pointing at the tensors that it saw.
    """
    if torch.compiler.is_compiling():
        return _boxed(make, _specialised(arguments), like.device, like.dtype)[0]
    return _constant(make, arguments, like.device, like.dtype.to_real())


def _specialised(value: Any) -> Any:
    """The value with its sizes fixed, since `torch.compile` may hold them as symbols."""
    if isinstance(value, tuple):
        return tuple(_specialised(entry) for entry in value)
    return operator.index(value) if type(value) is int else value


@untraced
def _boxed(make: Any, arguments: tuple, device: torch.device, dtype: torch.dtype) -> tuple[Tensor]:
    """The constant in a tuple. The compiler would give all bare tensors one name, and refuse."""
    return (_constant(make, arguments, device, dtype.to_real()),)


@cache
def _constant(
    make: Callable[..., Tensor], arguments: tuple, device: torch.device, real: torch.dtype
) -> Tensor:
    # A tensor first made under a caller's inference mode could never be used in training.
    with torch.inference_mode(False), torch.no_grad():
        value = make(*arguments)
        if value.is_complex():
            value = value.to(real.to_complex())
        elif value.is_floating_point():
            value = value.to(real)
        return value.to(device).contiguous()


def training_positions(size: int, trained_size: int, periodic: bool) -> Tensor:
    """Where each of `size` points lies, counted in points of the training grid: (size,)."""
    cells, trained_cells = Grid((size, trained_size), periodic).cells
    return torch.arange(size, dtype=torch.float64) * trained_cells / max(cells, 1)


def coordinates(grid: Shape, trained_grid: Shape, periodic: bool) -> Tensor:
    """Each point's coordinates, (points, dimensions). The training grid spans all of [0, 1].

    On another grid, a place in the domain keeps the coordinate that it had in training.
    """
    axes = [
        training_positions(size, trained_size, periodic) / max(trained_size - 1, 1)
        for size, trained_size in zip(grid, trained_grid, strict=True)
    ]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).flatten(0, -2)


def to_points(fields: Tensor) -> Tensor:
    """(batch, channels, *grid) to (batch, points, channels)."""
    return fields.flatten(2).mT


def to_fields(values: Tensor, grid: Shape) -> Tensor:
    """(batch, points, channels) to (batch, channels, *grid)."""
    return values.mT.unflatten(2, grid)


def with_coordinates(inputs: Tensor, task: Task) -> Tensor:
    """(batch, channels, *grid) to (batch, points, channels + dimensions), coordinates last."""
    place = constant(coordinates, tuple(inputs.shape[2:]), task.grid, task.periodic, like=inputs)
    return torch.cat([to_points(inputs), place.expand(len(inputs), -1, -1)], dim=-1)


class KernelNetwork(nn.Module):
    """Lift (a, x), apply v ← σ(Wv + b + Kv) once for each kernel K, and end with a pointwise head.

    A kernel is called as `kernel(v, grid)`, and maps (batch, points, width) to the same.
    """

    def __init__(
        self,
        task: Task,
        kernels: Iterable[nn.Module],
        *,
        width: int,
        head_width: int,
        activation: Activation = "relu",
        head_activation: Activation = "relu",
        activate_last: bool = False,
    ) -> None:
        super().__init__()
        self.task = task
        self.activation = activation_layer(activation)
        self.activate_last = activate_last
        self.lift = nn.Linear(task.in_channels + task.dimension, width)
        self.kernels = nn.ModuleList(kernels)
        self.pointwise = nn.ModuleList(nn.Linear(width, width) for _ in self.kernels)
        self.head = perceptron([width, head_width, task.out_channels], head_activation)

    def forward(self, inputs: Tensor) -> Tensor:
        grid = tuple(inputs.shape[2:])
        hidden = self.lift(with_coordinates(inputs, self.task))
        return to_fields(self.head(self.through_kernels(hidden, grid)), grid)

    def through_kernels(self, hidden: Tensor, grid: Shape) -> Tensor:
        for index, (kernel, pointwise) in enumerate(zip(self.kernels, self.pointwise, strict=True)):
            hidden = pointwise(hidden) + kernel(hidden, grid)
            if self.activate_last or index < len(self.kernels) - 1:
                hidden = self.activation(hidden)
        return hidden
