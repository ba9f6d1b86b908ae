"""From a study file, the flags and the results folder to one `Study`.

A flag overrides a problem's table, which overrides the top of the file. The folder supplies what
earlier commands chose and this one leaves open: labels, and where models were tuned and sized.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import ValidationError

from ..core.errors import InputError, complaint
from ..core.flags import values_of
from ..core.io import digest, file_name
from ..core.protocol import Protocol as DataProtocol
from ..core.recipe import BUDGETS, DECLARABLE_FIELDS
from ..core.scores import MAIN_METRIC
from .models import Tables, models_of
from .names import file_stem, named_models
from .options import OPTIONS, InvalidOption, Options, ScoringOptions, parse_flags
from .presets import fast_recipe, soaps_fields
from .study import Experiment, Group, ModelSpec, ProblemSpec, Study
from .study_file import (
    FILE_NAME,
    SECOND_NAME,
    TAKEN_KEYS,
    VIEW_KEYS,
    Decisions,
    Document,
    ModelTable,
    dotted,
    is_series,
    is_unedited,
    member_folder,
    model_tables,
    read_document,
    view_of,
    with_problem_folders,
)
from .view import View

Parsed = TypeVar("Parsed")


class Defaults(Protocol):
    """What is known of a problem only once its data is opened. `study.problem` supplies it."""

    @property
    def folder(self) -> Path: ...
    @property
    def protocol(self) -> DataProtocol: ...
    @property
    def resolutions(self) -> tuple[int, ...]: ...
    @property
    def default_resolutions(self) -> tuple[int, ...]: ...
    @property
    def default_models(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class _Section:
    """One problem of a study file, with what the top of the file adds to it.

    Without a `name` it is the top alone. A command that has only flags has an empty section.
    """

    path: Path | None = None
    top: Document | None = None
    name: str = ""

    @property
    def is_by_user(self) -> bool:
        """Whether a user wrote or edited the file. Such a file decides what its tables show."""
        return bool(self.path and self.path.is_file() and not is_unedited(self.path))

    @property
    def place(self) -> str:
        """What comes before its keys in a message."""
        return f"problems.{self.name}." if self.name else ""

    @property
    def tables(self) -> tuple[Document, Document]:
        """The top of the file, and the problem's own table."""
        top = self.top or {}
        return top, top["problems"][self.name] if self.name else {}

    def merged(self, key: str) -> Document:
        """The table `set` or `label`, with the problem's entries over the top's."""
        top, own = self.tables
        # A problem's `label` may be a text, which is its own and no model's.
        entries = own.get(key, {}) if isinstance(own.get(key), dict) else {}
        return dotted(top.get(key, {})) | dotted(entries)

    def options(self, flags: Mapping[str, Any]) -> Options | None:
        """Its options under these flags, or None if they leave it no model."""
        # Each option's value, and the key that gave it.
        values, keys = dict[str, Any](), {}
        for place, table in zip(("", self.place), self.tables, strict=True):
            values = _without_budget(values, {**table, **table.get("recipe", {})})
            for prefix, given in ((place, table), (f"{place}recipe.", table.get("recipe", {}))):
                for key in given.keys() & OPTIONS.keys() - {"models", "set", "label"}:
                    keys[key] = prefix + key
                    values[key] = dotted(given[key]) if key == "param" else given[key]
        if (chosen := self._chosen(flags)) == []:
            return None
        try:
            options = parse_flags({**_without_budget(values, flags), **flags, "models": chosen})
        except InvalidOption as error:
            key = keys.get(error.option, error.option)
            raise InputError(f"{self.path}: {key} {error.fault}") from error
        if len(options.models.param) > 1:
            raise InputError(f"{self.path}: {self.place}param takes one option")
        return options.replaced(scoring=options.scoring.over(self.scoring()))

    def scoring(self) -> ScoringOptions:
        """How it scores its models. A problem's test sets add to those of the file's top."""
        top, own = (
            {key: value for key, value in table.items() if key in ScoringOptions.model_fields}
            for table in self.tables
        )
        parse = ScoringOptions.model_validate
        return self.validated(parse, own, self.place).over(self.validated(parse, top, ""))

    def _chosen(self, flags: Mapping[str, Any]) -> list[Any] | None:
        """The models to run, or None for all that the file defines."""
        top, own = self.tables
        names = own.get("models", top.get("models"))
        listed = None if names is None or isinstance(names, dict) else named_models(names)
        if "models" not in flags:
            return listed
        # A model of the study stays out of a problem that does not list it.
        defined = {(None, name) for name, _ in self.model_tables(flags)}
        barred = defined - set(listed) if listed else set()
        return [model for model in named_models(flags["models"]) if model not in barred]

    def model_tables(self, flags: Mapping[str, Any]) -> Tables:
        """The models that it defines, without the keys that flags override for every model."""
        top, own = (list(model_tables(table)) for table in self.tables)
        found = [("", name, table) for name, table in top if name not in dict(own)]
        for name, table in own:
            shared = dict(top).get(name, {})
            settings = shared.get("set", {}) | table.get("set", {})
            found.append((self.place, name, shared | table | {"set": settings}))
        overridden = {"seeds", "resolutions", "tune", "match_parameters", "sizes"} & flags.keys()
        tables = []
        for place, name, table in found:
            kept = {key: value for key, value in table.items() if key not in overridden}
            place += f"models.{name}."
            if "like" in table and (taken := [key for key in TAKEN_KEYS if key in table]):
                raise InputError(
                    f"{self.path}: {place}like takes {taken[0]} from {table['like']}, so it does "
                    f"not go with {place}{taken[0]}; leave out one of them"
                )
            valid = self.validated(ModelTable.model_validate, kept, place)
            keeps = tuple(field for field in valid.keeps if field not in flags)
            tables.append((name, valid.replaced(keeps=keeps)))
        return tables

    def models(
        self,
        options: Options,
        flags: Mapping[str, Any],
        default_resolutions: tuple[int, ...],
        default_models: Sequence[str],
        *,
        strict: bool = True,
    ) -> list[ModelSpec]:
        """Its models under these options."""
        chosen, quick = options.models, options.problem.preset == "quick"
        stated, only_for_soap = options.recipe.model_fields_set, frozenset[str]()
        if options.problem.preset == "fast":
            stated = stated | fast_recipe(options.recipe).keys()
            only_for_soap = soaps_fields(options.recipe)
        usual = ModelSpec(
            name="",
            source="",
            resolutions=options.problem.resolutions or default_resolutions,
            seeds=chosen.seeds,
            stated=frozenset(stated & {*DECLARABLE_FIELDS}),
            only_for_soap=only_for_soap,
            sizes=chosen.sizes or ("quick" if quick else "default"),
            tune=chosen.tune or 0,
            match_parameters=chosen.match_parameters or 0,
        )
        if chosen.param and is_series(chosen.param[0][0]):
            chosen = chosen.replaced(param=())
        if flags.get("reference") and chosen.models and not (self.top or chosen.param):
            named = {alias or given for alias, given in chosen.models}
            baselines = ((None, name) for name in default_models if name not in named)
            chosen = chosen.replaced(models=(*baselines, *chosen.models))
        tables, settings, labels = (
            self.model_tables(flags),
            self.merged("set"),
            self.merged("label"),
        )
        return models_of(chosen, usual, default_models, tables, settings, labels, strict=strict)

    def file_models(self, defaults: Defaults | None) -> list[ModelSpec]:
        """The models that it asks for by itself, without any flags."""
        if not (options := self.options({})):
            return []
        resolutions = defaults.default_resolutions if defaults else ()
        names = defaults.default_models if defaults else ()
        # Its `set` may speak of models that only flags add.
        return self.models(options, {}, resolutions, names, strict=False)

    def view(self) -> View:
        """How its own folder shows its results."""
        top, own = self.tables
        shown = {key: value for key, value in (top | own).items() if key in VIEW_KEYS}
        defined = [table["models"] for table in (top, own) if isinstance(table.get("models"), dict)]
        models = {name: table for tables in defined for name, table in tables.items()}
        return self.checked_view(shown | {"models": models})

    def checked_view(self, document: Document) -> View:
        """How a study file wants its results shown. Refuses a model or problem that it lacks."""
        view = self.validated(view_of, document, "")
        names = [name for name, _ in model_tables(document)]
        odd = set(view.highlight) - {*names, *map(file_stem, names)}
        # A folder's own file may highlight a model that has not been trained there.
        if names and odd and self.is_by_user:
            raise InputError(
                f"{self.path}: highlight names no model {min(odd)!r}; "
                f"choose from {', '.join(names)}"
            )
        problems = list(document.get("problems", ()))
        for name, quoted in zip(document.get("quoted", ()), view.quoted, strict=True):
            if unknown := quoted.errors.keys() - set(problems):
                raise InputError(
                    f"{self.path}: quoted.{name}.errors.{min(unknown)} names no problem; "
                    f"choose from {', '.join(problems) or 'those under [problems]'}"
                )
        return view

    def decisions(self) -> Decisions:
        """Where it says that its models are tuned and sized."""
        top, own = self.tables
        given = {key: value for key, value in (top | own).items() if key in Decisions.model_fields}
        return self.validated(Decisions.model_validate, given, self.place)

    def validated(self, parse: Callable[[Any], Parsed], table: Document, place: str) -> Parsed:
        """Parse a table, and word a bad value by its key in the file."""
        try:
            return parse(table)
        except ValidationError as error:
            first = error.errors()[0]
        steps = list(first["loc"])
        if steps[0] == "quoted":
            steps[1] = list(table["quoted"])[int(steps[1])]
        key = ".".join(step for step in steps if isinstance(step, str))
        fault = "is missing" if first["type"] == "missing" else complaint(first["msg"])
        raise InputError(f"{self.path}: {place}{key} {fault}")


