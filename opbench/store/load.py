"""Brings a trained model back from a results folder."""

import os
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
from torch import nn

from ..errors import InputError
from ..operators.reads import files_read
from ..operators.recorded import edited_files, operator_of
from ..operators.registry import Operator, file_stem
from ..study.exercise import exercise
from ..training.devices import parse_devices
from ..training.run import Blueprint
from .layout import records_directory, weights_path
from .records import Record, read_records


def load(
    folder: str | os.PathLike,
    model: str | None = None,
    resolution: int | None = None,
    seed: int | None = None,
    *,
    device: str = "cpu",
    build: str | Callable[..., nn.Module] | None = None,
) -> nn.Module:
    """A trained module in evaluation mode, on (batch, channels, *grid) in the data's own units.

    `model`, `resolution` and `seed` may be left out where the folder has only one. `build` gives
    the operator's code where the record cannot find it, or where it was edited since.
    """
    path = Path(folder)
    records = [record for record in results_in(path) if record.status == "ok"]
    if not records:
        raise InputError(f"{path} has no finished run")
    records.sort(key=lambda record: (record.resolution, record.seed))
    # As in --set, a file's stem or its path will do.
    names = {record.operator.name for record in records}
    stemmed = [name for name in names if model and Path(model).name in (name, file_stem(name))]
    model = stemmed[0] if model not in names and len(stemmed) == 1 else model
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
    record = records[0]
    weights = weights_path(path, record.key)
    if not weights.is_file():
        raise InputError(f"the weights of {record.operator.name} are not at {weights}")
    module = blueprint_of(record, path, build).model().essential
    module.load_state_dict(safetensors.torch.load_file(weights))
    return module.to(parse_devices([device])[0]).eval()


def results_in(folder: Path) -> list[Record]:
    records, _ = read_records(records_directory(folder))
    if not records:
        raise InputError(f"{folder} is not a results folder: it has no records")
    return list(records.values())


def blueprint_of(
    record: Record, folder: Path, build: str | Callable[..., nn.Module] | None = None
) -> Blueprint:
    """Refuses a user's edited files, which might take the same weights and compute otherwise."""
    info = record.operator
    operator = Operator(build) if build else operator_of(info, folder)
    blueprint = Blueprint(record.protocol, info, operator, record.resolution, record.seed)
    if build:
        return blueprint
    strays = []
    if contents := files_read(info.code).values():
        # From another folder, a relative path may lead to another file of the same name.
        exercise(operator, blueprint)
        strays = [name for name, held in files_read(operator.code).items() if held not in contents]
    if changed := edited_files(info, operator):
        raise InputError(f"{changed} changed since {info.name} was trained")
    if strays:
        raise InputError(
            f"from this folder {info.name} reads {', '.join(strays)}, which it was not trained with"
        )
    return blueprint
