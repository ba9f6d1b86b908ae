"""Upgrades a results folder to format 3: its records, and its study file."""

import json
import os
import re
import tomllib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from ...config.study_file import FILE_NAME, has_header, model_tables, save_document
from ...core.io import digest, write_file
from ...core.recipe import CALLABLE, Recipe
from ...core.record import FORMAT
from .. import layout
from .format1 import COPIES
from .sentences import Json, literal

# The options of a recorded command that decide a folder's protocol, or how it is shown.
_NUMBERS = ("train_size", "test_size", "history", "horizon", "shuffle")
_LISTS = ("transfer", "times", "axes", "output_axes")
_KEYS = ("input_key", "output_key", "points_key", "test_input_key", "test_output_key")
_OTHERS = ("suite", "preset", "validate", "data", "test_data", "title", "periodic", "metric")


def upgrade(folder: Path) -> None:
    """Rewrite a folder in today's format, and keep a copy of each file that is replaced.

    The caller holds the folder's lock. If this is killed, the next call finishes the job.
    """
    # `records` imports this package.
    from ..records import DamagedRecord, read_record, write_record

    records = {}
    for path in _old_files(folder):
        with suppress(DamagedRecord):
            records[path] = read_record(path)
    if not records:
        return
    # The study comes first, since it is rebuilt from what only the old records hold.
    if document := upgraded_study(folder):
        _keep_copy(folder, folder / FILE_NAME)
        save_document(folder, document)
    for path, record in records.items():
        _keep_copy(folder, path)
        write_record(path, record)
    print(
        f"Upgraded {folder} to record format {FORMAT}. Its earlier files are in {folder / COPIES}.",
        flush=True,
    )


def _keep_copy(folder: Path, path: Path) -> None:
    if not path.exists():
        return
    content, copy = path.read_bytes(), folder / COPIES / path.relative_to(folder)
    if copy.exists() and copy.read_bytes() != content:
        # Another old file has since been put in the place of the one that was upgraded.
        copy = copy.with_stem(f"{copy.stem}-{digest(content)}")
    if not copy.exists():
        write_file(copy, content)


def _old_files(folder: Path) -> list[Path]:
    """The files in a folder that hold a record of an earlier format."""
    paths = [
        *layout.records_directory(folder).glob("*.json"),
        *layout.superseded_directory(folder).glob("*.json"),
    ]
    for kind in ("json", "run", "scored"):
        paths += layout.work_directory(folder).glob(f"*.{kind}")
    return sorted(filter(_is_old, paths))


