"""Brings a trained model back from a results folder, in the caller's own process."""

import importlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn

from ..config.names import Given, nicknames
from ..core.errors import InputError
from ..core.record import ModelInfo, Record
from ..plugins.fingerprint import changed_files
from ..plugins.registry import find_plugin
from ..store import layout
from ..store.folder import results_in
from ..store.records import read_records
from ..store.run import Run
from ..store.weights import read_weights
from ..training.devices import callers_state_kept, parse_devices
from ..training.model import LOADED
from .build import builder_of, device_for


def load_model(record: Record, folder: Path, device: str, build: Given | None) -> nn.Module:
    """A record's trained module. `build` is its operator, where the record's will not do."""
    (place,), name = parse_devices([device]), record.model.name
    if record.is_reference:
        raise InputError(
            f"{name} is a reference result, which has no weights; `opbench run --out {folder} "
            f"--no-reference --models {name} --resolutions {record.resolution}` trains it"
        )
    run = Run.of(record, folder, find_plugin(build) if build else None, trains=False)
    if place.type == "cuda":
        torch.cuda.init()
    with callers_state_kept(), builder_of(run, keep=True) as builder:
        if not build:
            if edits := builder.edits_since(record):
                raise InputError(f"{changed_files(edits)} changed since {name} was trained")
            _import_its_modules(record)
        model, weights = builder.model(), layout.weights_path(folder, record.key)
        is_same = read_weights(weights, model, record, device_for(model, place))
    if not is_same:
        message = (
            f"{name}, rebuilt with its saved weights, does not reproduce the trained model: it "
            "keeps state that cannot be saved, or its code, or something that it reads, has changed"
        )
        # Without a checksum, the weights may be all that was saved, and they must still open.
        if not build and record.weights:
            raise InputError(f"{message}. To load it all the same, give its code as build=")
        warnings.warn(message, stacklevel=3)
    vars(model.exported)[LOADED] = True
    return model.exported.eval()


def _import_its_modules(record: Record) -> None:
    """Import now what a model would import as it runs, while its folder is still on the path."""
    for module, file in record.fingerprint.operator_sources.items() if record.fingerprint else ():
        if file.path.endswith(".py"):
            with suppress(ImportError):
                importlib.import_module(module)


def chosen_record(
    folder: Path, model: str | None, resolution: int | None, seed: int | None
) -> Record:
    """The one trained run that fits. A run that the study file has dropped can still be named."""

    def fits(record: Record) -> bool:
        names = {record.model.name, *_names(record.model)}
        is_named = not model or bool({model, Path(model).name} & names)
        return is_named and resolution in (None, record.resolution) and seed in (None, record.seed)

    records = results_in(folder)
    if model and not any(map(fits, records)):
        superseded = read_records(layout.superseded_directory(folder))[0].values()
        records = list(filter(fits, superseded)) or records
    return _only(records, model, resolution, seed, folder)


def _only(
    records: list[Record], model: str | None, resolution: int | None, seed: int | None, folder: Path
) -> Record:
    records = [record for record in records if record.status == "ok" or record.weights]
    if not records:
        raise InputError(f"{folder} has no finished run")
    records.sort(key=lambda record: (record.resolution, record.seed))
    if model and model not in {record.model.name for record in records}:
        meant = {found.model.name for found in records if Path(model).name in _names(found.model)}
        model = meant.pop() if len(meant) == 1 else model
    choices: list[tuple[str, object, Callable[[Record], object]]] = [
        ("model", model, lambda record: record.model.name),
        ("resolution", resolution, lambda record: record.resolution),
        ("seed", seed, lambda record: record.seed),
    ]
    for what, wanted, value_of in choices:
        held = list(dict.fromkeys(map(value_of, records)))
        if wanted not in held and (wanted is not None or len(held) > 1):
            raise InputError(f"choose a {what} from {', '.join(map(str, held))}")
        records = [record for record in records if wanted in (None, value_of(record))]
    if len({record.key for record in records}) > 1:
        raise InputError(f"{folder} has several earlier versions of {model}")
    return records[0]


def _names(model: ModelInfo) -> set[str]:
    """All that a model may be called. One of a sweep may have its value after, as net[width=8]."""
    name = model.swept_from or model.name
    names = {name, *nicknames(name, model.source)}
    return names | {short + model.name.removeprefix(name) for short in names}
