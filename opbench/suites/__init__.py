"""The benchmark problems, one file each. Importing them needs no torch."""

from . import burgers, kdv
from .suite import Preset, Suite

__all__ = ["SUITES", "Preset", "Suite"]

SUITES: dict[str, Suite] = {module.SUITE.name: module.SUITE for module in (burgers, kdv)}
