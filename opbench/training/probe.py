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
from ..core.recipe import Recipe
from ..core.record import Checksum, Held, Probe
from ..data.batches import Batch, take
from ..objectives.objective import Objective
from .engine.batch_terms import has_batch_term
from .engine.coupling import samples_interact
from .model import Model
from .optimisers import Maker, Optimiser, users_optimiser
from .randomness import random_state, seed_generators
from .state.checksums import checksum_of
from .state.description import description_of
from .state.members import is_own, is_running, owners
from .state.saving import NotPlain, Tracked, path_name
from .state.snapshot import preserved

STEPS = 2
# A plain descent step moves the weights by this share of their norm. Adam would magnify rounding.
STEP_SIZE = 1e-3
# Weights below SMALL get NOISE added, so that a gate that starts at zero hides no layer.
SMALL, NOISE = 1e-3, 0.02
# The share of the weights' norm that is added to the norm of an optimiser's move.
ROUNDING = 1e-2
# What release 0.2.0 left out of its settings, and the only private names that it searched.
_IGNORED = ("training", "device", "table_notes")
_FOLLOWED = ("_modules", "__class__", "__bases__")


def shapes_of(model: Model) -> list[list[int]]:
    return [list(parameter.shape) for parameter in model.parameters()]


def given_to(build: Any) -> dict[str, str]:
    """Digests of what an operator reaches before it is called, which cannot follow from a task."""
    return {
        name: digest([held.digest, [f"{value:.5g}" for value in held.floats]])[:8]
        for name, held in description_of(build).items()
        if not held.arrays
    }


def probe(
    model: Model, objective: Objective, samples: Batch, recipe: Recipe, make: Maker | None = None
) -> Probe:
    """Probe a fitted model, its loss and a user's optimiser on one batch. This changes them."""
    settings, global_texts = _released_settings(model.operator)
    state, device = description_of(model.operator), samples["inputs"].device
    if loss := model.held_loss:
        state |= _described(loss, model)
    moves, optimiser_advances, unsavable = {}, False, ""
    if make and model.trainable:
        with preserved([model, make]):
            optimiser = users_optimiser(make, model.operator, recipe)
            tracked = optimiser.tracked
            assert tracked
            state |= _described(tracked, model)
            moves["optimiser's step"] = _moves(optimiser)
            optimiser_advances = any(map(_is_hidden, tracked.changed()))
            unsavable = _unsavable(tracked, device)
        model.zero_grad()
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
    loss_advances = False
    if loss and model.trainable:
        # The first step may only have filled a cache.
        warm = loss.digests()
        objective.losses(model.train(), take(samples, slice(None)))
        loss_advances, unsavable = loss.digests() != warm, unsavable or _unsavable(loss, device)
    return Probe(
        shapes=digest(shapes_of(model)),
        settings=settings,
        global_texts=global_texts,
        gpus=torch.cuda.device_count(),
        numbers=numbers | moves,
        repeatable=True,
        state=state,
        samples_interact=samples_interact(model, objective, samples),
        samples_interact_in_training=bool(model.trainable)
        and samples_interact(model, objective, samples, training=True),
        has_batch_term=has_batch_term(model, objective, samples),
        loss_advances=loss_advances,
        optimiser_advances=optimiser_advances,
        unsavable=(unsavable or _iterator_in(model.operator)) if model.trainable else "",
    )


def _described(part: Tracked, model: Model) -> dict[str, Held]:
    return description_of(part.value, f"{part.role}'s ", set(map(id, model.modules())))


def _is_hidden(path: tuple[Any, ...]) -> bool:
    """Whether a value of an optimiser lies outside its `state_dict` and its public attributes."""
    return path[0] not in ("state", "param_groups") and (len(path) > 1 or path[0].startswith("_"))


def _unsavable(part: Tracked, device: torch.device) -> str:
    try:
        part.saved(device)
    except NotPlain as error:
        return str(error)
    return ""


def _iterator_in(operator: nn.Module) -> str:
    names = (
        path_name("model", (*owner.path, key))
        for owner in owners(operator)
        for key, value in owner.members.items()
        if is_running(value)
    )
    return next(names, "")


def _moves(optimiser: Optimiser) -> Checksum:
    """A checksum of how the optimiser moves the weights, on made-up gradients far from zero."""
    seed_generators(0)
    parameters = optimiser.parameters
    before = [parameter.detach().clone() for parameter in parameters]
    for _ in range(STEPS):
        for parameter in parameters:
            parameter.grad = (1 + torch.rand(parameter.shape)).to(parameter)
        optimiser.step()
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


def _released_settings(operator: nn.Module) -> tuple[dict[str, str], dict[str, str]]:
    """The `settings` and `global_texts` that release 0.2.0 stored, to compare its records by."""
    settings, global_texts = defaultdict(list), defaultdict(list)
    for path, owner, members, shared in owners(operator):
        if "__class__" in members and not isinstance(owner, dict) and not is_own(owner):
            members.clear()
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
