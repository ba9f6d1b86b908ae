"""The small task on which `opbench check` tries an operator."""

import math

import torch
from torch import Tensor

from ..config.study import ModelSpec
from ..core.contract import ScatteredTask, Task
from ..core.domain import Points
from ..core.recipe import Recipe
from ..data.batches import Batch, take
from ..objectives.direct import Direct
from ..plugins.registry import Code, Plugin
from ..plugins.signatures import arguments_for
from ..suites import SUITES
from ..training.devices import use_standard_settings
from ..training.engine.step import Step
from ..training.fit import Position, first_step, fit, fit_without_gradients
from ..training.model import Model, build_model
from ..training.randomness import seed_generators
from ..training.state.snapshot import Snapshot, preserved
from ..training.traits import Traits, find_traits
from .describe import kinds_of, model_info, parsed, search_of

OBJECTIVE = Direct()
SAMPLES, BATCH, STEPS = 32, 4, 200
RECIPE = Recipe(epochs=STEPS * BATCH // SAMPLES, batch_size=BATCH, stages=1)

# A grid's shape, or scattered points.
Place = tuple[int, ...] | Points


def scattered(dimension: int, count: int = 128) -> Points:
    return Points(((0.0, 1.0),) * dimension, count)


def spelled(place: Place) -> str:
    """A place in words."""
    if isinstance(place, Points):
        return f"{place.count} scattered points in {place.dimension}-D"
    return str(place)


class Candidate:
    """An operator on a small task whose target is a smooth pointwise function of its input."""

    def __init__(self, spec: ModelSpec, operator: Plugin, code: Code, place: Place) -> None:
        self.code, self.place, self._untouched = code, place, Snapshot(code.build)
        self.task = _task_on(place)
        shared = RECIPE.replaced(normalise=not self.task.periodic)
        kinds = kinds_of(self.task.dimension, scattered=not self.task.has_grid)
        info = model_info(parsed(spec, code), operator, code, shared, kinds)
        # The checks are of the operator, so they keep their own small recipe.
        own = info.recipe.model_dump(include={"learning_rate", "normalise"})
        self.info = info.replaced(recipe=shared.replaced(**own))
        search_of(code, self.task.dimension, spec.name)  # Refuses a bad search space.
        self.inputs = smooth_fields(place)
        values = self.inputs[:, :1]
        self.samples: Batch = {
            "inputs": self.inputs,
            "targets": values + 0.5 * torch.sin(2 * values),
        }
        self.traits = Traits()

    def find_traits(self) -> None:
        model = self.built()
        fit_without_gradients(model, OBJECTIVE, self.samples)
        self.traits = find_traits(
            model, OBJECTIVE, take(self.samples, slice(BATCH)), self.info.recipe, SAMPLES
        )

    def built(self, seed: int = 0) -> Model:
        """A new model, as if in a process of its own. Any earlier one must not be used again."""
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
            model, OBJECTIVE, self.samples, self.info.recipe, "eager", self.traits
        )

    def step(self) -> Step:
        if not (step := self.started()[1]):
            raise NotTrained
        return step

    def trained(self) -> Model:
        """A model after one epoch, in which no layer is still at a start of zero."""
        model, step = self.started()
        if step:
            next(fit(step, Position(), seed=0))
        return model


class NotTrained(Exception):
    """The check needs gradients, and the model has no trainable parameters."""


def outputs_of(model: Model, inputs: Tensor, seed: int = 0) -> Tensor:
    """What the model gives for these inputs as one batch, in evaluation mode.

    One that samples is given the same random numbers for the same `seed`.
    """
    with torch.no_grad(), preserved(model):
        seed_generators(seed)
        return model.eval()(inputs.clone())


def _task_on(place: Place) -> Task:
    if isinstance(place, Points):
        return ScatteredTask(in_channels=1 + place.dimension, points=place)
    periodic = len(place) == 1
    return Task(place, periodic=periodic, equation=SUITES["burgers"].equation if periodic else None)


def coordinates_of(place: Place) -> Tensor:
    """A place's coordinates, (SAMPLES, dimension, *grid). Scattered ones differ by sample."""
    if isinstance(place, Points):
        generator = torch.Generator().manual_seed(1)
        return torch.rand(SAMPLES, place.dimension, place.count, generator=generator)
    axes = torch.meshgrid(*(torch.arange(size) / size for size in place), indexing="ij")
    return torch.stack(axes).expand(SAMPLES, -1, *place)


def smooth_fields(place: Place) -> Tensor:
    """The same few waves on any place, as (SAMPLES, 1, *grid), and then any scattered points."""
    generator, coordinates = torch.Generator().manual_seed(0), coordinates_of(place)
    fields = torch.zeros(SAMPLES, 1, *coordinates.shape[2:])
    for along in coordinates.split(1, dim=1):
        for frequency in (1, 2, 3):
            size, phase = torch.randn(2, SAMPLES, *[1] * (fields.ndim - 1), generator=generator)
            fields += size / (2 * frequency) * torch.sin(2 * math.pi * (frequency * along + phase))
    return torch.cat([fields, coordinates], 1) if isinstance(place, Points) else fields
