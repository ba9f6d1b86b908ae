"""Turns a model's state into data that files can hold, and restores a rebuilt model from it.

Plain Python data is encoded as JSON beside tensors that safetensors can hold. Nothing is pickled.
"""

import io
import json
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...core.io import digest
from ...plugins.sources import is_users_module
from .members import (
    REGISTRIES,
    assign,
    content_of,
    fill,
    is_own,
    is_running,
    kind_of,
    members_of,
    owners,
)

_BOOKKEEPING = set(vars(nn.Module()))
_MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_REBUILT: dict[type, str] = {Counter: "Counter", OrderedDict: "OrderedDict"}
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, set, dict)}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque, torch.Size)}
_GENERATORS = {
    "torch": torch.Generator,
    "python": random.Random,
    "legacy": np.random.RandomState,
    "numpy": np.random.Generator,
}


class InitialState:
    """Digests of all that a new model holds. What stays unchanged need not be saved."""

    def __init__(self, module: nn.Module) -> None:
        self.digests = {
            found.name: found.digest() for found in _in_model(module) if not found.own_array
        }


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
    for found in _in_model(module, initial):
        if found.can_be_saved and (found.own_array or found.differs(initial.digests)):
            state.attributes.append((found.place, encode(found.value, state.tensors)))
    return state


def restore(module: nn.Module, state: State, device: torch.device) -> None:
    """Put a saved state into a module. Raises if the module lacks a place for any part of it."""
    places = {state.device: device}
    _put_back(module, state, places, {})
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


def _put_back(
    root: Any, state: State, places: Mapping[str, torch.device], named: Mapping[str, Any]
) -> None:
    for place, tree in state.attributes:
        owner, key = _reached(root, place, places, named)
        held = (members_of(owner) or {}).get(key)
        if (value := decode(tree, state.tensors, places, held, named)) is not held:
            assign(owner, key, value)


def _reached(
    root: Any, place: Any, places: Mapping[str, torch.device], named: Mapping[str, Any]
) -> tuple[Any, Any]:
    """The owner of an encoded place, and the key under which it holds the value."""
    *path, key = decode(place, [], places, None, named)
    for step in path:
        root = (members_of(root) or {})[step]
    return root, key


class Tracked:
    """A user's loss or optimiser, which is saved as all that has changed in it since it was made.

    The layers and weights of its `model` are saved elsewhere, and only referred to.
    """

    def __init__(self, role: str, value: Any, model: nn.Module) -> None:
        self.role, self.value, self._model = role, value, model
        self._initial = self.digests()

    def digests(self) -> dict[str, str]:
        """A digest of each value that it holds now."""
        return {found.name: found.digest() for found in self._found()}

    def changed(self) -> list[tuple[Any, ...]]:
        """The paths of the values that have changed."""
        return [found.path for found in self._found() if found.differs(self._initial)]

    def saved(self, device: torch.device) -> State:
        """Its state. Raises `NotPlain`, with the name of the value, if it cannot all be saved."""
        names = _names_of(self._named())
        state = State(
            {name: stored(one) for name, one in self._copies().items()}, device=device.type
        )
        for found in self._found():
            changed = found.differs(self._initial)
            # A log that it has opened is opened again.
            is_lost = changed and not (found.can_be_saved or hasattr(type(found.value), "close"))
            if is_lost or is_running(found.value):
                raise NotPlain(path_name(self.role, found.path))
            if found.can_be_saved and (changed or found.own_array):
                state.attributes.append((found.place, encode(found.value, state.tensors, names)))
        return state

    def restore(self, state: State, device: torch.device) -> None:
        """Put a saved state back in place, since a wrapper shares its groups with what it wraps."""
        named = self._named()
        for name, copy in self._copies().items():
            fill(copy, state.weights[name].to(copy.device))
        _put_back(self.value, state, {state.device: device}, named)

    def holds(self, state: State, device: torch.device) -> bool:
        """Whether `restore` worked. It does not if two values began as one tensor, and parted."""
        named, places = self._named(), {state.device: device}
        names = _names_of(named)

        def is_back(place: Any, tree: Any) -> bool:
            owner, key = _reached(self.value, place, places, named)
            held = (members_of(owner) or {})[key]
            saved = decode(tree, state.tensors, places, None, named)
            return _digest(held, names) == _digest(saved, names)

        return all(is_back(place, tree) for place, tree in state.attributes)

    def _named(self) -> dict[str, Any]:
        model = self._model
        parts = (*model.named_modules(), *model.named_parameters(), *model.named_buffers())
        return dict(parts) | self._copies()

    def _copies(self) -> dict[str, Tensor]:
        """The tensors that an optimiser moves in place of the model's, and keys its state by."""
        own = set(map(id, self._model.parameters()))
        moved = (
            tensor
            for owner in owners(self.value)
            if isinstance(owner.value, torch.optim.Optimizer)
            for group in owner.value.param_groups
            for tensor in group["params"]
        )
        return {f"copy {index}": one for index, one in enumerate(moved) if id(one) not in own}

    def _found(self) -> Iterator["_Found"]:
        return _found_in(self.value, _names_of(self._named()), _is_bookkeeping)


