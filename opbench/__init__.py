"""A benchmark suite for neural operators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .contract import Task, declare
from .errors import InputError, Unsupported

if TYPE_CHECKING:
    from .api import check, retime, run, sweep
    from .store.load import load

__all__ = [
    "InputError",
    "Task",
    "Unsupported",
    "check",
    "declare",
    "load",
    "retime",
    "run",
    "sweep",
]

# So that a model's file, which needs only the names above, imports little else.
_LAZY = {"load": ".store.load"} | dict.fromkeys(("check", "retime", "run", "sweep"), ".api")


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'opbench' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
