"""Encodes plain Python data as JSON and tensors that safetensors can hold, without pickle."""

import io
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .members import content_of, fill

_MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque, torch.Size)}
_GENERATORS = {
    "torch": torch.Generator,
    "python": random.Random,
    "legacy": np.random.RandomState,
    "numpy": np.random.Generator,
}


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
