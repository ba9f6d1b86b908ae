"""Imports a user's code afresh, and keeps two folders' modules of one name apart."""

import importlib
import importlib.util
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .imports import OWN_PACKAGES, Imports, is_installed


class LocalCode:
    """The modules that one operator brought from outside any installed library."""

    _active: "LocalCode | None" = None

    def __init__(self, root: Path | None, package: str = "") -> None:
        self.roots = [str(root)] if root else []
        self.imports = Imports(package)
        self.modules: dict[str, ModuleType] = {}

    def activate(self) -> None:
        """Make imports find this operator's neighbours, until another operator is activated."""
        if previous := LocalCode._active:
            for name in filter(previous._owns, previous.imports.files):
                if name in sys.modules:
                    previous.modules[name] = sys.modules.pop(name)
            for root in set(previous.roots) & set(sys.path):
                sys.path.remove(root)
        LocalCode._active = self
        sys.path[:0] = self.roots
        sys.modules.update(self.modules)

    def load(self, name: str, file: Path | None = None) -> ModuleType:
        """Import a module by name, or run `file` under that name, from what is on disk now."""
        self.activate()
        importlib.invalidate_caches()
        self._follow(name, file)
        known, loaded = set(self.imports.files), set(sys.modules)
        module = self._import_afresh(name, file)
        # Running it can reveal more: it may extend sys.path, or import by computed names.
        self.imports.files.clear()
        self._follow(name, file)
        for each in sorted(set(sys.modules) - loaded):
            origin = getattr(sys.modules[each], "__dict__", {}).get("__file__")
            if origin and Path(origin).is_file() and _is_local(each, Path(origin)):
                self.imports.add_file(each, Path(origin))
        return module if known >= set(self.imports.files) else self._import_afresh(name, file)

    def _follow(self, name: str, file: Path | None) -> None:
        if file:
            self.imports.add_file(name, file)
        else:
            self.imports.add_module(name)

    def _import_afresh(self, name: str, file: Path | None) -> ModuleType:
        for each in filter(self._owns, self.imports.files):
            sys.modules.pop(each, None)
            # Bytecode is trusted by whole seconds and size, which a quick edit can leave equal.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(self.imports.files[each]))).unlink()
        return _run_file(name, file) if file else importlib.import_module(name)

    def _owns(self, name: str) -> bool:
        return _is_local(name, self.imports.files[name])


def _is_local(name: str, path: Path) -> bool:
    return name.partition(".")[0] not in OWN_PACKAGES and not is_installed(path)


def _run_file(name: str, file: Path) -> ModuleType:
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
