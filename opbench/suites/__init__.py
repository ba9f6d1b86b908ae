"""The benchmark problems, one file each. Importing them needs no torch."""

from . import burgers, darcy, geo_fno, kdv, kdv_nonlinear, kuramoto, navier_stokes, plate
from .suite import Preset, Suite

__all__ = ["SUITES", "Preset", "Suite"]

SUITES: dict[str, Suite] = {
    module.SUITE.name: module.SUITE
    for module in (burgers, kdv, kdv_nonlinear, darcy, kuramoto, navier_stokes, plate)
} | {suite.name: suite for suite in geo_fno.SUITES}
