"""Operators by registered name, by `file.py:name`, by `package.module:name`, or as objects."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import cloudpickle
from torch import nn

from ..contract import declaration_of
from ..errors import InputError
from ..options import parameters_of
from .callables import Fingerprint
from .imports import OWN_PACKAGES
from .local import LocalCode
from .reads import FILE, Reads

GROUP = "opbench.operators"
CALLABLE = "(callable) "
EDITED = "{} changed after the command began; run it again"


def registered() -> dict[str, str]:
    """Each registered name, with its `module:name`."""
    return {entry.name: entry.value for entry in entry_points(group=GROUP)}


class Operator:
    """An operator's `build`, with the fingerprint of its code. It is called as `build` is.

    If the code raised while being imported, `error` holds the exception and calls raise it.
    """

    def __init__(self, given: str | Callable[..., Any], directory: Path | None = None) -> None:
        """Paths and packages are looked for from `directory`, by default the current one."""
        self.directory = (directory or Path.cwd()).resolve()
        self.error: BaseException | None = None
        self.file: Path | None = None
        self.built_in = False
        self._local: LocalCode | None = None
        self._reads = Reads(self.directory)
        if isinstance(given, str):
            self.given = given
            self._build = self._import(given)
        elif isinstance(given, nn.Module):
            raise InputError(
                f"give a function or class that builds a model from a task, not a built "
                f"{type(given).__name__}: each resolution and seed needs a fresh one"
            )
        elif callable(given):
            inner = getattr(given, "func", given)
            self.name = self.attribute = getattr(inner, "__name__", type(inner).__name__)
            self.given = self.target = CALLABLE + self.name
            self._build, self._fingerprint = given, Fingerprint(given)
            self._imports = self._fingerprint.imports
        else:
            raise InputError(f"{given!r} is not an operator: give a name or a callable")
        self._adopt_interface()

    @property
    def code(self) -> dict[str, str]:
        return self._imports.code | self._reads.code

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Add to `code` the files that the block reads, and modules with computed names."""
        known = set(self._imports.files)
        with self._reads.watching():
            yield
        if self._imports.computed:
            self._imports.add_loaded(sys.modules, self._local.roots if self._local else [""])
            self._forget_all_but(known)

    def recall(self, recorded: dict[str, str]) -> None:
        """Add to `code` what `watched` found for an earlier fingerprint, as it is on disk now."""
        self._reads.code = self._reads.on_disk(recorded)
        if self._imports.computed:
            known = set(self._imports.files)
            modules = {name.removesuffix(".py") for name in recorded if is_module(name)}
            for name in sorted(modules - known):
                self._imports.add_module(name)
            self._forget_all_but(known)

    def _forget_all_but(self, known: set[str]) -> None:
        if self._local:
            self._local.forget(set(self._imports.files) - known)

    @property
    def label(self) -> str:
        declared = declaration_of(self).label
        if declared or ":" not in self.given or self._local is None:
            return declared or self.name
        return self.module if self.attribute == "build" else self.attribute

    def source(self, folder: Path) -> str:
        """How a record finds it again. A file is found from the folder, so both can move."""
        if self.file is None:
            return self.given
        return f"{Path(os.path.relpath(self.file, folder.resolve())).as_posix()}:{self.attribute}"

    def __call__(self, task: Any, /, **options: Any) -> Any:
        if self.error:
            raise self.error
        if changed := changed_code(self._reads.code, self._reads.on_disk(self._reads.code)):
            raise InputError(EDITED.format(changed))
        if self._local:
            self._local.activate()
        return self._build(task, **options)

    def _import(self, given: str) -> Any:
        names = registered()
        location, _, self.attribute = names.get(given, given).rpartition(":")
        if not (location and self.attribute):
            raise InputError(
                f"unknown operator {given!r}; choose from {', '.join(sorted(names))}, "
                "or give file.py:name"
            )
        self.name, self.module = given, location.rpartition(".")[2]
        if location.lower().endswith(".py"):
            self.file = (self.directory / Path(location).expanduser()).resolve()
            if not self.file.is_file():
                raise InputError(f"no such file: {location}")
            self.name, self.module = f"{self.file.name}:{self.attribute}", self.file.stem
            self._local, location = _locate(self.file)
        else:
            roots = [] if given in names else [self.directory]
            self._local = LocalCode(roots, package=location.partition(".")[0])
        # Two modules of a package can reach the very same files, so the code alone is no identity.
        self.target = f"{location}:{self.attribute}"
        self.built_in = location.partition(".")[0] in OWN_PACKAGES
        try:
            with nullcontext() if self.built_in else self._reads.watching():
                module = self._local.load(location, self.file)
                self._reads.home = Path(module.__file__ or self.directory).parent
        except (Exception, SystemExit) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name
            if missing and not self.file and f"{location}.".startswith(f"{missing}."):
                raise InputError(f"no module named {location!r}") from error
            self.error, module = error, None
        self._imports = self._local.imports
        return None if module is None else _find(module, self.attribute, given)

    def _adopt_interface(self) -> None:
        build = self._build or (lambda task: None)
        # A partial keeps its function's declaration.
        declared = hasattr(build, "opbench_declaration")
        self.opbench_declaration = declaration_of(
            build if declared else getattr(build, "func", build)
        )
        task = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
        options = (each.replace(kind=each.KEYWORD_ONLY) for each in parameters_of(build).values())
        self.__signature__ = inspect.Signature([task, *options])

    def __reduce__(self) -> tuple:
        """For another process: files are imported again there, and objects travel by value."""
        if self._local:
            return _reimported, (self.given, self.directory, self.code)
        for module in self._fingerprint.modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _unpickled, (cloudpickle.dumps(self._build), self.directory, self._reads.code)
        finally:
            for module in self._fingerprint.modules:
                cloudpickle.unregister_pickle_by_value(module)


