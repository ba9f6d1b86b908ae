"""What a results folder keeps as its study.toml: all that has been asked of it.

The file is written forwards. Each command adds its models to those that the file already has.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.io import Frozen, digest
from ..core.recipe import CALLABLE, DECLARABLE_FIELDS
from .options import ScoringOptions
from .resolve import saved_models
from .study import Experiment, Group, ModelSpec, ProblemSpec
from .study_file import (
    TAKEN_KEYS,
    VIEW_KEYS,
    Document,
    dotted,
    relocated,
    save_document,
    series_of,
)
from .test_sets import NONE
from .view import View


def save_experiment(experiment: Experiment, saved: Document | None) -> None:
    """Write a folder's study.toml. `saved` is what that holds now."""
    earlier = saved_models(experiment.folder, saved)
    # A folder without results may change its protocol, and what was stated then no longer holds.
    recipe = experiment.recipe.model_dump(mode="json")
    held = {
        name for name, value in (saved or {}).get("recipe", {}).items() if value == recipe[name]
    }
    held |= experiment.problem.recipe.model_fields_set
    earlier = [replace(model, stated=model.stated & held) for model in earlier]
    if experiment.file_models is not None:
        earlier = list(_within(earlier, experiment.file_models))
    # The file has no way to name an object that was passed from Python.
    models = [model for model in _merged(earlier, experiment.models) if not _has_objects(model)]
    models = [model for model in models if _has_its_bases(model, models)]
    # Commands of one protocol may differ in what they state, and a model goes by its own.
    stated = frozenset().union(*(model.stated for model in models))
    keys = problem_keys(experiment.problem)
    # Training one of its cells must not make `--out` alone train all the others.
    if keys.pop("reference", False) or (saved or {}).get("reference"):
        keys["reference"] = True
    if unsaid := {name: recipe[name] for name in sorted(stated - keys.get("recipe", {}).keys())}:
        keys["recipe"] = keys.get("recipe", {}) | unsaid
    stated |= keys.get("recipe", {}).keys() & {*DECLARABLE_FIELDS}
    decisions: Document = {
        "tuned_at": list(experiment.tuned_at),
        "sized_at": list(experiment.sized_at),
    }
    if experiment.chooses or "chosen_by" in (saved or {}):
        decisions["chosen_by"] = experiment.chosen_by
    shared = _shared_keys(models or experiment.models)
    sizes = "quick" if experiment.problem.options.preset == "quick" else "default"
    document = (
        keys
        | _scoring_keys(experiment.problem.scoring)
        | {key: value for key, value in (shared | decisions).items() if value}
        | _view_keys(experiment.view)
        | {"models": _model_tables(models, shared | {"sizes": sizes}, stated)}
    )
    _save(experiment.folder, document)


def save_overview(root: Path, problems: Mapping[str, Document], view: View) -> None:
    """Write the study.toml of a study of several problems, from those of their folders."""
    top = _view_keys(view)
    tables = {name: dict(document) for name, document in problems.items()}
    for key in ScoringOptions.model_fields:
        # What all problems share stands at the top, where the overview finds it.
        values = [table.get(key) for table in tables.values()]
        if values and values[0] is not None and values.count(values[0]) == len(values):
            top[key] = values[0]
            for table in tables.values():
                del table[key]
    for name in tables.keys() & view.problem_labels.keys():
        tables[name]["label"] = view.problem_labels[name]
    quoted = {}
    for model in view.quoted:
        errors = {name: error for name, error in model.errors.items() if name in problems}
        quoted[model.label] = model.model_dump(exclude_none=True, exclude={"label"})
        quoted[model.label]["errors"] = errors
    _save(root, top | {"problems": tables} | ({"quoted": quoted} if quoted else {}))


def save_series(group: Group, member: Document, saved: Document | None) -> None:
    """Write the study.toml of a series, from that of one of its folders."""
    assert group.series
    option, earlier = series_of(saved or {}) or (None, [])
    kept = [str(value) for value in earlier] if option == group.series else []
    if group.file_members is not None:
        kept = [value for value in kept if value in group.file_members]
    param = {group.series: list(dict.fromkeys([*kept, *group.members]))}
    _save(group.root, without_option(member, group.series) | {"param": param})


def problem_keys(problem: ProblemSpec) -> Document:
    """The keys that decide a folder's protocol."""
    suite = {"suite": dict(problem.suite_settings)} if problem.suite_settings else {}
    tables = {"recipe": _given(problem.recipe), "set": suite}
    return (
        _given(problem.options, exclude={"resolutions"})
        | _given(problem.files)
        | {key: table for key, table in tables.items() if table}
    )


def without_option(document: Document, option: str) -> Document:
    """A document without `train_size` or one option of its suite."""
    settings = dotted(document.get("set", {}))
    settings.pop(option, None)
    rest = {key: value for key, value in document.items() if key not in (option, "set")}
    return rest | ({"set": settings} if settings else {})


