"""From a study file and the options beside it to a configuration for each results folder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..core.errors import InputError, complaint
from ..core.flags import values_of
from ..core.io import digest, file_name
from ..papers.mcno.paper import N_SWEEP
from ..study.repeating import document_in, is_series, series_folder, view_of
from .names import file_stem, named_models
from .options import OPTIONS, Config, InvalidOption, ModelEntry, parse_config
from .study_file import FILE_NAME, VIEW_KEYS, Document, dotted, entries_of, read_document
from .view import View


@dataclass(frozen=True)
class Single:
    """One problem, in one results folder."""

    name: str
    config: Config
    view: View = field(default_factory=View)


@dataclass(frozen=True)
class Group:
    """Folders under one root, which has their overview or, with a `series`, their curves."""

    root: Path
    # By a problem's name, or by a value of the option. None for one that has nothing to run.
    members: "dict[str, Single | Group | None]"
    view: View
    series: str | None = None


Request = Single | Group


def singles_of(request: Request | None) -> Iterator[Single]:
    if isinstance(request, Single):
        yield request
    elif request:
        for member in request.members.values():
            yield from singles_of(member)


def request_of(options: Mapping[str, Any], *, sweep: bool = False) -> Request:
    flags = {name: value for name, value in options.items() if value is not None}
    if flags.get("param") and not sweep:
        raise InputError("param belongs to opbench.sweep")
    study = flags.pop("study", None)
    if (
        not study
        and isinstance(flags.get("suite"), str | Path)
        and str(flags["suite"]).lower().endswith(".toml")
    ):
        study = flags.pop("suite")
    given = parse_config(flags)
    if len(given.rows.param) > 1:
        raise InputError("a sweep takes one --param")
    out = given.running.out
    document = read_document(Path(study)) if study else None
    if not (study or "suite" in flags or "data" in flags) and out:
        document, study = document_in(out), out / FILE_NAME
        if not document:
            raise InputError(
                f"give --suite, --data FILE or a study file: {out} holds no study to go on with"
            )
    if sweep and not (given.rows.param or (document and "param" in document)):
        flags["param"] = N_SWEEP
    if not document:
        return _swept("", parse_config(flags), View())
    return _Study(Path(study), document, flags).request()


class _Study:
    def __init__(self, path: Path, document: Document, flags: dict[str, Any]) -> None:
        self.path, self.document, self.flags = path, document, flags
        verb, *words = parse_config(flags).command()[1:]
        self.command = "opbench", verb, path.as_posix(), *words

    def request(self) -> Request:
        document, path = self.document, self.path
        # A results folder's own file goes on in that folder.
        is_own = path.name == FILE_NAME and (
            path.with_name("records").is_dir() or path.with_name("results.csv").exists()
        )
        usual = path.parent if is_own else Path("results", file_name(path.stem))
        out = Path(self.flags.get("out") or document.get("out") or usual)
        problems = document.get("problems")
        view = self._view(document, list(problems or ()))
        if problems is None:
            request = self._problem("", {}, out)
            assert request
            return request
        members = {
            name: self._problem(name, table, out / file_name(name))
            for name, table in problems.items()
        }
        if not any(members.values()):
            raise InputError(f"{path}: none of its problems has a row to run")
        return Group(out, members, view)

    def _view(self, table: Document, problems: list[str]) -> View:
        try:
            view = view_of(table)
        except ValidationError as error:
            raise self._mistake(error, "", list(table.get("quoted", ()))) from error
        names = [name for name, _ in entries_of(table)]
        if names and (odd := set(view.highlight) - {*names, *map(file_stem, names)}):
            raise InputError(
                f"{self.path}: highlight names no row {min(odd)!r}; choose from {', '.join(names)}"
            )
        for name, quoted in zip(table.get("quoted", ()), view.quoted, strict=True):
            if unknown := quoted.errors.keys() - set(problems):
                raise InputError(
                    f"{self.path}: quoted.{name}.errors.{min(unknown)} names no problem; "
                    f"choose from {', '.join(problems) or 'those under [problems]'}"
                )
        return view

    def _mistake(self, error: ValidationError, place: str, quoted: list[str]) -> InputError:
        first = error.errors()[0]
        steps = list(first["loc"])
        if steps[0] == "quoted":
            steps[1] = quoted[int(steps[1])]
        key = ".".join(each for each in steps if isinstance(each, str))
        problem = complaint(first["msg"]).replace("Field required", "is missing")
        return InputError(f"{self.path}: {place}{key} {problem}")

    def _problem(self, name: str, table: Document, out: Path) -> Request | None:
        place = f"problems.{name}." * bool(name)
        # Each option with the key that gave it, from the weakest to the strongest.
        options: dict[str, tuple[str, Any]] = {}
        for prefix, source in (("", self.document), (place, table)):
            for inner, values in ((prefix, source), (f"{prefix}recipe.", source.get("recipe", {}))):
                options |= {
                    key: (inner + key, each) for key, each in values.items() if key in OPTIONS
                }
        for key in ("models", "set", "label"):
            options.pop(key, None)
        if "param" in options:
            options["param"] = options["param"][0], dotted(options["param"][1])
        entries, chosen = self._models(table, place)
        if chosen == []:
            return None
        values = {key: value for key, (_, value) in options.items()} | self.flags
        try:
            config = parse_config(values | {"out": out, "models": chosen})
        except InvalidOption as error:
            key = options.get(error.option, (error.option,))[0]
            raise InputError(f"{self.path}: {key} {error.problem}") from error
        if len(config.rows.param) > 1:
            raise InputError(f"{self.path}: {place}param takes one option")
        usual = {
            key: dotted(self.document.get(key, {})) | dotted(table.get(key, {}))
            for key in ("set", "label")
        }
        rows = config.rows.model_copy(
            update={
                "entries": entries,
                "usual_settings": usual["set"],
                "usual_labels": usual["label"],
            }
        )
        config = config.model_copy(
            update={"rows": rows, "invocation": self.command, "directory": self.path.parent}
        )
        shown = {
            key: each
            for key, each in (self.document | table).items()
            if key in (*VIEW_KEYS, "models")
        }
        if not isinstance(shown.get("models"), dict):
            shown["models"] = self.document.get("models")
        elif isinstance(top := self.document.get("models"), dict):
            shown["models"] = top | shown["models"]
        return _swept(name, config, self._view(shown, []))

    def _models(self, table: Document, place: str) -> tuple[Any, list[Any] | None]:
        """The rows that the file defines, and those to run: None for all of them."""
        own = list(entries_of(table))
        top = dict(entries_of(self.document))
        listed = [each for each in entries_of(self.document) if each[0] not in dict(own)]
        listed += [
            (
                name,
                top.get(name, {})
                | each
                | {"set": top.get(name, {}).get("set", {}) | each.get("set", {})},
            )
            for name, each in own
        ]
        # Flags hold for every row.
        overridden = {
            "seeds",
            "resolutions",
            "tune",
            "match_parameters",
            "sizes",
        } & self.flags.keys()
        entries = []
        for name, entry in listed:
            try:
                kept = {key: each for key, each in entry.items() if key not in overridden}
                entries.append((name, ModelEntry.model_validate(kept)))
            except ValidationError as error:
                raise self._mistake(
                    error, f"{place * (name in dict(own))}models.{name}.", []
                ) from error
        names = next(
            (
                each
                for each in (table.get("models"), self.document.get("models"))
                if each is not None
            ),
            None,
        )
        allowed = None if names is None or isinstance(names, dict) else named_models(names)
        if "models" not in self.flags:
            return tuple(entries), allowed
        # A row of the study stays out of a problem that does not list it.
        barred = {(None, name) for name, _ in entries} - set(allowed) if allowed else set()
        return tuple(entries), [
            each for each in named_models(self.flags["models"]) if each not in barred
        ]


def _swept(name: str, config: Config, view: View) -> Request:
    """An option that changes the protocol gets a folder for each of its values."""
    if not (config.rows.param and is_series(option := config.rows.param[0][0])):
        return Single(name, config, view)
    root = config.running.out or _series_root(config, option)
    members: dict[str, Single | Group | None] = {}
    for value in dict.fromkeys(map(str, values_of(option, config.rows.param[0][1]))):
        rows, problem = (
            config.rows.model_copy(update={"param": (), "in_series": True}),
            config.problem,
        )
        if option == "train_size":
            size = parse_config({option: value}).problem.train_size
            problem = problem.model_copy(update={option: size})
        elif option in dict(rows.settings):
            raise InputError(f"{option} is given by both --set and --param")
        else:
            rows = rows.model_copy(update={"settings": (*rows.settings, (option, value))})
        running = config.running.model_copy(update={"out": series_folder(root, option, value)})
        changed = {
            "rows": rows,
            "problem": problem,
            "running": running,
            "invocation": config.command(),
        }
        members[value] = Single(
            f"{name} {option}={value}".strip(), config.model_copy(update=changed), view
        )
    return Group(root, members, view, option)


def _series_root(config: Config, option: str) -> Path:
    stem = config.problem.suite or (config.files.data.stem if config.files.data else "")
    sections = config.problem, config.files, config.recipe
    asked = [
        each.model_dump(mode="json", exclude_unset=True, exclude={"resolutions", "transfer"})
        for each in sections
    ]
    mark = digest([asked, config.rows.suite_settings])[:6]
    return Path("results", f"{file_name(Path(stem).name)}-sweep-{file_name(option)}-{mark}")
