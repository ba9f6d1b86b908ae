"""What a model does, in a few numbers. They see a changed setting, however it was read."""

import json
import os
import platform
from collections import defaultdict
from contextlib import suppress
from types import NoneType
from typing import Any

import torch
from torch import nn

from ..core.io import digest
from ..core.record import Checksum, Probe
from ..data.batches import Batch, take
from ..objectives.objective import Objective
from .engine.step import Step
from .model import Model
from .randomness import random_state, seed_generators
from .state.checksums import checksum_of
from .state.members import owners

STEPS = 2
# Each moves the weights by this share of their norm. Adam would magnify rounding.
STEP_SIZE = 1e-3
# Weights smaller than this are shaken, so that no layer hides behind a gate that starts shut.
SMALL, SHAKE = 1e-3, 0.02
ROUNDING = 1e-2
_UNSTEADY = ("training", "device", "table_notes")
_FOLLOWED = ("_modules", "__class__", "__bases__")


def shapes_of(model: Model) -> list[list[int]]:
    return [list(parameter.shape) for parameter in model.parameters()]


def probe(model: Model, objective: Objective, rows: Batch) -> Probe:
    """`model` is fitted, and is spoilt by this. `rows` are one batch."""
    settings = _settings(model.operator)
    numbers = {
        "initial weights": checksum_of(model.parameters()),
        "buffers": checksum_of(model.buffers()),
    }
    seed_generators(0)
    with torch.no_grad():
        for parameter in model.trainable:
            if parameter.numel() and parameter.abs().max() < SMALL:
                parameter.add_(SHAKE * torch.randn(parameter.shape).to(parameter))
    before = random_state()

    def note(name: str, numbers_now: Checksum) -> None:
        # Dropout draws other masks on another kind of device, or of processor.
        drew = random_state() != before
        place = f" on {rows['inputs'].device.type}, {platform.machine()}" if drew else ""
        numbers[name + place] = numbers_now

    def outputs() -> Checksum:
        with torch.no_grad():
            return checksum_of([objective.predictions(model.eval(), take(rows, slice(None)))])

    note("output", outputs())
    for number in range(1, STEPS * bool(model.trainable) + 1):
        losses = objective.losses(model.train(), take(rows, slice(None)))
        note(f"loss in step {number}", checksum_of([losses]))
        _descend(model.trainable, losses.sum())
    note("output after training", outputs())
    return Probe(
        shapes=digest(shapes_of(model)), settings=settings, numbers=numbers, repeatable=True
    )


def probe_optimiser(step: Step) -> Checksum:
    """Where a few of its steps take the weights, on made-up gradients far from zero."""
    seed_generators(0)
    parameters = step.optimiser.parameters
    before = [each.detach().clone() for each in parameters]
    for _ in range(STEPS):
        for parameter in parameters:
            parameter.grad = (1 + torch.rand(parameter.shape)).to(parameter)
        step.optimiser.step()
    moves = checksum_of(now - then for now, then in zip(parameters, before, strict=True))
    # Beside the weights' own norm, since a small move is known only to their rounding.
    return (moves[0] + ROUNDING * checksum_of(before)[0], *moves[1:]) if moves else ()


def without_global_texts(found: Probe) -> Probe:
    """And switches. One may be a time stamp, which differs in each process without any edit."""
    machine = _machine()
    settings = {name: each for name, each in found.settings.items() if not name.endswith(machine)}
    return found.model_copy(update={"settings": settings})


def _machine() -> str:
    return f" (with {torch.cuda.device_count()} GPUs)"


def _descend(parameters: list[nn.Parameter], loss: torch.Tensor) -> None:
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True, materialize_grads=True)
    with torch.no_grad():
        size, slope = (
            torch.stack([each.norm() for each in group]).norm() for group in (parameters, gradients)
        )
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.sub_(STEP_SIZE * size / (slope + 1e-30) * gradient)


def _settings(operator: nn.Module) -> dict[str, str]:
    """Plain values that it reaches, which may not show for hundreds of steps: a warm-up's length.

    A global switch or text may only tell whether there is a GPU, so its name says how many there
    are, and it is compared only between such machines.
    """
    values, machine = defaultdict(list), _machine()
    for path, owner, members, shared in owners(operator):
        kind = path[-1] if path and isinstance(owner, dict | list | tuple) else type(owner).__name__
        for key, value in list(members.items()):
            name = key if isinstance(key, str) else ""
            if name in _UNSTEADY or (name.startswith("_") and name not in _FOLLOWED):
                del members[key]
            elif name:
                where = machine * isinstance(value, bool | str | NoneType)
                with suppress(TypeError):
                    plain = _comparable(value)
                    values[name + where if shared else f"{kind}.{name}"].append(plain)
    return {name: digest(json.dumps(each))[:8] for name, each in values.items()}


def _comparable(value: Any) -> Any:
    """Without what another machine would change: paths, and the last digits of a number."""
    match value:
        case None | bool() | int():
            return value
        case float():
            return f"{value:.3e}"
        case str():
            return "" if os.sep in value else value
        case list() | tuple():
            return list(map(_comparable, value))
    raise TypeError
