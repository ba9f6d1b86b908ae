"""The places where a model can keep state, and how to read and write each kind.

These are its layers' attributes, containers, optimisers, objects of the user's own classes, the
globals and closures of the user's functions, and those objects of libraries that only hold data.
One walk serves the fingerprint, the snapshot and the checkpoint, of a loss or an optimiser too.
"""

import functools
import random
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from inspect import isgenerator, isroutine
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...plugins.sources import RESERVED, is_users_module

SCALARS = (type(None), bool, int, float, complex, str, bytes)
# Where a layer keeps its weights and its own layers.
REGISTRIES = ("_parameters", "_buffers", "_modules")
# The modules of Python and of torch whose objects hold settings or state.
_OPEN = ("argparse", "collections", "configparser", "torch.distributions", "torch.optim")


class Owner(NamedTuple):
    """An object that holds others, as `owners` finds it."""

    # The keys that lead to it from the root.
    path: tuple[Any, ...]
    value: Any
    # What it holds, by key. A caller may delete an entry to keep the walk from entering it.
    members: dict[Any, Any]
    # Whether it belongs to a class, a function or a module, and so outlives the model.
    shared: bool


def owners(root: Any) -> Iterator[Owner]:
    """Walk from `root`, and yield each object that holds others once, nearest first."""
    # The values are kept, so that no id is used twice.
    seen = {id(root): root}
    waiting: deque[tuple[tuple[Any, ...], Any, bool]] = deque([((), root, False)])
    while waiting:
        path, value, shared = waiting.popleft()
        if (members := members_of(value)) is None:
            continue
        shared = shared or isinstance(value, FunctionType | type | ModuleType)
        yield Owner(path, value, members, shared)
        for key, member in members.items():
            if not isinstance(member, SCALARS) and id(member) not in seen:
                seen[id(member)] = member
                waiting.append(((*path, key), member, shared))


def members_of(value: Any) -> dict[Any, Any] | None:
    """The values that a value holds, by key. None if it is opaque, or cannot hold any."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, staticmethod | classmethod):
        return {"function": value.__func__}
    if isinstance(value, functools.partial):
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, FunctionType):
        return _function_members(value)
    if isinstance(value, type | ModuleType):
        if not is_users_module(value.__module__ if isinstance(value, type) else value.__name__):
            return None
        named = {
            name: member
            for name, member in vars(value).items()
            if not name.startswith("__") or isinstance(member, FunctionType)
        }
        return named | {"__bases__": getattr(value, "__bases__", ())}
    if isinstance(value, Tensor) or not (is_own(value) or _holds_data(value)):
        return None
    slots = {name: getattr(value, name) for name in _slots(value) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots, "__class__": type(value)}


def is_own(value: Any) -> bool:
    """Whether an object is a layer, a namespace or of one of the user's classes."""
    kinds = nn.Module | SimpleNamespace | Namespace
    return isinstance(value, kinds) or is_users_module(type(value).__module__)


def _holds_data(value: Any) -> bool:
    """Whether a library's object is data, such as a configuration, and not a log or a compiler."""
    module = str(type(value).__module__)
    if module.partition(".")[0] in RESERVED:
        return module.startswith(_OPEN) and hasattr(value, "__dict__")
    is_machinery = callable(value) or any(
        hasattr(type(value), name) for name in ("close", "__enter__", "__next__")
    )
    has_members = hasattr(value, "__dict__") or bool(_slots(value))
    return is_dataclass(value) or (has_members and not is_machinery)


def kind_of(value: Any) -> str:
    """The name of a function, class or module, or else of a value's type."""
    is_named = isroutine(value) or isinstance(value, type | ModuleType | np.ufunc)
    return getattr(value if is_named else type(value), "__name__", "")


def is_running(value: Any) -> bool:
    """Whether a value is an iterator with more to give, which can be neither rewound nor saved."""
    # An open file is an iterator too, but does not affect a result.
    is_spent = hasattr(type(value), "write") or (isgenerator(value) and not value.gi_frame)
    return isinstance(value, Iterator) and not is_spent