def path_name(role: str, path: tuple[Any, ...]) -> str:
    """A value's name for a message, such as "optimiser.state.helper"."""
    keys = (key for key in path if isinstance(key, str) and not key.startswith("__"))
    return ".".join([role, *(key for key in keys if key not in REGISTRIES)])


def _names_of(named: Mapping[str, Any]) -> dict[int, str | None]:
    return {id(value): name for name, value in named.items()}


class _Found(NamedTuple):
    """A largest value that can be encoded, or one that cannot and whose members follow."""

    path: tuple[Any, ...]
    # The path, encoded. None if one of its keys cannot be.
    place: Any
    value: Any
    is_plain: bool
    # Whether it holds an array that belongs to this model alone.
    own_array: bool
    names: Mapping[int, str | None]

    @property
    def name(self) -> str:
        keys = (key if isinstance(key, str | int) else kind_of(key) for key in self.path)
        return json.dumps(self.place or list(keys))

    @property
    def can_be_saved(self) -> bool:
        return self.is_plain and self.place is not None

    def digest(self) -> str:
        return _digest(self.value, self.names) if self.is_plain else kind_of(self.value)

    def differs(self, digests: Mapping[str, str]) -> bool:
        return digests.get(self.name) != self.digest()


def _found_in(
    root: Any,
    names: Mapping[int, str | None],
    is_left_out: Callable[[Any, Any], bool],
    is_entered: Callable[[_Found], bool] = lambda found: True,
) -> Iterator[_Found]:
    for path, owner, members, shared in owners(root):
        for key, value in list(members.items()):
            if is_left_out(owner, key):
                del members[key]
                continue
            place, is_plain, arrays, keys = None, False, list[Tensor](), list[Tensor]()
            with suppress(NotPlain):
                place = encode((*path, key), keys, names)
            # A container may hold itself.
            with suppress(NotPlain, RecursionError):
                encode(value, arrays, names)
                is_plain = True
            own_array = is_plain and bool(arrays) and not shared
            found = _Found((*path, key), None if keys else place, value, is_plain, own_array, names)
            if is_plain or not is_entered(found):
                del members[key]
            yield found


def _in_model(module: nn.Module, initial: InitialState | None = None) -> Iterator[_Found]:
    """All that a model holds outside its `state_dict`."""

    def is_left_out(owner: Any, key: Any) -> bool:
        # A library's layer makes its caches again, on its own device.
        is_librarys = isinstance(owner, nn.Module) and not is_users_module(type(owner).__module__)
        is_cache = is_librarys and key.startswith("_") and key not in (*REGISTRIES, "__class__")
        return is_cache or _is_bookkeeping(owner, key)

    def is_entered(found: _Found) -> bool:
        # A rebuilt model has no place for a library's object that a pass made, as a distribution.
        is_librarys = "__class__" in (members_of(found.value) or {}) and not is_own(found.value)
        return not (is_librarys and initial and found.differs(initial.digests))

    elsewhere = dict.fromkeys(map(id, entries := module.state_dict(keep_vars=True).values()))
    yield from _found_in(module, elsewhere, is_left_out, is_entered)
    del entries  # They were kept, so that no id was used twice.


def _is_bookkeeping(owner: Any, key: Any) -> bool:
    """Whether a member is one of the hooks that a rebuilt layer makes for itself."""
    is_torchs = isinstance(owner, nn.Module) and key in _BOOKKEEPING
    return is_torchs and key.startswith("_") and key not in REGISTRIES


def _digest(value: Any, names: Mapping[int, str | None]) -> str:
    tensors: list[Tensor] = []
    return digest([encode(value, tensors, names), list(map(tensor_digest, tensors))])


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


