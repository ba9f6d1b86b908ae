"""A row's options and recipe, worked out from its operator's signature and declaration."""

import inspect
from pathlib import PurePath
from typing import Any

from ..config.models import Row
from ..core.contract import Declaration, declaration_of
from ..core.errors import InputError
from ..core.recipe import CODE_FIELDS, MODEL_FIELDS, Recipe, declared_recipe
from ..core.record import ModelInfo
from ..plugins.registry import Code
from ..plugins.signatures import Parameters, defaults_of, parse_options

# Options that every operator has, unless it uses the name for its own.
_RECIPE_OPTIONS: Parameters = {
    name: inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        annotation=Recipe.model_fields[name].rebuild_annotation(),
    )
    for name in MODEL_FIELDS
}


def infos_of(
    row: Row,
    code: Code,
    source: str,
    shared: Recipe,
    *,
    suite: str,
    dimensions: int,
    scattered: bool = False,
) -> list[ModelInfo]:
    """One, or one for each value of a sweep."""
    declaration, own = declaration_of(code.build), code.parameters
    parameters = own | {name: each for name, each in _RECIPE_OPTIONS.items() if name not in own}

    def parsed(option: str, value: Any) -> Any:
        found = parse_options(parameters, {option: value}, row.name)[option]
        # A user's file by its name alone, so that a project can move.
        return PurePath(found).name if option in CODE_FIELDS and option not in own else found

    kinds = [f"{dimensions}-D", *["points"] * scattered]
    sized = _named_sizes(declaration, row.sizes, kinds)
    # Where the quick preset would shrink it, the folder has to remember that it did not.
    shrinks = _named_sizes(declaration, "quick", kinds)
    sizes = row.sizes if sized else "default" if shrinks else None
    defaults = {
        name: parsed(name, each)
        for values in (*map(declaration.defaults_for.get, (*kinds, suite)), sized)
        for name, each in (values or {}).items()
    }
    usual = defaults_of(own) | {name: each for name, each in defaults.items() if name in own}
    declared = {
        **declaration.recipe,
        **declared_recipe({name: each for name, each in defaults.items() if name not in own}),
    }
    settings = {name: parsed(name, value) for name, value in row.settings.items()}

    def info(name: str, swept: dict[str, Any]) -> ModelInfo:
        options, recipe, changed = dict(usual), shared.model_dump() | declared, {}
        tuning = row.tuned.get(name)
        for option, value in sorted((settings | swept | (tuning.winner if tuning else {})).items()):
            target = options if option in own else recipe
            if (option, value) not in target.items():
                changed[option] = target[option] = value
        for option, parameter in own.items():
            if parameter.default is parameter.empty and option not in options:
                raise InputError(
                    f"{row.name} is called as build(task, **options), and its {option} has no "
                    f"default: wrap it in such a function, or give --set {row.name}.{option}=VALUE"
                )
        return ModelInfo(
            name=name,
            label=row.label or declaration.label or row.operator.default_label,
            source=source,
            version=declaration.version,
            options=options,
            changed_options=changed,
            given_options=settings,
            sizes=sizes,
            size_options={name: usual[name] for name in sized if name in own},
            recipe=shared.model_copy(update=recipe),
            citation=declaration.citation,
            swept_from=row.name if swept else None,
            swept=swept,
            tuning=tuning,
        )

    if row.swept is None:
        return [info(row.name, {})]
    option, given = row.swept
    values = {str(value): value for value in (parsed(option, each) for each in given)}
    return [info(f"{row.name}[{option}={text}]", {option: each}) for text, each in values.items()]


def _named_sizes(declaration: Declaration, name: str, kinds: list[str]) -> dict[str, Any]:
    keys = [name, *(f"{name} {kind}" for kind in kinds)]
    return dict(each for key in keys for each in declaration.defaults_for.get(key, {}).items())


def search_of(row: Row, code: Code, dimensions: int) -> dict[str, list[Any]]:
    declaration = declaration_of(code.build)
    search = {**declaration.search, **declaration.search_for.get(f"{dimensions}-D", {})}
    return {
        option: [
            parse_options(code.parameters, {option: each}, row.name)[option] for each in values
        ]
        for option, values in search.items()
    }