def _slots(value: Any) -> list[str]:
    return [name for name in getattr(type(value), "__slots__", ()) if not name.startswith("__")]


def _function_members(function: FunctionType) -> dict[Any, Any]:
    members: dict[Any, Any] = {"__dict__": vars(function)}
    if is_users_module(function.__globals__.get("__name__")):
        scope = function.__globals__
        members |= {name: scope[name] for name in names_in(function.__code__) if name in scope}
        members["__defaults__"] = function.__defaults__
        members["__kwdefaults__"] = function.__kwdefaults__
        for name, cell in _cells(function).items():
            with suppress(ValueError):  # The variable is not assigned yet.
                members[name] = cell.cell_contents
    return members


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that some code names."""
    yield from (name for name in code.co_names if not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def assign(owner: Any, key: Any, value: Any) -> None:
    """Set the member that `members_of(owner)` has under this key."""
    if isinstance(owner, list | deque) and key == len(owner):
        owner.append(value)
    elif isinstance(owner, dict | list | deque):
        owner[key] = value
    elif isinstance(owner, FunctionType) and key in _cells(owner):
        _cells(owner)[key].cell_contents = value
    elif isinstance(owner, type) or key in _slots(owner):
        setattr(owner, key, value)
    else:
        _namespace(owner)[key] = value


def remove(owner: Any, key: Any) -> None:
    if isinstance(owner, dict | list | deque):
        del owner[key]
    elif isinstance(owner, FunctionType) and key in _cells(owner):
        del _cells(owner)[key].cell_contents
    elif isinstance(owner, type) or key in _slots(owner):
        delattr(owner, key)
    else:
        _namespace(owner).pop(key, None)


def _namespace(owner: Any) -> dict[str, Any]:
    return owner.__globals__ if isinstance(owner, FunctionType) else vars(owner)


def content_of(value: Any) -> Any:
    """A copy of what can change inside a value that has no members, or None if nothing can."""
    match value:
        case Tensor() if not nn.parameter.is_lazy(value):
            return value.detach().clone()
        case np.ndarray() | set():
            return value.copy()
        case torch.Generator() | np.random.RandomState():
            return value.get_state()
        case np.random.Generator():
            return value.bit_generator.state
        case random.Random() if not isinstance(value, random.SystemRandom):
            return value.getstate()
    return None


def held_values(tensor: Tensor) -> Tensor:
    """The numbers that a tensor stores: all of a dense one, and the entries of a sparse one."""
    tensor = tensor.detach()
    return tensor if tensor.layout == torch.strided else tensor.to_sparse_coo().coalesce().values()


def holds(value: Any, content: Any) -> bool:
    """Whether a value is as it was when `content_of` copied it."""
    if isinstance(value, Tensor):
        return _alike(value, content) and _same(value.detach(), content)
    return _same(value if isinstance(value, np.ndarray | set) else content_of(value), content)


def _alike(one: Tensor, other: Tensor) -> bool:
    return (one.shape, one.dtype, one.device) == (other.shape, other.dtype, other.device)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor):
        if one.layout != torch.strided:
            one, other = (sparse.to_sparse_coo().coalesce() for sparse in (one, other))
            return _same(one.indices(), other.indices()) and _same(one.values(), other.values())
        return torch.equal(one, other) or bool(
            ((one == other) | (one.isnan() & other.isnan())).all()
        )
    if isinstance(one, np.ndarray):
        return one.shape == other.shape and one.tobytes() == other.tobytes()
    return one == other if isinstance(one, set) else repr(one) == repr(other)


@torch.no_grad()
def fill(value: Any, content: Any) -> None:
    """Write `content` into a value in place, since others may share it, or a graph its address."""
    match value:
        case Tensor() if _alike(value, content) and value.layout == torch.strided:
            value.detach().copy_(content)
        case Tensor():
            value.data = content.clone()
        case np.ndarray():
            np.copyto(value, content)
        case set():
            value.clear()
            value.update(content)
        case torch.Generator() | np.random.RandomState():
            value.set_state(content)
        case np.random.Generator():
            value.bit_generator.state = content
        case random.Random():
            value.setstate(content)
