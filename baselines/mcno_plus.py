"""MCNO with the options that did best on validation rows. It is opbench's, not the paper's."""

from functools import partial

import opbench

from . import mcno

build = opbench.declare(label="MCNO+", citation=mcno.CITATION, defaults_for={"2-D": {"knots": 8}})(
    partial(
        mcno.build, samples=64, knots=32, sampling="even", periodic_knots=True, activation="gelu"
    )
)
