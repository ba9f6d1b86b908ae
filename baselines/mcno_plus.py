"""MCNO with the options that did best on validation rows. It is opbench's, not the paper's."""

from functools import partial

import opbench

from . import mcno

build = opbench.declare(label="MCNO+", citation=mcno.CITATION)(
    partial(mcno.build, sampling="even", periodic_knots=True, activation="gelu")
)