def _locate(file: Path) -> tuple[LocalCode, str]:
    """Where a file's neighbours are found, and the name to run it under."""
    name = file.stem.replace(".", "_")
    if re.search(rb"^\s*from\s+\.", file.read_bytes(), re.MULTILINE):
        # Relative imports need it to run as part of its package.
        top = file.parent
        while (top.parent / "__init__.py").is_file() and top != top.parent:
            top = top.parent
        package = ".".join(file.parent.relative_to(top.parent).parts)
        return LocalCode([file.parent, top.parent]), f"{package}.{name}"
    # A file called random.py or torch.py must not take the place of the real one.
    taken = name in sys.stdlib_module_names or name in ("torch", "numpy", "opbench")
    return LocalCode([file.parent]), f"{name}_operator" if taken else name


def _find(module: Any, attribute: str, given: str) -> Callable[..., Any]:
    try:
        build = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        build = None
    if not callable(build):
        choices = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise InputError(
            f"{given}: there is no function or class {attribute!r}; "
            f"choose from {', '.join(choices) or '(it defines none)'}"
        )
    return build


def _reimported(given: str, directory: Path, code: dict[str, str]) -> Operator:
    operator = Operator(given, directory)
    operator.recall(code)
    if changed := changed_code(code, operator.code):
        operator.error = InputError(EDITED.format(changed))
    return operator


def _unpickled(content: bytes, directory: Path, files: dict[str, str]) -> Operator:
    operator = Operator(cloudpickle.loads(content), directory)
    operator._reads.code = files
    return operator


def file_stem(name: str) -> str:
    """The short name of an operator from a file: "net" for "net.py:build". Others keep theirs."""
    return name.partition(".py:")[0]


def is_module(name: str) -> bool:
    """Whether a name in a fingerprint is a module's, and not a library's or another file's."""
    return name.endswith(".py") and not name.startswith(FILE)


def changed_code(old: dict[str, str], new: dict[str, str]) -> str:
    """The files and libraries that differ between two fingerprints, in words."""
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    shown = (
        re.sub(r"\.(?=.*\.py$)", "/", name) if is_module(name) else name.removeprefix(FILE)
        for name in names
    )
    return ", ".join(shown).replace(CALLABLE.strip(), "its code")