def _is_old(path: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
        # opbench writes the format first, so the rest of the file is seldom read.
        start = re.match(rb'\{"format":(\d+),', file.read(20))
        return (int(start[1]) if start else json.loads(path.read_bytes())["format"]) < FORMAT
    return False


def _stored_records(folder: Path) -> list[Json]:
    """The JSON of a folder's undamaged records, as it was written."""
    from ..records import read_records

    paths = read_records(layout.records_directory(folder))[0]
    return [json.loads(path.read_bytes()) for path in paths]


def upgraded_study(folder: Path) -> Json | None:
    """An old folder's study as today's study.toml would hold it, with paths from that folder.

    It is None if the folder's own file is right, or if its study cannot be told.
    """
    path, trials = folder / FILE_NAME, layout.tuning_directory(folder)
    if not (_old_files(folder) or _old_files(trials)):
        return None
    if not path.exists():
        holds_trials = folder == layout.tuning_directory(folder.parent) and (
            folder.with_name(FILE_NAME).exists()
        )
        document = None if holds_trials else _rebuilt_study(folder)
        return document and document | _resolution_orders(folder, document)
    # A file that cannot be parsed is reported by whatever reads it next.
    with suppress(tomllib.TOMLDecodeError, UnicodeDecodeError):
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if has_header(path) and (orders := _resolution_orders(folder, document)):
            return document | orders
    return None


def _resolution_orders(folder: Path, document: Json) -> Json:
    """The `tuned_at` and `sized_at` that a study lacks: where its models were tuned and sized."""
    tables = [document, *(entry for _, entry in model_tables(document))]
    options = {"tuned_at": "tune", "sized_at": "match_parameters"}
    lacking = [
        key
        for key, option in options.items()
        if key not in document and any(table.get(option) for table in tables)
    ]
    if not lacking:
        return {}
    records = _stored_records(folder)
    resolutions = {record["resolution"] for record in records}
    if isinstance(asked := document.get("resolutions"), list):
        resolutions.update(size for size in asked if isinstance(size, int))
    misses = defaultdict(list)
    for record in records:
        model = record["operator"]
        if model.get("sized_option") and record["parameters"]:
            miss = abs(record["parameters"] / model["matched_parameters"] - 1)
            misses[record["resolution"]].append(miss)
    trials = _stored_records(layout.tuning_directory(folder))
    likeliest = {
        "tuned_at": sorted(record["resolution"] for record in trials),
        "sized_at": sorted(misses, key=lambda size: (fmean(misses[size]), size)),
    }
    return {key: list(dict.fromkeys(likeliest[key][:1] + sorted(resolutions))) for key in lacking}


def _rebuilt_study(folder: Path) -> Json | None:
    """The study that asks for the records of a folder that has no study file."""
    records = _stored_records(folder)
    # A command that names a study file says no more than that.
    commands = [record.get("command", [])[2:] for record in records]
    flags = next((words for words in commands if words and words[0].startswith("--")), None)
    if not flags or any(record["format"] >= FORMAT for record in records):
        return None
    document = _shared_options(flags, folder)
    is_quick_darcy = (document.get("suite"), document.get("preset")) == ("darcy", "quick")
    if is_quick_darcy and records[0].get("harness"):
        # In release 0.1.0, this preset had another recipe.
        recipe = Recipe.model_validate(records[0]["protocol"]["recipe"])
        fields = {"epochs", "batch_size", "learning_rate", "schedule", "normalise"}
        document["recipe"] = recipe.model_dump(include=fields)
    return document | _models(records)


def _shared_options(words: list[str], folder: Path) -> Json:
    """The keys of a study that a command's flags give, apart from those about its models."""
    document: Json = defaultdict(dict)
    for word, text in zip(words, [*words[1:], "--"], strict=True):
        if not word.startswith("--"):
            continue
        name = word.removeprefix("--").removeprefix("no-").replace("-", "_")
        is_switch = text.startswith("--")
        text = _from_folder(name, text, folder)
        value = not word.startswith("--no-") if is_switch else text
        if name in Recipe.model_fields:
            document["recipe"][name] = value if is_switch else literal(text)
        elif name in _NUMBERS:
            document[name] = int(text)
        elif name in _LISTS:
            document[name] = [literal(item) for item in text.split(",") if item != "none"]
        elif name in _KEYS:
            document[name] = [*document.get(name, ()), text]
        elif name in _OTHERS:
            document[name] = value
        elif name == "set" and text.startswith("suite."):
            option, _, setting = text.removeprefix("suite.").partition("=")
            document["set"].setdefault("suite", {})[option] = setting
    return dict(document)


def _from_folder(option: str, text: str, folder: Path) -> str:
    """An option's text, with any path in it leading from the results folder."""
    if option in ("data", "test_data"):
        file, rest = text, ""
    elif option in ("suite", "loss", "optimiser") and ".py:" in text:
        file, _, attribute = text.rpartition(":")
        rest = f":{attribute}"
    else:
        return text
    # A record does not say where its command was run.
    places = [root / Path(file).expanduser() for root in (Path.cwd(), *folder.resolve().parents)]
    path = next(filter(Path.exists, places), places[0])
    return Path(os.path.relpath(path, folder.resolve())).as_posix() + rest


def _models(records: list[Json]) -> Json:
    """A study's `models`, and the keys that those share."""
    by_name = defaultdict(list)
    # A model's first record describes it, so those that are out of date come last.
    for record in sorted(records, key=lambda record: bool(record.get("outdated"))):
        by_name[record["operator"]["name"]].append(record)
    shared = _extent(records)
    for key in ("tune", "match_parameters"):
        shared[key] = max(_choosing(own[0]).get(key, 0) for own in by_name.values())
    entries: dict[str, list[Json]] = defaultdict(list)
    for own in sorted(by_name.values(), key=lambda own: _sweep_order(own[0]["operator"])):
        model = own[0]["operator"]
        # An object that was passed from Python cannot be named in a file.
        if CALLABLE in json.dumps([model["source"], model.get("recipe_sources")]):
            continue
        scope = _extent(own) | _choosing(own[0])
        entry = _entry(own) | {key: value for key, value in scope.items() if value != shared[key]}
        _add_entry(entries[model["swept_from"] or model["name"]], entry, model)
    models = {name: tables if len(tables) > 1 else tables[0] for name, tables in entries.items()}
    # Without `order`, the tables would show the models in the order of the file.
    return {key: value for key, value in shared.items() if value} | {"order": [], "models": models}


def _extent(records: list[Json]) -> Json:
    return {
        "resolutions": sorted({record["resolution"] for record in records}),
        "seeds": sorted({record["seed"] for record in records}),
    }


def _choosing(record: Json) -> Json:
    """How a model's settings were chosen. Tuning makes no difference to one that is not trained."""
    model = record["operator"]
    keys = {"match_parameters": model.get("matched_parameters") or 0}
    if model.get("tuning") or record["train_curve"]:
        keys["tune"] = model["tuning"]["trials"] if model.get("tuning") else 0
    return keys


def _sweep_order(model: Json) -> tuple[str, list[float], str]:
    numbers = [value for value in model["swept"].values() if isinstance(value, int | float)]
    return model["swept_from"] or model["name"], numbers, model["name"]


def _entry(records: list[Json]) -> Json:
    """The table under `models` for a model's records, without any sweep."""
    model = records[0]["operator"]
    if (given := model.get("given_options")) is None:
        given = model["changed_options"]
    if model["source"] == "wno" and records[0].get("harness"):
        # In release 0.1.0, WNO's depth did not follow the grid by default.
        given = given | {"level": model["options"]["level"]}
    words = (word for record in records for word in record["command"])
    is_labelled = any(word.endswith(f"={model['label']}") for word in words)
    entry = {
        "source": model["source"] != (model["swept_from"] or model["name"]) and model["source"],
        "label": is_labelled and model["label"],
        "sizes": model.get("sizes"),
        "set": {
            option: _stated(model, option, value)
            for option, value in given.items()
            if option not in model["swept"]
        },
    }
    return {key: value for key, value in entry.items() if value}


def _add_entry(tables: list[Json], entry: Json, model: Json) -> None:
    """Add a model's table. The models of a sweep share one, as far as they agree in all else."""
    for option, value in model["swept"].items():
        for table in tables:
            if option in table.get("param", {}) and table == entry | {"param": table["param"]}:
                table["param"][option].append(_stated(model, option, value))
                return
        entry["param"] = {option: [_stated(model, option, value)]}
    tables.append(entry)


def _stated(model: Json, option: str, value: Any) -> Any:
    """A setting's value as a study file has it."""
    if option in model.get("recipe_sources", {}) and option not in model["options"]:
        return model["recipe_sources"][option]
    # TOML has no null.
    return "none" if value is None else value
