"""From a request to the rows of its table: operators with their names, labels and options."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import PositiveFloat

from ..config import GivenOperator, Request
from ..contract import declaration_of
from ..errors import InputError
from ..operators.registry import Operator, file_stem, registered
from ..options import defaults_of, parameters_of, parse_option
from ..store.protocol import Protocol, Recipe
from ..store.records import OperatorInfo
from .problem import Setting

# Options that every operator has, unless it uses the name for its own.
RECIPE_OPTIONS = {
    name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind)
    for name, kind in [("learning_rate", PositiveFloat), ("normalise", bool)]
}


@dataclass
class Entry:
    operator: Operator
    name: str
    label: str
    # What --set, --label and --param may call it besides its name.
    nicknames: frozenset[str]
    settings: dict[str, Any] = field(default_factory=dict)
    swept_from: str | None = None
    swept: dict[str, Any] = field(default_factory=dict)

    def parsed(self, option: str, value: Any) -> Any:
        if self.operator.error:
            return str(value)
        parameters = parameters_of(self.operator)
        parameters |= {key: each for key, each in RECIPE_OPTIONS.items() if key not in parameters}
        if option not in parameters:
            raise InputError(
                f"{self.name} has no option {option!r}; choose from {', '.join(parameters)}"
            )
        return parse_option(parameters[option], value, f"{self.name}.{option}")

    def resolved(
        self, shared: Recipe, *, suite: str, dimensions: int
    ) -> tuple[dict[str, Any], dict[str, Any], Recipe]:
        """All its options, those that the user changed, and the recipe that it trains under."""
        declaration, own = declaration_of(self.operator), parameters_of(self.operator)
        options, recipe = defaults_of(self.operator), {}
        for key in (f"{dimensions}-D", suite):
            for name, value in declaration.defaults_for.get(key, {}).items():
                options[name] = self.parsed(name, value)
        for name in RECIPE_OPTIONS:
            declared = getattr(declaration, name)
            recipe[name] = getattr(shared, name) if declared is None else declared
        changed = {}
        for name, value in sorted(self.settings.items()):
            target = recipe if name in recipe and name not in own else options
            if (name, value) not in target.items():
                changed[name] = target[name] = value
        for name, parameter in own.items():
            if parameter.default is parameter.empty and name not in options:
                raise InputError(
                    f"{self.name} is called as build(task, **options), and its {name} has no "
                    f"default: wrap it in such a function, or give --set {self.name}.{name}=VALUE"
                )
        return options, changed, shared.model_copy(update=recipe)

    def info(self, protocol: Protocol, source: str, *, suite: str) -> OperatorInfo:
        dimensions = len(protocol.data.grid)
        options, changed, recipe = self.resolved(
            protocol.recipe, suite=suite, dimensions=dimensions
        )
        return OperatorInfo(
            name=self.name,
            label=self.label,
            source=source,
            options=options,
            changed_options=changed,
            recipe=recipe,
            code=self.operator.code,
            citation=declaration_of(self.operator).citation,
            swept_from=self.swept_from,
            swept=self.swept,
        )


def entries_for(request: Request, setting: Setting) -> list[Entry]:
    swept = [target.rpartition(".")[0] for target in request.param]
    entries = make_entries(request.models or tuple(swept) or setting.default_models)
    apply_settings(entries, request.settings)
    for target, label in request.label.items():
        _entry_called(target, entries).label = str(label)
    for target, values in request.param.items():
        entry, option = _target(target, entries)
        entries = [each for each in entries if each is not entry] + _sweep(entry, option, values)
    return entries


def make_entries(models: tuple[GivenOperator | tuple[str, GivenOperator], ...]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for alias, given in _aliased(models):
        operator = Operator(given)
        nicknames = {operator.given, operator.attribute, file_stem(operator.name)}
        entry = Entry(operator, operator.name, operator.label, frozenset(nicknames))
        if alias:
            entry = Entry(operator, alias, alias, frozenset())
        if entry.name in entries:
            raise InputError(
                f"two operators are called {entry.name}; name them, as in "
                f"--models first={entry.name},second={entry.name}"
            )
        entries[entry.name] = entry
    return list(entries.values())


def apply_settings(entries: list[Entry], settings: dict[str, Any]) -> None:
    for target, value in settings.items():
        entry, option = _target(target, entries)
        entry.settings[option] = entry.parsed(option, value)


def _aliased(models: tuple) -> Iterator[tuple[str | None, GivenOperator]]:
    for model in models:
        if isinstance(model, tuple):
            yield model
        elif model == "all":
            yield from ((None, name) for name in registered() if name not in models)
        elif isinstance(model, str) and "=" in model:
            alias, _, given = model.rpartition("=")
            yield alias.strip(), given.strip()
        else:
            yield None, model


def _target(text: str, entries: list[Entry]) -> tuple[Entry, str]:
    name, dot, option = text.rpartition(".")
    if not dot:
        raise InputError(f"{text!r} should have the form operator.option, as in mcno.samples")
    return _entry_called(name, entries), option


def _entry_called(name: str, entries: list[Entry]) -> Entry:
    found = [each for each in entries if each.name == name]
    found = found or [each for each in entries if name in each.nicknames]
    if len(found) != 1:
        raise InputError(
            f"{name!r} names {'several' if found else 'none'} of the operators being run; "
            f"choose from {', '.join(each.name for each in entries)}"
        )
    return found[0]


def _sweep(entry: Entry, option: str, values: Any) -> list[Entry]:
    if option in entry.settings:
        raise InputError(f"{entry.name}.{option} is given by both --set and --param")
    listed = values.split(",") if isinstance(values, str) else values
    if not isinstance(listed, Iterable):
        raise InputError(f"--param {entry.name}.{option} should be a list of values")
    parsed = {str(value): value for value in (entry.parsed(option, each) for each in listed)}
    return [
        replace(
            entry,
            name=f"{entry.name}[{option}={text}]",
            settings={**entry.settings, option: value},
            swept_from=entry.name,
            swept={option: value},
        )
        for text, value in parsed.items()
    ]
