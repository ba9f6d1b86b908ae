"""How models are named in options: by a registered name, a file, a module or an alias."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

# A name, "file.py:name" or "package.module:name"; or, from Python, the object itself.
Given = str | Callable[..., Any]


def registered(kind: str = "operator") -> dict[str, str]:
    """Each name among the entry points of operators or suites, with its `module:name`."""
    return _registered(f"opbench.{kind}s", tuple(sys.path))


@cache
def _registered(group: str, path: tuple[str, ...]) -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=group)}


def file_stem(name: str) -> str:
    """The short name of an operator from a file: "net" for "net.py:build". Others keep theirs."""
    return name.partition(".py:")[0]


def named_models(models: Any) -> list[tuple[str | None, Given]]:
    """The value of --models, in any of its forms, as operators with their aliases."""
    if isinstance(models, Mapping):
        return list(models.items())
    named: list[tuple[str | None, Given]] = []
    for model in models if isinstance(models, Iterable) and not _is_one(models) else [models]:
        if isinstance(model, str):
            named += map(_aliased, _separated(model))
        else:
            named.append(tuple(model) if isinstance(model, tuple | list) else (None, model))
    others = [(None, name) for name in registered() if (None, name) not in named]
    return [each for pair in named for each in (others if pair == (None, "all") else [pair])]


def _is_one(models: Any) -> bool:
    return isinstance(models, str) or callable(models)


def _separated(text: str) -> list[str]:
    """A comma may also belong to a path or an alias."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if all(_exists(_aliased(part)[1]) for part in parts) or not _exists(_aliased(text)[1]):
        return parts
    # An alias that runs over a comma and a second operator is a list with a mistake in it.
    return parts if any(_exists(_aliased(part)[1]) for part in parts[:-1]) else [text]


def _aliased(text: str) -> tuple[str | None, str]:
    """So may an equals sign. The first reading that finds an operator wins."""
    splits = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)]
    readings = [(None, text), *((alias.strip(), given.strip()) for alias, given in splits)]
    return next((each for each in readings if _exists(each[1])), readings[-1])


def _exists(given: str) -> bool:
    location = given.rpartition(":")[0]
    if location.lower().endswith(".py"):
        return Path(location).expanduser().is_file()
    return given in ("all", *registered()) or bool(re.fullmatch(r"[\w.]+:[\w.]+", given))


def object_name(build: Any) -> str:
    inner = getattr(build, "func", build)
    return getattr(inner, "__name__", type(inner).__name__)
