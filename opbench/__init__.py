"""A benchmark suite for neural operators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import InputError, Unsupported

if TYPE_CHECKING:
    from .api import check, retime, run, sweep, test_rows
    from .core.contract import Task, declare, suite
    from .jobs.load import load, unwrap

__all__ = [
    "InputError",
    "Task",
    "Unsupported",
    "check",
    "declare",
    "load",
    "retime",
    "run",
    "suite",
    "sweep",
    "test_rows",
    "unwrap",
]

# So that a model's file imports little, and a command can start its workers' server at once.
_MODULES = {
    ".api": ("check", "retime", "run", "sweep", "test_rows"),
    ".contract": ("Task", "declare"),
    ".custom_suite": ("suite",),
    ".store.load": ("load", "unwrap"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module 'opbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
