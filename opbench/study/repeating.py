"""The study.toml that each results folder keeps, and that asks for its results again."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from ..config.options import OPTIONS, Config, parse_config
from ..config.study_file import (
    FILE_NAME,
    VIEW_KEYS,
    Document,
    dotted,
    entries_of,
    read_document,
    relocated,
)
from ..config.view import View
from ..core.errors import InputError
from ..core.flags import listed
from ..core.io import digest, write_file
from ..core.recipe import CALLABLE
from ..core.record import ModelInfo, Record
from ..report.naming import row_order
from ..store import layout
from ..store.records import read_records

HEADER = "# Repeats this folder's results: opbench run study.toml. Written by opbench, as "


class Cell(NamedTuple):
    operator: ModelInfo
    resolution: int
    seed: int
    # The trials that its row has, or is to have. None where that makes no difference.
    tune: int | None


def is_series(option: str) -> bool:
    """Whether a sweep over it changes the protocol."""
    return option == "train_size" or option.startswith("suite.")


def series_folder(root: Path, option: str, value: object) -> Path:
    return root / layout.file_name(f"{option}-{value}")


def series_of(document: Document) -> tuple[str, list[Any]] | None:
    return next(
        (each for each in dotted(document.get("param", {})).items() if is_series(each[0])), None
    )


def view_of(document: Document) -> View:
    entries = list(entries_of(document))
    # A row without an alias is named by its file, wherever that is.
    names = [name if entry.get("source") != name else Path(name).name for name, entry in entries]
    latex = {
        name: entry["latex"]
        for name, (_, entry) in zip(names, entries, strict=True)
        if "latex" in entry
    }
    quoted = [{"label": name, **each} for name, each in document.get("quoted", {}).items()]
    shown = {
        key: document[key] if key == "digits" else listed(document[key])
        for key in VIEW_KEYS
        if key in document
    }
    return View.model_validate(
        {"order": list(dict.fromkeys(names)), "latex": latex, "quoted": quoted, **shown}
    )


def document_in(folder: Path) -> Document | None:
    """With its paths from the current folder. Release 0.1.0 kept only its records' commands."""
    if (folder / FILE_NAME).is_file():
        return read_document(folder / FILE_NAME)
    records = list(read_records(layout.records_directory(folder))[0].values())
    # A command that names a study file says no more than that.
    if not (records and "".join(records[0].command[2:3]).startswith("--")):
        return None
    words, options = iter(records[0].command[2:]), dict[str, Any]()
    for word in words:
        option = OPTIONS[name := word.removeprefix("--").removeprefix("no-").replace("-", "_")]
        value = next(words) if option.flag.metavar else not word.startswith("--no-")
        options[name] = [*options.get(name, ()), value] if option.flag.repeatable else value
    config = parse_config(
        {key: each for key, each in options.items() if OPTIONS[key].section != "rows"}
    )
    labels = {
        each.operator.swept_from or each.operator.name: each.operator.label
        for each in records
        if any(word.endswith(f"={each.operator.label}") for word in each.command)
    }
    return options_of(config) | _rows(cells_of(records), folder, labels, View())


def is_kept(folder: Path) -> bool:
    """Whether opbench wrote its study file."""
    path = folder / FILE_NAME
    return path.is_file() and HEADER.encode() in path.read_bytes()[: len(HEADER) + 3]


def labels_in(document: Document | None) -> dict[str, str]:
    return {name: entry["label"] for name, entry in entries_of(document or {}) if "label" in entry}


def cells_of(records: Iterable[Record]) -> list[Cell]:
    ordered = sorted(records, key=lambda record: bool(record.outdated))
    return [
        Cell(
            each.operator,
            each.resolution,
            each.seed,
            each.operator.tuning.trials
            if each.operator.tuning
            else 0
            if each.train_curve
            else None,
        )
        for each in ordered
    ]


def options_of(config: Config) -> Document:
    """Those that decide a folder's protocol, and how its rows are chosen and shown."""

    def given(section: Any, **choice: Any) -> Document:
        return section.model_dump(
            mode="json", exclude_unset=True, exclude_none=True, by_alias=True, **choice
        )

    suite = config.rows.suite_settings
    tables = {"recipe": given(config.recipe), "set": {"suite": suite} if suite else {}}
    return (
        given(config.problem, exclude={"resolutions"})
        | given(config.files)
        | given(config.measure, include={"metric"})
        | {key: table for key, table in tables.items() if table}
    )


def keep_study(
    folder: Path, options: Document, cells: Sequence[Cell], labels: Mapping[str, str], view: View
) -> None:
    """`cells` are all that the folder holds or is about to, with each row's present form first."""
    _write(folder, options | _rows(cells, folder, labels, view))


def keep_series(root: Path, option: str, values: Sequence[str]) -> None:
    earlier = series_of(document_in(root) or {})
    kept = [str(each) for each in earlier[1]] if earlier and earlier[0] == option else []
    document = _without(document_in(series_folder(root, option, values[0])) or {}, option)
    _write(root, document | {"param": {option: list(dict.fromkeys([*kept, *values]))}})


