"""MCNO with the options that did best on validation samples: opbench's, not the paper's."""

from functools import partial

import opbench
from opbench.suites.citations import CITATION

from . import mcno

# The sizes were chosen in 1-D, so in 2-D and 3-D it keeps those of `mcno`.
OTHER_SIZES = {"2-D": {"samples": 100, "knots": 8}, "3-D": {"samples": 100, "knots": 4}}

build = opbench.declare(
    label="MCNO+",
    citation=CITATION,
    version_for={"points": 2},
    points="off-grid",
    defaults_for=OTHER_SIZES,
    search={**mcno.SEARCH, "samples": (24, 48, 96)},
    size_option="width",
)(
    partial(
        mcno.build,
        samples=48,
        knots=48,
        sampling="stratified",
        periodic_knots=True,
        activation="gelu",
    )
)
