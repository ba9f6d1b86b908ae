"""Wraps an operator's module with its seeding, its normalisation and checks of its shapes."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from ..core.contract import Declaration, Task, declaration_of
from ..core.domain import Grid, Points
from ..core.errors import FAULTS, InputError, Unsupported
from ..data.batches import (
    Lazy,
    Samples,
    is_unequal,
    measured,
    roomy_tensor,
    sample_count,
    spans,
    take,
)
from ..objectives.losses import at_points, zero_outside
from ..objectives.stepping import rolled_out
from ..plugins.sources import is_users_module
from .randomness import seed_generators
from .state.members import owners
from .state.saving import InitialState, Tracked
from .state.snapshot import preserved

# The attribute that marks what `opbench.load` gives, which works in the data's own units.
LOADED = "_is_loaded"


@dataclass(frozen=True)
class Calling:
    """How an operator is called: with fields on a grid, or with inputs and points.

    Elsewhere a problem's coordinates are just the last channels of its inputs. They are split off
    only here, so that batches, windows and the engine need not know of them.
    """

    # The problem's task, which may differ from the one that the operator is built for.
    task: Task
    takes_points: bool = False

    @classmethod
    def of(cls, task: Task, declaration: Declaration) -> "Calling":
        if not (task.has_grid or declaration.points):
            # Even an operator that never reads `task.grid` would take the points' order for a grid.
            raise Unsupported("needs a grid, and these points form none")
        return cls(task, declaration.points is True or not task.has_grid)

    def operators_task(self, normalised: bool) -> Task:
        """The task as the operator sees it, with points only if it takes them."""
        task = self.task
        if not self.takes_points:
            return replace(task, points=None)
        if not task.points:
            unit_cube = ((0.0, 1.0),) * len(task.grid)
            return replace(task, points=Points(unit_cube, math.prod(task.grid), "shared"))
        points = task.points.in_unit_cube() if normalised else task.points
        return replace(task, in_channels=task.in_channels - points.dimension, points=points)

    def arguments(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """The operator's arguments for inputs of shape (batch, channels, *grid)."""
        if not self.takes_points:
            return (inputs,)
        flat = inputs.flatten(2)
        if self.task.points:
            parts = flat.tensor_split([flat.shape[1] - self.task.dimension], dim=1)
            return tuple(part.contiguous() for part in parts)
        places = Grid(tuple(inputs.shape[2:]), self.task.periodic).coordinates(inputs)
        return flat, places.repeat(len(inputs), 1, 1)

    def shape_for(self, inputs: Tensor) -> tuple[int, ...]:
        """The shape of one channel of the operator's output."""
        return (math.prod(inputs.shape[2:]),) if self.takes_points else tuple(inputs.shape[2:])


def _moments(blocks: Iterable[Tensor]) -> Tensor:
    """The mean and the deviation of each channel, over blocks of (samples, channels, *grid)."""
    count, sums = 0, torch.zeros(0)
    for fields in filter(len, blocks):
        variance, mean = torch.var_mean(fields.double(), (0, *range(2, fields.ndim)), correction=0)
        if not count:
            # Summed in place: small tensors that outlive a block would splinter the heap.
            sums = torch.stack([mean, *[torch.zeros_like(mean)] * 2])
        origin, total, squares = sums
        count += len(fields)
        total += len(fields) * (mean - origin)
        squares += len(fields) * (variance + (mean - origin).square())
    origin, offset, square = sums[0], sums[1] / count, sums[2] / count
    return torch.stack([origin + offset, (square - offset.square()).sqrt()])


