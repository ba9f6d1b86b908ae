"""A benchmark suite for neural operators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .contract import Task, declare
from .custom_suite import suite
from .errors import InputError, Unsupported

if TYPE_CHECKING:
    from .api import check, retime, run, sweep, test_rows
    from .store.load import load, unwrap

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

# So that a model's file, which needs only the names above, imports little else.
_LAZY = dict.fromkeys(("load", "unwrap"), ".store.load") | dict.fromkeys(
    ("check", "retime", "run", "sweep", "test_rows"), ".api"
)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'opbench' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
