"""The four benchmarks that came with Geo-FNO. They have no generator, and read published files."""

from ..data.standards import STANDARDS
from .citations import LI_2023
from .suite import Preset, Suite

ON_POINTS = ("mcno", "transolver", "linear")
ON_GRIDS = ("mcno", "fno", "transolver", "linear")


def _suite(
    name: str, resolution: int, models: tuple[str, ...], normalise: bool, note: str
) -> Suite:
    standard = STANDARDS[name]
    return Suite(
        name=name,
        title=name.capitalize(),
        equation=None,
        resolutions=(resolution,),
        models=models,
        quick=Preset(
            epochs=5, train_size=100, test_size=20, resolutions=(resolution,), models=models
        ),
        normalise=normalise,
        # The published score is one relative error over all of a sample's values.
        weigh_channels=False,
        train_size=standard.train_size,
        test_size=standard.test_size,
        file_notes=(note,),
        file_citations=(LI_2023,),
    )


SUITES = (
    _suite(
        "elasticity",
        972,
        ON_POINTS,
        normalise=True,
        note="The input is the positions of a unit cell's points, and the output their stress.",
    ),
    _suite(
        "plasticity",
        101,
        ON_GRIDS,
        normalise=True,
        note="As for Geo-FNO, time is the third axis of one grid, and the die's shape is repeated "
        "along the second and third. The error is one relative L2 error over all times and the "
        "four channels, two positions and two displacements, which are not weighed by default.",
    ),
    _suite(
        "airfoil",
        221,
        ON_GRIDS,
        normalise=False,
        note="The input is the positions of a structured mesh's nodes, and the output the Mach "
        "number.",
    ),
    _suite(
        "pipe",
        129,
        ON_GRIDS,
        normalise=True,
        note="The input is the positions of a structured mesh's nodes, and the output the first "
        "component of the velocity.",
    ),
)