def resolve(
    given: Mapping[str, Any],
    *,
    open_problem: Callable[[str, ProblemSpec], Defaults],
    saved_study: Callable[[Path], Document | None],
    default_sweep: str | None = None,
) -> Study:
    """The study that a command asks for. This checks all of it, and changes no folder.

    `given` has the flags by their Python names, and perhaps a file as "study". `open_problem` is
    given each problem with its name, and `saved_study` reads the study that a folder keeps.
    `opbench sweep` has a `default_sweep`, for use where nothing names another.
    """
    flags = {name: value for name, value in given.items() if value is not None}
    if flags.get("param") and not default_sweep:
        raise InputError("param belongs to opbench.sweep")
    path = flags.pop("study", None)
    if not path and str(flags.get("suite")).lower().endswith(".toml"):
        path = flags.pop("suite")
    options = parse_flags(flags)
    if len(options.models.param) > 1:
        raise InputError("a sweep takes one --param")

    file, out = _Section(), options.running.out
    if path:
        file = _Section(Path(path), read_document(Path(path)))
    elif out and not flags.keys() & {"suite", "data"}:
        file = _Section(out / FILE_NAME, saved_study(out))
        if not file.top:
            raise InputError(
                f"give --suite, --data FILE or a study file: {out} holds no study to go on with"
            )
    if default_sweep and not (options.models.param or _has_sweep(file.top or {})):
        flags["param"] = default_sweep
    return _Resolver(file, flags, open_problem, saved_study).study()


