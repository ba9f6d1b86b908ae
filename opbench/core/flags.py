"""What makes a field of the configuration an option, and the forms that its value may take."""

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
    """A list may also be a single item, and any text in it may hold several, between commas."""
    if isinstance(value, str | int):
        value = [value]
    if not isinstance(value, list | tuple):
        return value
    parts = (each.split(",") if isinstance(each, str) else [each] for each in value)
    items = (each.strip() if isinstance(each, str) else each for part in parts for each in part)
    return [each for each in items if each != ""]


def _unwrapped(value: Any) -> Any:
    """NumPy's numbers and arrays, or a range."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _plain(name: str, value: Any) -> Any:
    """As JSON holds it, which is how it reaches a worker, a record and a recorded command."""
    try:
        return to_jsonable_python(value, fallback=_unwrapped)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} should be a number, text, a boolean or a list of them") from error


def _assigned(value: Any) -> Any:
    """Pairs may also be a mapping, "name=value", or a list of those."""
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
    """Those of a sweep."""
    if isinstance(values, str):
        try:
            # So that a list can be one value, as in [8,16],[4].
            items = json.loads(f"[{values}]")
        except ValueError:
            return values.split(",")
        values = [each if isinstance(each, str) else json.dumps(each) for each in items]
    if not (isinstance(values, list) and values):
        raise InputError(f"--param {target} should be a list of values")
    return values


Split = BeforeValidator(listed)
Listed = Annotated[tuple[Item, ...], Split, Field(min_length=1)]
Assignments = Annotated[tuple[tuple[str, Any], ...], BeforeValidator(_assigned)]
