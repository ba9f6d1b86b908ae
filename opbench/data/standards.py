"""The files of the six standard benchmarks as published: names, arrays and split.

`opbench list` imports this module, so it imports none of the slow file readers.
"""

from dataclasses import dataclass
from typing import NamedTuple


class Stored(NamedTuple):
    """An array in a benchmark's published files."""

    key: str
    shape: tuple[int, ...]
    axes: str
    # The channels that are used, if not all are.
    channels: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Standard:
    """A standard benchmark's published files, and its published split."""

    # If there are several, each holds one array, whose key is the file's stem.
    files: tuple[str, ...]
    test_file: str | None = None
    inputs: tuple[Stored, ...] = ()
    points: tuple[Stored, ...] = ()
    target: Stored
    # The training samples are the first in the file.
    train_size: int
    test_size: int
    # The index of the first test sample, or None if the test samples are the last.
    test_start: int | None = None
    # Whether the suite reads only these files. Otherwise it takes any, with any keys and axes.
    is_fixed: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.files, self.test_file) if self.test_file else self.files

    @property
    def arrays(self) -> tuple[Stored, ...]:
        return (*self.inputs, *self.points, self.target)

    @property
    def needs(self) -> str:
        """What the user must give, to end an error message: "--data with the folder ..."."""
        *most, last = self.names
        listed = f"{', '.join(most)} and {last}" if most else last
        return f"--data with the folder that holds {listed}"


def _flow(name: str, samples: int, grid: tuple[int, int], fields: int, channel: int) -> Standard:
    """A benchmark that maps the nodes of a structured mesh to one field of a flow."""
    return Standard(
        files=tuple(f"{name}_{letter}.npy" for letter in "XYQ"),
        points=tuple(Stored(f"{name}_{axis}", (samples, *grid), "nxy") for axis in "XY"),
        target=Stored(f"{name}_Q", (samples, fields, *grid), "ncxy", (channel,)),
        train_size=1000,
        test_size=200,
        test_start=1000,
    )


# By the suite's name.
STANDARDS = {
    "darcy": Standard(
        files=("piececonst_r421_N1024_smooth1.mat",),
        test_file="piececonst_r421_N1024_smooth2.mat",
        inputs=(Stored("coeff", (1024, 421, 421), "nxy"),),
        target=Stored("sol", (1024, 421, 421), "nxy"),
        train_size=1000,
        test_size=200,
        test_start=0,
        is_fixed=False,
    ),
    "navier-stokes": Standard(
        files=("NavierStokes_V1e-5_N1200_T20.mat",),
        target=Stored("u", (1200, 64, 64, 20), "nxyt"),
        train_size=1000,
        test_size=200,
        is_fixed=False,
    ),
    "elasticity": Standard(
        files=("Random_UnitCell_XY_10.npy", "Random_UnitCell_sigma_10.npy"),
        points=(Stored("Random_UnitCell_XY_10", (972, 2, 2000), "xcn"),),
        target=Stored("Random_UnitCell_sigma_10", (972, 2000), "xn"),
        train_size=1000,
        test_size=200,
    ),
    "plasticity": Standard(
        files=("plas_N987_T20.mat",),
        inputs=(Stored("input", (987, 101), "nx"),),
        target=Stored("output", (987, 101, 31, 20, 4), "nxyzc"),
        train_size=900,
        test_size=80,
    ),
    "airfoil": _flow("NACA_Cylinder", 2490, (221, 51), fields=5, channel=4),
    "pipe": _flow("Pipe", 2310, (129, 129), fields=3, channel=0),
}
