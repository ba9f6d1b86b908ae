"""An operator on the small task that `opbench check` tries it on."""

import math

import torch
from torch import Tensor

from ..config.models import Row
from ..core.contract import ScatteredTask, Task
from ..core.domain import Points
from ..core.recipe import Recipe
from ..data.batches import Batch, take
from ..objectives.direct import Direct
from ..plugins.registry import Code
from ..plugins.signatures import arguments_for
from ..scoring.evaluate import predict
from ..suites import SUITES
from ..training.devices import use_standard_settings
from ..training.engine.step import Step
from ..training.fit import Position, first_step, fit, fit_without_gradients
from ..training.model import Model, build_model
from ..training.state.snapshot import Snapshot
from ..training.traits import Traits, find_traits
from .describe import infos_of, search_of

OBJECTIVE = Direct()
ROWS, BATCH, STEPS = 32, 4, 200
RECIPE = Recipe(epochs=STEPS * BATCH // ROWS, batch_size=BATCH, stages=1)

# A grid's shape, or scattered points.
Place = tuple[int, ...] | Points


def scattered(dimension: int, count: int = 128) -> Points:
    return Points(((0.0, 1.0),) * dimension, count)


def spelled(place: Place) -> str:
    if isinstance(place, Points):
        return f"{place.count} scattered points in {place.dimension}-D"
    return str(place)


class Subject:
    """An operator on a small task whose target is a smooth pointwise function of its input."""

    def __init__(self, row: Row, code: Code, place: Place) -> None:
        self.code, self.place, self._untouched = code, place, Snapshot(code.build)
        self.task = _task_on(place)
        shared = RECIPE.model_copy(update={"normalise": not self.task.periodic})
        (info,) = infos_of(
            row,
            code,
            "",
            shared,
            suite="",
            dimensions=self.task.dimension,
            scattered=not self.task.has_grid,
        )
        # The checks are of the operator, so they keep their own small recipe.
        own = info.recipe.model_dump(include={"learning_rate", "normalise"})
        self.info = info.model_copy(update={"recipe": shared.model_copy(update=own)})
        search_of(row, code, self.task.dimension)
        self.inputs = smooth_fields(place)
        values = self.inputs[:, :1]
        self.rows: Batch = {"inputs": self.inputs, "targets": values + 0.5 * torch.sin(2 * values)}
        self.traits = Traits()

    def rehearse(self) -> None:
        model = self.built()
        fit_without_gradients(model, OBJECTIVE, self.rows)
        self.traits = find_traits(
            model, OBJECTIVE, take(self.rows, slice(BATCH)), self.info.recipe, ROWS
        )

    def built(self, seed: int = 0) -> Model:
        """Each as if in a process of its own, as in a run. One model is in use at a time."""
        self.reset()
        arguments = arguments_for(self.code.parameters, self.info.options)
        normalise = self.info.recipe.normalise
        model = build_model(self.code.build, self.task, arguments, seed=seed, normalise=normalise)
        use_standard_settings()
        return model

    def reset(self) -> None:
        self._untouched.restore()

    def started(self) -> tuple[Model, Step | None]:
        model = self.built()
        return model, first_step(
            model, OBJECTIVE, self.rows, self.info.recipe, "eager", self.traits
        )

    def step(self) -> Step:
        if not (step := self.started()[1]):
            raise NotTrained
        return step

    def trained(self) -> Model:
        """An epoch opens up any layer that starts at zero."""
        model, step = self.started()
        if step:
            next(fit(step, Position(), seed=0))
        return model


class NotTrained(Exception):
    """The check needs gradients."""


def outputs_of(model: Model, inputs: Tensor) -> Tensor:
    return predict(model, OBJECTIVE, {"inputs": inputs})


def _task_on(place: Place) -> Task:
    if isinstance(place, Points):
        return ScatteredTask(in_channels=1 + place.dimension, points=place)
    periodic = len(place) == 1
    return Task(place, periodic=periodic, equation=SUITES["burgers"].equation if periodic else None)


def coordinates_of(place: Place) -> Tensor:
    """(ROWS, dimension, *grid). Each row has scattered points of its own."""
    if isinstance(place, Points):
        generator = torch.Generator().manual_seed(1)
        return torch.rand(ROWS, place.dimension, place.count, generator=generator)
    axes = torch.meshgrid(*(torch.arange(size) / size for size in place), indexing="ij")
    return torch.stack(axes).expand(ROWS, -1, *place)


def smooth_fields(place: Place) -> Tensor:
    """(ROWS, 1, *grid): the same few waves anywhere. Scattered points follow as channels."""
    generator, coordinates = torch.Generator().manual_seed(0), coordinates_of(place)
    fields = torch.zeros(ROWS, 1, *coordinates.shape[2:])
    for along in coordinates.split(1, dim=1):
        for frequency in (1, 2, 3):
            size, phase = torch.randn(2, ROWS, *[1] * (fields.ndim - 1), generator=generator)
            fields += size / (2 * frequency) * torch.sin(2 * math.pi * (frequency * along + phase))
    return torch.cat([fields, coordinates], 1) if isinstance(place, Points) else fields
