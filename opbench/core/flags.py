"""The mark that makes a field an option, and the forms that an option's value may take."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field
from pydantic_core import to_jsonable_python

from .errors import InputError

Item = TypeVar("Item")


@dataclass(frozen=True)
class Flag:
    """Marks a field as a flag of `opbench run` and an argument of `opbench.run`."""

    # Empty for a switch.
    metavar: str
    help: str
    # Whether giving it again adds to it. Any other flag may be given once.
    repeatable: bool = False


def listed(value: Any) -> Any:
    """A value as a list. It may be a single item, and a text may hold several between commas."""
    if isinstance(value, str | int):
        value = [value]
    if not isinstance(value, list | tuple):
        return value
    parts = (item.split(",") if isinstance(item, str) else [item] for item in value)
    items = (item.strip() if isinstance(item, str) else item for part in parts for item in part)
    return [item for item in items if item != ""]


def _unwrapped(value: Any) -> Any:
    """A NumPy number or array, or a range, as plain Python values."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _plain(name: str, value: Any) -> Any:
    """A value as JSON holds it, which is how it reaches a worker and a record."""
    try:
        return to_jsonable_python(value, fallback=_unwrapped)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} should be a number, text, a boolean or a list of them") from error


def _assigned(value: Any) -> Any:
    """Pairs of a name and a value, from a mapping, a text "name=value" or a list of texts."""
    if isinstance(value, Mapping):
        return [(name, _plain(name, item)) for name, item in value.items()]
    pairs = []
    for text in [value] if isinstance(value, str) else value:
        name, equals, rest = str(text).partition("=")
        if not equals:
            raise ValueError(f"should have the form name=value, not {text!r}")
        pairs.append((name.strip(), rest))
    return pairs


def values_of(target: str, values: Any) -> list[Any]:
    """The values of a sweep, from a list or from a text with commas."""
    if isinstance(values, str):
        try:
            # So that a list can be one value, as in [8,16],[4].
            items = json.loads(f"[{values}]")
        except ValueError:
            return values.split(",")
        values = [item if isinstance(item, str) else json.dumps(item) for item in items]
    if not (isinstance(values, list) and values):
        raise InputError(f"--param {target} should be a list of values")
    return values


Split = BeforeValidator(listed)
Listed = Annotated[tuple[Item, ...], Split, Field(min_length=1)]
Assignments = Annotated[tuple[tuple[str, Any], ...], BeforeValidator(_assigned)]
