"""What the harness must know of a model before it trains, found on one that is then thrown away."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from ..core.recipe import Recipe
from ..core.record import close
from ..data.batches import Batch, sample_count, take
from ..objectives.objective import Objective
from .engine.micro_batches import micro_batch_size
from .engine.step import Step
from .model import Model
from .state.checksums import output_checksum
from .state.members import owners
from .state.snapshot import Snapshot, preserved

# A layer that starts at zero hides those before it for the first few.
STEPS = 10


@dataclass(frozen=True)
class Traits:
    """The defaults are safe for a model that could not be rehearsed."""

    # Whether its first forward pass makes layers.
    makes_layers: bool = False
    # Whether a snapshot holds all its state. If not, nothing but training may run it until the end.
    restorable: bool = True
    # The samples that fit in the cache, or a whole batch if it may not be split.
    micro_batch: int | None = None
    # The parameters that got no gradient, by name. None if that is unknown.
    idle: frozenset[str] | None = None
    # The real numbers in weights that it uses, and that are not among its parameters.
    unregistered: int = 0


def find_traits(
    model: Model, objective: Objective, samples: Batch, recipe: Recipe, train_size: int
) -> Traits:
    """`model` is fitted, and `samples` are one batch."""
    start, known = Snapshot(model), list(model.parameters())
    with torch.no_grad():
        objective.losses(model, take(samples, slice(None)))
    makes_layers = not {*map(id, model.parameters())} <= {*map(id, known)}
    if not makes_layers:
        start.restore()
    restorable = _is_restorable(model, samples["inputs"])
    with preserved(model):
        own = {id(each) for each in model.parameters()}
        used = set(_parameters_behind(objective.losses(model, take(samples, slice(None)))))
    unregistered = sum(
        each.numel() * (1 + each.is_complex()) for each in used if id(each) not in own
    )
    if not model.trainable:
        return Traits(makes_layers, restorable, unregistered=unregistered)
    size = None
    if objective.is_additive(model):
        size = micro_batch_size(model, objective, samples, min(recipe.batch_size, train_size))
    idle = idle_parameters(Step(model, objective, samples, recipe, "eager"), sample_count(samples))
    return Traits(makes_layers, restorable, size if restorable else None, idle, unregistered)


def idle_parameters(step: Step, size: int) -> frozenset[str]:
    """Those that some steps on batches of this size leave without a gradient. This trains."""
    idle = trainable_names(step.model)
    batches = torch.arange(sample_count(step.samples), device=step.device).split(size)
    for batch in islice(cycle(batches), STEPS):
        step(batch)
        if not (idle := still_idle(step.model, idle)):
            break
    return idle


def trainable_names(model: Model) -> frozenset[str]:
    return frozenset(name for name, each in model.operator.named_parameters() if each.requires_grad)


def still_idle(model: Model, idle: frozenset[str]) -> frozenset[str]:
    """Without those that the last step gave a gradient."""
    named = dict(model.operator.named_parameters()) if idle else {}
    gradients = {name: named[name].grad for name in idle if name in named}
    return frozenset(name for name, each in gradients.items() if each is None or not each.any())


def _is_restorable(model: Model, inputs: Tensor) -> bool:
    members = (each for owner in owners(model) for each in owner.members.values())
    # An open file is one too, but holds nothing that the model computes with.
    if any(isinstance(each, Iterator) and not hasattr(each, "write") for each in members):
        return False
    first, second = (
        [output_checksum(model, inputs, training=mode) for mode in (bool(model.trainable), False)]
        for _ in range(2)
    )
    return all(close(one[0], other[0], 1e-5) for one, other in zip(first, second, strict=True))


def _parameters_behind(losses: Tensor) -> Iterator[nn.Parameter]:
    seen, waiting = set(), [losses.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                yield leaf
