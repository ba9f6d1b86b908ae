"""Fingerprints a model by what it computes, which shows a changed setting however it was read.

Records store these numbers and their names, so changing either would retrain users' models.
"""

import json
import os
import platform
from collections import defaultdict
from collections.abc import Mapping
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
# A plain descent step moves the weights by this share of their norm. Adam would magnify rounding.
STEP_SIZE = 1e-3
# Weights below SMALL get NOISE added, so that a gate that starts at zero hides no layer.
SMALL, NOISE = 1e-3, 0.02
# The share of the weights' norm that is added to the norm of an optimiser's move.
ROUNDING = 1e-2
# Attributes that change without any edit, or that decide no result.
_IGNORED = ("training", "device", "table_notes")
# The only names with a leading underscore that are searched for settings.
_FOLLOWED = ("_modules", "__class__", "__bases__")


def shapes_of(model: Model) -> list[list[int]]:
    return [list(parameter.shape) for parameter in model.parameters()]


def probe(model: Model, objective: Objective, samples: Batch) -> Probe:
    """Probe a fitted model on one batch of samples. This changes its weights."""
    settings, global_texts = _settings(model.operator)
    numbers = {
        "initial weights": checksum_of(model.parameters()),
        "buffers": checksum_of(model.buffers()),
    }
    seed_generators(0)
    with torch.no_grad():
        for parameter in model.trainable:
            if parameter.numel() and parameter.abs().max() < SMALL:
                parameter.add_(NOISE * torch.randn(parameter.shape).to(parameter))
    before = random_state()

    def note(name: str, numbers_now: Checksum) -> None:
        # Dropout draws other masks on another kind of device, or of processor.
        drew = random_state() != before
        place = f" on {samples['inputs'].device.type}, {platform.machine()}" if drew else ""
        numbers[name + place] = numbers_now

    def outputs() -> Checksum:
        with torch.no_grad():
            return checksum_of([objective.predictions(model.eval(), take(samples, slice(None)))])

    note("output", outputs())
    for number in range(1, STEPS + 1) if model.trainable else ():
        losses = objective.losses(model.train(), take(samples, slice(None)))
        note(f"loss in step {number}", checksum_of([losses]))
        _descend(model.trainable, losses.sum())
    note("output after training", outputs())
    return Probe(
        shapes=digest(shapes_of(model)),
        settings=settings,
        global_texts=global_texts,
        gpus=torch.cuda.device_count(),
        numbers=numbers,
        repeatable=True,
    )


def probe_optimiser(step: Step) -> Checksum:
    """A checksum of how the optimiser moves the weights, on made-up gradients far from zero."""
    seed_generators(0)
    parameters = step.optimiser.parameters
    before = [parameter.detach().clone() for parameter in parameters]
    for _ in range(STEPS):
        for parameter in parameters:
            parameter.grad = (1 + torch.rand(parameter.shape)).to(parameter)
        step.optimiser.step()
    moves = checksum_of(now - then for now, then in zip(parameters, before, strict=True))
    # The norm sets the tolerance, and a small move is known only to the weights' rounding.
    return (moves[0] + ROUNDING * checksum_of(before)[0], *moves[1:]) if moves else ()


def _descend(parameters: list[nn.Parameter], loss: torch.Tensor) -> None:
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True, materialize_grads=True)
    with torch.no_grad():
        size, slope = (
            torch.stack([tensor.norm() for tensor in group]).norm()
            for group in (parameters, gradients)
        )
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.sub_(STEP_SIZE * size / (slope + 1e-30) * gradient)


def _settings(operator: nn.Module) -> tuple[dict[str, str], dict[str, str]]:
    """Digests of the plain values that an operator can reach: `settings` and `global_texts`.

    Such a value, as the length of a warm-up, may not show in the outputs for hundreds of steps.
    Global switches and texts are kept apart, since one may only tell whether there is a GPU.
    """
    settings, global_texts = defaultdict(list), defaultdict(list)
    for path, owner, members, shared in owners(operator):
        kind = path[-1] if path and isinstance(owner, dict | list | tuple) else type(owner).__name__
        for key, value in list(members.items()):
            name = key if isinstance(key, str) else ""
            if name in _IGNORED or (name.startswith("_") and name not in _FOLLOWED):
                del members[key]
            elif name:
                with suppress(TypeError):
                    plain = _comparable(value)
                    if shared and isinstance(value, bool | str | NoneType):
                        global_texts[name].append(plain)
                    else:
                        settings[name if shared else f"{kind}.{name}"].append(plain)
    return _digests(settings), _digests(global_texts)


def _digests(found: Mapping[str, list[Any]]) -> dict[str, str]:
    return {name: digest(json.dumps(values))[:8] for name, values in found.items()}


def _comparable(value: Any) -> Any:
    """A plain value without what another machine would change: paths, and a float's last digits."""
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