def saved_models(folder: Path, saved: Document | None) -> list[ModelSpec]:
    """The models of the study that a folder keeps."""
    if not (saved and saved.get("models")):
        return []
    return _Section(folder / FILE_NAME, saved).file_models(None)


def suite_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The suite's own options, among all that --set gives."""
    own = {target: value for target, value in settings.items() if target.startswith("suite.")}
    return {target.removeprefix("suite."): value for target, value in own.items()}


def _without_budget(values: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Options without their epochs or steps, if later ones give either."""
    replaced = BUDGETS if later.keys() & BUDGETS else ()
    return {name: value for name, value in values.items() if name not in replaced}


def _has_sweep(document: Document) -> bool:
    """Whether a study file has `param` anywhere: at its top, for a problem or for a model."""
    sections = [document, *document.get("problems", {}).values()]
    tables = [table for section in sections for _, table in model_tables(section)]
    return any("param" in table for table in (*sections, *tables))


@dataclass(frozen=True)
class _Resolver:
    """Makes the `Study` of a file, which may be empty, and the flags beside it."""

    file: _Section
    flags: dict[str, Any]
    open_problem: Callable[[str, ProblemSpec], Defaults]
    saved_study: Callable[[Path], Document | None]

    def study(self) -> Study:
        path, top, out = self.file.path, self.file.top or {}, self._out()
        view = self.file.checked_view(top)
        file = replace(self.file, top=with_problem_folders(top, out)) if out else self.file
        sections = list(top.get("problems", [""]))
        # Every problem's options are checked before any data is opened.
        asked = []
        for name in sections:
            section = replace(file, name=name)
            folder = member_folder(out, name) if out and name else out
            if options := section.options(self.flags | {"out": folder}):
                asked.append((section, options))
        if not asked:
            raise InputError(f"{path}: none of its problems has a model to run")

        experiments, groups = [], []
        for section, options in asked:
            problems, group = _problems(section, options)
            experiments += [self._experiment(section, options, *pair) for pair in problems]
            groups += [group] if group else []
        if out and "problems" in top:
            groups.append(Group(out, tuple(sections), view))
        # Where and how to run is the same for all problems.
        options = asked[0][1]
        return Study(
            experiments=tuple(experiments),
            groups=tuple(groups),
            measure=options.measure,
            running=options.running,
            cluster=options.cluster,
            on_epoch=options.on_epoch,
        )

    def _out(self) -> Path | None:
        """The study's folder, or None where that is named after the protocol."""
        path, out = self.file.path, self.flags.get("out") or (self.file.top or {}).get("out")
        if out or not path:
            return Path(out) if out else None
        has_results = path.with_name("records").is_dir() or path.with_name("results.csv").exists()
        # A results folder's own file goes on in that folder.
        if path.name == FILE_NAME and has_results:
            return path.parent
        return Path("results", file_name(path.stem))

    def _experiment(
        self, section: _Section, options: Options, name: str, problem: ProblemSpec
    ) -> Experiment:
        """One problem's models, with what its folder has kept from earlier commands."""
        defaults = self.open_problem(name, problem)
        folder, path = defaults.folder, section.path
        saved = self.saved_study(folder) or {}
        if "problems" in saved or any(map(is_series, dotted(saved.get("param", {})))):
            raise InputError(f"{folder} holds a study of several folders; choose another --out")
        earlier = saved_models(folder, saved)
        defined = {name for name, _ in section.model_tables({})}
        try:
            asked = section.models(
                options, self.flags, defaults.resolutions, defaults.default_models
            )
        except InputError as error:
            if not name:
                raise
            raise InputError(f"{name}: {error}") from error
        models = [model if model.name in defined else _labelled(model, earlier) for model in asked]
        file_models = tuple(section.file_models(defaults)) if section.is_by_user else None
        tuned = [model for model in models if model.tune and not model.like]
        sized = [model for model in models if model.match_parameters and not model.like]
        if file_models is not None:
            held = {model.name for model in earlier}
            models += _followers(models, [model for model in file_models if model.name in held])
        else:
            models += _followers(models, earlier)

        kept = _Section(folder / FILE_NAME, saved)
        if (second := folder / SECOND_NAME).is_file():
            kept = _Section(second, read_document(second))
        given, stored = section.decisions(), kept.decisions()
        if not section.is_by_user:
            problem = replace(problem, scoring=problem.scoring.over(kept.scoring()))
        first = (problem.scoring.metric or defaults.protocol.data.default_metrics)[0]
        # A folder that was tuned and names no metric was tuned by rel_l2.
        chosen_by = (
            given.chosen_by or stored.chosen_by or (MAIN_METRIC if stored.tuned_at else first)
        )
        return Experiment(
            name=name,
            problem=problem,
            folder=folder,
            recipe=defaults.protocol.recipe,
            models=tuple(models),
            file_models=file_models,
            view=section.view() if path else kept.view(),
            tuned_at=_extended(given.tuned_at or stored.tuned_at or (), tuned),
            # The folder's earlier resolutions come first, since its other models have those.
            sized_at=_extended(
                given.sized_at or stored.sized_at or _extended((), earlier if sized else ()), sized
            ),
            chosen_by=chosen_by,
            command=self._command(),
        )

    def _command(self) -> tuple[str, ...]:
        verb = "sweep" if self.flags.get("param") else "run"
        file = [self.file.path.as_posix()] if self.file.path else []
        return ("opbench", verb, *file, *parse_flags(self.flags).words())


def _problems(
    section: _Section, options: Options
) -> tuple[list[tuple[str, ProblemSpec]], Group | None]:
    """A section's problem with its name; or, for a series, one for each value, and their group."""
    settings = section.merged("set") | dict(options.models.settings)
    option, values = options.models.param[0] if options.models.param else (None, ())
    problem = ProblemSpec(
        options.problem,
        options.files,
        options.recipe,
        suite_settings(settings),
        options.running.out,
        option,
        section.path.parent if section.path else None,
        options.objects,
        options.running.debug,
        options.running.dry_run,
        options.scoring,
    )
    if not (option and is_series(option)):
        return [(section.name, problem)], None
    if option in dict(options.models.settings):
        raise InputError(f"{option} is given by both --set and --param")
    root = problem.out or _series_root(problem, option)
    members = tuple(dict.fromkeys(map(str, values_of(option, values))))
    problems = [
        (f"{section.name} {option}={value}".strip(), _member(problem, root, option, value))
        for value in members
    ]
    file_members = _file_values(section, option) if section.is_by_user else None
    return problems, Group(root, members, section.view(), option, file_members)


def _file_values(section: _Section, option: str) -> tuple[str, ...]:
    """The values over which the file itself sweeps an option."""
    top, own = section.tables
    values = dotted((top | own).get("param", {})).get(option)
    return tuple(map(str, values_of(option, values))) if values else ()


def _member(problem: ProblemSpec, root: Path, option: str, value: str) -> ProblemSpec:
    """The problem at one value of a series."""
    problem = replace(problem, out=member_folder(root, value, option))
    if option == "train_size":
        size = parse_flags({option: value}).problem.train_size
        return replace(problem, options=problem.options.replaced(train_size=size))
    settings = {**problem.suite_settings, option.removeprefix("suite."): value}
    return replace(problem, suite_settings=settings)


def _series_root(problem: ProblemSpec, option: str) -> Path:
    """The default folder of a series. Its name differs wherever another option does."""
    stem = problem.options.suite or (problem.files.data.stem if problem.files.data else "")
    asked = [
        part.model_dump(mode="json", exclude_unset=True, exclude={"resolutions", "transfer"})
        for part in (problem.options, problem.files, problem.recipe)
    ]
    mark = digest([asked, problem.suite_settings])[:6]
    return Path("results", f"{file_name(Path(stem).name)}-sweep-{file_name(option)}-{mark}")


def _labelled(model: ModelSpec, earlier: Sequence[ModelSpec]) -> ModelSpec:
    """The model with the label that the folder has for it, unless it is given one now."""
    same = next((other for other in earlier if other.name == model.name), None)
    return replace(model, label=same.label, latex=same.latex) if same and not model.label else model


def _followers(models: Sequence[ModelSpec], others: Sequence[ModelSpec]) -> list[ModelSpec]:
    """Copies of the `others` whose key `like` names one of these models.

    The copies have no seeds, so they are not trained, but their results go out of date when that
    model changes.
    """
    names = {model.name for model in models}
    found = [
        replace(other.following(base), seeds=())
        for other in others
        if other.name not in names and (base := other.base_among(models))
    ]
    return found and found + _followers([*models, *found], others)


def _extended(order: Sequence[int], models: Sequence[ModelSpec]) -> tuple[int, ...]:
    """An order of resolutions, followed by the models' other ones from the coarsest."""
    others = sorted({resolution for model in models for resolution in model.resolutions})
    return tuple(dict.fromkeys([*order, *others]))
