"""Turns a model's state into data that files can hold, and restores a rebuilt model from it.

Plain Python data is encoded as JSON beside tensors that safetensors can hold. Nothing is pickled.
"""

import io
import json
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.io import digest
from ...plugins.sources import is_users_module
from .members import assign, content_of, fill, members_of, owners

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = set(vars(nn.Module()))
_MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque, torch.Size)}
_GENERATORS = {
    "torch": torch.Generator,
    "python": random.Random,
    "legacy": np.random.RandomState,
    "numpy": np.random.Generator,
}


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


class NotPlain(TypeError):
    """The value holds something that only pickle could save."""


def is_storable(value: Any) -> bool:
    """Whether a value is a tensor that safetensors can hold as it is."""
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and value.dtype not in (torch.complex32, torch.complex128)
    )


def stored(tensor: Tensor) -> Tensor:
    """A contiguous copy on the CPU, as safetensors needs it."""
    copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copy.resolve_conj().resolve_neg()


def encode(value: Any, tensors: list[Tensor], refused: Container[int] = ()) -> Any:
    """A value as JSON data, whose arrays are appended to `tensors`. Raises `NotPlain` otherwise.

    `refused` has the ids of tensors that are saved elsewhere, and so count as not plain.
    """

    def inner(item: Any) -> Any:
        return encode(item, tensors, refused)

    def add(tensor: Tensor) -> int:
        tensors.append(stored(tensor))
        return len(tensors) - 1

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is complex:
        return ["complex", value.real, value.imag]
    if isinstance(value, Tensor) and id(value) not in refused:
        if is_storable(value):
            return ["tensor", add(value), value.device.type]
        if value.layout == torch.strided:
            return ["wide", inner(torch.view_as_real(value.detach().resolve_conj()))]
        entries = value.detach().to_sparse_coo().coalesce()
        layout = str(value.layout).removeprefix("torch.")
        return ["sparse", inner((entries.indices(), entries.values(), entries.shape)), layout]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        file = io.BytesIO()
        np.save(file, value)
        return [
            "array",
            add(torch.frombuffer(file.getbuffer(), dtype=torch.uint8)),
            kind is np.ndarray,
        ]
    if kind in _MAPPINGS:
        return ["dict", [[inner(key), inner(item)] for key, item in value.items()]]
    if kind in _SEQUENCES.values():
        items = sorted(value, key=repr) if kind in (set, frozenset) else value
        return [kind.__name__, list(map(inner, items)), getattr(value, "maxlen", None)]
    for name, generator in _GENERATORS.items():
        if kind is generator:
            return ["generator", name, inner(content_of(value))]
    raise NotPlain(kind.__name__)


def decode(tree: Any, tensors: list[Tensor], places: Mapping[str, torch.device], held: Any) -> Any:
    """The value that `encode` made `tree` from.

    If `held` is of the same kind, it is filled in place, since other objects may share it.
    `places` gives the device for the tensors that were saved from each type of device.
    """

    def inner(item: Any, within: Any = None) -> Any:
        return decode(item, tensors, places, within)

    match tree:
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
        case ["tensor", index, device]:
            return _into(held, tensors[index].to(places.get(device, "cpu"), copy=True))
        case ["wide", parts]:
            return _into(held, torch.view_as_complex(inner(parts)))
        case ["sparse", parts, layout]:
            entries = torch.sparse_coo_tensor(*inner(parts), check_invariants=True).coalesce()
            return entries.to_sparse(layout=getattr(torch, layout))
        case ["array", index, is_array]:
            array = np.load(io.BytesIO(tensors[index].numpy().tobytes()))
            return _into(held, array) if is_array else array[()]
        case ["generator", name, state]:
            if type(held) is not _GENERATORS[name]:
                held = np.random.default_rng() if name == "numpy" else _GENERATORS[name]()
            fill(held, inner(state))
            return held
        case ["dict", pairs]:
            target = held if type(held) in _MAPPINGS else {}
            items = [(inner(key), inner(item, target.get(inner(key)))) for key, item in pairs]
            target.clear()
            target.update(dict(items))
            return target
        case [name, items, limit]:
            kind: Any = _SEQUENCES[name]
            earlier = dict(enumerate(held)) if type(held) in (list, tuple) else {}
            values = [inner(item, earlier.get(place)) for place, item in enumerate(items)]
            if type(held) is not kind or kind not in (list, set, deque):
                return deque(values, limit) if kind is deque else kind(values)
            held.clear()
            (held.update if kind is set else held.extend)(values)
            return held
    return tree


def _into(held: Any, value: Any) -> Any:
    fits = isinstance(held, type(value)) and (held.shape, held.dtype) == (value.shape, value.dtype)
    if isinstance(held, nn.Parameter) or (fits and _is_writable(held, value)):
        fill(held, value)
        return held
    return value


def _is_writable(held: Any, value: Any) -> bool:
    if isinstance(held, np.ndarray):
        return held.flags.writeable
    return held.device == value.device and held.is_contiguous() and not held.requires_grad
