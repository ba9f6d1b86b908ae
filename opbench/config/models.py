"""From the options and a study file's tables to a `ModelSpec` for each model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import PurePath
from typing import Any

from ..core.errors import InputError
from ..core.flags import values_of
from .names import Given, default_name, file_of, nicknames, registered
from .options import ModelOptions
from .study import ModelSpec
from .study_file import ModelTable

Tables = Sequence[tuple[str, ModelTable]]


def models_of(
    options: ModelOptions,
    usual: ModelSpec,
    default_models: Sequence[str] = (),
    tables: Tables = (),
    file_settings: Mapping[str, Any] | None = None,
    file_labels: Mapping[str, Any] | None = None,
    *,
    strict: bool = True,
) -> list[ModelSpec]:
    """The models that are asked for, in order.

    `usual` has the problem's resolutions, seeds, sizes and budgets. A model's table overrides
    those; the file's `set` and `label` override its table; and `options` override the file.
    With `strict`, the file's `set` must name only its own models, unless `options` choose others.
    A model that is not asked for, and that one of them is like, comes last and has no seeds.
    """
    _check_likes(tables)
    defined = list(dict.fromkeys(name for name, _ in tables))
    swept = [target.rpartition(".")[0] for target, _ in options.param if "." in target]
    chosen = options.models or [(None, name) for name in swept or defined or default_models]
    models = _Models(usual, tables, chosen, by_name=bool(options.models or swept))

    models.set((file_settings or {}).items(), strict=strict and not options.models)
    models.label((file_labels or {}).items(), is_flag=False)
    flagged = models.set(options.settings, strict=True)
    models.label(options.label, is_flag=True)
    for target, values in options.param:
        models.sweep(target, values, flagged)
    found = [model for variants in models.by_name.values() for model in variants]
    return [_followed(model, found) for model in found]


def _check_likes(tables: Tables) -> None:
    """Refuse a `like` that names no table, or that leads back to its own."""
    likes = {name: table.like for name, table in tables if table.like is not None}
    names = dict(tables)
    for name, like in likes.items():
        if like not in names:
            raise InputError(
                f"models.{name}.like names no model {like!r}; give that one a table of its own, "
                f"or choose from {', '.join(other for other in names if other != name) or 'none'}"
            )
        chain = [name, like]
        while chain[-1] in likes and chain[-1] not in chain[:-1]:
            chain.append(likes[chain[-1]])
        if chain[-1] == name:
            raise InputError(
                f"models.{name}.like goes round in a circle ({' is like '.join(chain)}); "
                "give one of them a source in its place"
            )


def _followed(model: ModelSpec, models: Sequence[ModelSpec]) -> ModelSpec:
    """The model with the source and the budgets of the one that it is like, if any."""
    if not model.like:
        return model
    if not (base := model.base_among(models)):
        raise InputError(
            f"{model.name} is like {model.like}, which is swept and so is several models; "
            "sweep both over the same values, or give the sweep a table of its own"
        )
    return model.following(_followed(base, models))


class _Models:
    """The chosen models, while assignments such as `--set fno.width=8` are applied to them."""

    def __init__(
        self,
        usual: ModelSpec,
        tables: Tables,
        chosen: Iterable[tuple[str | None, Given]],
        *,
        by_name: bool,
    ) -> None:
        # A sweep has several under one name.
        self.by_name: dict[str, list[ModelSpec]] = {}
        self._nicknames: dict[str, set[str]] = {}
        self._defined = [name for name, _ in tables]
        for alias, given in chosen:
            variants = list(_specs(usual, tables, alias, given))
            if by_name:
                # To name a model is to ask for it, even if its table gives it no seeds.
                variants = [replace(one, seeds=one.seeds or usual.seeds) for one in variants]
            name, source = variants[0].name, variants[0].source
            if name in self.by_name:
                raise InputError(
                    f"two models are called {name}; name them, as in "
                    f"--models first={name},second={name}"
                )
            self.by_name[name] = variants
            if isinstance(given, str) and not alias:
                self._nicknames[name] = {given, *nicknames(name, str(source))}
        for name in list(self.by_name):
            self._add_bases(name, usual, tables)

    def _add_bases(self, name: str, usual: ModelSpec, tables: Tables) -> None:
        """Add the models that one is like, if they were not chosen."""
        for index, model in enumerate(self.by_name[name]):
            if model.like and model.like not in self.by_name:
                bases = [
                    replace(base, seeds=()) for base in _specs(usual, tables, None, model.like)
                ]
                # A table that is named by a file's path makes a model that is named by the file.
                like = bases[0].name
                self.by_name[name][index] = replace(model, like=like)
                if like not in self.by_name:
                    self.by_name[like] = bases
                    self._add_bases(like, usual, tables)

    def set(
        self, assignments: Iterable[tuple[str, Any]], *, strict: bool
    ) -> dict[tuple[str, str], Any]:
        """Apply `MODEL.OPTION=VALUE`, and return the values by model and option."""
        given: dict[tuple[str, str], Any] = {}
        for target, value in assignments:
            called, option, value = self._split(target, value)
            if not self._meanings(called) and (not strict or called in (*self._defined, "suite")):
                continue
            name = self._one(called)
            if given.setdefault((name, option), value) != value:
                raise InputError(f"--set gives {name}.{option} two values")
            self.by_name[name] = [
                replace(model, settings={**model.settings, option: value})
                for model in self.by_name[name]
            ]
        return given

    def label(self, assignments: Iterable[tuple[str, Any]], *, is_flag: bool) -> None:
        """Apply `MODEL=TEXT`. A flag's label also replaces the model's text for LaTeX."""
        given: dict[str, str] = {}
        for target, text in assignments:
            known = (pair for pair in _readings(target, text) if self._meanings(pair[0]))
            called, text = next(known, (target, text))
            if not self._meanings(called) and (not is_flag or called in self._defined):
                continue
            name = self._one(called)
            if given.setdefault(name, str(text)) != str(text):
                raise InputError(f"--label gives {name} two values")
            self.by_name[name] = [
                replace(model, label=str(text), latex=None if is_flag else model.latex)
                for model in self.by_name[name]
            ]

    def sweep(self, target: str, values: Any, flagged: Mapping[tuple[str, str], Any]) -> None:
        """Apply `MODEL.OPTION=LIST`, or `OPTION=LIST` to every model."""
        if any(self._meanings(text.rpartition(".")[0]) for text, _ in _readings(target, values)):
            called, option, values = self._split(target, values)
            names = [self._one(called)]
        elif "." in target:
            called, _, option = target.rpartition(".")
            names = [self._one(called)]
        else:
            names, option = list(self.by_name), target
        for name in names:
            if (name, option) in flagged:
                raise InputError(f"{name}.{option} is given by both --set and --param")
            swept = values_of(f"{name}.{option}", values)
            self.by_name[name] = _swept(self.by_name[name][0], option, swept)

    def _split(self, target: str, value: Any) -> tuple[str, str, Any]:
        """The model, the option and the value of an assignment."""
        readings = _readings(target, value)
        known = (pair for pair in readings if self._meanings(pair[0].rpartition(".")[0]))
        target, value = next(known, (target, value))
        called, dot, option = target.rpartition(".")
        if not dot:
            raise InputError(f"{target!r} should have the form model.option, as in mcno.samples")
        return called, option, value

    def _meanings(self, called: str) -> list[str]:
        """The models that a name may mean. A model's own name comes before another's nickname."""
        if called in self.by_name:
            return [called]
        return [name for name, others in self._nicknames.items() if called in others]

    def _one(self, called: str) -> str:
        """The one model that a name means."""
        if len(names := self._meanings(called)) != 1:
            raise InputError(
                f"{called!r} names {'several' if names else 'none'} of the models being run; "
                f"choose from {', '.join(self.by_name)}"
            )
        return names[0]


def _specs(
    usual: ModelSpec, tables: Tables, alias: str | None, given: Given
) -> Iterator[ModelSpec]:
    """The model that --models names, with all that the study's tables say of it."""
    if not alias and (own := [(name, table) for name, table in tables if name == given]):
        for name, table in own:
            key = f"models.{name}.source" if table.source else f"models.{name}"
            yield from _defined(replace(usual, source_key=key), name, table, table.source or name)
        return
    is_unknown = isinstance(given, str) and ":" not in given and given not in registered()
    if is_unknown and (near := get_close_matches(str(given), [name for name, _ in tables], 1)):
        raise InputError(f"unknown model {given!r}; did you mean {near[0]}?")
    # A model of the study is still that model when its file is given, wherever that has moved.
    own = [
        (name, table)
        for name, table in tables
        if name == (alias or default_name(given))
        and isinstance(given, str)
        and file_of(given)
        and default_name(table.source or name) == default_name(given)
    ]
    for name, table in own:
        yield from _defined(usual, name, table, given)
    if not own:
        yield replace(usual, name=alias or default_name(given), source=given)


def _defined(usual: ModelSpec, name: str, table: ModelTable, source: Given) -> list[ModelSpec]:
    """The models of one table: one, or one for each value of its sweep."""
    own = table.model_dump(exclude={"source", "set", "param", "keeps"}, exclude_none=True)
    own["stated"] = usual.stated - {*table.keeps}
    is_alias = PurePath(name).name != default_name(source)
    name = name if is_alias else default_name(source)
    model = replace(usual, name=name, source=source, settings=table.set, **own)
    if not table.param:
        return [model]
    ((option, values),) = table.param.items()
    return _swept(model, option, values_of(f"{name}.{option}", values))


def _swept(model: ModelSpec, option: str, values: Sequence[Any]) -> list[ModelSpec]:
    """A copy of the model for each value of the option."""
    settings = {name: value for name, value in model.settings.items() if name != option}
    return [replace(model, settings=settings, swept={option: value}) for value in values]


def _readings(target: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each way to split an assignment, since a model's name may itself hold an equals sign."""
    yield target, value
    while isinstance(value, str) and "=" in value:
        more, _, value = value.partition("=")
        yield (target := f"{target}={more}"), value
