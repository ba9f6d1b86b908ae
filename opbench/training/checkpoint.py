"""Saves and loads the state of an unfinished run, in one file that needs no pickle."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ..core.errors import FAULTS
from ..core.io import digest, write_file
from ..core.record import close
from ..data.batches import is_unequal, take
from .engine.step import Step
from .fit import Position
from .randomness import random_state, set_random_state
from .selection import Best
from .state.checksums import CHECKSUM_SAMPLES, output_checksum
from .state.saving import State, Tracked, restore, state_of, stored, tensor_digest, weights_of
from .state.snapshot import Snapshot, preserved

_MODES = "training", "evaluation"
# The model at its best epoch is saved under this role, beside a user's loss and optimiser.
_BEST = "best"


class CannotResume(Exception):
    """A checkpoint cannot be used, for the reason given. The model has been left as it was."""


class LostState(CannotResume):
    """A checkpoint lacks some of the run's state, and so would any later one."""


def save_checkpoint(path: Path, step: Step, position: Position, context: Any = None) -> None:
    """Write a checkpoint. `context` is any JSON data that the caller will verify on resuming.

    Raises `NotPlain` if the user's loss or optimiser holds something that cannot be saved.
    """
    model = step.model
    state = state_of(model.exported, model.initial_state, step.device)
    prefix = "model/" if model.normalised else "model/operator."
    moments, optimiser = step.optimiser.saved()
    parts = {part.role: part.saved(step.device) for part in tracked_in(step)}
    if step.best:
        parts[_BEST] = step.best.saved(step.device)
    averages = step.average.tensors() if step.average else {}
    tensors = {
        **{prefix + name: value for name, value in state.weights.items()},
        **{f"state/{index}": value for index, value in enumerate(state.tensors)},
        **{f"adam/{name}": value for name, value in moments.items()},
        **{f"average/{name}": stored(value) for name, value in averages.items()},
        "loss/total": step.loss_total.cpu(),
    }
    for role, part in parts.items():
        tensors |= {f"{role} weights/{name}": value for name, value in part.weights.items()}
        tensors |= {f"{role} state/{index}": value for index, value in enumerate(part.tensors)}
    description = {
        "position": asdict(position),
        "random": random_state(),
        "model": state.description(),
        "optimiser": optimiser,
        "tracked": {role: part.description() for role, part in parts.items()},
        # Released checkpoints have the output checksums under this key.
        "witnesses": _output_checksums(step),
        "context": context,
    }
    text = json.dumps(description)
    metadata = {"state": text, "checksum": _file_digest(tensors, text)}
    write_file(path, safetensors.torch.save(tensors, metadata))


def load_checkpoint(
    path: Path,
    step: Step,
    verify: Callable[[Any], None] = lambda context: None,
    *,
    advances: bool = False,
) -> Position:
    """Restore the step's model, loss and optimiser, and return how far training had come.

    Raises `CannotResume` unless the model then gives the outputs that it gave when it was saved.
    `verify` is given the saved context, and may raise `CannotResume` too. `advances` tells that
    the loss or the optimiser has state which the checkpoints of release 0.2.0 lack.
    """
    tensors, description = _read(path)

    def under(prefix: str) -> dict[str, Tensor]:
        names = [name for name in tensors if name.startswith(prefix)]
        return {name.removeprefix(prefix): tensors[name] for name in names}

    def state_under(weights: str, rest: str, described: dict[str, Any]) -> State:
        extras = under(rest)
        listed = [extras[str(index)] for index in range(len(extras))]
        return State(under(weights), tensors=listed, **described)

    verify(description.get("context"))
    if advances and "tracked" not in description:
        raise CannotResume("its checkpoint lacks the state of its loss or its optimiser")
    prefix = "model/" if step.model.normalised else "model/operator."
    state = state_under(prefix, "state/", description.get("model", {}))
    by_role = {
        role: state_under(f"{role} weights/", f"{role} state/", described)
        for role, described in description.get("tracked", {}).items()
    }
    parts = [(part, by_role[part.role]) for part in tracked_in(step) if part.role in by_role]
    best = None
    start = Snapshot([step.model, *(part.value for part, _ in parts)])
    try:
        # A checkpoint without output checksums also lacks all state outside the `state_dict`.
        same = "witnesses" in description or _weights_suffice(step)
        if _BEST in by_role:
            best = Best.loaded(step.model, by_role[_BEST], step.device)
        for part, saved in parts:
            part.restore(saved, step.device)
        restore(step.model.exported, state, step.device)
        same = same and all(part.holds(saved, step.device) for part, saved in parts)
        same = same and _agree(description.get("witnesses", {}), _output_checksums(step))
    except FAULTS:
        same = False
    if not same:
        start.restore()
        reason = LostState if "tracked" in description else CannotResume
        raise reason("the model keeps state that its checkpoint cannot restore")
    step.optimiser.load(under("adam/"), description.get("optimiser"))
    if step.average:
        step.average.load(under("average/"))
    step.best = best
    step.loss_total.copy_(tensors["loss/total"])
    set_random_state(description["random"])
    position = Position(**description["position"])
    position.test_curve, position.validation_curve = (
        {int(epoch): figure for epoch, figure in curve.items()}
        for curve in (position.test_curve, position.validation_curve)
    )
    return position


def tracked_in(step: Step) -> list[Tracked]:
    """The step's loss and optimiser, where they are a user's."""
    return [part for part in (step.model.held_loss, step.optimiser.tracked) if part]


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        if metadata["checksum"] == _file_digest(tensors, metadata["state"]):
            return tensors, json.loads(metadata["state"])
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError):
        pass
    raise CannotResume("its checkpoint is damaged")


def _file_digest(tensors: dict[str, Tensor], text: str) -> str:
    return digest([{name: tensor_digest(value) for name, value in tensors.items()}, text])


def _checked_samples(step: Step) -> slice:
    is_single = is_unequal(step.samples) or step.recipe.micro_batch == 1
    return slice(1 if is_single else CHECKSUM_SAMPLES)


def _output_checksums(step: Step) -> dict[str, Any]:
    """Checksums of the model's outputs, by mode.

    If a mode draws random numbers, its key also names the type of device, since others draw others.
    """
    found = {}
    for mode in _MODES:
        inputs = take(step.samples, _checked_samples(step))["inputs"]
        with suppress(*FAULTS):  # The model may need a whole batch.
            outputs, drew = output_checksum(step.model, inputs, training=mode == "training")
            found[f"{mode} on {step.device.type}" if drew else mode] = outputs
    return found


def _agree(saved: dict[str, Any], found: dict[str, Any]) -> bool:
    """Whether the checksums match, apart from saved ones that hold only on another device."""
    comparable = [name for name in saved if name in found or name in _MODES]
    return all(name in found and close(tuple(saved[name]), found[name]) for name in comparable)


def _weights_suffice(step: Step) -> bool:
    """Whether a few passes change nothing that matters outside the model's `state_dict`."""
    model = step.model
    with preserved(model):
        for _ in range(3):
            step.objective.losses(model, take(step.samples, _checked_samples(step)))
        weights, expected = weights_of(model.exported), _output_checksums(step)
    with preserved(model):
        restore(model.exported, State(weights), step.device)
        return _agree(expected, _output_checksums(step))
