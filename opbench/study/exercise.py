"""Runs a user's model once, to see what it reads and imports."""

from contextlib import suppress

import torch

from ..operators.registry import Operator
from ..training.run import Blueprint


def exercise(operator: Operator, blueprint: Blueprint) -> None:
    """Adds what it finds to the operator's `code`. Faults are met again later.

    Each mode builds its own model, so a cache that the first writes is read by the second, as it
    will be next time.
    """
    for training in (True, False):
        with operator.watched(), suppress(Exception, SystemExit):
            model = blueprint.model()
            model.train(training)(torch.rand(2, model.task.in_channels, *model.task.grid))
