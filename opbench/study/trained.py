"""Brings a trained model back from a results folder."""

import os
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
from torch import nn

from ..errors import InputError
from ..layout import records_directory, weights_path
from ..operators.imports import OWN_PACKAGES
from ..operators.registry import Operator, changed_code
from ..records import Record, read_records
from ..training.devices import parse_devices
from ..training.run import Blueprint
from .folder import operator_of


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
    """Refuses a user's edited files, which might take the same weights and compute something else.

    Libraries and registered operators may be newer: they keep their stored weights working.
    """
    operator = Operator(build) if build else operator_of(record, folder)
    if not build and ":" in record.operator.source:
        before, now = map(_users_files, (record.operator.code, operator.code))
        if changed := changed_code(before, now):
            raise InputError(f"{changed} changed since {record.operator.name} was trained")
    return Blueprint(record.protocol, record.operator, operator, record.resolution, record.seed)


def _users_files(code: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in code.items()
        if name.endswith(".py") and name.partition(".")[0] not in OWN_PACKAGES
    }
