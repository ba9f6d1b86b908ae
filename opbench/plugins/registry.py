"""Finds an operator, suite, loss, metric or optimiser by name, file or module, or as an object.

Finding one runs none of its code. That happens in `Plugin.imported`, which workers call.
"""

import importlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ..config.names import Given, default_name, file_of, registered
from ..config.study import ProblemSpec
from ..core.errors import InputError
from ..core.recipe import CALLABLE
from .packing import Packed, pack
from .signatures import Parameters, parameters_of
from .sources import RESERVED, Loaded, importing


@dataclass(frozen=True)
class Code:
    """A plugin once it is imported."""

    build: Callable[..., Any]
    parameters: Parameters
    # The folder from which its files are named, so that a project can move.
    home: Path
    # The user's modules that have run so far. It grows if the model imports more.
    loaded: dict[str, Loaded]


@dataclass(frozen=True)
class Plugin:
    """Where the code of an operator, a suite, a loss, a metric or an optimiser is to be found."""

    given: str
    # "fno", "net.py:build", or an object's own name.
    name: str
    attribute: str
    # The name that its module runs under.
    module: str = ""
    file: Path | None = None
    # The folders in which the modules that it imports are looked for.
    roots: tuple[Path, ...] = ()
    packed: Packed | None = None
    # The object itself, which never leaves this process.
    live: Callable[..., Any] | None = None

    @property
    def built_in(self) -> bool:
        return self.module.partition(".")[0] == "opbench_baselines"

    @property
    def default_label(self) -> str:
        if ":" not in self.given:
            return self.name
        if self.attribute != "build":
            return self.attribute
        return self.file.stem if self.file else self.module.rpartition(".")[2]

    def source(self, folder: Path) -> str:
        """The text by which a record finds it again. A path leads from the results folder."""
        if self.file is None:
            return self.given
        return f"{Path(os.path.relpath(self.file, folder.resolve())).as_posix()}:{self.attribute}"

    @contextmanager
    def imported(self) -> Iterator[Code]:
        """Run its code, from what is on disk now. Its imports work until the block ends."""
        if self.built_in:
            build = self._find(self._import())
            yield Code(build, parameters_of(build), Path.cwd(), {})
            return
        package = "" if self.file else self.module.partition(".")[0]
        with importing(self.roots, package, afresh=self.live is None) as loaded:
            if self.live:
                yield Code(self.live, parameters_of(self.live), Path.cwd(), loaded)
            elif self.packed:
                build, parameters = pickle.loads(self.packed.content)
                yield Code(build, parameters, Path.cwd(), loaded)
            else:
                module = self._import()
                build = self._find(module)
                home = Path(module.__file__).parent if module.__file__ else Path.cwd()
                yield Code(build, parameters_of(build), home, loaded)

    def __getstate__(self) -> dict[str, Any]:
        if self.packed and not self.packed.content:
            raise InputError(
                f"{self.name} cannot be sent to another process ({self.packed.obstacle}); "
                "put it in a file and give file.py:name"
            )
        return vars(replace(self, live=None))

    def _import(self) -> ModuleType:
        if self.file:
            return _run_file(self.module, self.file)
        try:
            return importlib.import_module(self.module)
        except ModuleNotFoundError as error:
            if f"{self.module}.".startswith(f"{error.name}."):
                raise InputError(f"no module named {self.module!r}") from error
            raise

    def _find(self, module: ModuleType) -> Callable[..., Any]:
        build: Any = module
        for name in self.attribute.split("."):
            build = getattr(build, name, None)
        if not callable(build):
            choices = [
                name
                for name, value in vars(module).items()
                if callable(value) and getattr(value, "__module__", None) == module.__name__
            ]
            raise InputError(
                f"{self.given}: there is no function or class {self.attribute!r}; "
                f"choose from {', '.join(choices) or '(it defines none)'}"
            )
        return build


def find_plugin(given: Given, directory: Path | None = None, kind: str = "operator") -> Plugin:
    """Find a plugin of this kind. A path leads from `directory`, or from the current folder."""
    if not isinstance(given, str):
        return _from_object(given, kind)
    directory, names = (directory or Path.cwd()).resolve(), registered(kind)
    location, _, attribute = names.get(given, given).rpartition(":")
    if not (location and attribute):
        raise InputError(
            f"unknown {kind} {given!r}; choose from {', '.join(sorted(names))}, "
            "or give file.py:name"
        )
    if not location.lower().endswith(".py"):
        roots = () if given in names else (directory,)
        return Plugin(given, given, attribute, location, roots=roots)
    file = (directory / Path(location).expanduser()).resolve()
    if not file.is_file():
        raise InputError(f"no such file: {location}")
    module, roots_of_file = _place_of(file)
    return Plugin(given, f"{file.name}:{attribute}", attribute, module, file, roots_of_file)


def study_plugin(given: Given, problem: ProblemSpec, kind: str = "operator") -> Plugin:
    """Find a plugin that a study names. A module may also lie beside the study file."""
    given = problem.objects.get(given, given) if isinstance(given, str) else given
    found = find_plugin(given, kind=kind)
    if problem.directory and found.roots and not found.file:
        return replace(found, roots=(problem.directory.resolve(), *found.roots))
    return found


def recorded_plugin(source: str, folder: Path) -> Plugin:
    """Find a plugin that a record names: from the results folder, or else in the current one."""
    if source.startswith(CALLABLE):
        name = source.removeprefix(CALLABLE).strip()
        raise InputError(f"{name} was passed from Python, and has no file to load")
    if not (file := file_of(source)):
        return find_plugin(source)
    if (folder / file).resolve().is_file():
        return find_plugin(source, folder)
    return find_plugin(Path(source).name)


def _from_object(build: Any, kind: str) -> Plugin:
    if kind == "operator" and hasattr(build, "state_dict") and not inspect.isclass(build):
        raise InputError(
            f"give a function or class that builds a model from a task, not a built "
            f"{type(build).__name__}: each resolution and seed needs a fresh one"
        )
    name = default_name(build)
    return Plugin(f"{CALLABLE} {name}", name, name, packed=pack(build), live=build)


def _place_of(file: Path) -> tuple[str, tuple[Path, ...]]:
    """The name to run a file under, and the folders in which to look for what it imports."""
    name = file.stem.replace(".", "_")
    if re.search(rb"^\s*from\s+\.", file.read_bytes(), re.MULTILINE):
        # Relative imports need it to run as part of its package.
        top = file.parent
        while (top.parent / "__init__.py").is_file() and top != top.parent:
            top = top.parent
        package = ".".join(file.parent.relative_to(top.parent).parts)
        return f"{package}.{name}", (file.parent, top.parent)
    # A file called random.py or torch.py must not take the place of the real one.
    return f"{name}_operator" if name in RESERVED else name, (file.parent,)


def _run_file(name: str, file: Path) -> ModuleType:
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
