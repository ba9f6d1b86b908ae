"""Fingerprints an operator that was passed as a Python object.

Files would not do: a notebook's cells have none, a closure holds values that are in none, and a
module's file may have been edited since it was imported. So this reads what is in memory.
"""

import dis
import functools
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from ..store.storage import digest
from .imports import IMPORTERS, Imports, is_local

# Bookkeeping that differs between processes or cells, and decides nothing.
INCIDENTAL = {
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


class Fingerprint:
    def __init__(self, build: object) -> None:
        self.imports = Imports()
        # The user's modules that it reaches, which workers must get from memory too.
        self.modules: set[ModuleType] = set()
        self._seen: dict[int, tuple[int, object]] = {}
        self.imports.code["(callable)"] = digest(self._describe(build))

    def _describe(self, value: Any) -> Any:
        """Something that JSON can hold, and that changes whenever `value`'s behaviour may."""
        if value is None or isinstance(value, int | float | complex | str):
            return repr(value)
        if isinstance(value, bytes):
            return digest(value)
        if isinstance(value, tuple):
            return list(map(self._describe, value))
        if isinstance(value, set | frozenset):
            return sorted(map(repr, map(self._describe, value)))
        if isinstance(value, ModuleType) and not self._is_users(value.__name__):
            return value.__name__
        named = isinstance(value, FunctionType | BuiltinFunctionType | type)
        if named and not self._is_users(value.__module__):
            # What a library's decorator wraps is still the user's.
            wrapped = getattr(value, "__wrapped__", None)
            return [value.__module__, value.__qualname__, self._describe(wrapped)]
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._describe(self._parts(value))

    def _parts(self, value: Any) -> tuple:
        match value:
            case list():
                return tuple(value)
            case dict():
                return tuple(value.items())
            case torch.Tensor():
                data = value.detach().cpu().contiguous().flatten().view(torch.uint8)
                return str(value.dtype), tuple(value.shape), data.numpy().tobytes()
            case ModuleType():
                return tuple(item for item in vars(value).items() if not item[0].startswith("__"))
            case type():
                members = (item for item in vars(value).items() if item[0] not in INCIDENTAL)
                return value.__bases__, tuple(members)
            case FunctionType():
                return self._function_parts(value)
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_varnames
            case MethodType():
                return value.__func__, value.__self__
            case functools.partial():
                return value.func, value.args, value.keywords, vars(value)
            case property():
                return value.fget, value.fset
            case functools.cached_property():
                return (value.func,)
            case _ if hasattr(value, "__wrapped__"):
                # What a cache holds cannot be seen, so the files behind it must be read again.
                if hasattr(value, "cache_clear") and self._is_users(value.__module__):
                    value.cache_clear()
                return (value.__wrapped__,)
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            # What cannot be read cannot be shown to be unchanged.
            return (uuid.uuid4().hex,)
        return tuple(tuple(each) if isinstance(each, Iterator) else each for each in reduced)

    def _function_parts(self, function: FunctionType) -> tuple:
        used = {}
        for instruction in _instructions(function.__code__):
            name = instruction.argval
            self.imports.computed |= isinstance(name, str) and name in IMPORTERS
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                used[name] = function.__globals__[name]
            elif instruction.opname == "IMPORT_NAME":
                self.imports.add_module(name)
        captured = tuple(cell.cell_contents for cell in function.__closure__ or ())
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, defaults, captured, used, vars(function)

    def _is_users(self, module_name: str | None) -> bool:
        """Whether to look inside a module's objects. If not, its files or version are noted."""
        module = sys.modules.get(module_name or "builtins")
        if module is None or module.__name__ == "__main__":
            return True
        file = vars(module).get("__file__")
        if file and is_local(module.__name__, Path(file)):
            self.modules.add(module)
            return True
        self.imports.add_module(module.__name__)
        return False


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