class Standardiser(nn.Module):
    """Shifts and scales fields by one mean and deviation per channel, which suits every grid."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def fit(self, samples: Samples, name: str, mask_channel: int | None = None) -> None:
        moments = measured(samples, name, _moments, mask_channel)
        # The frames of a bundle are all scaled alike.
        mean, deviation = moments.repeat(1, len(self.mean) // moments.shape[1])
        # A constant channel has no deviation. Dividing it by its size still removes its units.
        size = torch.where(mean != 0, mean.abs(), 1)
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(deviation > 1e-7 * mean.abs(), deviation, size))

    def leave(self, channel: int) -> None:
        """Pass this channel on as it is."""
        self.mean[channel], self.deviation[channel] = 0, 1

    def fit_coordinates(self, points: Points) -> None:
        """Map the coordinate channels into the unit cube, by one factor so that shapes are kept."""
        self.mean[-points.dimension :] = self.mean.new_tensor([low for low, _ in points.bounds])
        self.deviation[-points.dimension :] = points.extent

    def encode(self, fields: Tensor) -> Tensor:
        return ((fields.movedim(1, -1) - self.mean) / self.deviation).movedim(-1, 1).contiguous()

    def decode(self, fields: Tensor) -> Tensor:
        return (fields.movedim(1, -1) * self.deviation + self.mean).movedim(-1, 1)


class Model(nn.Module):
    """Maps (batch, in_channels, *grid) to (batch, out_channels, *grid), in the data's own units.

    Outside a mask the operator is given zeros, and the output is zero.

    No method has the name of one in the operator contract, since a user may load a trained `Model`
    and return it as an operator.
    """

    # The user's loss, if there is one.
    held_loss: Tracked | None = None
    # Set where the standardisers hold those of the weights that it starts from.
    keeps_scaling = False

    def __init__(
        self,
        operator: nn.Module,
        task: Task,
        normalise: bool,
        takes_points: bool = False,
        uses_loaded: bool = False,
        built_in: bool = False,
    ) -> None:
        super().__init__()
        self.operator = operator
        # The problem's task, whose input channels end with any coordinates.
        self.task = task
        self.calling = Calling(task, takes_points)
        self.normalised = normalise
        # A loaded model does its own scaling, so the standardisers then stay as they are made.
        self.uses_loaded = uses_loaded
        # Whether the operator is one of opbench's own, whose samples are tested to be independent.
        self.built_in = built_in
        if normalise:
            self.input_scale = Standardiser(task.in_channels)
            self.target_scale = Standardiser(task.out_channels)
        self.initial_state = InitialState(self.exported)

    @property
    def exported(self) -> nn.Module:
        """The module that is saved and handed to users: the operator itself, if that is enough."""
        task = self.task
        wrapped = self.normalised or self.calling.takes_points or task.points or task.history
        return self if wrapped or task.has_mask else self.operator

    @property
    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def hold_loss(self, loss: Any) -> None:
        """Keep a user's loss where every snapshot of the model finds it, and no `state_dict`."""
        self._loss, self.held_loss = [loss], Tracked("loss", loss, self.operator)

    def declared(self, name: str) -> Any:
        """One of the contract's optional attributes of the operator, or None if it lacks it."""
        found = getattr(self.operator, name, None)
        # Many a model has a running total or a criterion under this name.
        is_other = name == "training_loss" and (isinstance(found, nn.Module) or not callable(found))
        return None if is_other else found

    def real_parameter_count(self) -> int:
        return real_count(self.parameters())

    @torch.no_grad()
    def fit_to(self, samples: Samples) -> None:
        """Fit the standardisers, and call the operator's `fit_training_rows` if it has one."""
        task = self.task
        if self.normalised and not (self.uses_loaded or self.keeps_scaling):
            self.input_scale.fit(samples, "inputs", task.mask_channel)
            self.target_scale.fit(samples, "targets", task.mask_channel)
            for channel in task.mask_channel, task.lead_channel:
                if channel is not None:
                    self.input_scale.leave(channel)
            if task.points and self.calling.takes_points:
                self.input_scale.fit_coordinates(task.points)
        if fit := self.declared("fit_training_rows"):
            calls = samples.for_fitting(task.bundle) if isinstance(samples, Lazy) else samples
            fit(*self._copies(calls))

    def _as_seen(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """The inputs, the targets and any points, in the operator's form and units."""
        targets = zero_outside(self.encode_targets(targets), self.task.mask_of(inputs))
        inputs, *points = self.calling.arguments(self._encode(inputs))
        return inputs, targets.reshape(len(inputs), -1, *inputs.shape[2:]), *points

    def _copies(self, samples: Samples) -> list[Any]:
        """Copies of all inputs, targets and any points, in the operator's form and units."""

        def blocks() -> Iterator[tuple[slice, tuple[Tensor, ...]]]:
            for span in spans(samples):
                batch = take(samples, span)
                yield span, self._as_seen(batch["inputs"], batch["targets"])

        if is_unequal(samples):
            single = ([part[0] for part in parts] for _, parts in blocks())
            return list(map(list, zip(*single, strict=True)))
        copies: list[Tensor] = []
        for span, parts in blocks():
            copies = copies or [
                roomy_tensor(samples, (sample_count(samples), *part.shape[1:])) for part in parts
            ]
            for copy, values in zip(copies, parts, strict=True):
                copy[span] = values
        return copies

    def forward(self, inputs: Tensor, points: Tensor | None = None) -> Tensor:
        inputs = self._joined(inputs, points)
        mask = self.task.mask_of(inputs)
        outputs = self.operator(*self.calling.arguments(self._encode(inputs)))
        leading = len(inputs), self.task.out_channels
        outputs = self._decode(outputs, (*leading, *self.calling.shape_for(inputs)))
        outputs = outputs.unflatten(2, inputs.shape[2:]) if self.calling.takes_points else outputs
        return zero_outside(outputs, mask)

    def rollout(
        self,
        inputs: Tensor,
        steps: int,
        points: Tensor | None = None,
        *,
        forcing: Tensor | None = None,
        in_steps: bool = False,
    ) -> Tensor:
        """Predict the `steps` frames that follow the inputs, as (batch, steps, channels, *grid).

        `forcing` is (batch, steps, channels, *grid), at those frames' times. A model with a lead
        time reaches each frame directly or, if `in_steps`, from the one before.
        """
        if not self.task.history:
            raise InputError("this model was not trained on a rollout; give --history or --horizon")
        if steps < 1:
            raise InputError(f"a rollout takes 1 or more steps, not {steps}")
        return rolled_out(self, self._joined(inputs, points), steps, forcing, in_steps)

    def on_subset(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Predictions (batch, out_channels, count) at the flat indices (batch, count) it picks."""
        mask = self.task.mask_of(inputs)
        arguments = self.calling.arguments(self._encode(inputs))
        outputs, indices = self.declared("forward_subset")(*arguments)
        outputs = self._decode(outputs, (len(inputs), self.task.out_channels, indices.shape[1]))
        return zero_outside(outputs, None if mask is None else at_points(mask, indices)), indices

    def own_losses(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The operator's `training_loss` of each sample, from fields in the data's own units."""
        method, mask = self.declared("training_loss"), self.task.mask_of(inputs)
        arguments, named = self._as_seen(inputs, targets), {}
        if "mask" in inspect.signature(method).parameters:
            mask = torch.ones_like(targets[:, :1], dtype=torch.bool) if mask is None else mask
            named["mask"] = mask.flatten(2) if self.calling.takes_points else mask
        losses = method(*arguments, **named)
        # Nothing shows whether one number is a sum or a mean, and a split batch needs to know.
        found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        if found != (len(inputs),):
            raise ValueError(
                f"training_loss returned {found}, and should return one loss for each sample, "
                f"({len(inputs)},); reduce over the other axes alone, as .flatten(1).mean(1) does"
            )
        return losses.float()

    def _joined(self, inputs: Tensor, points: Tensor | None) -> Tensor:
        if points is not None and not self.task.points:
            raise InputError("this model was trained on a uniform grid, and takes no points")
        is_whole = points is not None or not self.task.points
        inputs = inputs if points is None else torch.cat([inputs, points], 1)
        lead = self.task.lead_channel
        if lead is not None and is_whole and inputs.shape[1] == self.task.in_channels - 1:
            # A user's inputs need not hold the lead time, which is then one frame.
            one_frame = torch.full_like(inputs[:, :1], 1 / self.task.longest_lead)
            inputs = torch.cat([inputs[:, :lead], one_frame, inputs[:, lead:]], 1)
        # Unchecked, one channel could broadcast over the statistics of several.
        if (wanted := self.task.in_channels) != inputs.shape[1]:
            among = ""
            if self.task.points:
                among = f", of which the last {self.task.dimension} are points"
            raise InputError(f"the model takes {wanted} channels{among}, not {inputs.shape[1]}")
        return inputs

    def encode_targets(self, targets: Tensor) -> Tensor:
        """The targets in the units in which the operator predicts them."""
        return self.target_scale.encode(targets) if self.normalised else targets

    def _encode(self, inputs: Tensor) -> Tensor:
        task = self.task
        encoded = self.input_scale.encode(inputs) if self.normalised else inputs
        if task.lead_unit:
            encoded = encoded.clone()
            encoded[:, task.lead_channel] *= task.longest_lead / task.lead_unit
        if (mask := task.mask_of(inputs)) is None:
            return encoded
        # The lead time and the coordinates are no values of a field, and hold everywhere.
        channels = torch.arange(task.in_channels, device=inputs.device)
        kept = channels > cast(int, task.mask_channel)
        if task.lead_channel is not None:
            kept |= channels == task.lead_channel
        return zero_outside(encoded, mask | kept.view(-1, *[1] * (inputs.ndim - 2)))

    def _decode(self, outputs: Tensor, expected: tuple[int, ...]) -> Tensor:
        # Unchecked, a wrong shape could broadcast into a plausible but meaningless error.
        found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found != expected:
            layout = f"(batch, out_channels, {'n' if self.calling.takes_points else '*grid'})"
            raise ValueError(f"the model returned {found} where {layout} is {expected}")
        if outputs.dtype == torch.bfloat16:
            outputs = outputs.float()
        return self.target_scale.decode(outputs) if self.normalised else outputs


def real_count(tensors: Iterable[Tensor]) -> int:
    """The number of real numbers in these tensors. A complex entry counts twice."""
    return sum(tensor.numel() * (2 if tensor.is_complex() else 1) for tensor in tensors)


def build_model(
    build: Callable[..., nn.Module],
    task: Task,
    arguments: Mapping[str, Any],
    *,
    seed: int,
    normalise: bool,
    built_in: bool = False,
) -> Model:
    """Build an operator's model on the CPU, so that a seed gives one start on every device."""

    def built(calling: Calling, normalised: bool) -> nn.Module:
        seed_generators(seed)
        operator = build(calling.operators_task(normalised), **arguments)
        if not isinstance(operator, nn.Module):
            found = type(operator).__name__
            raise TypeError(f"the operator returned {found}, not a torch.nn.Module")
        return operator

    try:
        calling = Calling.of(task, declaration_of(build))
    except Unsupported:
        # A loaded model takes points without any declaration.
        calling, operator = Calling(task), None
        if is_users_module(getattr(build, "__module__", None)):
            with suppress(*FAULTS):
                operator = built(Calling(task, True), normalise)
        if not isinstance(operator, Model):
            raise
    else:
        operator = built(calling, normalise)
    if isinstance(operator, Model):
        _require_same_fields(operator.task, task)
        # It splits off its own coordinates.
        calling = Calling(task)
    uses_loaded = normalise and _uses_loaded(operator, calling)
    if uses_loaded and task.points and calling.takes_points:
        # Its task had the bounds of points in the unit cube.
        operator = built(calling, False)
    if any(map(nn.parameter.is_lazy, operator.parameters())):
        _run_on_zeros(operator, calling)
    return Model(operator.train(), task, normalise, calling.takes_points, uses_loaded, built_in)


@torch.no_grad()
def _run_on_zeros(operator: nn.Module, calling: Calling) -> None:
    task = calling.task
    operator.eval()(*calling.arguments(torch.zeros(1, task.in_channels, *task.shape)))


def _uses_loaded(operator: nn.Module, calling: Calling) -> bool:
    """Whether an operator has a loaded model among its layers, or calls one from elsewhere."""
    if any(LOADED in vars(layer) for layer in operator.modules()):
        return True
    layers = (owner.value for owner in owners(operator) if isinstance(owner.value, nn.Module))
    called: list[nn.Module] = []
    # A global one may only have lent its weights.
    if loaded := [layer for layer in layers if LOADED in vars(layer)]:
        with preserved(operator), suppress(*FAULTS):
            for layer in loaded:
                layer.register_forward_pre_hook(lambda layer, _: called.append(layer))
            _run_on_zeros(operator, calling)
    return bool(called)


def _require_same_fields(loaded: Task, task: Task) -> None:
    def fields(task: Task) -> str:
        points = task.points.dimension if task.points else 0
        return (
            f"{task.in_channels - points} input channels, {points} coordinates and "
            f"{task.out_channels} output channels"
        )

    if fields(loaded) != fields(task):
        raise InputError(
            f"the loaded model was trained on {fields(loaded)}, and this problem has "
            f"{fields(task)}; take its layers from opbench.unwrap(model), and add new ones"
        )
