"""The study file: its keys, reading it, moving its paths, and writing a folder's own."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from pydantic import AfterValidator, Field, PositiveInt

from ..core.errors import InputError
from ..core.flags import Listed, Split, listed
from ..core.io import Frozen, digest, file_name, write_file
from ..core.recipe import CODE_FIELDS, DECLARABLE_FIELDS, Recipe
from .names import metric_name, metric_texts
from .options import OPTIONS, InvalidOption, Seed, Sizes, parse_flags
from .test_sets import NONE
from .view import View

# A study file as TOML gives it, with its keys checked. `resolve` checks the values.
Document = dict[str, Any]

FILE_NAME = "study.toml"
# Where a folder keeps its study if its study.toml is the user's own.
SECOND_NAME = "study.opbench.toml"
HEADER = "# Repeats this folder's results: opbench run study.toml. Written by opbench, as "
# Marks a value of `start_from` that names a problem, until the study's folder is known.
_PROBLEM = "(problem) "
MOST_BYTES = 10**7
VIEW_KEYS = ("order", "highlight", "digits", "columns", "layout")
# The keys of a model's table that `like` takes from the other model's.
TAKEN_KEYS = ("source", "sizes", "tune", "match_parameters", "keeps")


def _declarable(fields: tuple[str, ...]) -> tuple[str, ...]:
    if odd := [name for name in fields if name not in DECLARABLE_FIELDS]:
        raise ValueError(f"should be among {', '.join(DECLARABLE_FIELDS)}, not {odd[0]!r}")
    return fields


class ModelTable(Frozen):
    """A table under `models`. None leaves the choice to the problem."""

    source: str | None = None
    like: str | None = None
    label: str | None = None
    latex: str | None = None
    set: dict[str, Any] = {}
    param: Annotated[dict[str, list[Any]], Field(max_length=1)] = {}
    resolutions: Listed[PositiveInt] | None = None
    seeds: Annotated[tuple[Seed, ...], Split] | None = None
    tune: Annotated[int, Field(ge=0, le=10_000)] | None = None
    match_parameters: Annotated[int, Field(ge=0, le=10**9)] | None = None
    sizes: Sizes | None = None
    # The fields in which what its operator declares holds against the file's recipe.
    keeps: Annotated[tuple[str, ...], Split, AfterValidator(_declarable)] = ()


class Decisions(Frozen):
    """The keys in which a folder keeps where, and by what, its models were tuned and sized."""

    tuned_at: Listed[PositiveInt] | None = None
    sized_at: Listed[PositiveInt] | None = None
    chosen_by: str | None = None


_SHARED_KEYS = [*VIEW_KEYS, *Decisions.model_fields, "recipe"]
_PROBLEM_SECTIONS = ("problem", "files", "recipe", "models", "scoring")
_PROBLEM_KEYS = [
    *(name for name, option in OPTIONS.items() if option.section in _PROBLEM_SECTIONS),
    *_SHARED_KEYS,
]
_TOP_KEYS = [*OPTIONS, *_SHARED_KEYS, "problems", "quoted"]
_QUOTED_KEYS = ("label", "cite", "errors")
_EXAMPLES = {
    "set": "{ fno.width = 32 }",
    "label": '{ fno = "FNO" }',
    "param": "{ train_size = [100, 1000] }",
}


def read_document(path: Path) -> Document:
    """Read a study file, and make its paths lead from the current folder."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than the {MOST_BYTES:,} bytes of a study file")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the study file {path} ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it in that encoding") from error
    except tomllib.TOMLDecodeError as error:
        message = f"{path} is not valid TOML: {error}"
        if "hex" in str(error) or "\\" in str(error):
            message += "; write a path with / or in 'single quotes'"
        raise InputError(message) from error
    try:
        _check(document)
        for table in (document, *document.get("problems", {}).values()):
            if "test" in table:
                # In this one form, its paths can be told from its other values.
                table["test"] = parse_flags({"test": table["test"]}).scoring.test
        problems = {name: f"{_PROBLEM}{name}" for name in document.get("problems", ())}
        return relocated(_with_starts(document, problems), path.parent, Path())
    except InvalidOption as error:
        raise InputError(f"{path}: {error.option} {error.fault}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def save_document(folder: Path, document: Document) -> None:
    """Write a folder's own study file. The document's paths lead from that folder.

    A file of the user's is never replaced, and one of opbench's that was edited is kept aside.
    """
    path, body = folder / FILE_NAME, tomli_w.dumps(document)
    if path.exists() and not has_header(path):
        path = folder / SECOND_NAME
    elif path.exists() and not is_unedited(path):
        copy = path.with_name(f"study.edited-{digest(_header_and_body(path)[1])[:6]}.toml")
        path.replace(copy)
        print(f"{path} was edited, so it is kept as {copy.name}", flush=True)
    write_file(path, f"{HEADER}{digest(body)}\n{body}")


def has_header(path: Path) -> bool:
    """Whether opbench wrote this study file, though the user may have edited it since."""
    return path.is_file() and _header_and_body(path)[0].startswith(HEADER)


def is_unedited(path: Path) -> bool:
    """Whether this study file is exactly as opbench wrote it."""
    header, body = _header_and_body(path)
    return header == HEADER + digest(body)


def _header_and_body(path: Path) -> tuple[str, str]:
    header, _, body = path.read_text(encoding="utf-8-sig", errors="replace").partition("\n")
    return header, body


def _check(document: Document) -> None:
    """Refuse an unknown key, and a value that should be a table and is none."""
    _check_keys(document, _TOP_KEYS, "")
    for name, table in _tables(document, "quoted"):
        _check_keys(table, _QUOTED_KEYS, f"quoted.{name}.")
    problems = [(f"problems.{name}.", table) for name, table in _tables(document, "problems")]
    for place, table in problems:
        _check_keys(table, _PROBLEM_KEYS, place)
    for place, table in [("", document), *problems]:
        _check_keys(_table(table, "recipe", place), Recipe.model_fields, f"{place}recipe.")
        if both := table.keys() & table.get("recipe", {}).keys():
            raise InputError(f"{place}{min(both)} is also given under [{place}recipe]")
        for key, example in _EXAMPLES.items():
            if isinstance(text := table.get(key), str):
                if place and key == "label":
                    continue
                raise InputError(f"{place}{key} should be a table such as {example}, not {text!r}")
            _table(table, key, place)
        for name, entry in model_tables(table, place):
            _check_keys(entry, ModelTable.model_fields, f"{place}models.{name}.")


def _check_keys(table: Document, known: Collection[str], place: str) -> None:
    for key in table:
        if key in known:
            continue
        nearest = difflib.get_close_matches(key.replace("-", "_"), list(known), 1, cutoff=0.5)
        if "models." in place and (not nearest or key in Recipe.model_fields):
            advice = f"an operator's options and own recipe go in set = {{ {key} = ... }}"
        elif key in _TOP_KEYS and place:
            advice = "it belongs at the top of the file, before any [table]"
        else:
            advice = f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(known)}"
        raise InputError(f"unknown key {place}{key}; {advice}")


