"""Writes a trained model's weights and state, and reads them back into a rebuilt model."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from ..core.errors import FAULTS, InputError, summary_of
from ..core.io import write_file
from ..core.record import Record, Weights, close
from ..data.batches import Batch, Samples, device_of
from ..objectives.direct import Direct
from ..training.fit import fit_without_gradients
from ..training.model import Model
from ..training.state.checksums import (
    CHECKSUM_SAMPLES,
    checksum_of,
    input_ranges,
    made_up_fields,
    output_checksum,
)
from ..training.state.saving import State, restore, state_of
from ..training.state.snapshot import Snapshot
from .layout import state_path, weights_checksum


def serialised(model: Model, device: torch.device) -> tuple[bytes, bytes]:
    """The bytes of a model's weights file, and of its state file, which most models leave empty."""
    state = state_of(model.exported, model.initial_state, device)
    extras = {str(index): value for index, value in enumerate(state.tensors)}
    metadata = {"state": json.dumps(state.description())}
    rest = safetensors.torch.save(extras, metadata) if state.entries or state.attributes else b""
    return safetensors.torch.save(state.weights), rest


def write_weights(path: Path, model: Model, training: Samples) -> Weights:
    """Write a model's files, and return the checksums by which they are verified later."""
    weights, rest = serialised(model, device := device_of(training))
    state_path(path).unlink(missing_ok=True)
    write_file(path, weights)
    if rest:
        write_file(state_path(path), rest)
    ranges, outputs = input_ranges(training), None
    inputs = made_up_fields(ranges, model.task.shape, CHECKSUM_SAMPLES).to(device)
    with suppress(*FAULTS):  # The model may refuse made-up inputs.
        found, drew = output_checksum(model, inputs, training=False)
        outputs = None if drew else found
    return Weights(checksum=weights_checksum(path), input_ranges=ranges, outputs=outputs)


def read_weights(path: Path, model: Model, record: Record, device: torch.device) -> bool:
    """Bring a new model to its trained state, and tell whether it then computes as it did."""
    state = _verified_state(path, record)
    made_up = partial(_made_up_samples, model, record, device)
    try:
        restore_or_refit(
            model.to(device), state, device, made_up, record.model.recipe.samples_at_once
        )
    except FAULTS as error:
        raise InputError(
            f"the weights of {record.model.name} do not fit the model that its code builds "
            f"now ({summary_of(error)})"
        ) from error
    try:
        return _reproduces(model, record, device)
    except FAULTS:
        return False


def restore_or_refit(
    model: Model, state: State, device: torch.device, samples: Callable[[], Batch], batch_size: int
) -> None:
    """Restore a model's state, after fitting it to `samples()` if it has no place for some of it.

    Fitting, or a first forward pass, may make the layers or objects that the state belongs in.
    """
    start = Snapshot(model)
    try:
        restore(model.exported, state, device)
    except FAULTS:
        start.restore()
        fit_without_gradients(model, Direct(), samples(), shown=batch_size)
        restore(model.exported, state, device)


def _verified_state(path: Path, record: Record) -> State:
    name = record.model.name
    if not path.is_file():
        raise InputError(f"the weights of {name} are not at {path}")
    damaged = InputError(f"the weights of {name} at {path} are damaged; --retrain makes new ones")
    if record.weights and record.weights.checksum != weights_checksum(path):
        raise damaged
    try:
        return read_state(path)
    except safetensors.SafetensorError as error:
        raise damaged from error


def read_state(path: Path) -> State:
    """The state in a weights file and in any file beside it."""
    weights = safetensors.torch.load(path.read_bytes())
    if not state_path(path).exists():
        return State(weights)
    with safetensors.safe_open(state_path(path), framework="pt") as file:
        tensors = [file.get_tensor(str(index)).clone() for index in range(len(file.keys()))]
        return State(weights, tensors=tensors, **json.loads(file.metadata()["state"]))


def _made_up_samples(model: Model, record: Record, device: torch.device) -> Batch:
    task, count = model.task, record.protocol.train_size
    ranges = record.weights.input_ranges if record.weights else [(0.5, 1.5)] * task.in_channels
    return {
        "inputs": made_up_fields(ranges, task.shape, count).to(device),
        "targets": made_up_fields([(0.5, 1.5)] * task.out_channels, task.shape, count).to(device),
    }


def _reproduces(model: Model, record: Record, device: torch.device) -> bool:
    """Whether a model gives the outputs that its record holds. True if it holds none."""
    task = model.task
    if record.weights:
        if record.weights.outputs is None:
            return True
        inputs = made_up_fields(record.weights.input_ranges, task.shape, CHECKSUM_SAMPLES)
        return close(
            record.weights.outputs, output_checksum(model, inputs.to(device), training=False)[0]
        )
    # A record without checksums still has its examples, which on a small grid are not thinned.
    example = record.diagnostics.median if record.diagnostics else None
    if not example or (example.shape, task.in_channels, task.out_channels) != (task.shape, 1, 1):
        return True
    inputs = torch.tensor(example.input, device=device).view(1, 1, *task.shape)
    outputs, drew = output_checksum(model, inputs, training=False)
    return drew or close(checksum_of([torch.tensor(example.prediction)]), outputs, 1e-3)
