"""A benchmark suite for neural operators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .contract import Task, declare
from .errors import InputError, Unsupported

if TYPE_CHECKING:
    from .api import run, sweep
    from .checks import check
    from .store.load import load
    from .study.retiming import retime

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

# These import torch, which `opbench --help` and `opbench report` must not wait for.
_LAZY = {
    "check": ".checks",
    "load": ".store.load",
    "retime": ".study.retiming",
    "run": ".api",
    "sweep": ".api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'opbench' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