def _table(document: Document, key: str, place: str) -> Document:
    if not isinstance(table := document.get(key, {}), dict):
        raise InputError(f"{place}{key} should be a table, not {table!r}")
    return table


def _tables(document: Document, key: str) -> Iterator[tuple[str, Document]]:
    outer = _table(document, key, "")
    return ((name, _table(outer, name, f"{key}.")) for name in outer)


def model_tables(document: Document, place: str = "") -> Iterator[tuple[str, Document]]:
    """The tables under `models`, by name. A model that is swept in several ways has several."""
    models = document.get("models")
    for name, tables in models.items() if isinstance(models, dict) else ():
        for table in tables if isinstance(tables, list) else [tables]:
            yield name, _table({name: table}, name, f"{place}models.")


def dotted(table: Document) -> Document:
    """A table with keys such as "fno.width", which TOML reads as tables in a table."""
    flat: Document = {}
    for name, value in table.items():
        if isinstance(value, dict) and "." not in name:
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat


def view_of(document: Document) -> View:
    """How the document wants its results shown. Raises `ValidationError`."""
    order, latex = [], {}
    for name, table in model_tables(document):
        # A model without an alias is named by its file, wherever that is.
        order.append(Path(name).name if table.get("source") == name else name)
        if "latex" in table:
            latex[order[-1]] = table["latex"]
    quoted = [{"label": name, **table} for name, table in document.get("quoted", {}).items()]
    shown = {
        key: document[key] if key in ("digits", "layout") else listed(document[key])
        for key in VIEW_KEYS
        if key in document
    }
    if metrics := document.get("metric"):
        shown["metrics"] = [metric_name(text) for text in metric_texts(metrics)]
    problems = document.get("problems", {}).items()
    shown["problem_labels"] = {
        name: table["label"] for name, table in problems if isinstance(table.get("label"), str)
    }
    if document.get("against", NONE) != NONE:
        shown["against"] = document["against"]
    return View.model_validate(
        {"order": list(dict.fromkeys(order)), "latex": latex, "quoted": quoted, **shown}
    )


