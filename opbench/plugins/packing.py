"""Packs a plugin that was passed as a Python object, so that it can be sent to a worker.

It travels by value: a notebook's cells have no file, and a module's file may have been edited, or
its globals set, since it was imported.
"""

import dis
import functools
import io
import json
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from ..core.io import digest
from .signatures import parameters_of
from .sources import is_users_module, users_modules

_CACHED = type(functools.cache(print))
# Instructions that depend on how the source is laid out, and not on what it does.
_LAYOUT = {"NOP", "EXTENDED_ARG"}


class Packed(NamedTuple):
    """A pickled object, and a digest of its code."""

    # The builder and its parameters, whose annotations only the caller can resolve.
    content: bytes
    # Stands where a file's syntax would: the code of its functions, and the literals they use.
    syntax: str
    # Why it could not be pickled by value. If there is no content, it could not be at all.
    obstacle: str = ""


def pack(build: Callable[..., Any]) -> Packed:
    """Pickle an object with the user's modules that it needs or, failing that, by their names."""
    with ExitStack() as stack:
        for name, module in users_modules().items():
            if name == module.__name__ and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        packed = _pickled(build)
    return packed if packed.content else _pickled(build)._replace(obstacle=packed.obstacle)


def _pickled(build: Callable[..., Any]) -> Packed:
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump((build, parameters_of(build)))
    except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
        # Code that cannot be read gets a random digest, so that it never passes as unchanged.
        return Packed(b"", uuid.uuid4().hex, str(error))
    return Packed(file.getvalue(), digest(sorted(pickler.digests)))


class _Pickler(cloudpickle.Pickler):
    """Notes a digest of each of the user's functions and classes as it passes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.digests: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED) and is_users_module(value.__module__):
            # The cache is sent empty, so that a file whose content it holds is read again.
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType) and is_users_module(value.__globals__.get("__name__")):
            self.digests.add(digest(_function_outline(value)))
        elif isinstance(value, type) and is_users_module(value.__module__):
            members = {key: value for key, value in vars(value).items() if not key.startswith("_")}
            bases = [base.__name__ for base in value.__bases__]
            self.digests.add(digest([value.__name__, bases, _literals(members)]))
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)


def _function_outline(function: FunctionType) -> list[Any]:
    instructions = list(_instructions(function.__code__))
    names = {name for operation, name in instructions if operation == "LOAD_GLOBAL"}
    values = {name: value for name, value in function.__globals__.items() if repr(name) in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    values |= {str(place): value for place, value in enumerate(function.__defaults__ or ())}
    return [function.__name__, instructions, _literals(values | (function.__kwdefaults__ or {}))]


def _instructions(code: CodeType) -> Iterator[tuple[str, str]]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif isinstance(step.argval, frozenset):
            yield step.opname, repr(sorted(map(repr, step.argval)))
        elif step.opname not in _LAYOUT:
            yield step.opname, repr(step.argval)


def _literals(values: Mapping[str, Any]) -> dict[str, str]:
    """The values that JSON can hold. A change in another, such as a tensor, shows in the probe."""
    literals = {}
    for name, value in values.items():
        with suppress(TypeError, ValueError):
            literals[name] = json.dumps(value)
    return literals
