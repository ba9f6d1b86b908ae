"""An operator's module as the harness holds it: seeded, normalised and checked."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..contract import Task


class Rows(NamedTuple):
    """Tensors of shape (rows, channels, *grid)."""

    inputs: Tensor
    targets: Tensor


class Standardiser(nn.Module):
    """One mean and deviation per channel, which suits every grid."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def fit(self, fields: Tensor) -> None:
        deviation, mean = torch.std_mean(fields, dim=(0, *range(2, fields.ndim)), correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(deviation > 1e-7 * mean.abs(), deviation, 1))

    def encode(self, fields: Tensor) -> Tensor:
        return ((fields.movedim(1, -1) - self.mean) / self.deviation).movedim(-1, 1).contiguous()

    def decode(self, fields: Tensor) -> Tensor:
        return (fields.movedim(1, -1) * self.deviation + self.mean).movedim(-1, 1)


class Model(nn.Module):
    """Maps (batch, in_channels, *grid) to (batch, out_channels, *grid), in the data's own units."""

    def __init__(self, operator: nn.Module, task: Task, normalise: bool) -> None:
        super().__init__()
        self.operator = operator
        self.task = task
        self.normalised = normalise
        if normalise:
            self.input_scale = Standardiser(task.in_channels)
            self.target_scale = Standardiser(task.out_channels)

    @property
    def essential(self) -> nn.Module:
        """What is saved and handed to users: the operator's own module, where that is enough."""
        return self if self.normalised else self.operator

    @property
    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def declared(self, name: str) -> Any:
        """One of the contract's optional attributes, or None."""
        return getattr(self.operator, name, None)

    def real_parameter_count(self) -> int:
        return sum(each.numel() * (1 + each.is_complex()) for each in self.parameters())

    @torch.no_grad()
    def fit(self, rows: Rows) -> None:
        """All that is computed from the training rows without gradients."""
        if self.normalised:
            self.input_scale.fit(rows.inputs)
            self.target_scale.fit(rows.targets)
        if fit := self.declared("fit_training_rows"):
            targets = self.target_scale.encode(rows.targets) if self.normalised else rows.targets
            fit(self._encode(rows.inputs), targets)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.operator(self._encode(inputs))
        return self._decode(outputs, (len(inputs), self.task.out_channels, *inputs.shape[2:]))

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The relative L2 error, summed over the batch: a mean would strengthen weight decay."""
        if forward_subset := self.declared("forward_subset"):
            outputs, indices = forward_subset(self._encode(inputs))
            targets = targets.flatten(2).take_along_dim(indices[:, None], dim=2)
            predictions = self._decode(outputs, tuple(targets.shape))
        else:
            predictions = self(inputs)
        sizes = targets.flatten(1).norm(dim=1)
        # Whole rows are never zero, but a subset of a row's points may be.
        sizes = torch.where(sizes > 0, sizes, 1)
        return ((predictions - targets).flatten(1).norm(dim=1) / sizes).sum()

    def _encode(self, inputs: Tensor) -> Tensor:
        return self.input_scale.encode(inputs) if self.normalised else inputs

    def _decode(self, outputs: Tensor, expected: tuple[int, ...]) -> Tensor:
        # Left alone, a wrong shape could broadcast into a plausible but meaningless error.
        found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found != expected:
            raise ValueError(
                f"the model returned {found} where (batch, out_channels, *grid) is {expected}"
            )
        return self.target_scale.decode(outputs) if self.normalised else outputs


def build_model(
    build: Callable[..., nn.Module],
    task: Task,
    arguments: Mapping[str, Any],
    *,
    seed: int,
    normalise: bool,
) -> Model:
    """Build on the CPU, so that a seed gives the same start on every device."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    operator = build(task, **arguments)
    if not isinstance(operator, nn.Module):
        raise TypeError(f"the operator returned {type(operator).__name__}, not a torch.nn.Module")
    if any(map(nn.parameter.is_lazy, operator.parameters())):
        with torch.no_grad():
            operator.eval()(torch.zeros(1, task.in_channels, *task.grid))
    return Model(operator, task, normalise).train()


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """Copies on the CPU. `neuraloperator` adds an entry that is no tensor and would need pickle."""
    return {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in module.state_dict().items()
        if isinstance(value, Tensor)
    }


def random_state(device: torch.device) -> dict[str, Any]:
    """The generators that a model may draw from, in a form that JSON can hold."""
    numpy_state: Any = np.random.get_state()
    return {
        "torch": torch.get_rng_state().tolist(),
        "cuda": torch.cuda.get_rng_state(device).tolist() if device.type == "cuda" else None,
        "numpy": [numpy_state[0], numpy_state[1].tolist(), *numpy_state[2:]],
        "python": random.getstate(),
    }


def set_random_state(state: Mapping[str, Any], device: torch.device) -> None:
    torch.set_rng_state(torch.tensor(state["torch"], dtype=torch.uint8))
    if state["cuda"] and device.type == "cuda":
        torch.cuda.set_rng_state(torch.tensor(state["cuda"], dtype=torch.uint8), device)
    np.random.set_state(tuple(state["numpy"]))
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))


@contextmanager
def undone(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Put weights, buffers and generators back afterwards, in place, so a trial leaves no trace."""
    generators = random_state(device)
    saved = {name: value.detach().clone() for name, value in named_tensors(model).items()}
    try:
        yield
    finally:
        with torch.no_grad():
            for name, value in named_tensors(model).items():
                if name in saved and saved[name].shape == value.shape:
                    value.copy_(saved[name])
        set_random_state(generators, device)


def named_tensors(model: nn.Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}