def refuse_another_series(root: Path, option: str, options: Document) -> None:
    """Its folders must differ in that option alone, or their results would join in one curve."""
    if not (earlier := document_in(root)):
        return
    ours, theirs = (
        _without(each, option) for each in (relocated(options, Path(), Path()), earlier)
    )
    keys = {*ours, *theirs} - {
        "tune",
        "match_parameters",
        "models",
        "seeds",
        "resolutions",
        "param",
        "metric",
        "transfer",
        "periodic",
        *VIEW_KEYS,
    }
    different = [key for key in sorted(keys) if ours.get(key) != theirs.get(key)]
    if different or (series_of(earlier) or ("",))[0] != option:
        details = (
            f"they differ in {', '.join(different)}" if different else f"it is no sweep of {option}"
        )
        raise InputError(f"{root} holds another study ({details}); choose another --out")


def _without(document: Document, option: str) -> Document:
    settings = {key: each for key, each in dotted(document.get("set", {})).items() if key != option}
    rest = {key: each for key, each in document.items() if key not in (option, "set")}
    return rest | ({"set": settings} if settings else {})


def keep_overview(root: Path, names: Iterable[str], view: View) -> None:
    documents = {name: document_in(root / layout.file_name(name)) for name in names}
    problems = {name: document for name, document in documents.items() if document}
    shown = _view_keys(view)
    for document in problems.values():
        if metric := document.pop("metric", None):
            shown["metric"] = metric
    quoted = {
        each.label: each.model_dump(exclude_none=True, exclude={"label"}) for each in view.quoted
    }
    for each in quoted.values():
        each["errors"] = {name: error for name, error in each["errors"].items() if name in problems}
    _write(root, shown | {"problems": problems} | ({"quoted": quoted} if quoted else {}))


def _view_keys(view: View) -> Document:
    """`order` always, or that of the tables under `models` would stand for it."""
    return view.model_dump(mode="json", include={*VIEW_KEYS}, exclude_defaults=True) | {
        "order": list(view.order)
    }


def _rows(cells: Sequence[Cell], folder: Path, labels: Mapping[str, str], view: View) -> Document:
    by_name: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_name[cell.operator.name].append(cell)
    # A row that is added later gets the most care that any has had.
    cares = [_care(own[0]) for own in by_name.values()]
    everywhere = _extent(cells) | {key: max(each[key] or 0 for each in cares) for key in cares[0]}
    # A sweep's rows share an entry, as far as they agree in all else.
    groups: dict[str, dict[str, Document]] = defaultdict(dict)
    for own in sorted(by_name.values(), key=lambda own: row_order(own[0].operator)):
        info = own[0].operator
        if any(CALLABLE in each for each in (info.source, *info.recipe_sources.values())):
            continue
        name = info.swept_from or info.name
        entry = _entry(info, name, folder) | {
            key: each
            for key, each in (_extent(own) | _care(own[0])).items()
            if each not in (None, everywhere[key])
        }
        entry |= {
            key: texts[name]
            for key, texts in (("label", labels), ("latex", view.latex))
            if name in texts
        }
        entry = groups[name].setdefault(digest([entry, list(info.swept)]), entry)
        for option, value in info.swept.items():
            entry.setdefault("param", {}).setdefault(option, []).append(
                _stated(info, option, value, folder)
            )
    models = {
        name: [*each.values()] if len(each) > 1 else next(iter(each.values()))
        for name, each in groups.items()
    }
    return (
        {key: each for key, each in everywhere.items() if each}
        | _view_keys(view)
        | {"models": models}
    )


def _extent(cells: Sequence[Cell]) -> Document:
    return {
        "resolutions": sorted({cell.resolution for cell in cells}),
        "seeds": sorted({cell.seed for cell in cells}),
    }


def _care(cell: Cell) -> Document:
    return {"tune": cell.tune, "match_parameters": cell.operator.matched_parameters or 0}


def _entry(info: ModelInfo, name: str, folder: Path) -> Document:
    given = info.changed_options if info.given_options is None else info.given_options
    settings = {
        option: _stated(info, option, value, folder)
        for option, value in given.items()
        if option not in info.swept
    }
    source = relocated(info.source, folder, Path(), "source")
    entry = {"source": source != name and source, "sizes": info.sizes, "set": settings}
    return {key: each for key, each in entry.items() if each}


def _stated(info: ModelInfo, option: str, value: Any, folder: Path) -> Any:
    if option in info.recipe_sources and option not in info.options:
        return relocated(info.recipe_sources[option], folder, Path(), option)
    # TOML has no null.
    return "none" if value is None else value


def _write(folder: Path, document: Document) -> None:
    path, body = folder / FILE_NAME, tomli_w.dumps(relocated(document, Path(), folder))
    with suppress(FileNotFoundError):
        header, _, held = path.read_text(encoding="utf-8-sig", errors="replace").partition("\n")
        if not header.startswith(HEADER):
            return  # The user's own study file.
        if header != HEADER + digest(held):
            copy = path.with_name(f"study.edited-{digest(held)[:6]}.toml")
            path.replace(copy)
            print(f"{path} was edited, so it is kept as {copy.name}", flush=True)
    write_file(path, f"{HEADER}{digest(body)}\n{body}")