def _save(folder: Path, document: Document) -> None:
    save_document(folder, relocated(document, Path(), folder))


def _given(options: Frozen, **choice: Any) -> Document:
    """The options that were given, under their keys in a study file."""
    return options.model_dump(
        mode="json", exclude_unset=True, exclude_none=True, by_alias=True, **choice
    )


def _scoring_keys(scoring: ScoringOptions) -> Document:
    """How the folder is scored."""
    keys = _given(scoring)
    tests = {name: one for name, one in keys.pop("test", {}).items() if name != NONE}
    return keys | ({"test": tests} if tests else {})


def _within(models: Iterable[ModelSpec], allowed: Sequence[ModelSpec]) -> Iterator[ModelSpec]:
    """The models that a study file still has, with the resolutions and seeds that it still has."""
    bases = {model.like for model in allowed}
    for model in models:
        for other in allowed:
            resolutions = tuple(size for size in model.resolutions if size in other.resolutions)
            seeds = tuple(seed for seed in model.seeds if seed in other.seeds)
            if not other.is_entry(model.name, model.swept):
                continue
            if resolutions and seeds:
                yield replace(model, resolutions=resolutions, seeds=seeds)
                break
            if model.name in bases:
                yield replace(model, seeds=())
                break


def _merged(earlier: Sequence[ModelSpec], asked: Sequence[ModelSpec]) -> list[ModelSpec]:
    """Both lists in one. A model in both has its new settings, and its earlier cells too."""
    models = list(earlier)
    for model in asked:
        same = [index for index, old in enumerate(models) if old.is_entry(model.name, model.swept)]
        if not same:
            models.append(model)
            continue
        old = models[same[0]]
        # One without seeds has no cells.
        with_cells = [one for one in (old, model) if one.seeds] or [model]
        resolutions = tuple(size for one in with_cells for size in one.resolutions)
        seeds = (*old.seeds, *model.seeds)
        models[same[0]] = replace(model, resolutions=resolutions, seeds=seeds)
    # All the models of a sweep have one label.
    latest = {model.name: model for model in (*earlier, *asked)}
    return [
        replace(model, label=latest[model.name].label, latex=latest[model.name].latex)
        for model in models
    ]


def _has_objects(model: ModelSpec) -> bool:
    """Whether its operator, loss or optimiser was passed from Python."""
    values = (*model.settings.values(), *model.swept.values())
    return callable(model.source) or any(str(value).startswith(CALLABLE) for value in values)


def _has_its_bases(model: ModelSpec, models: Sequence[ModelSpec]) -> bool:
    """Whether the model that it is like, if any, is among the models, and so on."""
    base = model.base_among(models)
    return not model.like or bool(base and _has_its_bases(base, models))


def _shared_keys(models: Sequence[ModelSpec]) -> Document:
    """The file's top keys, which later models inherit: all cells, and the largest budgets."""
    return {
        "resolutions": sorted({size for model in models for size in model.resolutions}),
        "seeds": sorted({seed for model in models for seed in model.seeds}),
        "tune": max(model.tune for model in models),
        "match_parameters": max(model.match_parameters for model in models),
    }


def _view_keys(view: View) -> Document:
    # `order` is always written, or that of the tables under `models` would stand for it.
    keys = view.model_dump(mode="json", include={*VIEW_KEYS}, exclude_defaults=True)
    return keys | {"order": list(view.order)}


def _model_tables(
    models: Sequence[ModelSpec], shared: Document, stated: frozenset[str]
) -> Document:
    """The tables under `models`. A sweep's models share one, as far as they agree in all else."""
    tables: dict[str, dict[str, Document]] = {}
    for model in models:
        own = _shared_keys([model]) | {"sizes": model.sizes}
        texts = {
            "source": model.source if model.source != model.name else None,
            "like": model.like,
            "keeps": sorted(stated - model.stated),
            "label": model.label,
            "latex": model.latex,
            "set": {option: _in_toml(value) for option, value in model.settings.items()},
        }
        table: Document = {key: value for key, value in texts.items() if value}
        table |= {key: value for key, value in own.items() if value != shared[key]}
        if model.like:
            table = {key: value for key, value in table.items() if key not in TAKEN_KEYS}
        table = tables.setdefault(model.name, {}).setdefault(digest([table, *model.swept]), table)
        for option, value in model.swept.items():
            table.setdefault("param", {}).setdefault(option, []).append(_in_toml(value))
    return {
        name: list(found.values()) if len(found) > 1 else next(iter(found.values()))
        for name, found in tables.items()
    }


def _in_toml(value: Any) -> Any:
    # TOML has no null.
    return "none" if value is None else value
