"""Follows import statements from a file, without running any."""

import ast
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from ..store.storage import digest

# The harness has a digest of its own, and pydantic only annotates options.
IGNORED = {"opbench", "pydantic", "__main__"}
OWN_PACKAGES = ("opbench", "opbench_baselines")
IMPORTERS = ("import_module", "__import__")


def is_installed(path: str | Path) -> bool:
    """Whether a file belongs to Python or to an installed library, which has a version."""
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    parts = Path(path).parts
    return "site-packages" in parts or any(Path(path).is_relative_to(each) for each in libraries)


def is_local(name: str, path: Path) -> bool:
    """Whether a module is the user's own."""
    return name.partition(".")[0] not in OWN_PACKAGES and not is_installed(path)


def library_version(package: str) -> dict[str, str]:
    """Without a build's suffix, since "+cpu" and "+cu130" differ only in rounding."""
    return {
        name: metadata.version(name).partition("+")[0]
        for name in _distributions().get(package, [])
        if name not in IGNORED
    }


_distributions = cache(metadata.packages_distributions)


class Imports:
    """The source files reached from some modules, and the libraries where the trail ends.

    Files of `package` are followed even where it is installed.
    """

    def __init__(self, package: str = "") -> None:
        self.followed = {package, *OWN_PACKAGES}
        self.files: dict[str, Path] = {}
        # For each module a digest of its file, and for each library its version.
        self.code: dict[str, str] = {}
        # Whether some import's name is computed, so that only running the code can reveal it.
        self.computed = False

    def add_file(self, name: str, path: Path) -> None:
        if name in self.files:
            return
        content = path.read_bytes()
        self.files[name] = path
        self.code[f"{name}.py"] = digest(content.replace(b"\r\n", b"\n"))
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        # A file that does not parse is reported when it is imported, with its traceback.
        with suppress(SyntaxError, ValueError):
            for imported in _imported_names(ast.parse(content), package):
                if imported is None:
                    self.computed = True
                else:
                    self.add_module(imported)

    def add_loaded(self, names: Iterable[str], under: Sequence[str] = ("",)) -> None:
        """Add those of these loaded modules that are the user's own, and lie `under` a folder."""
        for name in sorted(set(names) - IGNORED):
            origin = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            path = Path(origin)
            if origin.startswith(tuple(under)) and is_local(name, path) and path.is_file():
                self.add_file(name, path)

    def add_module(self, name: str) -> None:
        """Add a module and the packages above it. A name that is no module is passed over."""
        top = name.partition(".")[0]
        for spec in _specs(name):
            if spec.name in IGNORED or not (spec.has_location and spec.origin):
                continue
            if top not in self.followed and is_installed(spec.origin):
                self.code.update(library_version(top))
                return
            self.add_file(spec.name, Path(spec.origin))


def _specs(name: str) -> Iterator[ModuleSpec]:
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return
    while spec:
        yield spec
        folders = list(spec.submodule_search_locations or ())
        if not (rest and folders):
            return
        child = f"{spec.name}.{rest.pop(0)}"
        if loaded := getattr(sys.modules.get(child), "__spec__", None):
            spec = loaded
            continue
        # By its last name alone: a nested folder without __init__.py would need its parent loaded.
        spec = PathFinder.find_spec(child.rpartition(".")[2], folders)
        if spec:
            spec.name = child


def _imported_names(tree: ast.AST, package: str) -> Iterator[str | None]:
    """Also those inside functions, and those given to `import_module`: None if computed."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    yield from (f"{base}.{each.name}" for each in names)
            case ast.Call(func=function, args=[argument, *_]):
                if ast.unparse(function).endswith(IMPORTERS):
                    name = getattr(argument, "value", None)
                    yield name if isinstance(name, str) and name[:1] != "." else None
