"""An operator's options: read from its signature, validated by its annotations."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from ..core.errors import InputError, complaint

Parameters = dict[str, inspect.Parameter]

_CONFIG = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


def parameters_of(build: Callable[..., Any]) -> Parameters:
    """The options in a signature: every named parameter after the first."""
    try:
        signature = inspect.signature(build, eval_str=True)
    except NameError:  # an annotation that only a type checker can resolve
        signature = inspect.signature(build)
    return {
        parameter.name: parameter
        for parameter in list(signature.parameters.values())[1:]
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    }


def defaults_of(parameters: Parameters) -> dict[str, Any]:
    """The defaults that a record can hold. Any other is part of the operator's code."""
    defaults = {}
    for name, parameter in parameters.items():
        with suppress(ValueError):
            defaults[name] = _stored(parameter.default)
    return defaults


def _parse_option(parameter: inspect.Parameter, value: Any, shown_as: str) -> Any:
    """A value typed on the command line or passed from Python, as a record stores it."""
    try:
        return _stored(_validated(parameter, value))
    except ValidationError as error:
        fault = complaint(error.errors()[0]["msg"])
        # A union has an error for each of its members, as in `int | Literal["auto"]`.
        for other in error.errors()[1:]:
            if other["type"] == "literal_error":
                fault = f"{fault.partition(', unable')[0]}, or {other['ctx']['expected']}"
        if fault.endswith(("tuple", "list")):
            fault += ", such as 8,16 or [8]"
    except ValueError:
        fault = "should be a number, text, a boolean or a list of them"
    raise InputError(f"{shown_as}={value} is not valid: the value {fault}")


def parse_options(
    parameters: Parameters, settings: Mapping[str, Any], owner: str
) -> dict[str, Any]:
    """The user's settings as a record stores them. Errors call the operator `owner`."""
    for name in settings.keys() - parameters.keys():
        choices = ", ".join(parameters) or "(it has none)"
        nearest = "".join(
            f" (did you mean {near}?)" for near in get_close_matches(name, parameters, 1)
        )
        raise InputError(f"{owner} has no option {name!r}; choose from {choices}{nearest}")
    return {
        name: _parse_option(parameters[name], value, f"{owner}.{name}")
        for name, value in settings.items()
    }


def arguments_for(parameters: Parameters, options: Mapping[str, Any]) -> dict[str, Any]:
    """Stored options as keyword arguments, with their Python types back."""
    defaults = defaults_of(parameters)
    return {
        name: _validated(parameters[name], value)
        for name, value in options.items()
        if name not in defaults or defaults[name] != value
    }


def _stored(value: Any) -> Any:
    return json.loads(json.dumps(to_jsonable_python(value), allow_nan=False))


def _validated(parameter: inspect.Parameter, value: Any) -> Any:
    """A value in the type of the parameter's annotation, or else of its default."""
    kind = parameter.annotation
    if kind is parameter.empty or isinstance(kind, str):
        known = parameter.default not in (None, parameter.empty)
        kind = type(parameter.default) if known else Any
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[kind], config=_CONFIG)  # type: ignore[valid-type]
    if isinstance(value, str):
        # What the text spells comes first: none, 3, true or 8,16. Failing those, it is text.
        for spelling in ("null" if value.lower() == "none" else value, f"[{value}]"):
            with suppress(ValueError):
                return adapter.validate_python((json.loads(spelling),))[0]
    return adapter.validate_python((value,))[0]
