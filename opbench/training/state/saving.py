"""Turns a model's state into data that files can hold, and restores a rebuilt model from it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ...core.io import digest
from ...plugins.sources import is_users_module
from .encoding import NotPlain, decode, encode, is_storable, stored
from .members import assign, members_of, owners

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = set(vars(nn.Module()))


class InitialState:
    """Digests of a new model's plain values. Those that stay unchanged need not be saved."""

    def __init__(self, module: nn.Module) -> None:
        self._digests = {
            json.dumps(place): _digest(value)
            for place, value, own_array in _plain_values(module)
            if not own_array
        }

    def has(self, place: Any, value: Any) -> bool:
        return self._digests.get(json.dumps(place)) == _digest(value)


@dataclass
class State:
    """All that is saved of a model."""

    # The tensors of its `state_dict`.
    weights: dict[str, Tensor]
    # The rest, encoded: other entries of the `state_dict` by name, and values outside it by place.
    entries: dict[str, Any] = field(default_factory=dict)
    attributes: list[tuple[Any, Any]] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    # The type of the device that the model was on.
    device: str = "cpu"

    def description(self) -> dict[str, Any]:
        return {"entries": self.entries, "attributes": self.attributes, "device": self.device}


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    """Copies on the CPU of the tensors in a module's `state_dict` that safetensors can hold."""
    return {
        name: stored(value) for name, value in module.state_dict().items() if is_storable(value)
    }


def state_of(module: nn.Module, initial: InitialState, device: torch.device) -> State:
    """A module's `state_dict`, the values that changed since it was built, and its own arrays.

    Even unchanged arrays are saved, since they may have come from an unseeded generator.
    """
    state = State(weights_of(module), device=device.type)
    for name, value in module.state_dict().items():
        # `neuraloperator` adds its constructor's arguments, and does not want them back.
        if name not in state.weights and not name.endswith("_metadata"):
            with suppress(NotPlain):
                state.entries[name] = encode(value, state.tensors)
    for place, value, own_array in _plain_values(module):
        if own_array or not initial.has(place, value):
            state.attributes.append((place, encode(value, state.tensors)))
    return state


def restore(module: nn.Module, state: State, device: torch.device) -> None:
    """Put a saved state into a module. Raises if the module lacks a place for any part of it."""
    places = {state.device: device}
    for place, tree in state.attributes:
        *path, key = decode(place, [], {}, None)
        owner: Any = module
        for step in path:
            owner = (members_of(owner) or {})[step]
        held = (members_of(owner) or {}).get(key)
        if (value := decode(tree, state.tensors, places, held)) is not held:
            assign(owner, key, value)
    own = module.state_dict(keep_vars=True)
    entries = {
        name: decode(tree, state.tensors, places, None) for name, tree in state.entries.items()
    }
    # An extra state that could not be saved stays as it is. A checksum shows if that matters.
    unsaved = {name: value for name, value in own.items() if name.endswith("_extra_state")}
    saved = unsaved | entries | state.weights
    for name, buffer in module.named_buffers():
        if is_storable(saved.get(name)) and saved[name].shape != buffer.shape:
            buffer.data = buffer.new_empty(saved[name].shape)
    module.load_state_dict(saved)


def _plain_values(module: nn.Module) -> Iterator[tuple[Any, Any, bool]]:
    """Each largest value outside the `state_dict` that can be encoded, with its encoded place.

    The flag tells whether it holds an array that belongs to this model alone.
    """
    elsewhere = {id(tensor): tensor for tensor in module.state_dict(keep_vars=True).values()}
    for path, owner, members, shared in owners(module):
        is_from_library = isinstance(owner, nn.Module) and not is_users_module(
            type(owner).__module__
        )
        for key, value in list(members.items()):
            # Hooks and caches, which a rebuilt model makes for itself, on its own device.
            private = is_from_library or (isinstance(owner, nn.Module) and key in _BOOKKEEPING)
            if private and key.startswith("_") and key not in (*_REGISTRIES, "__class__"):
                del members[key]
                continue
            with suppress(NotPlain):
                arrays: list[Tensor] = []
                encode(value, arrays, elsewhere)
                place = encode((*path, key), [])
                del members[key]
                yield place, value, bool(arrays) and not shared


def _digest(value: Any) -> str:
    tensors: list[Tensor] = []
    return digest([encode(value, tensors), list(map(tensor_digest, tensors))])


def tensor_digest(tensor: Tensor) -> str:
    """A digest of the bytes of a contiguous tensor on the CPU."""
    return digest(tensor.flatten().view(torch.uint8).numpy().tobytes())
