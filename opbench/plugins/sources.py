"""A user's modules: telling them from libraries, and importing them afresh."""

import importlib
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple
from weakref import WeakSet

# The harness itself runs on these, so they are never a user's, wherever they lie.
RESERVED = {"opbench", "opbench_baselines", "torch", "numpy", *sys.stdlib_module_names}

# Installed packages that hold an operator, which makes them its author's code and no library.
_claimed: set[str] = set()
# Modules that have been found not to be a user's. There are thousands, and each is asked once.
_libraries = {"__main__", "__mp_main__"}
# Modules that an earlier `importing` left behind, as opposed to the caller's own.
_left_behind: WeakSet[ModuleType] = WeakSet()


class Loaded(NamedTuple):
    """A user's file that has been imported."""

    path: Path
    # As it was when it ran, whatever has been saved since.
    content: bytes


def is_users_file(name: str, file: str) -> bool:
    """Whether the module of this name and file is a user's own, and not a library's."""
    package = name.partition(".")[0]
    if package in RESERVED or not file.endswith(".py"):
        return False
    return package in _claimed or not is_installed(file)


def is_users_module(name: str | None) -> bool:
    """Whether a module is the user's: a file of theirs, a script, a notebook or a pickled one."""
    module = sys.modules.get(name or "builtins")
    if module is None or name == "__main__":
        return str(name).partition(".")[0] not in RESERVED
    return is_users_file(str(name), _file_of(module))


def users_modules() -> dict[str, ModuleType]:
    """The user's modules that this process has imported."""
    found = {}
    for name in sorted(sys.modules.keys() - _libraries):
        if is_users_file(name, file := _file_of(sys.modules[name])):
            found[name] = sys.modules[name]
        elif file:
            _libraries.add(name)
    return found


def _file_of(module: object) -> str:
    # getattr would make a lazy module import itself.
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


@cache
def is_installed(file: str) -> bool:
    """Whether a file belongs to Python or to an installed library."""
    if {"site-packages", "dist-packages"} & set(Path(file).parts):
        return True
    path = Path(file).resolve()
    if "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib")):
        return True
    return any(path in _installed_in(folder) for folder in path.parents)


@cache
def _installed_in(folder: Path) -> set[Path]:
    """The files that `pip install --target` has put into this folder."""
    return {
        folder / file
        for record in folder.glob("*.dist-info")
        for file in metadata.PathDistribution(record).files or ()
    }


@contextmanager
def importing(roots: Sequence[Path], package: str, *, afresh: bool) -> Iterator[dict[str, Loaded]]:
    """Import from `roots` first, and yield a dictionary that gains each user's module that runs.

    With `afresh`, the user's modules that this process holds are imported again. The process gets
    its own modules and its path back afterwards. A new module whose name was free stays, because a
    model may import as it runs.
    """
    loaded: dict[str, Loaded] = {}
    read_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_users_file(name, loader.path):
            return read_code(loader, name)
        # Python trusts bytecode by a file's size and whole seconds, and a quick edit keeps both.
        source = Loaded(Path(loader.path).absolute(), Path(loader.path).read_bytes())
        while loaded.setdefault(name, source).path != source.path:
            name += "'"
        return loader.source_to_code(source.content, loader.path)

    _claimed.update([package] if package else [])
    path, set_aside = list(sys.path), _set_aside(roots) if afresh else {}
    sys.path[:0] = map(str, roots)
    importlib.invalidate_caches()
    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]
    try:
        yield loaded
    finally:
        SourceFileLoader.get_code = read_code  # type: ignore[method-assign]
        sys.path[:] = path
        _left_behind.update(sys.modules[name] for name in loaded if name in sys.modules)
        sys.modules.update(set_aside)


def _set_aside(roots: Sequence[Path]) -> dict[str, ModuleType]:
    """Take users' modules out of `sys.modules`, and libraries of which a root has its own copy."""
    packages = {name.partition(".")[0] for name in users_modules()} | _claimed
    for root in roots:
        packages |= {file.stem for file in root.glob("*.py")}
        packages |= {file.parent.name for file in root.glob("*/__init__.py")}
    packages -= {"__main__", *RESERVED}
    prefixes = tuple(f"{package}." for package in packages if package in sys.modules)
    names = [name for name in sys.modules if f"{name}.".startswith(prefixes)] if prefixes else []
    _libraries.difference_update(names)
    taken = {name: sys.modules.pop(name) for name in names}
    # A folder without __init__.py has no file, and goes with the modules in it.
    left = {name.partition(".")[0] for name, module in taken.items() if module in _left_behind}
    return {
        name: module
        for name, module in taken.items()
        if module not in _left_behind and (_file_of(module) or name.partition(".")[0] not in left)
    }
