"""Facts about a run's training that its record holds for the table's notes."""

from collections.abc import Iterator
from typing import Any

import torch

from ..core.record import Departure, UntrainedWeights
from ..training.engine.step import Step
from ..training.fit import Position, running_norms
from ..training.model import Model
from ..training.optimisers import ignored_settings
from ..training.traits import Traits
from .build import Builder

NAMES_SHOWN = 3


def departures(model: Model, builder: Builder, device: torch.device) -> Iterator[Departure]:
    """The ways in which a run's training is unlike the others', beyond its recipe's fields."""
    if model.uses_loaded:
        yield Departure(field="normalise", value=False)
    if not model.trainable:
        yield Departure(field="gradients", value=False)
    if not (model.trainable and builder.run.steps):
        return
    if model.declared("training_loss"):
        yield Departure(field="training_loss", value=True)
    elif model.declared("forward_subset"):
        yield Departure(field="forward_subset", value=True)
    if running_norms(model):
        yield Departure(field="batch_norm", value=True)
    if model.declared("extra_loss"):
        yield Departure(field="extra_loss", value=True)
    for name in ignored_settings(builder.make_optimiser) if builder.make_optimiser else ():
        yield Departure(field="ignored_by_optimiser", value=name)
    if builder.run.model.recipe.precision == "tf32" and device.type != "cuda":
        yield Departure(field="precision", value="float32")


def untrained_weights(
    model: Model, step: Step | None, traits: Traits, position: Position
) -> Iterator[UntrainedWeights]:
    """The weights that the model has, or uses, and that training never reached."""
    if traits.unregistered:
        yield UntrainedWeights(kind="unregistered", count=traits.unregistered)
    if not step:
        return
    optimised = set(map(id, step.optimiser.parameters))
    named = {name: one for name, one in model.operator.named_parameters() if one.requires_grad}
    groups: dict[Any, list[str]] = {
        "no_gradient": [name for name in position.idle or () if name in named],
        "made_late": [name for name, weights in named.items() if id(weights) not in optimised],
    }
    for kind, names in groups.items():
        if names:
            yield UntrainedWeights(
                kind=kind,
                count=sum(named[name].numel() * (1 + named[name].is_complex()) for name in names),
                names=tuple(names[:NAMES_SHOWN]),
                has_more=len(names) > NAMES_SHOWN,
            )
