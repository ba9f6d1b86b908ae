"""The sentences that a run's record holds for the tables' notes."""

from collections.abc import Iterator

import torch

from ..jobs.build import Builder
from ..training.batch_norm import running_norms
from ..training.engine.step import Step
from ..training.fit import Position
from ..training.model import Model
from ..training.optimisers import ignored_settings
from ..training.traits import Traits

NAMES_SHOWN = 3


def declared_notes(model: Model) -> Iterator[str]:
    notes = model.declared("table_notes") or ()
    yield from [notes] if isinstance(notes, str) else notes


def departures(model: Model, builder: Builder, device: torch.device) -> Iterator[str]:
    if not model.trainable:
        yield "Not trained by gradient."
        return
    if model.declared("forward_subset"):
        yield "Trained on subsets of the points, and scored on the whole grid."
    if running_norms(model):
        yield "Batch norm's statistics are recomputed on the training rows."
    if model.declared("extra_loss"):
        yield "It adds a term of its own to the loss."
    for name in ignored_settings(builder.make_optimiser) if builder.make_optimiser else ():
        yield f"The optimiser does not take the recipe's {name.replace('_', ' ')}."
    if builder.spec.info.recipe.precision == "tf32" and device.type != "cuda":
        yield "Trained in float32, since only a GPU has TF32."


def untrained_notes(
    model: Model, step: Step | None, traits: Traits, position: Position
) -> Iterator[str]:
    """On weights that the model has, or uses, and that training never reached."""
    if traits.unregistered:
        yield (
            f"It uses {traits.unregistered:,} weights that are not among its parameters, and so "
            "are neither counted nor trained."
        )
    optimised = {id(each) for each in step.optimiser.parameters} if step else set()
    named = {name: each for name, each in model.operator.named_parameters() if each.requires_grad}
    groups = {
        "never got a gradient": [name for name in position.idle or () if name in named],
        "were made during training, and never trained": [
            name for name, each in named.items() if id(each) not in optimised
        ],
    }
    for fate, names in groups.items():
        if names:
            count = sum(named[name].numel() * (1 + named[name].is_complex()) for name in names)
            listed = ", ".join(names[:NAMES_SHOWN]) + " and more" * (len(names) > NAMES_SHOWN)
            yield f"{count:,} of its parameters {fate} ({listed})."
