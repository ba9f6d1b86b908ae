"""Works out a model's options and recipe from its operator's signature and declaration."""

import inspect
import sys
import warnings
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePath
from typing import Any

from ..config.names import default_name, registered
from ..config.presets import SOAPS
from ..config.study import ModelSpec
from ..core.contract import Declaration, declaration_of
from ..core.errors import FAULTS, Failed, InputError, Unsupported, failure_of, traceback_of
from ..core.recipe import (
    BUDGETS,
    CODE_FIELDS,
    MODEL_FIELDS,
    ROLLOUT_FIELDS,
    Recipe,
    declared_recipe,
)
from ..core.record import ModelInfo
from ..plugins.registry import Code, Plugin
from ..plugins.signatures import Parameters, defaults_of, parse_options
from ..processes.workers import isolated
from ..store.run import Run
from ..training.state.snapshot import preserved
from .build import Builder
from .calls import Describe

LARGEST_SIZE = 2**16
# An operator may take only every so many sizes, such as multiples of its heads.
WIDEST_GAP = 32
# Options that every model has, unless its operator uses the name for one of its own.
_RECIPE_OPTIONS: Parameters = {
    name: inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        annotation=Recipe.model_fields[name].rebuild_annotation(),
    )
    for name in MODEL_FIELDS
}


def described(run: Run, job: Describe, code: Code) -> tuple[Run, ModelSpec]:
    """The run with all its model's options, and that model's spec with its values parsed."""
    protocol, spec = run.protocol, parsed(job.spec, code)
    kinds = kinds_of(protocol.data.dimension, scattered=bool(protocol.data.counts))
    model = model_info(spec, run.operator, code, protocol.recipe, kinds, job.suite)
    # Outside a rollout, the rollout fields that an operator declares are ignored. Those that the
    # user has set are kept, so that they are refused below.
    own_fields = model.changed_options.keys() - model.options.keys()
    lapsed = set() if protocol.rollout else {*ROLLOUT_FIELDS} - own_fields
    recipe = model.recipe.replaced(**protocol.recipe.model_dump(include=lapsed))
    protocol.require_usable(recipe, spec.name)
    if model.changed_options.get("rescale") and not recipe.start_from:
        raise InputError(f"{spec.name}.rescale is for a model with a start_from")
    plugins = {role: job.plugins[role, text] for role, text in recipe.users_code().items()}
    sources = {role: plugin.source(job.folder) for role, plugin in plugins.items()}
    version = declaration_of(code.build).version_on(run.kinds)
    model = model.replaced(
        source=run.model.source, version=version, recipe=recipe, recipe_sources=sources
    )
    run = replace(run, model=model, recipe_plugins=plugins)
    if spec.match_parameters:
        run = replace(run, model=_sized(run, spec, code, job))
    return run, spec


def kinds_of(dimension: int, *, scattered: bool) -> list[str]:
    """The keys of `defaults_for` that apply to a domain, the weakest first."""
    return [f"{dimension}-D", "points"] if scattered else [f"{dimension}-D"]


def parsed(spec: ModelSpec, code: Code) -> ModelSpec:
    """The spec with its values in the types of the operator's signature and of the recipe."""
    parameters = _parameters(code)
    settings = parse_options(parameters, spec.settings, spec.name)
    return replace(spec, settings=settings, swept=parse_options(parameters, spec.swept, spec.name))


def model_info(
    spec: ModelSpec, operator: Plugin, code: Code, shared: Recipe, kinds: list[str], suite: str = ""
) -> ModelInfo:
    """Every option of a parsed spec: its own, over declared defaults, over the signature's.

    Its recipe is its own fields, over those that it declares, over the shared recipe. But what
    the user has stated of the shared recipe comes before what an installed operator declares.
    """
    declaration, own = declaration_of(code.build), code.parameters

    def by_file_name(values: Mapping[str, Any]) -> dict[str, Any]:
        """The values without the folders of the user's files, so that those can move."""
        files = {*CODE_FIELDS, "start_from"} & values.keys() - own.keys()
        return {**values, **{name: PurePath(values[name]).name for name in files if values[name]}}

    sized = _named_sizes(declaration, spec.sizes, kinds)
    declared: dict[str, Any] = {}
    for values in (*(declaration.defaults_for.get(key, {}) for key in (*kinds, suite)), sized):
        declared |= parse_options(_parameters(code), values, spec.name)
    options = defaults_of(own) | {name: value for name, value in declared.items() if name in own}
    size_options = {name: options[name] for name in sized if name in own}
    fields = declared_recipe({name: value for name, value in declared.items() if name not in own})
    fields = dict(declaration.recipe) | fields
    stated = set(spec.stated) if _is_installed(code) else set()
    # An operator that needs the data's own units, as a solver does, would be wrong in any others.
    if fields.get("normalise") is False:
        stated.discard("normalise")
    recipe = shared.model_dump() | fields | shared.model_dump(include=stated)

    swept, changed = by_file_name(spec.swept), {}
    # One that is like another has that one's winner among its settings already, under its own.
    winner = spec.tuning.winner if spec.tuning and not spec.like else {}
    inherited = {name: value for name, value in spec.inherited.items() if name in own}
    recipe |= spec.inherited_recipe
    if fields.get("normalise") is False:
        recipe["normalise"] = False
    chosen = inherited | by_file_name(spec.settings) | swept | winner
    optimiser = chosen.get("optimiser") if "optimiser" not in own else None
    if (optimiser or recipe["optimiser"]) not in SOAPS:
        usual = Recipe().model_dump() | fields
        recipe |= {name: usual[name] for name in spec.only_for_soap}
    budgets = BUDGETS & chosen.keys() - own.keys()
    if budgets == BUDGETS and chosen["steps"]:
        raise InputError(
            f"{spec.name}.steps is a budget in place of its epochs; give one of the two"
        )
    if "epochs" in budgets:
        recipe["steps"] = None
    elif budgets and not recipe["epochs"]:
        recipe["epochs"] = Recipe().epochs
    for name, value in sorted(chosen.items()):
        target = options if name in own else recipe
        if (name, value) not in target.items():
            changed[name] = target[name] = value
    for name, parameter in own.items():
        if parameter.default is parameter.empty and name not in options:
            raise InputError(
                f"{spec.name} is called as build(task, **options), and its {name} has no "
                f"default: wrap it in such a function, or give --set {spec.name}.{name}=VALUE"
            )

    alias = spec.name if spec.name != default_name(spec.source) else None
    # Where the quick preset would shrink it, the tables say that it has its default size.
    unshrunk = "default" if _named_sizes(declaration, "quick", kinds) else None
    return ModelInfo(
        name=spec.name + "".join(f"[{name}={value}]" for name, value in swept.items()),
        label=spec.label or alias or declaration.label or operator.default_label,
        source=operator.given,
        version=declaration.version_on(kinds),
        options=options,
        changed_options=changed,
        sizes=spec.sizes if sized else unshrunk,
        size_options=size_options,
        recipe=Recipe.model_validate(recipe),
        citation=declaration.citation,
        swept_from=spec.name if swept else None,
        swept=swept,
        tuning=spec.tuning,
        like=spec.like,
        start_source=spec.start_source,
        lead_unit=spec.lead_unit,
    )


