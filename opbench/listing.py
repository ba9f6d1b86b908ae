"""`opbench list`."""

import textwrap
from contextlib import suppress
from typing import Literal, get_args, get_origin

from .config.names import registered
from .core.contract import Declaration, declaration_of
from .core.errors import FAULTS, summary_of
from .plugins.registry import find_plugin
from .plugins.signatures import Parameters, parameters_of
from .stand_ins import libraries_stood_in_for
from .suites import SUITES


def listing() -> str:
    lines = ["Operators (--models), with their options (--set NAME.OPTION=VALUE):"]
    at_once = _built_in_entries()
    for name in registered():
        try:
            lines += at_once.get(name) or _entry(name)
        except FAULTS as error:
            lines += [f"  {name}: {name}", _wrapped(f"cannot be imported: {summary_of(error)}")]
    lines += ["  Every operator also takes the recipe's fields, such as learning_rate.", ""]
    lines += ["Suites (--suite), with their options (--set suite.OPTION=VALUE):"]
    for suite in SUITES.values():
        lines += [
            f"  {suite.name}: {suite.title}",
            _wrapped(f"resolutions {', '.join(map(str, suite.resolutions))}"),
            _wrapped(f"models {', '.join(suite.models)}"),
            *(
                [_wrapped(f"needs {suite.standard.needs}")]
                if suite.standard and not suite.data
                else []
            ),
            *map(_wrapped, _details(parameters_of(suite.adjust), Declaration())),
        ]
    lines += [f"  {name}: {target}" for name, target in registered("suite").items()]
    return "\n".join(lines)


def _built_in_entries() -> dict[str, list[str]]:
    """Those that can be read without their libraries. Others' code gets the real ones."""
    entries = {}
    with libraries_stood_in_for():
        for name in registered():
            with suppress(*FAULTS):
                if find_plugin(name).built_in:
                    entries[name] = _entry(name)
    return entries


def _entry(name: str) -> list[str]:
    with find_plugin(name).imported() as code:
        declaration = declaration_of(code.build)
        details = _details(code.parameters, declaration)
    return [f"  {name}: {declaration.label or name}", *map(_wrapped, details)]


def _details(parameters: Parameters, declaration: Declaration) -> list[str]:
    options = []
    for name, parameter in parameters.items():
        choices = (
            get_args(parameter.annotation) if get_origin(parameter.annotation) is Literal else ()
        )
        others = "|".join(str(each) for each in choices if each != parameter.default)
        options.append(f"{name}={parameter.default}" + (f" (or {others})" if others else ""))
    declared = [
        f"{'with --sizes' if where.startswith(('quick', 'published')) else 'on'} {where}: "
        + ", ".join(f"{name}={value}" for name, value in values.items())
        for where, values in declaration.defaults_for.items()
    ]
    own = ", ".join(f"{name}={value}" for name, value in declaration.recipe.items())
    declared[:0] = [f"its own recipe: {own}"] * bool(own)
    searches = {f"on {where}, ": each for where, each in declaration.search_for.items()}
    for where, search in ({"": declaration.search} | searches).items():
        tried = (f"{name} in {', '.join(map(str, each))}" for name, each in search.items())
        declared += [f"{where}--tune tries " + "; ".join(tried)] * bool(search)
    return [", ".join(options) or "no options", *declared]


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
