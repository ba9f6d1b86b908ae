"""Study files: reading them, checking their keys, and moving their paths."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.recipe import CODE_FIELDS, Recipe
from .options import OPTIONS, ModelEntry

Document = dict[str, Any]

FILE_NAME = "study.toml"
MOST_BYTES = 10**7
VIEW_KEYS = ("order", "highlight", "digits", "columns")
_PER_PROBLEM = ("problem", "files", "recipe", "rows")
_PROBLEM_KEYS = [
    *(name for name, option in OPTIONS.items() if option.section in _PER_PROBLEM),
    *VIEW_KEYS,
    "recipe",
]
_TOP_KEYS = [*OPTIONS, *VIEW_KEYS, "recipe", "problems", "quoted"]
_EXAMPLES = {
    "set": "{ fno.width = 32 }",
    "label": '{ fno = "FNO" }',
    "param": "{ train_size = [100, 1000] }",
}
_QUOTED_KEYS = ("label", "cite", "errors")


def read_document(path: Path) -> Document:
    """With its paths from the current folder."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than the {MOST_BYTES:,} bytes of a study file")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the study file {path} ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it in that encoding") from error
    except tomllib.TOMLDecodeError as error:
        hint = "; write a path with / or in 'single quotes'" * (
            "hex" in str(error) or "\\" in str(error)
        )
        raise InputError(f"{path} is not valid TOML: {error}{hint}") from error
    try:
        _check(document)
        return relocated(document, path.parent, Path())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _check(document: Document) -> None:
    _check_keys(document, _TOP_KEYS, "")
    for name, table in _tables(document, "quoted", ""):
        _check_keys(table, _QUOTED_KEYS, f"quoted.{name}.")
    problems = list(_tables(document, "problems", ""))
    for name, table in problems:
        _check_keys(table, _PROBLEM_KEYS, f"problems.{name}.")
    for place, table in [("", document), *((f"problems.{name}.", each) for name, each in problems)]:
        _check_keys(_table(table, "recipe", place), Recipe.model_fields, f"{place}recipe.")
        if both := table.keys() & table.get("recipe", {}).keys():
            raise InputError(f"{place}{min(both)} is also given under [{place}recipe]")
        for key in ("set", "label", "param"):
            if isinstance(text := table.get(key), str):
                raise InputError(
                    f"{place}{key} should be a table such as {_EXAMPLES[key]}, not {text!r}"
                )
            _table(table, key, place)
        for name, entry in entries_of(table, place):
            _check_keys(entry, ModelEntry.model_fields, f"{place}models.{name}.")


def _check_keys(table: Document, known: Collection[str], place: str) -> None:
    for key in (each for each in table if each not in known):
        nearest = difflib.get_close_matches(key.replace("-", "_"), list(known), 1, cutoff=0.5)
        if "models." in place and (not nearest or key in Recipe.model_fields):
            advice = f"an operator's options and own recipe go in set = {{ {key} = ... }}"
        elif key in _TOP_KEYS and place:
            advice = "it belongs at the top of the file, before any [table]"
        else:
            advice = f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(known)}"
        raise InputError(f"unknown key {place}{key}; {advice}")


def _table(document: Document, key: str, place: str) -> Document:
    if not isinstance(table := document.get(key, {}), dict):
        raise InputError(f"{place}{key} should be a table, not {table!r}")
    return table


def _tables(document: Document, key: str, place: str) -> Iterator[tuple[str, Document]]:
    outer = _table(document, key, place)
    return ((name, _table(outer, name, f"{place}{key}.")) for name in outer)


def entries_of(document: Document, place: str = "") -> Iterator[tuple[str, Document]]:
    """The tables under `models`. An operator that is swept in several ways has several."""
    models = document.get("models")
    for name, tables in models.items() if isinstance(models, dict) else ():
        for table in tables if isinstance(tables, list) else [tables]:
            yield name, _table({name: table}, name, f"{place}models.")


def dotted(table: Document) -> Document:
    """TOML reads `fno.width = 8` as a table in a table."""
    nested = {
        name: each for name, each in table.items() if isinstance(each, dict) and "." not in name
    }
    inner = {f"{name}.{key}": value for name, each in nested.items() for key, value in each.items()}
    return {name: each for name, each in table.items() if name not in nested} | inner


def relocated(value: Any, origin: Path, target: Path, key: str = "") -> Any:
    """A document whose paths lead from `origin`, with paths that lead from `target`."""

    def moved(text: str) -> str:
        if not text.isprintable():
            raise InputError(
                f"{key} has an escape in {text!r}; write a path with / or in 'single quotes'"
            )
        path = origin / Path(text.replace("\\", "/")).expanduser()
        return Path(os.path.relpath(path.parent.resolve() / path.name, target.resolve())).as_posix()

    if isinstance(value, list):
        return [relocated(each, origin, target, key) for each in value]
    if isinstance(value, dict):
        if key == "models":
            value = {name: _with_source(name, each) for name, each in value.items()}
        # Only an option that names code is a path among an operator's own.
        plain = (
            ("data", "test_data", "out", "source", "suite")
            if key in ("set", "param", "label", "errors")
            else ()
        )
        return {
            name: each if name in plain else relocated(each, origin, target, name)
            for name, each in value.items()
        }
    if isinstance(value, str) and key in ("data", "test_data", "out"):
        return moved(value)
    if isinstance(value, str) and key.rpartition(".")[2] in ("source", "suite", *CODE_FIELDS):
        return re.sub(r"^.+\.py(?=:[\w.]+$)", lambda match: moved(match[0]), value, flags=re.S)
    if isinstance(value, str) and key == "models":
        return re.sub(r"[^=,]+\.py(?=:)", lambda match: moved(match[0].strip()), value)
    return value


def _with_source(name: str, entry: Any) -> Any:
    if isinstance(entry, list):
        return [_with_source(name, each) for each in entry]
    return {"source": name, **entry} if ".py:" in name and isinstance(entry, dict) else entry