def search_of(code: Code, dimension: int, name: str) -> dict[str, list[Any]]:
    """The values of each option that --tune tries. `name` is the model's, for messages."""
    declaration = declaration_of(code.build)
    search = {**declaration.search, **declaration.search_for.get(f"{dimension}-D", {})}
    return {
        option: [parse_options(code.parameters, {option: value}, name)[option] for value in values]
        for option, values in search.items()
    }


def _is_installed(code: Code) -> bool:
    """Whether an operator's declaration is that of an installed package, and not the user's own."""
    declarer = code.build
    if not hasattr(declarer, "opbench_declaration"):
        declarer = getattr(declarer, "func", declarer)
    packages = {target.partition(":")[0].partition(".")[0] for target in registered().values()}
    return str(getattr(declarer, "__module__", "")).partition(".")[0] in packages


def _parameters(code: Code) -> Parameters:
    """The operator's own options, and then the recipe's fields."""
    fields = {name: field for name, field in _RECIPE_OPTIONS.items() if name not in code.parameters}
    return {**code.parameters, **fields}


def _named_sizes(declaration: Declaration, name: str, kinds: list[str]) -> dict[str, Any]:
    """The options that a set of sizes, such as "quick", gives on this kind of domain."""
    keys = [name, *(f"{name} {kind}" for kind in kinds)]
    return dict(item for key in keys for item in declaration.defaults_for.get(key, {}).items())


def _sized(run: Run, spec: ModelSpec, code: Code, job: Describe) -> ModelInfo:
    """The model with its size option turned for --match-parameters, unless the user has set it."""
    model = run.model.replaced(matched_parameters=spec.match_parameters)
    option = declaration_of(code.build).size_option
    if not option or option in {*spec.settings, *spec.swept, *spec.inherited}:
        return model
    if option not in code.parameters:
        raise InputError(f"{spec.name} declares size_option={option!r}, and has no such option")

    def count_at(resolution: int, size: int) -> int:
        builder = Builder(replace(run, resolution=resolution, seed=0), code)
        options = parse_options(code.parameters, {option: size}, spec.name)
        # The sizes on the way may be too small to make sense.
        with preserved(code.build), warnings.catch_warnings(action="ignore"):
            return builder.model(**options).real_parameter_count()

    def search() -> int | None:
        try:
            sizes = (
                nearest_size(partial(count_at, at), spec.match_parameters) for at in job.sized_at
            )
            return next(filter(None, sizes), None)
        except FAULTS as error:
            print(traceback_of(spec.name, error), end="", file=sys.stderr)
            raise Failed(failure_of(error)) from error

    # In a process of its own, so that these models cannot change the one that is probed.
    size = search() if run.operator.built_in else isolated(search)
    if size is None:
        return model
    changed = {option: size} if size != model.options.get(option) else {}
    return model.replaced(
        options=model.options | {option: size},
        changed_options=model.changed_options | changed,
        sized_option=option,
    )


def nearest_size(count_at: Callable[[int], int], wanted: int) -> int | None:
    """The size whose count of parameters is nearest. The count must not fall as the size grows."""

    @cache
    def built(size: int) -> tuple[int, int] | None:
        """The first size from this one up that the operator takes, and the count there."""
        for candidate in range(size, size + WIDEST_GAP):
            try:
                return candidate, count_at(candidate)
            except Unsupported:
                return None
            except (ValueError, AssertionError):
                continue
        return None

    def is_enough(size: int) -> bool:
        return not (found := built(size)) or found[1] >= wanted

    # By doubling, since a model of the largest size would not fit in memory.
    high = 1
    while not is_enough(high) and high < LARGEST_SIZE:
        high *= 2
    high = bisect_left(range(high), True, high // 2 + 1, key=is_enough)
    candidates = [found for size in (max(high - 1, 1), high) if (found := built(size))]
    return min(candidates, key=lambda found: abs(found[1] - wanted))[0] if candidates else None
