"""`opbench list`."""

import textwrap
from typing import Literal, get_args, get_origin

from .contract import declaration_of
from .errors import summary_of
from .operators.registry import Operator, registered
from .options import parameters_of
from .suites import SUITES


def listing() -> str:
    lines = ["Operators (--models), with their options (--set NAME.OPTION=VALUE):"]
    for name in registered():
        operator = Operator(name)
        lines += [f"  {name}: {operator.label}", *map(_wrapped, _details(operator))]
    lines += ["  Every operator also takes learning_rate and normalise.", "", "Suites (--suite):"]
    for suite in SUITES.values():
        lines += [
            f"  {suite.name}: {suite.title}",
            _wrapped(f"resolutions {', '.join(map(str, suite.resolutions))}"),
            _wrapped(f"models {', '.join(suite.models)}"),
        ]
    return "\n".join(lines)


def _details(operator: Operator) -> list[str]:
    if operator.error:
        return [f"cannot be imported: {summary_of(operator.error)}"]
    options = []
    for name, parameter in parameters_of(operator).items():
        choices = (
            get_args(parameter.annotation) if get_origin(parameter.annotation) is Literal else ()
        )
        others = "|".join(str(each) for each in choices if each != parameter.default)
        options.append(f"{name}={parameter.default}" + (f" (or {others})" if others else ""))
    declared = [
        f"on {where}: " + ", ".join(f"{name}={value}" for name, value in values.items())
        for where, values in declaration_of(operator).defaults_for.items()
    ]
    return [", ".join(options) or "no options", *declared]


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
