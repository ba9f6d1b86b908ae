"""`opbench list`: the operators, suites and metrics, read from their own code."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from ..config.names import registered
from ..core.contract import Declaration, declaration_of
from ..core.errors import FAULTS, summary_of
from ..plugins.registry import find_plugin
from ..plugins.signatures import Parameters, parameters_of
from ..scoring.metrics import METRICS, Metric
from ..suites import SUITES


def listing() -> str:
    """The text that `opbench list` prints."""
    lines = ["Operators (--models), with their options (--set NAME.OPTION=VALUE):"]
    for name in registered():
        try:
            with find_plugin(name).imported() as code:
                declaration = declaration_of(code.build)
            details = [_options(code.parameters), *_declared(declaration)]
            lines += _entry(name, declaration.label or name, details)
        except FAULTS as error:
            lines += _entry(name, name, [f"cannot be imported: {summary_of(error)}"])
    lines += ["  Every operator also takes the recipe's fields, such as learning_rate.", ""]
    lines += ["Suites (--suite), with their options (--set suite.OPTION=VALUE):"]
    for suite in SUITES.values():
        details = [
            f"resolutions {', '.join(map(str, suite.resolutions))}",
            f"models {', '.join(suite.models)}",
        ]
        if suite.standard and not suite.data:
            details.append(f"needs {suite.standard.needs}")
        lines += _entry(suite.name, suite.title, [*details, _options(parameters_of(suite.adjust))])
    lines += [f"  {name}: {target}" for name, target in registered("suite").items()]
    lines += ["", "Metrics (--metric), of which lower is better unless it says otherwise:"]
    lines += [f"  {name}: {_metric(metric)}" for name, metric in METRICS.items()]
    lines += ["  Give your own as file.py:name."]
    return "\n".join(lines)


def _metric(metric: Metric) -> str:
    """A metric's label, with its direction and what it needs."""
    parts = [metric.label]
    if metric.ideal is not None:
        parts.append(f"nearer to {metric.ideal} is better")
    elif metric.higher_is_better:
        parts.append("higher is better")
    if metric.needs:
        steps = f" of {metric.least_horizon} steps" if metric.least_horizon else ""
        needed = "--ensemble" if metric.needs == "ensemble" else f"a {metric.needs}{steps}"
        parts.append(f"needs {needed}")
    return "; ".join(parts)


def _entry(name: str, title: str, details: list[str]) -> list[str]:
    indent = " " * 6
    wrapped = (
        textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent)
        for text in details
    )
    return [f"  {name}: {title}", *wrapped]


def _options(parameters: Parameters) -> str:
    """Each option with its default, and with its other choices if it has only a few."""
    options = []
    for name, parameter in parameters.items():
        kind, text = parameter.annotation, f"{name}={parameter.default}"
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        others = "|".join(str(choice) for choice in choices if choice != parameter.default)
        options.append(f"{text} (or {others})" if others else text)
    return ", ".join(options) or "no options"


def _declared(declaration: Declaration) -> Iterator[str]:
    """An operator's own recipe, its other defaults, and what --tune tries."""
    if declaration.recipe:
        yield f"its own recipe: {_assignments(declaration.recipe)}"
    for where, values in declaration.defaults_for.items():
        is_size = where.startswith(("quick", "published"))
        yield f"{'with --sizes' if is_size else 'on'} {where}: {_assignments(values)}"
    searches = {f"on {where}, ": search for where, search in declaration.search_for.items()}
    for where, search in ({"": declaration.search} | searches).items():
        tried = [f"{name} in {', '.join(map(str, values))}" for name, values in search.items()]
        if tried:
            yield f"{where}--tune tries {'; '.join(tried)}"


def _assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
