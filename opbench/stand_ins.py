"""Empty stand-ins for slow libraries, so that a built-in's signature can be read at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

_SLOW = {"torch", "neuralop", "tltorch", "tensorly", "pywt", "scipy"}


class _StandIn(type):
    """A class that can be subclassed, called and put in an annotation.

    It has no text, truth or value, so nothing that is shown can come to depend on it unnoticed.
    """

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or cls is not _ANYTHING:
            raise AttributeError(name)
        return cls

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        return _ANYTHING

    def __getitem__(cls, key: Any) -> Any:
        return _ANYTHING

    def _refuse(cls) -> NoReturn:
        raise TypeError("this needs the library itself")

    __repr__ = __bool__ = __iter__ = _refuse


_ANYTHING = _StandIn("Anything", (), {})


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        slow = name.partition(".")[0] in _SLOW
        return ModuleSpec(name, self, is_package=True) if slow else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: getattr(_ANYTHING, name)


@contextmanager
def libraries_stood_in_for() -> Iterator[None]:
    """What the block imports of them or of opbench is forgotten afterwards."""
    if _SLOW & sys.modules.keys():
        yield
        return
    before = set(sys.modules)
    sys.meta_path.insert(0, finder := _Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in sys.modules.keys() - before:
            if name.partition(".")[0] in {*_SLOW, "opbench", "opbench_baselines"}:
                del sys.modules[name]
                package, _, last = name.rpartition(".")
                if package in before:
                    vars(sys.modules[package]).pop(last, None)
