"""Imports a user's code afresh, and keeps two folders' modules of one name apart."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .imports import Imports, is_local


class LocalCode:
    """The modules that one operator brought from outside any installed library."""

    _active: "LocalCode | None" = None

    def __init__(self, roots: Iterable[Path], package: str = "") -> None:
        self.roots = list(map(str, roots))
        self.imports = Imports(package)
        self.modules: dict[str, ModuleType] = {}

    def activate(self) -> None:
        """Make imports find this operator's neighbours, until another operator is activated."""
        if previous := LocalCode._active:
            for name in filter(previous._owns, previous.imports.files):
                previous.modules.update(_unload(name))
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
        self.imports.add_loaded(set(sys.modules) - loaded)
        return module if known >= set(self.imports.files) else self._import_afresh(name, file)

    def _follow(self, name: str, file: Path | None) -> None:
        if file:
            if package := name.rpartition(".")[0]:
                self.imports.add_module(package)
            self.imports.add_file(name, file)
        else:
            self.imports.add_module(name)

    def _import_afresh(self, name: str, file: Path | None) -> ModuleType:
        self.forget(self.imports.files)
        return _run_file(name, file) if file else importlib.import_module(name)

    def forget(self, names: Iterable[str]) -> None:
        """Make the next import of these modules read their files."""
        for each in filter(self._owns, names):
            _unload(each)
            # Bytecode is trusted by whole seconds and size, which a quick edit can leave equal.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(self.imports.files[each]))).unlink()

    def _owns(self, name: str) -> bool:
        return is_local(name, self.imports.files[name])


def _unload(name: str) -> dict[str, ModuleType]:
    """With all beneath it: a folder without __init__.py cannot outlive its parent."""
    family = [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]
    return {each: sys.modules.pop(each) for each in family}


def _run_file(name: str, file: Path) -> ModuleType:
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
