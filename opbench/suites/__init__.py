"""The benchmark problems, one file each. Importing them needs no torch."""

from ..errors import InputError
from . import burgers, darcy, kdv, kdv_nonlinear
from .suite import Preset, Suite

__all__ = ["SUITES", "Preset", "Suite", "suite_named"]

SUITES: dict[str, Suite] = {
    module.SUITE.name: module.SUITE for module in (burgers, kdv, kdv_nonlinear, darcy)
}


def suite_named(name: str) -> Suite:
    if name not in SUITES:
        raise InputError(f"unknown suite {name!r}; choose from {', '.join(SUITES)}")
    return SUITES[name]
