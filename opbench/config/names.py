"""How options name a model: by a registered name, a file, a module, an object or an alias."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from ..core.recipe import CALLABLE

# A name, "file.py:name" or "package.module:name"; or, from Python, the object itself.
Given = str | Callable[..., Any]


def registered(kind: str = "operator") -> dict[str, str]:
    """The installed operators or suites by name, each with its `module:name`."""
    return _registered(f"opbench.{kind}s", tuple(sys.path))


@cache
def _registered(group: str, path: tuple[str, ...]) -> dict[str, str]:
    return {entry.name: entry.value for entry in entry_points(group=group)}


def file_of(source: str) -> str | None:
    """The path in "file.py:name", or None for a source of another form."""
    location = source.rpartition(":")[0]
    return location if location.lower().endswith(".py") else None


def default_name(given: Given) -> str:
    """The name of a model that has no alias. A file's folder is no part of it."""
    if not isinstance(given, str):
        inner = getattr(given, "func", given)
        return getattr(inner, "__name__", type(inner).__name__)
    if file := file_of(given):
        return f"{Path(file).expanduser().resolve().name}:{given.rpartition(':')[2]}"
    return given


def metric_name(text: str) -> str:
    """A metric's name in records. A user's has its function's name: "mass" for "p.py:mass"."""
    return text.removeprefix(CALLABLE).strip().rpartition(":")[2]


def metric_texts(given: Any) -> Any:
    """The value of --metric as a list. A comma in a file's path separates nothing."""
    texts = [given] if isinstance(given, str) else given
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        return given
    return list(dict.fromkeys(part for text in texts for part in _split_list(text)))


def split_start(text: str) -> tuple[Path, str]:
    """The path in a value of --start-from, and the model or the entry that follows any "#"."""
    path, mark, part = text.rpartition("#")
    is_whole = not mark or "/" in part or Path(text).expanduser().exists()
    return (Path(text).expanduser(), "") if is_whole else (Path(path).expanduser(), part)


def file_stem(name: str) -> str:
    """The short name of a model from a file: "net" for "net.py:build". Others keep theirs."""
    return name.partition(".py:")[0]


def nicknames(name: str, source: str) -> set[str]:
    """What else a model may be called: "net", "build" and its path, for "net.py:build".

    A model that has an alias goes by that alone.
    """
    attribute = source.rpartition(":")[2]
    return {source, file_stem(name), attribute} if name.endswith(f":{attribute}") else set()


def named_models(models: Any) -> list[tuple[str | None, Given]]:
    """The value of --models, in any of its forms, as pairs of an alias or None and a source."""
    if isinstance(models, Mapping):
        return list(models.items())
    if isinstance(models, str) or callable(models) or not isinstance(models, Iterable):
        models = [models]
    named: list[tuple[str | None, Given]] = []
    for model in models:
        if isinstance(model, str):
            named += map(_split_alias, _split_list(model))
        else:
            named.append(tuple(model) if isinstance(model, tuple | list) else (None, model))
    others = [(None, name) for name in registered() if (None, name) not in named]
    return [model for pair in named for model in (others if pair == (None, "all") else [pair])]


def _split_list(text: str) -> list[str]:
    """Split at the commas, unless the text is one model whose path or alias holds a comma."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    found = [_exists(_split_alias(part)[1]) for part in parts]
    # If a part before the last is a model by itself, this is a list with a mistake in it.
    is_one = not all(found) and not any(found[:-1]) and _exists(_split_alias(text)[1])
    return [text] if is_one else parts


def _split_alias(text: str) -> tuple[str | None, str]:
    """Split "alias=source". A path may hold "=" too, so the first split that finds a model wins."""
    splits = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)]
    readings = [(None, text), *((alias.strip(), source.strip()) for alias, source in splits)]
    return next((reading for reading in readings if _exists(reading[1])), readings[-1])


def _exists(source: str) -> bool:
    if file := file_of(source):
        return Path(file).expanduser().is_file()
    return source in ("all", *registered()) or bool(re.fullmatch(r"[\w.]+:[\w.]+", source))
