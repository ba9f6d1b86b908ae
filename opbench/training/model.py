"""An operator's module as the harness holds it: seeded, normalised and checked."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..contract import Task
from ..data.batches import Rows, empty_like, spans, take, take_of
from .precision import widened
from .randomness import seed_generators
from .state.saving import Baseline


class Standardiser(nn.Module):
    """One mean and deviation per channel, which suits every grid."""

    mean: Tensor
    deviation: Tensor
    # Off for a folder of 0.1.0, whose results were trained with a deviation of 1 there.
    sizes_constants = True

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def fit(self, blocks: Iterable[Tensor]) -> None:
        """To all rows of (rows, channels, *grid), which come a few at a time."""
        # Summed in place: small tensors that outlive a block would splinter the heap.
        count, sums = 0, self.mean.new_zeros(3, len(self.mean), dtype=torch.float64)
        origin, total, squares = sums
        for fields in blocks:
            variance, mean = torch.var_mean(
                fields.double(), (0, *range(2, fields.ndim)), correction=0
            )
            if not count:
                origin += mean
            count += len(fields)
            total += len(fields) * (mean - origin)
            squares += len(fields) * (variance + (mean - origin).square())
        mean, deviation = (
            origin + total / count,
            (squares / count - (total / count).square()).sqrt(),
        )
        # A constant channel has no deviation, and its own size keeps the units out of it.
        size = torch.where((mean != 0) & self.sizes_constants, mean.abs(), 1)
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(deviation > 1e-7 * mean.abs(), deviation, size))

    def encode(self, fields: Tensor) -> Tensor:
        return ((fields.movedim(1, -1) - self.mean) / self.deviation).movedim(-1, 1).contiguous()

    def decode(self, fields: Tensor) -> Tensor:
        return (fields.movedim(1, -1) * self.deviation + self.mean).movedim(-1, 1)


class Model(nn.Module):
    """Maps (batch, in_channels, *grid) to (batch, out_channels, *grid), in the data's own units.

    Its methods are not named as the contract's are, since a loaded one may be an operator's module.
    """

    def __init__(self, operator: nn.Module, task: Task, normalise: bool) -> None:
        super().__init__()
        self.operator = operator
        self.task = task
        self.normalised = normalise
        if normalise:
            self.input_scale = Standardiser(task.in_channels)
            self.target_scale = Standardiser(task.out_channels)
        self.baseline = Baseline(self.essential)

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
    def fit_to(self, rows: Rows) -> None:
        """All that is computed from the training rows without gradients."""
        scales = (
            {"inputs": self.input_scale, "targets": self.target_scale} if self.normalised else {}
        )
        for name, scale in scales.items():
            scale.fit(take_of(rows, name, span) for span in spans(rows))
        if fit := self.declared("fit_training_rows"):
            # Copies, since it may change them in place.
            copies = {name: empty_like(rows, name) for name in ("inputs", "targets")}
            for span in spans(rows):
                for name, values in take(rows, span).items():
                    copies[name][span] = scales[name].encode(values) if scales else values
            fit(copies["inputs"], copies["targets"])

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.operator(self._encode(inputs))
        return self._decode(outputs, (len(inputs), self.task.out_channels, *inputs.shape[2:]))

    def on_subset(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Predictions (batch, out_channels, count) at the flat indices (batch, count)."""
        outputs, indices = self.declared("forward_subset")(self._encode(inputs))
        expected = len(inputs), self.task.out_channels, indices.shape[1]
        return self._decode(outputs, expected), indices

    def _encode(self, inputs: Tensor) -> Tensor:
        return self.input_scale.encode(inputs) if self.normalised else inputs

    def _decode(self, outputs: Tensor, expected: tuple[int, ...]) -> Tensor:
        # Left alone, a wrong shape could broadcast into a plausible but meaningless error.
        found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found != expected:
            raise ValueError(
                f"the model returned {found} where (batch, out_channels, *grid) is {expected}"
            )
        outputs = widened(outputs)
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
    seed_generators(seed)
    operator = build(task, **arguments)
    if not isinstance(operator, nn.Module):
        raise TypeError(f"the operator returned {type(operator).__name__}, not a torch.nn.Module")
    if any(map(nn.parameter.is_lazy, operator.parameters())):
        with torch.no_grad():
            operator.eval()(torch.zeros(1, task.in_channels, *task.grid))
    return Model(operator.train(), task, normalise)
