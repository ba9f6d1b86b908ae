"""How an operator is called: on a grid, or on points.

To the harness, a problem's coordinates are the last channels of its inputs. Only here are they
told apart, so that batches, windows and the engine need not know of them.
"""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from ..core.contract import Declaration, Task
from ..core.domain import Grid, Points
from ..core.errors import Unsupported


@dataclass(frozen=True)
class Calling:
    # The problem's.
    task: Task
    takes_points: bool = False

    @classmethod
    def of(cls, task: Task, declaration: Declaration) -> "Calling":
        if not (task.has_grid or declaration.points):
            # Even if it never asks for the grid: it would take the points' order for one.
            raise Unsupported("needs a grid, and these points form none")
        return cls(task, declaration.points is True or not task.has_grid)

    def operators_task(self, normalised: bool) -> Task:
        task = self.task
        if not self.takes_points:
            return replace(task, points=None)
        if not task.points:
            unit_cube = ((0.0, 1.0),) * len(task.grid)
            return replace(task, points=Points(unit_cube, math.prod(task.grid), "shared"))
        points = task.points.in_unit_cube() if normalised else task.points
        return replace(task, in_channels=task.in_channels - points.dimension, points=points)

    def arguments(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """(batch, channels, *grid) as the operator takes it: itself, or inputs and points."""
        if not self.takes_points:
            return (inputs,)
        flat = inputs.flatten(2)
        if self.task.points:
            parts = flat.tensor_split([flat.shape[1] - self.task.dimension], dim=1)
            return tuple(each.contiguous() for each in parts)
        places = Grid(tuple(inputs.shape[2:]), self.task.periodic).coordinates(inputs)
        return flat, places.repeat(len(inputs), 1, 1)

    def shape_for(self, inputs: Tensor) -> tuple[int, ...]:
        """Of one channel of the operator's output."""
        return (math.prod(inputs.shape[2:]),) if self.takes_points else tuple(inputs.shape[2:])
