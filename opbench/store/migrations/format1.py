"""How format 1 knew a model's code: by digests of its files' bytes, which also named its runs."""

import ast
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.io import digest
from ...core.recipe import CALLABLE, TRAINING_VERSION
from .. import layout
from .sentences import Json

if TYPE_CHECKING:
    from ..run import Run

# Where `upgrade` keeps the files that it replaces.
COPIES = "before-format-3"
# Options that built-ins have gained, with the values that give their behaviour before that.
GAINED_OPTIONS: dict[str, Json] = {
    "fno": {"activation": "relu"},
    "solver": {"refinement": 1.0},
    **{name: {"plain": False} for name in ("tfno", "uno", "gino", "transolver")},
}
# The digest of the training code of release 0.1.0. Those of its built-ins' files are in
# released_code.json, where null stands for the version of a library.
_HARNESS = "4206d268990ed615"
# Starts the name of a file that a model read. A module is named as "package.module.py".
_READ = "(file) "


def byte_sources(model: Json, folder: Path) -> dict[str, Json]:
    """The `SourceFile`s of a user's model that is known only by the digests of their bytes."""
    sources = {}
    for name, path in _users_files(model, folder).items():
        module = path if name.startswith(_READ) else name.removesuffix(".py")
        sources[module] = {"path": path, "content": model["code"][name], "role": "operator"}
    return sources


def _users_files(model: Json, folder: Path) -> dict[str, str]:
    """The user's files among a model's `code`, with their paths from its own file's folder."""
    # A script that trained the model could slip in as __mp_main__.
    others = ("opbench.", "opbench_baselines.", "__mp_main__.")
    paths = {}
    for name in model.get("code", ()):
        if name.startswith((_READ, CALLABLE)):
            paths[name] = name.removeprefix(_READ)
        elif name.endswith(".py") and not name.startswith(others):
            paths[name] = _module_path(name.removesuffix(".py"), _own_file(model, folder))
    return paths


def _own_file(model: Json, folder: Path) -> Path:
    location = model["source"].rpartition(":")[0]
    if location.lower().endswith(".py"):
        return Path(os.path.normpath(folder / location))
    return _module_file(location, Path.cwd()) or Path.cwd() / f"{location}.py"


def _module_path(module: str, own_file: Path) -> str:
    # A file such as my.net.py or random.py runs under another name than its own.
    own_name = own_file.stem.replace(".", "_")
    if module in (own_name, f"{own_name}_operator"):
        return own_file.name
    if file := _module_file(module, own_file.parent):
        return Path(os.path.relpath(file, own_file.parent)).as_posix()
    return f"{module.replace('.', '/')}.py"


def _module_file(module: str, home: Path) -> Path | None:
    for root in (home, *home.parents, *map(Path, sys.path)):
        stem = root.joinpath(*module.split("."))
        for file in (stem / "__init__.py", Path(f"{stem}.py")):
            if file.is_file():
                return file
    return None


def unclaimed_checkpoint(folder: Path, run: "Run", shapes: list[list[int]]) -> Path | None:
    """The checkpoint that release 0.1.0 left for a run whose parameters have these shapes.

    Only its name says whose it is, so the key that format 1 gave the run is worked out again.
    """
    checkpoints = layout.work_directory(folder).glob("*.checkpoint")
    unclaimed = {path.stem: path for path in checkpoints if not path.with_suffix(".run").exists()}
    model, operator = run.model, run.operator
    if not unclaimed or operator.packed or model.version != 1 or TRAINING_VERSION != 1:
        return None
    gained = GAINED_OPTIONS.get(model.source, {}).items()
    options = dict(option for option in model.options.items() if option not in gained)
    target = f"{operator.module}:{operator.attribute}"
    training = run.protocol.identity(), model.recipe.identity(), _HARNESS, run.resolution, run.seed
    keys = (digest([(target, code, options, shapes), training]) for code in _codes(folder, run))
    return next((unclaimed[key] for key in keys if key in unclaimed), None)


def _codes(folder: Path, run: "Run") -> Iterator[Json]:
    """What format 1 may have taken for a run's code. A wrong guess finds no checkpoint."""
    home = run.home or Path()
    sources = run.fingerprint.operator_sources if run.fingerprint else {}
    files = {f"{name}.py": home / source.path for name, source in sources.items()}
    code: Json = {name: _digest_now(name, path) for name, path in files.items()}
    imported = {run.operator.module, *_imported_names(files.values())}
    built_ins = json.loads(resources.files(__package__).joinpath("released_code.json").read_bytes())
    for name in imported & built_ins.keys():
        code |= built_ins[name]
    distributions = metadata.packages_distributions()
    for package in {name.partition(".")[0] for name in imported}:
        if f"{package}.py" not in code:
            code |= dict.fromkeys(set(distributions.get(package, ())) - {"opbench", "pydantic"})
    libraries = [name for name, value in code.items() if value is None]
    yield code | {name: metadata.version(name).partition("+")[0] for name in libraries}
    # Only a record can tell the libraries' versions at the time, and which files a model read.
    for model in _recorded_models(folder):
        yield code | {name: model["code"].get(name) for name in libraries}
        paths = _users_files(model, folder).items()
        yield model["code"] | {name: _digest_now(name, home / path) for name, path in paths}


def _digest_now(name: str, path: Path) -> str:
    content = path.read_bytes() if path.is_file() else b""
    return digest(content if name.startswith(_READ) else content.replace(b"\r\n", b"\n"))


def _imported_names(files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        with suppress(OSError, SyntaxError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module
                    yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _recorded_models(folder: Path) -> Iterator[Json]:
    """The models in the records that release 0.1.0 wrote, before or after an upgrade."""
    for root in (folder, folder / COPIES):
        for path in layout.records_directory(root).rglob("*.json"):
            with suppress(ValueError, KeyError, TypeError):
                if (record := json.loads(path.read_bytes()))["harness"]:
                    yield record["operator"]
