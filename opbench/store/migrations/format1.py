"""Opens what earlier releases stored. docs/records.md describes the formats."""

import ast
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.io import digest
from ...plugins.sources import bytes_digest
from ...suites.citations import CITATION

if TYPE_CHECKING:
    from ...core.record import Record

FORMAT = 2

# Format 1 named a run by digests of bytes: this one of the training code, and those in
# released_code.json of each built-in's files, beside the versions of its libraries.
_HARNESS = "4206d268990ed615"
_READ, _CALLABLE = "(file) ", "(callable)"


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A record's JSON in today's format. New fields default to what format 1 meant: version 1."""
    if content["format"] == 1:
        content["format"] = 2
        if str(content["operator"].get("citation")).startswith("@misc{mcno2025,"):
            content["operator"]["citation"] = CITATION  # It had no authors.
    return content


def users_files(code: Mapping[str, str]) -> dict[str, str]:
    """Of a format-1 record's digests, those of the user's own code and the files that it read."""
    # A script that trained the model could slip in as __mp_main__.
    others = ("opbench.", "opbench_baselines.", "__mp_main__.")
    return {
        name: value
        for name, value in code.items()
        if name.startswith((_READ, _CALLABLE))
        or (name.endswith(".py") and not name.startswith(others))
    }


def changed_since_release(code: Mapping[str, str], loaded: Mapping[str, str], home: Path) -> str:
    """Which of a format-1 record's files have changed, byte for byte. `loaded` are known now."""
    if _CALLABLE in code:
        return "an earlier opbench trained it from an object, which cannot be compared"
    changed = [
        name.removeprefix(_READ) if name.startswith(_READ) else f"{name[:-3].replace('.', '/')}.py"
        for name, value in users_files(code).items()
        if value != (loaded.get(name) or _digest_on_disk(name, home))
    ]
    return f"{', '.join(changed)} changed" if changed else ""


def _digest_on_disk(name: str, home: Path) -> str | None:
    if name.startswith(_READ):
        path = Path(os.path.normpath(home / name.removeprefix(_READ)))
        return digest(path.read_bytes()) if path.is_file() else None
    file = module_file(name, home)
    return bytes_digest(file.read_bytes()) if file else None


def module_file(name: str, home: Path) -> Path | None:
    """Where the module is that format 1 called "package.module.py", if the name is a module's."""
    roots = (home, *home.parents, *map(Path, sys.path))
    stems = (root.joinpath(*name.split(".")[:-1]) for root in roots)
    files = (each for stem in stems for each in (stem / "__init__.py", Path(f"{stem}.py")))
    return None if name.startswith(_READ) else next(filter(Path.is_file, files), None)


def released_key(
    record: "Record", code: Mapping[str, str], target: str, shapes: list[list[int]]
) -> str:
    """The key that format 1 gave this run."""
    info = record.operator
    training = record.protocol.identity(), info.recipe.identity(), record.harness or _HARNESS
    return digest(
        [(target, code, info.options, shapes), (*training, record.resolution, record.seed)]
    )


def released_codes(
    module: str, loaded: Mapping[str, str], paths: Iterable[Path], records: Iterable["Record"]
) -> Iterator[dict[str, str]]:
    """What format 1 may have taken for an operator's code, to find its checkpoints by.

    `loaded` and `paths` are the user's modules, and `records` the folder's of format 1, whose
    libraries may be older than today's. A wrong guess finds no file.
    """
    built_in = json.loads(resources.files(__package__).joinpath("released_code.json").read_bytes())
    imported = {module, *(name for path in paths for name in _imported_names(path))}
    code: dict[str, Any] = dict(loaded)
    for name in imported & built_in.keys():
        code |= built_in[name]
    distributions = metadata.packages_distributions()
    for package in {name.partition(".")[0] for name in imported}:
        if f"{package}.py" not in code:
            code |= dict.fromkeys(set(distributions.get(package, ())) - {"opbench", "pydantic"})
    libraries = [name for name, value in code.items() if value is None]
    code |= {name: metadata.version(name).partition("+")[0] for name in libraries}
    yield code
    for record in records:
        yield code | {name: record.operator.code.get(name, code[name]) for name in libraries}


def _imported_names(path: Path) -> Iterator[str]:
    with suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))


def byte_sources(model: dict[str, Any], folder: Path) -> dict[str, dict[str, str]]:
    """The `SourceFile`s of a user's model that format 1 knew by the digests of their bytes."""
    location = model["source"].rpartition(":")[0]
    if location.lower().endswith(".py"):
        own_file = Path(os.path.normpath(folder / location))
    else:
        own_file = _module_file(location, Path.cwd()) or Path.cwd() / location
    sources = {}
    for name, content in users_files(model.get("code", {})).items():
        if name.endswith(".py") and not name.startswith(_READ):
            name = name.removesuffix(".py")
            path = _module_path(name, own_file)
        else:
            name = path = name.removeprefix(_READ)
        sources[name] = {"path": path, "content": content, "role": "operator"}
    return sources


def _module_path(module: str, own_file: Path) -> str:
    """A module's file, from the folder of the operator's own."""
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