def encode(value: Any, tensors: list[Tensor], names: Mapping[int, str | None] = {}) -> Any:
    """A value as JSON data, whose arrays are appended to `tensors`. Raises `NotPlain` otherwise.

    `names` has the ids of what is saved elsewhere. Such a value is encoded by its name or, if it
    has none, counts as not plain.
    """

    def inner(item: Any) -> Any:
        return encode(item, tensors, names)

    def add(tensor: Tensor) -> int:
        tensors.append(stored(tensor))
        return len(tensors) - 1

    kind = type(value)
    if kind is int and names.get(value):
        # State may be keyed by a weight's id, which is another in each process.
        return ["id", names[value]]
    if value is None or kind in (bool, int, float, str):
        return value
    if names.get(id(value)) is not None:
        return ["named", names[id(value)]]
    if kind is torch.device:
        return ["device", value.type]
    if kind is torch.dtype:
        return ["dtype", str(value).removeprefix("torch.")]
    if isinstance(value, Enum) and value.name in kind.__members__:
        return ["member", f"{kind.__module__}:{kind.__qualname__}", value.name]
    if kind is complex:
        return ["complex", value.real, value.imag]
    if isinstance(value, Tensor) and id(value) not in names:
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
        if any(isinstance(key, Tensor) and not names.get(id(key)) for key in value):
            raise NotPlain("a tensor as a key")
        factory = getattr(value, "default_factory", None)
        made = kind_of(factory) if factory in _FACTORIES.values() else _REBUILT.get(kind, "")
        return ["dict", [[inner(key), inner(item)] for key, item in value.items()], made]
    if kind in _SEQUENCES.values():
        items = sorted(value, key=repr) if kind in (set, frozenset) else value
        return [kind.__name__, list(map(inner, items)), getattr(value, "maxlen", None)]
    for name, generator in _GENERATORS.items():
        if kind is generator:
            return ["generator", name, inner(content_of(value))]
    raise NotPlain(kind.__name__)


def decode(
    tree: Any,
    tensors: list[Tensor],
    places: Mapping[str, torch.device],
    held: Any,
    named: Mapping[str, Any] = {},
) -> Any:
    """The value that `encode` made `tree` from.

    If `held` is of the same kind, it is filled in place, since other objects may share it.
    `places` gives the device for the tensors that were saved from each type of device, and
    `named` the values that were encoded by their names.
    """

    def inner(item: Any, within: Any = None) -> Any:
        return decode(item, tensors, places, within, named)

    if isinstance(held, Tensor) and any(held is value for value in named.values()):
        held = None  # It is the model's, and must not be written to.
    match tree:
        case ["named", name]:
            return named[name]
        case ["id", name]:
            return id(named[name])
        case ["device", device]:
            return places.get(device, torch.device("cpu"))
        case ["dtype", name]:
            return getattr(torch, name)
        case ["member", source, name]:
            module, _, qualified = source.partition(":")
            is_same = isinstance(held, Enum) and type(held).__qualname__ == qualified
            return (type(held) if is_same else attrgetter(qualified)(sys.modules[module]))[name]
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
        case ["dict", pairs, *made]:
            target = held if type(held) in _MAPPINGS else _new_mapping(*made)
            items = [(inner(key), inner(item, target.get(inner(key)))) for key, item in pairs]
            target.clear()
            target.update(dict(items))
            return target
        case [name, items, limit]:
            kind: Any = _SEQUENCES[name]
            earlier = dict(enumerate(held)) if type(held) in (list, tuple) else {}
            values = [inner(item, earlier.get(place)) for place, item in enumerate(items)]
            if kind is type(held) is tuple and list(map(id, values)) == list(map(id, held)):
                return held
            if type(held) is not kind or kind not in (list, set, deque):
                return deque(values, limit) if kind is deque else kind(values)
            held.clear()
            (held.update if kind is set else held.extend)(values)
            return held
    return tree


def _new_mapping(made: str = "") -> dict[Any, Any]:
    """An empty mapping of the named type, or a `defaultdict` of the named factory."""
    if made in _FACTORIES:
        return defaultdict(_FACTORIES[made])
    return Counter() if made == "Counter" else OrderedDict() if made == "OrderedDict" else {}


def _into(held: Any, value: Any) -> Any:
    fits = isinstance(held, type(value)) and (held.shape, held.dtype) == (value.shape, value.dtype)
    if isinstance(held, nn.Parameter) or (fits and _is_writable(held, value)):
        fill(held, value)
        return held
    return value


def _is_writable(held: Any, value: Any) -> bool:
    if isinstance(held, np.ndarray):
        return held.flags.writeable
    return held.device == value.device and held.is_contiguous() and held.is_leaf
