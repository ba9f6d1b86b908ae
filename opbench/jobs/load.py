"""Brings a trained model back from a results folder."""

import importlib
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn

from ..config.names import Given, file_stem
from ..core.errors import InputError
from ..core.record import ModelInfo, Record
from ..plugins.registry import find_plugin
from ..store.folder import results_in
from ..store.layout import weights_path
from ..store.run import ModelSpec
from ..store.weights import read_weights
from ..training.devices import callers_state_kept, parse_devices
from ..training.model import Model
from .build import builder_of, device_for


def load(
    folder: str | os.PathLike,
    model: str | None = None,
    resolution: int | None = None,
    seed: int | None = None,
    *,
    device: str = "cpu",
    build: Given | None = None,
) -> nn.Module:
    """A trained module in evaluation mode, on (batch, channels, *grid) in the data's own units.

    Where the data has coordinates, it is called as `module(inputs, points)`. A model of a rollout
    also has `module.rollout(inputs, steps)`.

    `model`, `resolution` and `seed` may be left out where the folder has only one. `build` gives
    the operator's code where the record cannot find it, or where it was edited since.
    """
    path, (place,) = Path(folder), parse_devices([device])
    record = _chosen(path, model, resolution, seed)
    name = record.operator.name
    spec = ModelSpec.of(record, path, find_plugin(build) if build else None, trains=False)
    if place.type == "cuda":
        torch.cuda.init()
    with callers_state_kept(), builder_of(spec, keep=True) as builder:
        if not build and (changed := builder.edits_since(record)):
            raise InputError(f"{changed} since {name} was trained")
        # A model that imports as it runs must find its neighbours after this block too.
        for module in record.fingerprint.sources if record.fingerprint and not build else ():
            with suppress(ImportError):
                importlib.import_module(module)
        rebuilt = builder.model()
        same = read_weights(
            weights_path(path, record.key), rebuilt, record, device_for(rebuilt, place)
        )
    if not same:
        message = (
            f"{name}, rebuilt with its saved weights, does not reproduce the trained model: it "
            "keeps state that cannot be saved, or its code, or something that it reads, has changed"
        )
        # Format 1 saved nothing but the weights, and what it holds must still open.
        if not build and record.weights:
            raise InputError(f"{message}. To load it all the same, give its code as build=")
        warnings.warn(message, stacklevel=2)
    return rebuilt.essential.eval()


def unwrap(model: nn.Module) -> nn.Module:
    """The operator's own module in what `load` gave. If it was normalised, it is in those units."""
    return model.operator if isinstance(model, Model) else model


def _chosen(path: Path, model: str | None, resolution: int | None, seed: int | None) -> Record:
    records = [record for record in results_in(path) if record.status == "ok" or record.weights]
    if not records:
        raise InputError(f"{path} has no finished run")
    records.sort(key=lambda record: (record.resolution, record.seed))
    # As in --set, a row without an alias goes by its file's stem or path, or its builder's name.
    names = {record.operator.name for record in records}
    meant = {
        each.operator.name
        for each in records
        if model and Path(model).name in _nicknames(each.operator)
    }
    model = meant.pop() if model not in names and len(meant) == 1 else model
    choices: list[tuple[str, object, Callable[[Record], object]]] = [
        ("model", model, lambda record: record.operator.name),
        ("resolution", resolution, lambda record: record.resolution),
        ("seed", seed, lambda record: record.seed),
    ]
    for what, wanted, value_of in choices:
        present = list(dict.fromkeys(map(value_of, records)))
        if wanted not in present and (wanted is not None or len(present) > 1):
            raise InputError(f"choose a {what} from {', '.join(map(str, present))}")
        records = [record for record in records if wanted in (None, value_of(record))]
    return records[0]


def _nicknames(info: ModelInfo) -> set[str]:
    name = info.swept_from or info.name
    own = {name, file_stem(name), name.rpartition(":")[2]}
    # A sweep's row is its operator's name and then the value, as in net[width=8].
    return own | {each + info.name.removeprefix(name) for each in own}
