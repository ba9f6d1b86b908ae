"""A benchmark suite for neural operators."""

from importlib import import_module
from typing import TYPE_CHECKING

from .core.contract import Task, declare, suite
from .core.errors import InputError, Unsupported
from .core.metric import metric

__all__ = [
    "InputError",
    "Task",
    "Unsupported",
    "check",
    "declare",
    "load",
    "metric",
    "retime",
    "run",
    "suite",
    "sweep",
    "test_rows",
    "unwrap",
]

if TYPE_CHECKING:
    from .api import check, load, retime, run, sweep, test_rows, unwrap
else:
    # Every worker imports this package, and has no use for the commands.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'opbench' has no attribute {name!r}")
        return getattr(import_module(".api", __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