def is_series(option: str) -> bool:
    """Whether a sweep over this option changes the protocol."""
    return option == "train_size" or option.startswith("suite.")


def series_of(document: Document) -> tuple[str, list[Any]] | None:
    """The option and the values of the document's series, if it is one."""
    swept = dotted(document.get("param", {})).items()
    return next(((option, values) for option, values in swept if is_series(option)), None)


def member_folder(root: Path, member: object, series: str | None = None) -> Path:
    """The results folder of one problem of a study, or of one value of a series."""
    return root / file_name(f"{series}-{member}" if series else str(member))


def members_of(root: Path, document: Document) -> dict[str, Path]:
    """The results folders under a root, by problem or by value. One problem's folder has none."""
    option, names = series_of(document) or (None, document.get("problems", ()))
    return {str(name): member_folder(root, name, option) for name in names}


def with_problem_folders(document: Document, root: Path) -> Document:
    """The document with a problem's folder wherever `start_from` names that problem."""
    names = document.get("problems", ())
    return _with_starts(
        document, {_PROBLEM + name: str(member_folder(root, name)) for name in names}
    )


def _is_start(key: str, value: Any) -> bool:
    """Whether an entry is a `start_from`, the shared one or a model's own."""
    return isinstance(value, str) and key.rpartition(".")[2] == "start_from"


def starts_in(value: Any, key: str = "") -> Iterator[str]:
    """Every value of `start_from` in a document."""
    if isinstance(value, list):
        for item in value:
            yield from starts_in(item, key)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from starts_in(item, name)
    elif _is_start(key, value):
        yield value


def _with_starts(value: Any, places: Mapping[str, str], key: str = "") -> Any:
    """A copy of a document in which these values of `start_from` are replaced."""
    if isinstance(value, list):
        return [_with_starts(item, places, key) for item in value]
    if isinstance(value, dict):
        return {name: _with_starts(item, places, name) for name, item in value.items()}
    if _is_start(key, value):
        name, mark, model = value.partition("#")
        return places.get(name, name) + mark + model
    return value


def relocated(value: Any, origin: Path, target: Path, key: str = "") -> Any:
    """A copy of a document whose paths lead from `origin`, with paths that lead from `target`."""

    def moved(text: str) -> str:
        if not text.isprintable():
            raise InputError(
                f"{key} has an escape in {text!r}; write a path with / or in 'single quotes'"
            )
        path = origin / Path(text.replace("\\", "/")).expanduser()
        return Path(os.path.relpath(path.parent.resolve() / path.name, target.resolve())).as_posix()

    if isinstance(value, list):
        return [relocated(item, origin, target, key) for item in value]
    if isinstance(value, dict):
        if key == "models":
            value = {name: _with_source(name, table) for name, table in value.items()}
        # In these tables the names are the user's own, and one that is called "data" is no path.
        is_users = key in ("set", "param", "label", "errors", "suite")
        plain = ("data", "test_data", "out", "source", "suite") if is_users else ()
        return {
            name: item if name in plain else relocated(item, origin, target, name)
            for name, item in value.items()
        }
    if isinstance(value, str) and key in ("data", "test_data", "out"):
        return moved(value)
    if _is_start(key, value):
        return value if value.lower() == NONE or value.startswith(_PROBLEM) else moved(value)
    if isinstance(value, str) and key in ("metric", "chosen_by"):
        texts = [relocated(text, origin, target, "source") for text in metric_texts(value)]
        return ",".join(texts)
    if isinstance(value, str) and key.rpartition(".")[2] in ("source", "suite", *CODE_FIELDS):
        return re.sub(r"^.+\.py(?=:[\w.]+$)", lambda match: moved(match[0]), value, flags=re.S)
    if isinstance(value, str) and key == "models":
        return re.sub(r"[^=,]+\.py(?=:)", lambda match: moved(match[0].strip()), value)
    return value


def _with_source(name: str, table: Any) -> Any:
    """Give a model that is named by its file a `source`, which can be moved as its name cannot."""
    if isinstance(table, list):
        return [_with_source(name, item) for item in table]
    return {"source": name, **table} if ".py:" in name and isinstance(table, dict) else table
