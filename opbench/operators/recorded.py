"""Finds the operator that a record was made with, and tells whether it has been edited since."""

from pathlib import Path

from ..errors import InputError
from ..store.records import OperatorInfo
from .imports import OWN_PACKAGES
from .reads import FILE
from .registry import CALLABLE, Operator, changed_code, is_module


def operator_of(info: OperatorInfo, folder: Path) -> Operator:
    """Its file is sought from the results folder, then in the current directory."""
    if info.source.startswith(CALLABLE):
        raise InputError(f"{info.name} was passed from Python, and has no file to load")
    file, _, attribute = info.source.rpartition(":")
    if not file.lower().endswith(".py"):
        return Operator(info.source)
    if (folder / file).resolve().is_file():
        return Operator(info.source, folder)
    return Operator(f"{Path(file).name}:{attribute}")


def users_files(code: dict[str, str]) -> dict[str, str]:
    """Without libraries and built-ins, whose newer versions keep stored weights working."""
    return {
        name: value
        for name, value in code.items()
        if name.startswith(FILE) or (is_module(name) and name.partition(".")[0] not in OWN_PACKAGES)
    }


def edited_files(info: OperatorInfo, operator: Operator) -> str:
    operator.recall(info.code)
    return changed_code(users_files(info.code), users_files(operator.code))
