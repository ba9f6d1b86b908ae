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
from .state.checksums import CHECKSUM_SAMPLES, output_checksum
from .state.saving import State, restore, state_of, tensor_digest, weights_of
from .state.snapshot import Snapshot, preserved

_MODES = "training", "evaluation"


class CannotResume(Exception):
    """A checkpoint cannot be used, for the reason given. The model has been left as it was."""


def save_checkpoint(path: Path, step: Step, position: Position, context: Any = None) -> None:
    """Write a checkpoint. `context` is any JSON data that the caller will verify on resuming."""
    model = step.model
    state = state_of(model.exported, model.initial_state, step.device)
    prefix = "model/" if model.normalised else "model/operator."
    moments, optimiser = step.optimiser.saved()
    tensors = {
        **{prefix + name: value for name, value in state.weights.items()},
        **{f"state/{index}": value for index, value in enumerate(state.tensors)},
        **{f"adam/{name}": value for name, value in moments.items()},
        "loss/total": step.loss_total.cpu(),
    }
    description = {
        "position": asdict(position),
        "random": random_state(),
        "model": state.description(),
        "optimiser": optimiser,
        # Released checkpoints have the output checksums under this key.
        "witnesses": _output_checksums(step),
        "context": context,
    }
    text = json.dumps(description)
    metadata = {"state": text, "checksum": _file_digest(tensors, text)}
    write_file(path, safetensors.torch.save(tensors, metadata))


def load_checkpoint(
    path: Path, step: Step, verify: Callable[[Any], None] = lambda context: None
) -> Position:
    """Restore the step's model and optimiser, and return the position that training had reached.

    Raises `CannotResume` unless the model then gives the outputs that it gave when it was saved.
    `verify` is given the saved context, and may raise `CannotResume` too.
    """
    tensors, description = _read(path)

    def under(prefix: str) -> dict[str, Tensor]:
        names = [name for name in tensors if name.startswith(prefix)]
        return {name.removeprefix(prefix): tensors[name] for name in names}

    verify(description.get("context"))
    extras = under("state/")
    state = State(
        under("model/" if step.model.normalised else "model/operator."),
        tensors=[extras[str(index)] for index in range(len(extras))],
        **description.get("model", {}),
    )
    start = Snapshot(step.model)
    try:
        # A checkpoint without output checksums also lacks all state outside the `state_dict`.
        same = "witnesses" in description or _weights_suffice(step)
        restore(step.model.exported, state, step.device)
        same = same and _agree(description.get("witnesses", {}), _output_checksums(step))
    except FAULTS:
        same = False
    if not same:
        start.restore()
        raise CannotResume("the model keeps state that its checkpoint cannot restore")
    step.optimiser.load(under("adam/"), description.get("optimiser"))
    step.loss_total.copy_(tensors["loss/total"])
    set_random_state(description["random"])
    position = Position(**description["position"])
    position.test_curve = {int(epoch): error for epoch, error in position.test_curve.items()}
    return position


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
    return slice(1 if is_unequal(step.samples) else CHECKSUM_SAMPLES)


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
