"""A user's source files: telling them from libraries, importing them afresh, and their digests."""

import ast
import importlib
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

from ..core.io import digest

# The harness itself runs on these, so they are never a user's, wherever they lie.
RESERVED = {"opbench", "opbench_baselines", "torch", "numpy", *sys.stdlib_module_names}
_MAIN_GUARD = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)

# Installed packages that hold an operator, which makes them its author's code and no library.
_claimed: set[str] = set()
# Modules that have been found not to be a user's. There are thousands, and every worker asks.
_libraries = {"__main__", "__mp_main__"}
# Modules that an earlier `importing` left behind, as opposed to the caller's own.
_left_behind: WeakSet[ModuleType] = WeakSet()


class Loaded(NamedTuple):
    path: Path
    # As it was when it ran, whatever has been saved since.
    content: bytes


def is_users_file(name: str, file: str) -> bool:
    """Whether the module of this name and file is a user's own, and not a library's."""
    package = name.partition(".")[0]
    if package in RESERVED or not file.endswith(".py"):
        return False
    return package in _claimed or not _is_installed(file)


def is_users_module(name: str | None) -> bool:
    """Also true of a script or notebook, and of a module that came to this process by value."""
    module = sys.modules.get(name or "builtins")
    if module is None or name == "__main__":
        return str(name).partition(".")[0] not in RESERVED
    return is_users_file(str(name), _file_of(module))


def users_modules() -> dict[str, ModuleType]:
    found = {}
    for name in sorted(sys.modules.keys() - _libraries):
        if is_users_file(name, file := _file_of(sys.modules[name])):
            found[name] = sys.modules[name]
        elif file:
            _libraries.add(name)
    return found


def _file_of(module: object) -> str:
    # Not by getattr, which sets a lazy module importing.
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


@cache
def _is_installed(file: str) -> bool:
    if {"site-packages", "dist-packages"} & set(Path(file).parts):
        return True
    path = Path(file).resolve()
    if "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib")):
        return True
    return any(path in _installed_in(folder) for folder in path.parents)


@cache
def _installed_in(folder: Path) -> set[Path]:
    """The files that `pip install --target` put there."""
    return {
        folder / file
        for record in folder.glob("*.dist-info")
        for file in metadata.PathDistribution(record).files or ()
    }


@contextmanager
def importing(roots: Sequence[Path], package: str, *, afresh: bool) -> Iterator[dict[str, Loaded]]:
    """Look in `roots` first, and yield the user's modules by name as the block comes to run them.

    With `afresh`, none that this process holds is used. The process gets its own modules and its
    path back afterwards. The new ones stay where no other had their name, for a model that imports
    as it runs.
    """
    loaded: dict[str, Loaded] = {}
    read_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_users_file(name, loader.path):
            return read_code(loader, name)
        # Never from bytecode, which is trusted by whole seconds and size: a quick edit keeps both.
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
    """Take out users' modules, and libraries of which a root has its own copy."""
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


def bytes_digest(content: bytes) -> str:
    return digest(content.replace(b"\r\n", b"\n"))


@lru_cache(maxsize=4096)
def syntax_digest(content: bytes) -> str:
    """Blind to comments, layout, docstrings and the block that runs only in a script."""
    try:
        return digest(_outline(ast.parse(content)))
    except (SyntaxError, ValueError):
        return bytes_digest(content)


def needed_syntax_digest(content: bytes, name: str) -> str:
    """As `syntax_digest`, and blind to definitions that the one of this name does not lead to.

    So a model can be edited in the file of a suite or a loss, which all rows depend on.
    """
    statements = [each for each in ast.parse(content).body if _outline(each) is not None]
    needed, kept = {name.partition(".")[0]}, []
    while found := [
        each for each in statements if each not in kept and (_bound(each) or needed) & needed
    ]:
        for statement in found:
            if isinstance(statement, ast.FunctionDef):
                # It declares how the rows are used, and not what they are.
                statement.decorator_list = [
                    each for each in statement.decorator_list if "suite(" not in ast.unparse(each)
                ]
            needed |= {each.id for each in ast.walk(statement) if isinstance(each, ast.Name)}
        kept += found
    return digest(_outline([each for each in statements if each in kept]))


def _bound(statement: ast.stmt) -> set[str]:
    """The names that it defines, if that is all it does."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Import(names=names) | ast.ImportFrom(names=names) if names[0].name != "*":
            return {(each.asname or each.name).partition(".")[0] for each in names}
    return set()


def _outline(node: Any) -> Any:
    """Without empty fields, since each version of Python adds some."""
    match node:
        case list():
            return [outline for each in node if (outline := _outline(each)) is not None]
        case ast.Expr(value=ast.Constant()) | ast.Pass():
            return None
        case ast.If(test=test, orelse=[]) if ast.dump(test) == _MAIN_GUARD:
            return None
        case ast.Constant(value=value):
            return repr(value)
        case ast.AST():
            fields = {
                name: _outline(value) for name, value in ast.iter_fields(node) if value is not None
            }
            return [
                type(node).__name__,
                {name: each for name, each in fields.items() if each != []},
            ]
    return repr(node)
